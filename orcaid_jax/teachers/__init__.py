"""Trained policies to distil: the bundled ones, and .npz files."""

from orcaid_jax.teachers.mlp import Mlp
from orcaid_jax.teachers.npz import BUNDLED, load

__all__ = ["BUNDLED", "Mlp", "load"]
