"""Rewrite the tables and plots of docs/benchmarks.md from the files in bench/results.

python bench/report.py
"""

import json
import re
from statistics import mean

import contenders
from contenders import COMPARED
from plots import plot_curves, plot_learning, plot_returns
from records import DOCS, RESULTS, by_recipe, ratio, recorded, runs
from scipy import stats
from tasks import CLASSIC, LARGE, MIRRORED, NINE, SMAX

TEACHER_ERROR, OWN_ERROR = "error_on_teacher_states", "error_on_own_states"


def record(name, figures):
    (RESULTS / f"{name}.json").write_text(json.dumps(figures, indent=2) + "\n")
    print(json.dumps(figures, indent=2))
    main()


def average(group, name):
    return mean(run[name] for run in group)


def percent(group, digits=0):
    if not group:
        return ""
    if ratio(group) is None:
        return f"none ({average(group, 'return'):.0f})"
    return f"{ratio(group):.{digits}f}"


def with_interval(run):
    low, high = run["return_ratio_interval"] or (0, 0)
    return f"{percent([run], 1)} ± {50 * (high - low):.1f}"


def figure(group, name, style):
    return format(average(group, name), style) if group else ""


def star(group):
    return "*" * (0 < len(group) < 3)


def return_and_size(group):
    return f"{percent(group)} ({figure(group, 'size', '.0f')}){star(group)}" if group else ""


def errors(group):
    return f"{figure(group, TEACHER_ERROR, '.2g')}, {figure(group, OWN_ERROR, '.2g')}"


def default_recipe():
    yield (
        "teacher",
        "budget",
        "return %",
        "target",
        "by seed",
        "return",
        "teacher's",
        "rules",
        "errors",
    )
    for task in NINE:
        if group := runs("default", task):
            yield (
                *(task.teacher, task.size, f"**{percent(group, 1)}**", task.floor),
                ", ".join(map(with_interval, group)),
                *(figure(group, name, ".4g") for name in ("return", "teacher_return")),
                *(figure(group, "rules", ".0f"), errors(group)),
            )


def peer_returns():
    yield "teacher", *COMPARED, "published"
    for task in NINE:
        yield (
            task.teacher,
            *(return_and_size(runs(name, task)) for name in COMPARED),
            task.published,
        )


def peer_errors():
    yield "teacher", *COMPARED, "Cubist's least", "Cubist's fits", "RuleFit's fits"
    for task in NINE:
        first = {name: [run for run in runs(name, task) if run["seed"] == 0] for name in COMPARED}
        yield (
            task.teacher,
            *(figure(group, TEACHER_ERROR, ".2g") for group in first.values()),
            figure(first["Cubist"], "least_error", ".2g"),
            *(figure(first[name], "fits", ".0f") for name in ("Cubist", "RuleFit")),
        )


def large_tasks():
    yield "teacher", "budget", "return %", "return", "teacher's", "rules", "errors", "peak GB"
    for task in LARGE:
        for run in runs("default", task):
            yield (
                *(task.teacher, task.size, with_interval(run)),
                *(f"{run[name]:.0f}" for name in ("return", "teacher_return", "rules")),
                *(errors([run]), f"{run['gigabytes']:.1f}"),
            )


def no_budget():
    yield "teacher", "size", "largest tried", "return %", "errors", "chosen as"
    for task in NINE:
        for run in runs("no budget", task):
            why = "the smallest" if run["keeps_return"] and run["keeps_fidelity"] else "the best"
            largest = run["curve"]["size"][-1]
            yield task.teacher, run["size"], largest, with_interval(run), errors([run]), why


def fine_tuning():
    yield "Pendulum-ddpg", "return %", "by seed", "size", "errors"
    group = runs("default", contenders.PENDULUM[0])
    stages = {name: [run[name] for run in group] for name in contenders.FINE_TUNINGS}
    for name, stage in ({"distilled": group} | stages).items():
        by_seed = ", ".join(map(with_interval, stage))
        yield name, percent(stage, 1), by_seed, figure(stage, "size", ".0f"), errors(stage)


