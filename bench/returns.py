"""Distil public teachers, and record return, size and fidelity on fresh episodes.

    python bench/returns.py TEACHERS [--only WORD]

Each finished run is a line of bench/results/returns.jsonl. Runs that are there already are
skipped, so the command resumes. It ends by printing the tables of docs/benchmarks.md.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import jax

import orcaid_jax as ox

RESULTS = Path(__file__).parent / "results" / "returns.jsonl"
SEEDS = 0, 1, 2
# Teacher, environment, test episodes, and the default recipe's size budget, if it is run.
CASES = [
    ("Pendulum-ddpg", "gymnax:Pendulum-v1", 500, 30),
    ("MountainCarContinuous-ddpg", "gymnax:MountainCarContinuous-v0", 500, 12),
    ("LunarLanderContinuous-ddpg", "gymnasium:LunarLanderContinuous-v3", 200, 158),
    ("Hopper-tqc", "gymnasium:Hopper-v4", 50, 360),
    ("Hopper-ppo", "brax:hopper", 50, None),
]


def recorded():
    return (
        [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []
    )


def measure(env, teacher, method, budget, seed, episodes):
    recipe = ox.paper_recipe(env) if method == "paper" else [ox.ObliqueTree(max_size=budget)]
    key, start = jax.random.key(seed), time.perf_counter()
    run = ox.distill(key, env, teacher, *recipe)
    rules = ox.simplify(run)
    seconds = time.perf_counter() - start
    report = ox.evaluate(key, env, rules, teacher=teacher, episodes=episodes)
    steps = int(run.history.steps.sum())
    return {"size": rules.size, "steps": steps, "seconds": round(seconds, 1)} | report.as_dict()


def table(method):
    yield "| teacher | environment | return % by seed | return | teacher's | size | error |"
    yield "|---|---|---|---|---|---|---|"
    for name, env, *_ in CASES:
        runs = [run for run in recorded() if (run["teacher"], run["method"]) == (name, method)]
        if runs:
            ratios = [run["return_ratio"] for run in runs]
            by_seed = ", ".join(
                "none" if ratio is None else f"{100 * ratio:.0f}" for ratio in ratios
            )
            columns = "return", "teacher_return", "size", "error_on_teacher_states"
            own, its, size, error = (statistics.mean(run[c] for run in runs) for c in columns)
            cells = name, env, by_seed, f"{own:.1f}", f"{its:.1f}", f"{size:.0f}", f"{error:.3f}"
            yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teachers", type=Path, help="the folder of .npz files")
    parser.add_argument("--only", default="", help="run the cases whose description has this word")
    arguments = parser.parse_args()
    RESULTS.parent.mkdir(exist_ok=True)
    for method in "paper", "orcaid":
        for name, env_name, episodes, budget in CASES:
            if method == "orcaid" and budget is None:
                continue
            for seed in SEEDS:
                case = {"teacher": name, "env": env_name, "method": method, "seed": seed}
                if arguments.only not in str(case) or any(
                    case.items() <= r.items() for r in recorded()
                ):
                    continue
                teacher = ox.teachers.load(arguments.teachers / f"{name}.npz")
                figures = measure(ox.envs.make(env_name), teacher, method, budget, seed, episodes)
                with RESULTS.open("a") as file:
                    print(json.dumps(case | figures), file=file)
    for method in "paper", "orcaid":
        print(f"\n{method}\n", *table(method), sep="\n")


if __name__ == "__main__":
    main()
