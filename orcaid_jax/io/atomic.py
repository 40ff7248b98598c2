"""Writing a file so that a failure or an interrupt leaves the old one whole."""

from orcaid_jax.core.atomic import check_writable, write_bytes

__all__ = ["check_writable", "write_bytes"]
