"""The `orcaid` command."""

from orcaid_jax.cli.arguments import main

__all__ = ["main"]
