"""A tree's settings as a fit reads them: none left open, and errors in scaled units."""

from dataclasses import dataclass

from orcaid_jax.kernels.search import SearchSettings


@dataclass(frozen=True)
class Settings(SearchSettings):
    max_features: int
    refine_steps: int
    refine: bool
    merge: bool
    clip_aware: bool
    linear_leaves: bool
    vary_depth: bool
