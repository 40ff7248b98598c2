"""The steps of ORCAID's Algorithm 1 as pure functions, over the code that `ObliqueTree` runs.

They work in raw units and in float32, under `jit` and `vmap`. A row goes left if
`obs @ normal <= threshold`. Only the ratios of `weights` count, and a row of weight 0 may hold
anything. Any other NaN or infinity, or a negative weight, raises `OrcaidError`, or under a trace
gives NaN.
"""

from orcaid_jax.kernels.public import find_split, fit_leaf, propose_planes, split_loss

__all__ = ["find_split", "fit_leaf", "propose_planes", "split_loss"]
