"""The figures of an evaluation."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.core.errors import OrcaidError, raise_on
from orcaid_jax.core.pytree import is_traced, pytree, static
from orcaid_jax.kernels.statistics import Interval, interval

Figure = Any  # a float or None; an array in a trace or a batch


def _mean_of(name: str, doc: str) -> Figure:
    return property(lambda report: report._mean(name), doc=doc)


@pytree
class Report:
    """Returns and fidelity on fresh episodes. Intervals are 95%, and need two episodes.

    Each figure is a float, or None where it does not apply. Under `jit` and `vmap`, and in a batch
    of reports, it is an array of the batch's shape, with NaN where `status` is a failure.

    Attributes:
        returns: [E] The policy's return in each episode.
        teacher_returns: [E] The teacher's, from the same seeds. None without a teacher.
        error_on_teacher_states: [] The mean squared action error, with actions scaled to [-1, 1].
            For discrete actions, the share of decisions that differ from the teacher's.
        error_on_own_states: [] The same, on the states that the policy itself visits.
        status: [] 0, or the `Status` of a failure under `jit`.
        wins: [E] Whether the policy won each episode. None where a task has no wins.
        teacher_wins: [E] The same for the teacher.
        agreements: [E] For discrete actions, the share of the policy's decisions in each of its
            episodes that were the teacher's too.
        paired: Whether the same seed gave both the same start and noise. If the task does not
            repeat from its seed, comparisons treat their episodes as independent.
    """

    returns: Float[Array, "E"]
    teacher_returns: Float[Array, "E"] | None
    error_on_teacher_states: Float[Array, ""] | None
    error_on_own_states: Float[Array, ""] | None
    status: Int[Array, ""]
    wins: Bool[Array, "E"] | None = None
    teacher_wins: Bool[Array, "E"] | None = None
    agreements: Float[Array, "E"] | None = None
    paired: bool = static(default=True)

    mean_return = _mean_of("return", "The policy's mean return.")
    teacher_return = _mean_of("teacher_return", "The teacher's mean return.")
    win_rate = _mean_of("win_rate", "The share of episodes that the policy won.")
    teacher_win_rate = _mean_of("teacher_win_rate", "The share of episodes that the teacher won.")
    consistency = _mean_of("consistency", "For discrete actions, the mean of `agreements`.")
    phi = _mean_of("phi", "FIPE's score: the mean of consistency and of return, scaled to [0, 1].")

    @property
    @np.errstate(all="ignore")
    def return_ratio(self) -> Figure:
        """Policy over teacher, or the inverse if both are negative. None or NaN if signs differ."""
        if self.teacher_returns is None:
            return None
        xp, (top, bottom) = self._xp, (side.mean(axis=-1) for side in self._ratio_sides())
        return self._figure(xp.where(xp.sign(top) * xp.sign(bottom) > 0, top / bottom, np.nan))

    def as_dict(self) -> dict[str, Any]:
        """All figures of one report, with their intervals. It works outside `jit` only."""
        if not self._single:
            raise OrcaidError("intervals are of one report: pick it from its batch, outside jit")
        raise_on(self.status)
        figures: dict[str, Any] = {"episodes": len(self.returns)}
        for name, values in self._by_episode().items():
            figures |= {name: self._mean(name), f"{name}_interval": _INTERVALS[name](values)}
        if self.teacher_returns is None:
            return figures
        ratio, ends = self.return_ratio, None
        if ratio is not None:  # the delta method
            top, bottom = self._ratio_sides()
            top, bottom = ratio + top / bottom.mean(), ratio * bottom / bottom.mean()
            ends = gain_interval(top, bottom, self.paired)
        return figures | {
            "paired": self.paired,
            "return_ratio": ratio,
            "return_ratio_interval": ends,
            "error_on_teacher_states": np.asarray(self.error_on_teacher_states).item(),
            "error_on_own_states": np.asarray(self.error_on_own_states).item(),
        }

    def __str__(self) -> str:
        if not self._single:
            return repr(self)
        figures = self.as_dict()

        def with_interval(name: str, style: str) -> str:
            if figures[name] is None:
                return "none, since the returns differ in sign or are 0"
            ends = figures[f"{name}_interval"]
            spread = f"  (95% interval {ends[0]:{style}} to {ends[1]:{style}})" if ends else ""
            return f"{figures[name]:{style}}{spread}"

        lines = {"episodes": str(figures["episodes"]), "return": with_interval("return", ".5g")}
        if self.teacher_returns is not None:
            if not self.paired:
                lines["episodes"] += ", not paired: the task does not repeat from its seed"
            lines["teacher's return"] = with_interval("teacher_return", ".5g")
            lines["return ratio"] = with_interval("return_ratio", ".1%")
        shares = {"win rate": "win_rate", "teacher's wins": "teacher_win_rate"}
        shares |= {"consistency": "consistency", "combined score": "phi"}
        lines |= {
            label: with_interval(name, ".1%") for label, name in shares.items() if name in figures
        }
        if self.agreements is not None:
            lines["fidelity"] = (
                f"the teacher's action in {1 - figures['error_on_teacher_states']:.1%} of the "
                f"teacher's states, and {1 - figures['error_on_own_states']:.1%} of its own"
            )
        elif self.teacher_returns is not None:
            lines["fidelity"] = (
                f"squared action error {figures['error_on_teacher_states']:.2g} on the teacher's "
                f"states, {figures['error_on_own_states']:.2g} on its own"
            )
        return "\n".join(f"{name:<18}{text}" for name, text in lines.items())

    @property
    def _single(self) -> bool:
        return np.ndim(self.returns) == 1 and not is_traced(self)

    @property
    def _xp(self) -> Any:
        return jnp if is_traced(self) else np  # in which floats have 64 bits

    def _by_episode(self) -> dict[str, Float[Any, "*B E"]]:
        """The figures that are means over episodes."""
        given = {
            "return": self.returns,
            "win_rate": self.wins,
            "teacher_win_rate": self.teacher_wins,
            "consistency": self.agreements,
            "teacher_return": self.teacher_returns,
        }
        values = {name: self._xp.asarray(x, float) for name, x in given.items() if x is not None}
        if self.agreements is not None:
            # 1 at the teacher's mean return or above, and 0 once the whole size of that is lost.
            teacher = values["teacher_return"].mean(axis=-1, keepdims=True)
            kept = 1 + (values["return"] - teacher) / abs(teacher).clip(min=1e-30)
            values["phi"] = (kept.clip(0, 1) + values["consistency"]) / 2
        return values

    def _ratio_sides(self) -> Float[Any, "2 *B E"]:
        """The returns above the line, and those below."""
        both = self._xp.asarray([self.returns, self.teacher_returns], float)
        return self._xp.where(both[1].mean(axis=-1, keepdims=True) > 0, both, both[::-1])

    @np.errstate(all="ignore")  # a failed episode's return is infinite
    def _mean(self, name: str) -> Figure:
        values = self._by_episode().get(name)
        return None if values is None else self._figure(values.mean(axis=-1))

    def _figure(self, value: Float[Any, "*B"]) -> Figure:
        if not self._single:
            return self._xp.where(self._xp.asarray(self.status) == 0, value, np.nan)
        raise_on(self.status)
        return None if np.isnan(value) else float(value)


def gain_interval(new: Float[np.ndarray, "E"], old: Float[Any, "*E"], paired: bool) -> Interval:
    """For the difference of the means. Unless episodes are paired, the variances add."""
    if paired or len(new) < 2:
        return interval(new - old)
    radii = (np.ptp(np.array(interval(returns))) / 2 for returns in (new, old))
    gain, radius = float(new.mean() - old.mean()), math.hypot(*radii)
    return gain - radius, gain + radius


def _share_interval(shares: Float[np.ndarray, "E"]) -> Interval:
    ends = interval(shares)
    return ends and (max(ends[0], 0.0), min(ends[1], 1.0))


def _wilson(wins: Float[np.ndarray, "E"]) -> Interval:
    from scipy import stats  # slow to import

    low, high = stats.binomtest(int(np.sum(wins)), len(wins)).proportion_ci(method="wilson")
    return float(low), float(high)


_INTERVALS = (
    dict.fromkeys(["return", "teacher_return"], interval)
    | dict.fromkeys(["win_rate", "teacher_win_rate"], _wilson)
    | dict.fromkeys(["consistency", "phi"], _share_interval)
)
