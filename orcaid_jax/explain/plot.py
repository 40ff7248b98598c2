"""The curve of size against return and fidelity."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.run import Run
from orcaid_jax.io.atomic import check_writable, write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = "png", "svg", "pdf"


def plot(run: Run, path: PathLike | None = None) -> "Figure":
    """Draw `run.curve` as a Matplotlib figure. `path` names a .png, .svg or .pdf file to write."""
    from matplotlib import figure, ticker  # slow to import

    if not isinstance(run, Run):
        raise OrcaidError(f"plot takes the result of distill, not {type(run).__name__}")
    curve = run.curve
    chosen = curve.round == int(run.chosen)
    drawing = figure.Figure(figsize=(6.4, 5.6), layout="constrained")
    returns, fidelity = drawing.subplots(2, sharex=True)
    returns.errorbar(curve.size, curve.mean_return, curve.standard_error, fmt="o-", label="models")
    returns.axhline(float(run.teacher_return), color="grey", linestyle="--", label="teacher")
    fidelity.plot(curve.size, curve.fidelity, "o-")
    for axes, values in (returns, curve.mean_return), (fidelity, curve.fidelity):
        axes.plot(curve.size[chosen], values[chosen], "r*", markersize=16, zorder=3, label="chosen")
        axes.grid(alpha=0.3)
    returns.set(ylabel="return, ± one standard error", title="On the episodes that chose the model")
    returns.legend()
    fidelity.set(xlabel="size", ylabel="fidelity (R² on the teacher's states)")
    if curve.size[-1] > 10 * curve.size[0] > 0:
        fidelity.set_xscale("log")
        fidelity.xaxis.set_major_formatter(ticker.ScalarFormatter())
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