def ablations(group):
    tasks = list(dict.fromkeys(task for contender in group for task in contender.tasks))
    yield "recipe", *(name for t in tasks for name in (f"{t.teacher} %", "size", "error"))
    for name in dict.fromkeys(contender.name for contender in group):
        groups = (runs(name, task) for task in tasks)
        cells = (
            (percent(g, 1) + star(g), figure(g, "size", ".0f"), figure(g, TEACHER_ERROR, ".3g"))
            for g in groups
        )
        yield name, *(cell for triple in cells for cell in triple)


def fit_speed():
    yield "states", "NumPy s", "`ox.fit` s", "times faster", "error ratio", "first call s"
    styles = {"numpy_seconds": ".2f", "seconds": ".3f", "speedup": ".1f", "error_ratio": ".2f"}
    for teacher, fit in recorded("fit_speed").get("fits", {}).items():
        cells = (format(fit[name], style) for name, style in styles.items())
        yield teacher, *cells, f"{fit['first_call_seconds']:.0f}"


def scaling():
    yield "measure", "figure", "beside", "ratio", "target"
    if figures := recorded("fit_speed"):
        own, product, share = figures["scoring"].values()
        yield "scoring, GFLOP/s", f"{own:.0f}", f"{product:.0f}", f"{share:.0%}", "60%"
        for unit, (fewer, more) in figures["rows"].items():
            cells = f"{more:.3g}", f"{fewer:.3g}", f"{more / fewer:.1f}"
            yield f"ten times the rows, {unit}", *cells, 12


def distill_speed():
    yield (
        *("teacher", "steps", "s", "first call s", "simulator s", "over simulator"),
        *("Cubist s (fits)", "Cubist over ours"),
    )
    for teacher, run in recorded("distill_speed").items():
        names = "seconds", "first_call_seconds", "simulator_seconds", "cubist_seconds"
        own, first, simulator, cubist = (run[name] for name in names)
        yield (
            *(teacher, f"{run['steps']:,}", f"{own:.0f}", f"{first:.0f}", f"{simulator:.0f}"),
            *(f"{own / simulator:.2f}", f"{cubist:.0f} ({run['cubist_fits']})"),
            f"{cubist / own:.1f}",
        )


def decision_speed():
    yield "teacher", "size", "C ns", "teacher ns", "times faster", "in a batch ns", "times faster"
    for teacher, run in recorded("deployment").get("decisions", {}).items():
        own, single, batched = (run[f"{name}_ns"] for name in ("c", "single", "batched"))
        cells = (f"{x:,.0f}" for x in (own, single, single / own, batched, batched / own))
        yield teacher, run["size"], *cells


def large_log():
    yield "rows", "columns", "file MB", "s", "peak GB"
    if log := recorded("deployment").get("log"):
        cells = (f"{log[name]:,.0f}" for name in ("rows", "columns", "megabytes", "seconds"))
        yield *cells, f"{log['gigabytes']:.1f}"


def classic_tasks():
    yield (
        *("teacher", "budget", "return %", "target", "by seed", "size", "agreement %"),
        *("VIPER with CART", "its agreement %", "at larger budgets"),
    )

    def agreement(group):
        return ", ".join(f"{100 - 100 * average(group, e):.0f}" for e in (TEACHER_ERROR, OWN_ERROR))

    for task in CLASSIC:
        groups = by_recipe(task)
        own, carts = groups.pop("default", []), list(groups.values())
        if own and carts:
            first, *larger = (
                f"{percent(g, 1)} ({figure(g, 'size', '.0f')}){star(g)}" for g in carts
            )
            yield (
                *(task.teacher, task.size, f"**{percent(own, 1)}**", task.floor),
                *(", ".join(map(with_interval, own)), figure(own, "size", ".0f"), agreement(own)),
                *(first, agreement(carts[0]), ", ".join(larger) or "it matches"),
            )


def over_seeds(values, digits=1):
    """The mean and half its 95% interval, by Student's t."""
    radius = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{mean(values):.{digits}f} ± {radius:.{digits}f}"


