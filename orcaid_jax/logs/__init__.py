"""Reading logs of observations and actions."""

from orcaid_jax.logs.log import is_log, read_log
from orcaid_jax.logs.words import check_words

__all__ = ["check_words", "is_log", "read_log"]
