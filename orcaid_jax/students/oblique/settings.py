"""A tree's settings as a fit reads them: none left open, and errors in scaled units."""

from typing import NamedTuple

from jaxtyping import Array, Float


class Settings(NamedTuple):
    max_mse: Float[Array, ""]
    min_samples: Float[Array, ""]
    tolerance: Float[Array, ""]
    components: int
    proposals: int
    descent_steps: int
    population: int
    generations: int
    node_rows: int
    max_features: int
    refine_steps: int
    linear_sides: bool  # a split is scored with a line on each side, and not a constant
