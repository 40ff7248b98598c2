"""Your own plant, and gymnax, brax, Gymnasium and SMAX tasks, behind one interface."""

from orcaid_jax.core.env import Env, Step
from orcaid_jax.envs.factory import make
from orcaid_jax.envs.functions import from_functions

__all__ = ["Env", "Step", "from_functions", "make"]
