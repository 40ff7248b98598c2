"""The result of a distillation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.core.errors import OrcaidError, raise_on
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import is_traced, pytree, take

# A model keeps the teacher's return if it loses at most this share of it.
_RETURN_MARGIN = 0.01
# "Most of the fidelity" is this share of the best that any model of the run reached.
_FIDELITY_KEPT = 0.75
# A nearly exact model must not give way to a rough one, so the error may only grow this many times.
_ERROR_GROWTH = 5
_NEGLIGIBLE_ERROR = 1e-4  # actions miss by 1% of half their range


class Round(NamedTuple):
    """One model and how it did. These episodes chose the winner, so they flatter it.

    In a history, each field has a leading axis of rounds.

    Attributes:
        policy: The model.
        played: [] False after an early finish or a failed fit, or if the model diverged.
        reevaluated: [] It led and played again, so its figures are from more episodes.
        size: [] The model's size.
        mean_return: [] Minus infinity if it diverged.
        teacher_return: [] From the same seeds.
        standard_error: [] Of the gap between the two.
        error_on_teacher_states: [] As in a `Report`.
        error_on_own_states: [] Likewise.
        fidelity: [] On the teacher's states: R², or agreement for discrete actions.
        steps: [] Actions taken in the environment. Round 0 counts the teacher's episodes too.
        win_rate: [] 0 where a task has no wins.
        samples: [] States that the teacher had labelled for fits up to this one.
        rows: [] Those of them that this one was fitted to.
        excess_noise: [] By how much its mean's standard error exceeds the teacher's.
    """

    policy: Model
    played: Bool[Array, ""]
    reevaluated: Bool[Array, ""]
    size: Int[Array, ""]
    mean_return: Float[Array, ""]
    teacher_return: Float[Array, ""]
    standard_error: Float[Array, ""]
    error_on_teacher_states: Float[Array, ""]
    error_on_own_states: Float[Array, ""]
    fidelity: Float[Array, ""]
    steps: Int[Array, ""]
    win_rate: Float[Array, ""]
    samples: Int[Array, ""]
    rows: Int[Array, ""]
    excess_noise: Float[Array, ""]

    @property
    def diverged(self) -> Bool[Array, ""]:
        """It drove the simulator to a NaN or an infinity, and so cannot win."""
        return self.mean_return == -np.inf

    @property
    def gap(self) -> Float[Array, ""]:
        """`mean_return` less `teacher_return`, so negative where the model falls short."""
        return self.mean_return - self.teacher_return

    @property
    def cautious_gap(self) -> Float[Array, ""]:
        """`gap` less `excess_noise`, by which a model is judged.

        So one windfall makes up for nothing, and the task's own noise costs nothing.
        """
        return self.gap - self.excess_noise

    @property
    def keeps_return(self) -> Bool[Array, ""]:
        """Whether `cautious_gap` loses at most 1% of the teacher's return."""
        return self.played & (-self.cautious_gap <= _RETURN_MARGIN * jnp.abs(self.teacher_return))

    @property
    def keeps_fidelity(self) -> Bool[Array, "I"]:
        """For each round of a history, whether its fidelity is near the run's best.

        That is three quarters of the best, with at most five times its error or next to none.
        """
        best = self.fidelity.max(axis=-1, keepdims=True, where=self.played, initial=-np.inf)
        comparable = 1 - self.fidelity <= _ERROR_GROWTH * (1 - best)
        comparable |= self.error_on_teacher_states <= _NEGLIGIBLE_ERROR
        return comparable & (self.fidelity >= _FIDELITY_KEPT * best)


class Curve(NamedTuple):
    """The figures of some of a run's models, as in a `Round`."""

    size: Int[np.ndarray, "I"]
    mean_return: Float[np.ndarray, "I"]  # the run's `teacher_return` plus the model's gap to it
    standard_error: Float[np.ndarray, "I"]
    fidelity: Float[np.ndarray, "I"]
    round: Int[np.ndarray, "I"]  # where the model is in the run's `history`
    samples: Int[np.ndarray, "I"]
    win_rate: Float[np.ndarray, "I"]


@pytree
class Run:
    """What `distill` returns. Under `vmap`, every field gains a leading axis.

    Attributes:
        policy: The `Model` that the method chose.
        history: A `Round` whose fields have one entry for each round.
        chosen: [] The round that `policy` comes from, counted from 0.
        teacher_return: [] The teacher's mean return on all the seeds of those rounds.
        keeps_return: [] Whether `policy` kept 99% of the teacher's return there. Noise excuses no
            loss, and counts against a model whose returns vary more than the teacher's.
        keeps_fidelity: [] Whether it has most of the best fidelity of the run. Without a size
            budget, `policy` is the smallest model that keeps both, or else the best one found.
    """

    policy: Model
    history: Round
    chosen: Int[Array, ""]
    teacher_return: Float[Array, ""]
    keeps_return: Bool[Array, ""]
    keeps_fidelity: Bool[Array, ""]

    @property
    def status(self) -> Int[Array, ""]:
        """0, or the `Status` of a failure. `simplify` raises on a failure, and names it."""
        return self.policy.status

    @property
    def curve(self) -> Curve:
        """The chosen model, and for every other size the one with the best return, by size.

        It has the arrays `size`, `mean_return`, `standard_error`, `fidelity`, `samples` and
        `win_rate`, as in a `Round`, and `round`, which is each model's place in `history`.
        """
        played = self.learning_curve
        gaps = np.asarray(self.history.gap)[played.round]
        ranked = take(played, np.lexsort((-gaps, played.round != int(self.chosen))))
        return take(ranked, np.unique(ranked.size, return_index=True)[1])

    @property
    def learning_curve(self) -> Curve:
        """The same arrays as `curve`, for every model that played, in order."""
        if is_traced(self) or self.status.ndim:
            raise OrcaidError("a curve is of one run: pick it from its batch, outside jit and vmap")
        raise_on(self.status)
        rounds = np.flatnonzero(self.history.played)
        played = take(jax.device_get(self.history), rounds)
        own = {"round": rounds, "mean_return": np.asarray(self.teacher_return) + played.gap}
        figures = played._asdict() | own
        return Curve(*(figures[name] for name in Curve._fields))
