"""The time of each kind of proof, on HalfCheetah rules of depth 6.

    python bench/verify_speed.py TEACHERS

Run it on an idle machine. It rewrites its table in the docs.
"""

from dataclasses import replace

import jax
import report
from fit_speed import visited
from measures import teachers_folder, timed
from tasks import named

import orcaid_jax as ox
from orcaid_jax import verify


def seconds(rules, states, reach):
    mean, std = states.mean(axis=0), states.std(axis=0)
    low, high = mean - reach * std, mean + reach * std
    least, greatest = verify.action_range(rules, low, high)
    claim = f"{least[0]} <= {rules.spec.action_names[0]} <= {greatest[0]}"
    queries = {
        "`action_range`": lambda: verify.action_range(rules, low, high),
        "`check`": lambda: verify.check(rules, claim, low=low, high=high),
        "`largest_jumps`": lambda: verify.largest_jumps(rules, low, high),
        "`audit`": lambda: verify.audit(rules),
        "`radius`": lambda: verify.radius(rules, mean, scale=std),
        "`radius` with a tolerance": lambda: verify.radius(rules, mean, scale=std, tolerance=0.2),
    }
    results = {name: timed(query) for name, query in queries.items()}
    assert results["`check`"][0] and results["`audit`"][0]
    return {name: time for name, (_, time) in results.items()}


if __name__ == "__main__":
    env, teacher = named("HalfCheetah")[0].load(teachers_folder(__doc__))
    states, actions = visited(0, env, teacher, 40_000)
    tree = ox.fit(
        jax.random.key(0), states, actions, ox.ObliqueTree(max_depth=6), action_bounds=(-1, 1)
    )
    rules = ox.simplify(tree)
    free = replace(rules, spec=replace(rules.spec, actions=ox.Spec.of(1, 6).actions))
    report.record(
        "verify_speed",
        {
            f"{len(rules)} rules, box of 0.2": seconds(rules, states, 0.2),
            "box of 3": seconds(rules, states, 3),
            "box of 3, no clip": seconds(free, states, 3),
        },
    )
