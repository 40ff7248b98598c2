"""The `orcaid` command."""

from orcaid_jax.cli.running import main

__all__ = ["main"]
