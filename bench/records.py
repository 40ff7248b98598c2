"""Where the benchmarks keep their raw results, and how to read them."""

import json
from pathlib import Path
from statistics import mean

RESULTS, DOCS = Path(__file__).parent / "results", Path(__file__).parents[1] / "docs"
RETURNS, DISCRETE = RESULTS / "returns.jsonl", RESULTS / "discrete.jsonl"
MIRRORS = RESULTS / "mirrors.jsonl"


def by_recipe(task):
    lines = (line for path in RESULTS.glob("*.jsonl") for line in path.read_text().splitlines())
    groups = {}
    for run in sorted(map(json.loads, lines), key=lambda run: run["seed"]):
        if run["teacher"] == task.teacher:
            groups.setdefault(run["recipe"], []).append(run)
    return groups


def runs(recipe, task):
    return by_recipe(task).get(recipe, [])


def recorded(name):
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def ratio(group):
    """The mean over seeds, in percent. None if the returns differ in sign for any seed."""
    ratios = [run["return_ratio"] for run in group]
    return None if None in ratios or not group else 100 * mean(ratios)
