"""Columns that a policy cannot have acted on, but that would flatter a fit."""

from orcaid_jax.logs.leaks.search import find_leaks

__all__ = ["find_leaks"]
