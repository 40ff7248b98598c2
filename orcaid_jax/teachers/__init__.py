"""Trained policies to distil, from files and from other libraries' live models."""

from orcaid_jax.teachers.loading import BUNDLED, load
from orcaid_jax.teachers.teacher import Teacher

__all__ = ["BUNDLED", "Teacher", "load"]
