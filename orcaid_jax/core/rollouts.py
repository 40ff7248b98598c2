"""Episodes that the loop is asked to play, and what came of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.dataset import Dataset


class RolloutRequest(NamedTuple):
    """Episodes to play. Fields may have a leading axis, for several requests.

    Attributes:
        round: [] The round whose model acts.
        batches: [] How many batches of episodes count toward the returns.
        teacher_share: [] The probability that the teacher takes a step instead.
        fills: [] Go on until the sample of states is full.
        set_steps: [] If not 0, it replaces `batches`: each of the method's `sets` gets the batches
            that hold about this many steps. The loop uses it for the teacher's episodes.

    Example:
        >>> def extra_rollouts(self, memory, round, all_sets):  # the first model, in every round
        ...     return [ox.RolloutRequest(round=0, batches=1)]
    """

    round: Int[ArrayLike, "*X"]
    batches: Int[ArrayLike, "*X"]
    teacher_share: Float[ArrayLike, "*X"] = 0.0
    fills: Bool[ArrayLike, "*X"] = False
    set_steps: Int[ArrayLike, "*X"] = 0


class RolloutBatch(NamedTuple):
    """What happened in the episodes of one request.

    Attributes:
        states: An even sample of the visited states, with the teacher's labels.
        teacher_outputs: [N, A] The teacher's actions there, or its Q-values or logits.
        origins: [N] The episode that each state comes from, counted through all batches.
        returns: [batches, E] Each episode's return.
        wins: [batches, E] Whether it was won.
        batches: [] How many of the batches count.
        steps: [] Actions taken.
        ended_early: [] Some episode ended before the horizon.
        diverged: [] The model led some episode to a NaN or an infinity.
        status: [] 0, or the `Status` of a fault that is not the model's.
    """

    states: Dataset
    teacher_outputs: Float[Array, "N A"]
    origins: Int[Array, "N"]
    returns: Float[Array, "batches E"]
    wins: Bool[Array, "batches E"]
    batches: Int[Array, ""]
    steps: Int[Array, ""]
    ended_early: Bool[Array, ""]
    diverged: Bool[Array, ""]
    status: Int[Array, ""]

    def mean(self, values: Float[Array, "batches E"]) -> Float[Array, ""]:
        """The mean over the episodes that count, as in `batch.mean(batch.returns)`."""
        counts = (jnp.arange(len(values)) < self.batches)[:, None]
        episodes = jnp.maximum(self.batches * values.shape[1], 1)
        return values.sum(where=counts, dtype=jnp.float32) / episodes

    def standard_error(self, values: Float[Array, "batches E"]) -> Float[Array, ""]:
        """The standard error of that mean."""
        variance = self.mean((values - self.mean(values)) ** 2)
        return jnp.sqrt(variance / jnp.maximum(self.batches * values.shape[1] - 1, 1))
