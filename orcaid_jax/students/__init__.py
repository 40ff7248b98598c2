"""Models that are fitted to a teacher's actions."""

from orcaid_jax.students.oblique.student import ObliqueTree

__all__ = ["ObliqueTree"]
