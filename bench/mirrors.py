"""Search public teachers for weak spots with mirrored rules, and record the confirmed gains.

    python bench/mirrors.py TEACHERS [--only PATTERN]

Each finished search is a line of bench/results/mirrors.jsonl. Those that are there already are
skipped, so the command resumes. It ends by rewriting the tables and plots of the docs.
"""

import json
import sys

import jax
import records
import report
from contenders import Contender
from returns import command_line, in_fresh_process
from tasks import MIRRORED

import orcaid_jax as ox


def search(folder, task, seeds):
    env, teacher = task.load(folder)
    for seed in seeds:
        key = jax.random.key(seed)
        run = ox.distill(key, env, teacher, ox.ObliqueTree(task.size, 3), ox.Orcaid(rounds=6))
        found = ox.improve(key, env, run, teacher)
        best = found.candidates[0]
        case = {"teacher": task.teacher, "env": task.env, "recipe": "mirrors", "seed": seed}
        figures = {"baseline": float(run.teacher_return), "improved": found.policy is not None}
        figures |= {"mirror": best.mirror.described(env.spec), "p_value": best.p_value}
        figures["search_episodes"] = max(each.episodes for each in found.candidates)
        figures |= found.report.as_dict() if found.report else {}
        with records.MIRRORS.open("a") as file:
            print(json.dumps(case | figures), file=file)
        print(task.teacher, seed, found, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    folder, wanted_seeds = command_line(__doc__)
    for task in MIRRORED:
        if seeds := wanted_seeds(Contender("mirrors", None, MIRRORED), task):
            in_fresh_process(search, folder, task, seeds)
    report.main()
