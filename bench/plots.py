"""The plots of docs/benchmarks.md."""

from statistics import mean

from contenders import COMPARED
from matplotlib.figure import Figure
from records import DOCS, by_recipe, ratio, runs
from tasks import NINE, SMAX


def plot_returns():
    drawing = Figure(figsize=(8, 4.5), layout="constrained")
    axes = drawing.subplots()
    for place, (name, marker) in enumerate(zip(COMPARED, "Dos^vx", strict=True)):
        found = {row: group for row, task in enumerate(NINE) if (group := runs(name, task))}
        rows = [row + 0.11 * (place - 2.5) for row in found]
        axes.scatter([ratio(g) or 0 for g in found.values()], rows, 26, marker=marker, label=name)
    for row in range(0, len(NINE), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.94", zorder=0)
    axes.axvline(100, color="grey", linestyle="--")
    axes.set_yticks(range(len(NINE)), [f"{task.teacher} ({task.size})" for task in NINE])
    axes.set(xlabel="% of the teacher's return; 0 where the signs differ", ylim=(8.5, -0.5))
    drawing.legend(loc="outside upper center", ncols=len(COMPARED))
    drawing.savefig(DOCS / "returns.png", dpi=110)


def plot_curves():
    found = [run for task in NINE for run in runs("no budget", task)]
    drawing = Figure(figsize=(8, 4.5), layout="constrained")
    panels = drawing.subplots(2, max(len(found), 1), sharex="col", squeeze=False)
    for run, column in zip(found, panels.T, strict=False):
        column[0].set_title(run["teacher"])
        column[1].set(xlabel="size", xscale="log")
        for axes, name in zip(column, ("mean_return", "fidelity"), strict=True):
            axes.plot(run["curve"]["size"], run["curve"][name], ".-")
            axes.axvline(run["size"], color="red", linestyle=":")
    panels[0, 0].set_ylabel("return")
    panels[1, 0].set_ylabel("fidelity")
    drawing.savefig(DOCS / "curves.png", dpi=110)


def plot_learning():
    drawing = Figure(figsize=(9, 5.5), layout="constrained")
    panels = drawing.subplots(2, len(SMAX), sharex=True, sharey="row")
    for task, column in zip(SMAX, panels.T, strict=True):
        column[0].set_title(task.env)
        column[1].set_xlabel("samples")
        for recipe, group in sorted(by_recipe(task).items()):
            for axes, name in zip(column, ("win_rate", "fidelity"), strict=True):
                means = map(mean, zip(*(run["curve"][name] for run in group), strict=True))
                axes.plot(group[0]["curve"]["samples"], list(means), label=recipe)
    panels[0, 0].set_ylabel("win rate")
    panels[1, 0].set_ylabel("agreement on the teacher's states")
    drawing.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    drawing.savefig(DOCS / "learning.png", dpi=110)
