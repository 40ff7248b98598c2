"""The figures of an evaluation."""

import math
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.core.errors import raise_on
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.kernels.statistics import Interval, interval


@pytree
class Report:
    """Returns and fidelity on fresh episodes. Intervals are 95%, and need two episodes.

    Attributes:
        returns: The policy's return in each episode.
        teacher_returns: The teacher's, from the same seeds. None without a teacher.
        error_on_teacher_states: The mean squared action error, with actions scaled to [-1, 1].
            For discrete actions, the share of decisions that differ from the teacher's.
        error_on_own_states: The same, on the states that the policy itself visits.
        status: 0, or the `Status` of a failure under `jit`.
        wins: Whether the policy won each episode. None where a task has no wins.
        teacher_wins: The same for the teacher.
        agreements: For discrete actions, the share of the policy's decisions in each of its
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

    @property
    def mean_return(self) -> float:
        return float(self._returns()[0].mean())

    @property
    def teacher_return(self) -> float | None:
        return None if self.teacher_returns is None else float(self._returns()[1].mean())

    @property
    def return_ratio(self) -> float | None:
        """Policy over teacher, or the inverse if both are negative. None if the signs differ."""
        return self._ratio()[0]

    @property
    def win_rate(self) -> float | None:
        return self.as_dict().get("win_rate")

    @property
    def teacher_win_rate(self) -> float | None:
        return self.as_dict().get("teacher_win_rate")

    @property
    def consistency(self) -> float | None:
        return self.as_dict().get("consistency")

    @property
    def phi(self) -> float | None:
        """FIPE's combined score: the mean of consistency and of return, scaled to [0, 1]."""
        return self.as_dict().get("phi")

    def as_dict(self) -> dict[str, Any]:
        """All figures, with their intervals."""
        own, teacher = self._returns()
        figures = {
            "episodes": len(own),
            "return": self.mean_return,
            "return_interval": interval(own),
        }
        for name, wins in ("win_rate", self.wins), ("teacher_win_rate", self.teacher_wins):
            if wins is not None:
                figures |= {
                    name: float(np.mean(np.asarray(wins))),
                    f"{name}_interval": _wilson(wins),
                }
        if self.teacher_returns is None:
            return figures
        if self.agreements is not None:
            agreements = np.asarray(self.agreements, float)
            phis = (_kept(own, teacher.mean()) + agreements) / 2
            for name, shares in ("consistency", agreements), ("phi", phis):
                ends = interval(shares)
                figures[name] = float(shares.mean())
                figures[f"{name}_interval"] = ends and (max(ends[0], 0.0), min(ends[1], 1.0))
        ratio, ends = self._ratio()
        return figures | {
            "paired": self.paired,
            "teacher_return": self.teacher_return,
            "teacher_return_interval": interval(teacher),
            "return_ratio": ratio,
            "return_ratio_interval": ends,
            "error_on_teacher_states": np.asarray(self.error_on_teacher_states).item(),
            "error_on_own_states": np.asarray(self.error_on_own_states).item(),
        }

    def __str__(self) -> str:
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

    def _returns(self) -> tuple[np.ndarray, np.ndarray]:
        raise_on(self.status)
        return np.asarray(self.returns, float), np.asarray(self.teacher_returns, float)

    def _ratio(self) -> tuple[float | None, Interval]:
        own, teacher = self._returns()
        if not own.mean() * teacher.mean() > 0:
            return None, None
        top, bottom = (own, teacher) if teacher.mean() > 0 else (teacher, own)
        ratio = top.mean() / bottom.mean()
        # The delta method.
        top, bottom = ratio + top / bottom.mean(), ratio * bottom / bottom.mean()
        return float(ratio), gain_interval(top, bottom, self.paired)


def gain_interval(new: Float[np.ndarray, "E"], old: Float[Any, "*E"], paired: bool) -> Interval:
    """For the difference of the means. Unless episodes are paired, the variances add."""
    if paired or len(new) < 2:
        return interval(new - old)
    radii = (np.ptp(np.array(interval(returns))) / 2 for returns in (new, old))
    gain, radius = float(new.mean() - old.mean()), math.hypot(*radii)
    return gain - radius, gain + radius


def _kept(returns: np.ndarray, teacher: float) -> np.ndarray:
    """1 at the teacher's mean return or above, and 0 once the whole size of that is lost."""
    return np.clip(1 + (returns - teacher) / max(abs(teacher), 1e-30), 0, 1)


def _wilson(wins: Bool[Array, "E"]) -> Interval:
    from scipy import stats  # slow to import

    low, high = stats.binomtest(int(np.sum(wins)), len(wins)).proportion_ci(method="wilson")
    return float(low), float(high)
