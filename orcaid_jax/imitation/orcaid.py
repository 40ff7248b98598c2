"""The default recipe: DAgger on the student's own states, while pruning to size."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.pytree import pytree, static, take
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.student import Stage, Student, step_toward
from orcaid_jax.core.tree import Tree
from orcaid_jax.imitation.method import (
    MAX_ROUNDS,
    Evidence,
    Extent,
    Lesson,
    check_collection,
    perturb,
)
from orcaid_jax.numerics.moments import mean_and_std
from orcaid_jax.numerics.sampling import sample_rows

# Returns within a standard error, plus this share of the teacher's return, count as equal.
_RETURN_MARGIN = 0.005
# Without a budget, a smaller model wins if its error is at most this many times the least.
_ERROR_FACTOR = 2.0
_NEGLIGIBLE_ERROR = 1e-6
# Trees grown afresh in each of the three middle rounds. A pruned tree can be stuck in a bad shape.
_RIVALS = 2


@pytree
class Orcaid:
    """Grow a tree on the teacher's states, then refit it on the states that it visits itself.

    With a `max_size`, the first half of the rounds prunes down to it. Among the models that fit
    and have the best return, the most faithful wins. Without one, the later rounds prune ever
    further, and the smallest model wins that keeps the return and most of the fidelity.

    Attributes:
        rounds: How many models are fitted and played.
        steps: States gathered from the teacher's episodes. Each round adds an eighth as many.
        noise: Noise added to the teacher's states, in standard deviations of each feature. The
            student's own states get half as much.
        episodes: How many episodes score each model. None suits them to the task.
    """

    rounds: int = static(default=24)
    steps: int = static(default=20_000)
    noise: Float[ArrayLike, ""] = 0.1
    episodes: int | None = static(default=None)

    def checked(self) -> Self:
        check_collection(self)
        check_count("rounds", self.rounds, 1, MAX_ROUNDS)
        return replace(self, noise=as_scalar("noise", self.noise))

    def most_fits(self, student: Student) -> int:
        return self.rounds

    def capacity(self, student: Student) -> int:
        return self.steps + (self.rounds - 1) * self._added

    def start(self, blank: Tree) -> Float[Array, "F"]:
        """The memory is each feature's standard deviation in the teacher's episodes."""
        return jnp.zeros(len(blank.spec.features), jnp.float32)

    def plan(
        self, key: PRNGKeyArray, memory: Float[Array, "F"], evidence: Evidence, student: Student
    ) -> tuple[Float[Array, "F"], Lesson]:
        number, this, states, data = evidence
        spec, first = this.policy.spec, number == 0
        sample_key, noise_key = jax.random.split(key)
        std = jnp.where(first, mean_and_std(states.obs, states.weight)[1], memory)

        rows, counts = sample_rows(sample_key, states.weight > 0, self._added)
        sampled = jnp.zeros(len(states.weight), bool).at[rows].max(counts > 0)
        obs = perturb(
            noise_key,
            states.obs,
            self.noise * jnp.where(first, std, std / 2),
            Extent.of(states, spec),
            spec,
        )
        queries = replace(states, obs=obs, weight=states.weight * (first | sampled))

        depth = jnp.int32(student.max_depth)
        rivals = jnp.where(jnp.abs(number - self.rounds // 2) <= 1, _RIVALS, 0)
        stage = Stage(jnp.where(first, 0, depth), depth, self._size(number, this, student), rivals)
        return std, Lesson(data, queries, this.policy, stage, number >= self.rounds)

    def choose(
        self, memory: Array, history: Round, teacher_return: Float[Array, ""], student: Student
    ) -> Int[Array, ""]:
        allowed = history.played
        if student.max_size is not None:
            allowed &= history.size <= student.max_size
        best = take(history, jnp.argmax(jnp.where(allowed, history.mean_return, -jnp.inf)))
        noise = best.standard_error + _RETURN_MARGIN * jnp.abs(teacher_return)
        # Beating the teacher earns nothing: the rules are to explain it.
        allowed &= history.mean_return >= jnp.minimum(best.mean_return, teacher_return) - noise
        error = history.error_on_own_states + history.error_on_teacher_states
        if student.max_size is None:
            least = error.min(where=allowed, initial=jnp.inf)
            allowed &= error <= _ERROR_FACTOR * least + _NEGLIGIBLE_ERROR
            allowed &= history.size == history.size.min(where=allowed, initial=2**30)
        return jnp.argmin(jnp.where(allowed, error, jnp.inf))

    @property
    def _added(self) -> int:
        return max(self.steps // 8, 1)

    def _size(self, number: Int[Array, ""], this: Round, student: Student) -> Float[Array, ""]:
        """The size for the fit that follows this round."""
        if student.max_size is not None:
            start, end, budget = min(1, self.rounds - 1), self.rounds // 2, student.max_size
        else:
            spec = this.policy.spec
            one_line = len(spec.actions) * (len(spec.features) + 1)
            start, end, budget = max(self.rounds // 4, 1), self.rounds - 2, one_line
        return jnp.where(number < start, jnp.inf, step_toward(this.size, budget, end - number))
