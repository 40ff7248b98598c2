"""Return and fidelity, over size or over samples."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from orcaid_jax.core.atomic import check_writable, write_bytes
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = "png", "svg", "pdf"


def plot(run: Run, path: PathLike | None = None, *, over: str = "size") -> "Figure":
    """Draw `run.curve` as a Matplotlib figure, or with `over="samples"`, `run.learning_curve`.

    `path` names a .png, .svg or .pdf file to write.
    """
    from matplotlib import figure, ticker  # slow to import

    if not isinstance(run, Run):
        raise OrcaidError(f"plot takes the result of distill, not {type(run).__name__}")
    if over not in ("size", "samples"):
        raise OrcaidError(f'over must be "size" or "samples", not {over!r}')
    curve = run.curve if over == "size" else run.learning_curve
    x, chosen = getattr(curve, over), curve.round == int(run.chosen)
    measure = "agreement" if run.policy.spec.discrete else "R²"
    panels = {"return, ± one standard error": curve.mean_return}
    panels[f"fidelity ({measure} on the teacher's states)"] = curve.fidelity
    if run.history.win_rate.any():
        panels["win rate"] = np.asarray(run.history.win_rate)[curve.round]
    drawing = figure.Figure(figsize=(6.4, 3.2 * len(panels)), layout="constrained")
    returns, *others = drawing.subplots(len(panels), sharex=True)
    returns.errorbar(x, curve.mean_return, curve.standard_error, fmt="o-", label="models")
    returns.axhline(float(run.teacher_return), color="grey", linestyle="--", label="teacher")
    for axes, (label, values) in zip(drawing.axes, panels.items(), strict=True):
        if axes is not returns:
            axes.plot(x, values, "o-")
        axes.plot(x[chosen], values[chosen], "r*", markersize=16, zorder=3, label="chosen")
        axes.set_ylabel(label)
        axes.grid(alpha=0.3)
    returns.set_title("On the episodes that scored each round")
    returns.legend()
    others[-1].set_xlabel(over)
    if over == "size" and x[-1] > 10 * x[0] > 0:
        others[-1].set_xscale("log")
        others[-1].xaxis.set_major_formatter(ticker.ScalarFormatter())
    if path is not None:
        content = io.BytesIO()
        drawing.savefig(content, format=plot_format(path), dpi=150)
        write_bytes(path, content.getvalue())
    return drawing


def plot_format(path: PathLike) -> str:
    """The format that the suffix names. Raises if the plot could not be written there."""
    check_writable(path)
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise OrcaidError(f"cannot plot to {path}: the suffix must be .png, .svg or .pdf")
    return suffix
