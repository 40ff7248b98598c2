"""Return and fidelity, over size, samples or a swept setting."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from orcaid_jax.core.atomic import write_bytes
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.run import Run
from orcaid_jax.sweeps.result import Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = "png", "svg", "pdf"


def plot(run: Run, path: PathLike | None = None, *, over: str | None = None) -> "Figure":
    """Draw the return and fidelity of a run's models, or of a sweep's runs, with Matplotlib.

    A sweep gets a line for each teacher, and for each value of any further setting. A point is the
    mean over seeds, and its bar their range. Failed runs are left out.

    Args:
        run: What `distill` or `sweep` returned.
        path: A .png, .svg or .pdf file to write.
        over: The horizontal axis. For a run, "size" (its `curve`, the default) or "samples" (its
            `learning_curve`). For a sweep, "size", "rules" or a swept setting. The default is the
            first such setting, or "size" if `max_size` or none was swept.

    Example:
        >>> env, teacher = "gymnax:Pendulum-v1", ox.teachers.load("pendulum")
        >>> recipe = ox.ObliqueTree(max_depth=1, refine_steps=0), ox.Orcaid(rounds=2, steps=500)
        >>> run = ox.distill(jax.random.key(0), env, teacher, *recipe)
        >>> ox.plot(run, "curve.png").axes[-1].get_xlabel()
        'size'
    """
    from matplotlib import figure, ticker  # slow to import

    if not isinstance(run, Run):
        raise OrcaidError(f"plot takes the result of distill or sweep, not {type(run).__name__}")
    drawing = figure.Figure(layout="constrained")
    draw: Any = _draw_sweep if isinstance(run, Sweep) else _draw_run
    over, x = draw(drawing, run, over)
    drawing.axes[0].legend()
    last = drawing.axes[-1]
    last.set_xlabel(over)
    if over != "samples" and x.max() > 10 * x.min() > 0:
        last.set_xscale("log")
        last.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    elif over == "rules":
        last.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if path is not None:
        content = io.BytesIO()
        drawing.savefig(content, format=plot_format(path), dpi=150)
        write_bytes(path, content.getvalue())
    return drawing


def plot_format(path: PathLike) -> str:
    """The format that `plot` would write to `path`, or an error if it has none for that suffix.

    Example:
        >>> ox.plot_format("curve.SVG")
        'svg'
    """
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise OrcaidError(f"cannot plot to {path}: the suffix must be .png, .svg or .pdf")
    return suffix


def _draw_run(drawing: "Figure", run: Run, over: str | None) -> tuple[str, np.ndarray]:
    over = _one_of(over, ["size", "samples"])
    curve = run.curve if over == "size" else run.learning_curve
    x, chosen = getattr(curve, over), curve.round == int(run.chosen)
    panels = {"return, ± one standard error": curve.mean_return, _fidelity(run): curve.fidelity}
    if run.history.win_rate.any():
        panels["win rate"] = np.asarray(run.history.win_rate)[curve.round]
    returns, *_ = every = _axes(drawing, list(panels), "On the episodes that scored each round")
    returns.errorbar(x, curve.mean_return, curve.standard_error, fmt="o-", label="models")
    returns.axhline(float(run.teacher_return), color="grey", linestyle="--", label="teacher")
    for axes, values in zip(every, panels.values(), strict=True):
        if axes is not returns:
            axes.plot(x, values, "o-")
        axes.plot(x[chosen], values[chosen], "r*", markersize=16, zorder=3, label="chosen")
    return over, x


def _draw_sweep(drawing: "Figure", runs: Sweep, over: str | None) -> tuple[str, np.ndarray]:
    import pandas as pd  # slow to import

    table = pd.DataFrame(runs.table()).query("status == 'OK'")
    if table.empty:
        raise OrcaidError("every run of the sweep failed; print it to see each one's status")
    swept = sorted(set(runs.cases) - {"teacher", "seed"}, key=lambda s: (s != "max_size", s))
    measures = ["size", "rules"] if table["rules"].notna().all() else ["size"]
    over = _one_of(over, measures + swept if "max_size" in swept else swept + measures)
    along = [over] if over in swept else swept[:1]  # what changes along a line
    if runs.report is None:
        title, prefix, fidelity = "the episodes that chose each model", "", "fidelity"
    else:
        title, prefix, fidelity = "fresh episodes", "test_", "error_on_teacher_states"
    labels = {
        f"{prefix or 'mean_'}return": "return",
        fidelity: "action error on the teacher's states" if prefix else _fidelity(runs),
        f"{prefix}win_rate": "win rate",
    }
    labels = {column: label for column, label in labels.items() if column in table}
    every = _axes(drawing, list(labels.values()), f"Mean and range of seeds, on {title}")
    apart = ["teacher", *(name for name in swept if name not in along)]
    for place, (values, line) in enumerate(table.groupby(apart)):
        name = ", ".join(f"{n} {value:g}" for n, value in zip(apart, values, strict=True))
        points = line.groupby(along or "teacher")
        x, colour = points[over].mean(), f"C{place}"
        for axes, column in zip(every, labels, strict=True):
            low, mean, high = (points[column].agg(how) for how in ("min", "mean", "max"))
            bars = np.abs([mean - low, high - mean])
            axes.errorbar(x, mean, bars, fmt="o-", capsize=3, color=colour, label=name)
            axes.scatter(line[over], line[column], 8, colour, alpha=0.4)
        every[0].axhline(line[f"{prefix}teacher_return"].mean(), color=colour, linestyle="--")
    every[0].plot([], [], "--", color="grey", label="the teacher's return")
    return over, table[over].to_numpy()


def _one_of(over: str | None, choices: list[str]) -> str:
    if over not in (None, *choices):
        raise OrcaidError(f"over must be {' or '.join(map(repr, choices))}, not {over!r}")
    return over or choices[0]


def _fidelity(run: Run) -> str:
    return f"fidelity ({run.policy.spec.head.fidelity_name} on the teacher's states)"


def _axes(drawing: "Figure", labels: list[str], title: str) -> list[Any]:
    drawing.set_size_inches(6.4, 3.2 * len(labels))
    for axes, label in zip(drawing.subplots(len(labels), sharex=True), labels, strict=True):
        axes.set_ylabel(label)
        axes.grid(alpha=0.3)
    drawing.axes[0].set_title(title)
    return drawing.axes
