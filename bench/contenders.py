"""The recipes that the benchmark compares: each maps a task, its environment and a seed to a
student and a method."""

from dataclasses import replace
from typing import NamedTuple

import peers
from tasks import LARGE, NINE, named

import orcaid_jax as ox

# CPU seconds of fitting, after which a peer keeps its last model.
CAPS = {"CART": float("inf"), "Cubist": 240, "RuleFit": 60}
# The bound on the rise in error.
FINE_TUNINGS = {"fine-tuned": None, "fine-tuned, error up by 0.01 at most": 0.01}


class Contender(NamedTuple):
    name: str
    recipe: object
    tasks: list
    seeds: tuple = (0, 1, 2)


def default(student=(), method=()):
    def recipe(task, env, seed):
        return ox.ObliqueTree(task.size, **dict(student)), ox.Orcaid(**dict(method))

    return recipe


def paper(student=(), method=()):
    def recipe(task, env, seed):
        tree, rounds = ox.paper_recipe(env)
        return replace(tree, **dict(student)), replace(rounds, **dict(method))

    return recipe


def paper_within_size(task, env, seed):
    """With the default recipe's size, and as many rounds at most."""
    student, method = ox.paper_recipe(env)
    retries = ox.Orcaid().rounds // student.max_depth - 1
    return replace(student, max_size=task.size), replace(method, retries=retries)


def peer(name, library):
    def recipe(task, env, seed):
        return peers.Peer(peers.Fitter(library, task.size, CAPS[name], seed)), ox.Orcaid()

    return Contender(name, recipe, NINE, (0, 1, 2) if name == "CART" else (0,))


def unbudgeted(task, env, seed):
    return ox.ObliqueTree(), ox.Orcaid()


def dense(task, env, seed):
    """The deepest tree that fits the size with every coefficient."""
    width, actions = len(env.spec.features), len(env.spec.actions)
    sizes = [(2**d - 1) * width + 2**d * (d + actions * (width + 1)) for d in range(1, 9)]
    return ox.ObliqueTree(task.size, sum(size <= task.size for size in sizes)), ox.Orcaid()


DEFAULT = Contender("default", default(), NINE)
PEERS = [
    Contender("paper", paper_within_size, NINE),
    Contender("one linear rule", default({"max_depth": 0}), NINE),
    peer("CART", peers.cart),
    peer("Cubist", peers.cubist),
    peer("RuleFit", peers.rulefit),
]
LARGE_TASKS = Contender("default", default(), LARGE, (0,))
NO_BUDGET = Contender("no budget", unbudgeted, named("Pend", "Inverted", "Hopper"), (0,))

PENDULUM, SWIMMER = named("Pendulum"), named("Swimmer")


def appendix_g(tasks, seeds, steps, max_mse, samples):
    changes = {
        "as published": paper(),
        "fewer steps": paper(method={"steps": steps}),
        "less noise": paper(method={"noise": 0.05}),
        "lower max_mse": paper({"max_mse": max_mse}),
        "fewer clusters": paper(method={"clusters": 5}),
        "fewer samples": paper(method={"samples": samples}),
        "constant formulas": paper({"linear_leaves": False}),
        "no DAgger": paper(method={"retries": 0}),
        "no merging": paper({"merge": False}),
    }
    return [Contender(f"paper, {name}", recipe, tasks, seeds) for name, recipe in changes.items()]


PAPER_ABLATIONS = [
    *appendix_g(PENDULUM, (0, 1, 2), steps=1000, max_mse=0.05, samples=1000),
    *appendix_g(SWIMMER, (0,), steps=5000, max_mse=0.01, samples=5000),
]

# The recorded results go by these names.
WITHOUT = {
    "the student's states": default(method={"window": 0}),
    "noise": default(method={"noise": 0}),
    "forgetting": default(method={"window": ox.Orcaid().rounds}),
    "dropping out-of-distribution states": default(method={"drop_ood": False}),
    "the clip": default({"clip_aware": False}),
    "refinement": default({"refine": False}),
    "pruning": dense,
    "merging": default({"merge": False}),
    "the choice of depth": default({"vary_depth": False}, {"try_simplest": False}),
    "restarts": default(method={"restarts": 0}),
    "re-evaluation": default(method={"reevaluations": 0}),
}
# Pendulum's states are bounded and soon all seen, so the parts that choose data get harder tasks.
ABLATIONS = [
    Contender(f"without {part}", WITHOUT[part], tasks, seeds)
    for parts, tasks, seeds in (
        (WITHOUT, PENDULUM, (0, 1, 2)),
        (list(WITHOUT)[:4], named("HalfCheetah"), (0,)),
        (["dropping out-of-distribution states"], named("Lunar", "Hopper"), (0, 1, 2)),
    )
    for part in parts
]
ALL = [DEFAULT, LARGE_TASKS, NO_BUDGET, *PEERS, *PAPER_ABLATIONS, *ABLATIONS]
COMPARED = [contender.name for contender in (DEFAULT, *PEERS)]
