"""How well a model fits its log: on average, at its worst, and for each discrete action."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import HeldOut, HeldOutChoices, Model
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec
from orcaid_jax.offline.validation import held_blocks
from orcaid_jax.rules.text import quoted

_WORST_ROWS = 3
_FEW_VALUES = 10


@pytree
class FitReport:
    """It prints itself. All but `held_out` is about the returned model, on all rows of the log.

    Attributes:
        held_out: The figures of a second fit, on the fifth of the rows that it never saw.
        worst_rows: For each continuous action, the rows that add most to the error, from 0.
        worst_logged: The logged actions in those rows.
        worst_fitted: The model's.
        few_values: Whether each continuous action holds just a few whole numbers.
        confusion: For discrete actions, the count of rows by logged action and by the model's.
    """

    spec: Spec = static()
    held_out: HeldOut | HeldOutChoices
    worst_rows: Int[np.ndarray, "A K"] | None = None
    worst_logged: Float[np.ndarray, "A K"] | None = None
    worst_fitted: Float[np.ndarray, "A K"] | None = None
    few_values: Bool[np.ndarray, "A"] | None = None
    confusion: Int[np.ndarray, "A A"] | None = None

    @classmethod
    def of(
        cls, spec: Spec, data: Dataset, steps: Int[np.ndarray, "N"], model: Model, refit: Callable
    ) -> "FitReport":
        """`steps` are the rows' places in the log. `refit` makes the second fit from its rows."""
        held = np.asarray(held_blocks(data.weight > 0)) > 0
        second = refit(replace(data, weight=data.weight * ~held))
        values, held_values = (
            np.asarray(act_on_rows(each, data.obs, data.weight > 0)) for each in (model, second)
        )
        target, weight = np.asarray(data.target, float), np.asarray(data.weight, float)

        def held_mean(rows: np.ndarray) -> Any:
            return np.average(rows[held], axis=0, weights=weight[held])

        if spec.discrete:
            logged, own, unseen = (
                spec.head.action(np, each, data.obs) for each in (target, values, held_values)
            )
            confusion = np.zeros((len(spec.actions),) * 2, int)
            np.add.at(confusion, (logged, own), 1)
            agreement = held_mean(unseen == logged)
            return cls(spec, HeldOutChoices(held.sum(), agreement), confusion=confusion)
        error, variance = (held_mean((x - target) ** 2) for x in (held_values, held_mean(target)))
        variance = np.where(np.ptp(target[held], axis=0) > 0, variance, np.nan)
        costs = weight[:, None] * (values - target) ** 2
        rows = np.argsort(-costs, axis=0, kind="stable")[:_WORST_ROWS]
        few = [not (a % 1).any() and 1 < len(np.unique(a)) <= _FEW_VALUES for a in target.T]
        logged, own = (np.take_along_axis(each, rows, axis=0).T for each in (target, values))
        figures = HeldOut(held.sum(), np.sqrt(error), 1 - error / variance)
        return cls(spec, figures, steps[rows.T], logged, own, np.array(few))

    def __str__(self) -> str:
        lines = [
            ("features", ", ".join(map(quoted, self.spec.feature_names))),
            ("held-out rows", str(self.held_out.rows)),
            *(self._errors() if self.confusion is None else self._choices()),
        ]
        return "\n".join(f"{label:<18}{text}" for label, text in lines)

    def _errors(self) -> Iterator[tuple[str, str]]:
        assert isinstance(self.held_out, HeldOut) and self.few_values is not None
        names = list(map(quoted, self.spec.action_names))
        for name, error, share in zip(names, *self.held_out[1:], strict=True):
            explained = f", R^2 {share:.4f}" * bool(np.isfinite(share))
            yield "held-out error", f"{name}: root mean square {error:.3g}{explained}"
        worst = np.stack([self.worst_rows, self.worst_logged, self.worst_fitted], axis=2)  # type: ignore[list-item]
        for name, rows in zip(names, worst, strict=True):
            each = (f"{own:.4g} for {logged:.4g} at step {row:.0f}" for row, logged, own in rows)
            yield "worst errors", f"{name}: {', '.join(each)}"
        for name in np.array(names)[self.few_values]:
            yield "hint", f"{name} holds a few whole numbers; if they are choices, use --discrete"

    def _choices(self) -> Iterator[tuple[str, str]]:
        assert isinstance(self.held_out, HeldOutChoices) and self.confusion is not None
        yield "agreement", f"{self.held_out.agreement:.1%} of those"
        names = list(map(quoted, self.spec.action_names))
        logged, taken = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        for index in np.flatnonzero(logged):
            right, rows = self.confusion[index, index], logged[index]
            share = np.floor(1000 * right / rows) / 1000  # 100.0% means all
            yield f"action {index}", f"{names[index]}: {right:,} of its {rows:,} rows ({share:.1%})"
        if len(missing := np.flatnonzero((logged > 0) & (taken == 0))):
            yield "no rule takes", ", ".join(names[index] for index in missing)