def table_ii():
    yield "map", "recipe", "seeds", "win %", "consistency %", "return", "Φ %", "size", "rows"
    for task in SMAX:
        groups = {name: group for name, group in sorted(by_recipe(task).items()) if len(group) > 1}
        if not groups:
            continue
        name, most = task.env.removeprefix("smax:"), max(groups.values(), key=len)
        wins = over_seeds([100 * run["teacher_win_rate"] for run in most])
        total = over_seeds([run["teacher_return"] for run in most], 2)
        yield name, "teacher", len(most), wins, "", total, "", "", ""
        for recipe, group in groups.items():
            shares = ("win_rate", "consistency", "phi")
            wins, agrees, phi = (over_seeds([100 * run[key] for run in group]) for key in shares)
            total = over_seeds([run["return"] for run in group], 2)
            counts = (figure(group, key, ",.0f") for key in ("size", "rows"))
            yield "", recipe, len(group), wins, agrees, total, phi, *counts


def smax_defaults():
    yield "map", "% of the teacher's win rate", "target", "by seed", "peak GB"
    for task, target in zip(SMAX, (90, 75, ""), strict=True):
        if group := runs("FIPE, oblique tree", task):
            kept = [100 * run["win_rate"] / run["teacher_win_rate"] for run in group]
            yield (
                *(task.env.removeprefix("smax:"), f"**{mean(kept):.1f}**", target),
                ", ".join(f"{share:.0f}" for share in kept),
                f"{max(run['gigabytes'] for run in group):.1f}",
            )


def mirrors():
    yield (
        *("teacher", "its return", "episodes", "improved"),
        *("best gain %", "gain % by seed", "published"),
    )
    for task in MIRRORED:
        if group := runs("mirrors", task):
            gains = [100 * (run["return_ratio"] - 1) for run in group if run["improved"]]
            ends = [run["return_ratio_interval"] if run["improved"] else None for run in group]
            yield (
                *(task.teacher, figure(group, "baseline", ".0f")),
                ", ".join(map(str, sorted({run["search_episodes"] for run in group}))),
                f"{len(gains)} of {len(group)}",
                f"{max(gains):.2f}" if gains else "",
                ", ".join(
                    f"{50 * sum(end) - 100:.2f} ± {50 * (end[1] - end[0]):.2f}" if end else "none"
                    for end in ends
                ),
                task.published,
            )


def verify_speed():
    boxes = recorded("verify_speed")
    yield "seconds", *boxes
    for query in next(iter(boxes.values()), ()):
        yield query, *(f"{seconds[query]:.2f}" for seconds in boxes.values())


def accelerator():
    def cells(figures):
        own, product, share = figures["scoring"].values()
        yield "split scoring, GFLOP/s", f"{own:.0f}, or {share:.0%} of a product's {product:.0f}"
        yield "largest gap to float64 in an action", f"{figures['action_gap']:.1e}"
        yield "a line's error over float64's", f"{figures['error_ratio']:.4f}"
        yield "first distillation, s", f"{figures['first_call_seconds']:.0f}"
        yield "a loop over 32 more, s for each", f"{figures['seconds']:.2f}"
        for count, sweep in figures["sweeps"].items():
            ratio = sweep["seconds"] / figures["seconds"]
            yield (
                f"sweep of {count}, s for each",
                f"{sweep['seconds']:.2f} ({ratio:.2f} of the loop's)",
            )
        yield "compilations in all sweeps", sweep["compilations"]

    devices = {name: dict(cells(figures)) for name, figures in recorded("accelerator").items()}
    yield "measure", *devices
    for measure in dict.fromkeys(name for column in devices.values() for name in column):
        yield measure, *(column.get(measure, "") for column in devices.values())


TABLES = {
    table.__name__: table
    for table in (
        *(default_recipe, peer_returns, peer_errors, large_tasks, no_budget, fine_tuning),
        *(fit_speed, scaling, distill_speed, decision_speed, large_log),
        *(classic_tasks, table_ii, smax_defaults, mirrors, verify_speed, accelerator),
    )
} | {
    "paper_ablations": lambda: ablations(contenders.PAPER_ABLATIONS),
    "ablations": lambda: ablations([contenders.DEFAULT._replace(tasks=[]), *contenders.ABLATIONS]),
}


def with_current_tables(page):
    def table(match):
        header, *rows = TABLES[match[1]]()
        lines = (
            f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)
        )
        return "\n".join([f"<!-- {match[1]} -->", "", *lines, "", "<!-- end -->"])

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def main():
    page = DOCS / "benchmarks.md"
    page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
    plot_returns()
    plot_curves()
    plot_learning()


if __name__ == "__main__":
    main()
