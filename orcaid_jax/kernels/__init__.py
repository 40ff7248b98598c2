"""Numerical kernels that know nothing of trees or environments."""
