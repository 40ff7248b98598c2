"""Trained policies to distil, from files, functions and other libraries' live models."""

from orcaid_jax.teachers.loading import BUNDLED, load
from orcaid_jax.teachers.teacher import Teacher
from orcaid_jax.teachers.warnings import FarBelowRecord

__all__ = ["BUNDLED", "FarBelowRecord", "Teacher", "load"]
