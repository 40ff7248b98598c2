"""gymnax, brax, Gymnasium and SMAX tasks behind one interface."""

from orcaid_jax.core.env import Env
from orcaid_jax.envs.factory import make

__all__ = ["Env", "make"]
