"""The recipes that the benchmark compares: each maps a task, its environment and a seed to a
student and a method. An ablation may also swap functions of the library while it runs."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import peers
from tasks import LARGE, NINE, named

import orcaid_jax as ox
from orcaid_jax.methods import aggregation
from orcaid_jax.students.oblique import leaves, losses, refinement

FITTING = "orcaid_jax.students.oblique.fitting"
FORMULAS = "orcaid_jax.students.oblique.formulas"
AGGREGATION = "orcaid_jax.methods.aggregation"
# CPU seconds of fitting, after which a peer keeps its last model.
CAPS = {"CART": float("inf"), "Cubist": 240, "RuleFit": 60}
# The bound on the rise in error.
FINE_TUNINGS = {"fine-tuned": None, "fine-tuned, error up by 0.01 at most": 0.01}


class Contender(NamedTuple):
    name: str
    recipe: object
    tasks: list
    seeds: tuple = (0, 1, 2)
    swaps: tuple = ()  # of (dotted name, replacement)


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


def teacher_states_only(key, data, *rest, aggregate=aggregation.aggregate):
    kept, queries = aggregate(key, data, *rest)
    return kept, replace(queries, weight=queries.weight * (data.count == 0))


def refine_unclipped(key, tree, data, loss, steps):
    unbounded = losses.ClippedSquares(jnp.float32([[-1e9], [1e9]]) + 0 * loss.bounds)
    return refinement.refine(key, tree, data, unbounded, steps)


def constant_heads(tree, regions, tolerance, size):
    return leaves.fit_heads(tree, regions, tolerance, 0)


def unmerged(tree, moments, adjacent, max_mse):
    return replace(tree, region=jnp.arange(len(tree.region), dtype=jnp.int32)), moments


def unrefined(key, tree, data, loss, steps):
    return tree, loss.errors(tree, data).sum()


def no_rivals(method, number, this, student, stage=ox.Orcaid._stage):
    return stage(method, number, this, student)._replace(rivals=0)


def no_last_line(method, number, this, student, stage=ox.Orcaid._stage):
    return stage(method, jnp.minimum(number, method.rounds - 2), this, student)


FULL_DEPTH = ((f"{FITTING}._EXTRA_LEVELS", (99,)), ("orcaid_jax.Orcaid._stage", no_last_line))
KEEP_LOST = ((f"{AGGREGATION}.Habitat.without_lost", lambda self, states, ended_early: states),)
NO_MERGING = ((f"{FORMULAS}.merge", unmerged),)
NO_CLIP = (
    (f"{FORMULAS}.through_the_clip", lambda tree, data, bounds: data),
    (f"{FORMULAS}.unclip_linear_actions", lambda data, bounds: data),
    (f"{FITTING}.refine", refine_unclipped),
)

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
        "as published": (paper(), ()),
        "fewer steps": (paper(method={"steps": steps}), ()),
        "less noise": (paper(method={"noise": 0.05}), ()),
        "lower max_mse": (paper({"max_mse": max_mse}), ()),
        "fewer clusters": (paper(method={"clusters": 5}), ()),
        "fewer samples": (paper(method={"samples": samples}), ()),
        "constant formulas": (paper(), ((f"{FORMULAS}.fit_heads", constant_heads),)),
        "no DAgger": (paper(method={"retries": 0}), ()),
        "no merging": (paper(), NO_MERGING),
    }
    return [
        Contender(f"paper, {name}", recipe, tasks, seeds, swaps)
        for name, (recipe, swaps) in changes.items()
    ]


PAPER_ABLATIONS = [
    *appendix_g(PENDULUM, (0, 1, 2), steps=1000, max_mse=0.05, samples=1000),
    *appendix_g(SWIMMER, (0,), steps=5000, max_mse=0.01, samples=5000),
]

WITHOUT = {
    "the student's states": (default(), ((f"{AGGREGATION}.aggregate", teacher_states_only),)),
    "noise": (default(method={"noise": 0}), ()),
    "forgetting": (default(), ((f"{AGGREGATION}._KEPT_ROUNDS", ox.Orcaid().rounds),)),
    "dropping lost states": (default(), KEEP_LOST),
    "the clip": (default(), NO_CLIP),
    "refinement": (default(), ((f"{FITTING}.refine", unrefined),)),
    "pruning": (dense, ()),
    "merging": (default(), NO_MERGING),
    "the choice of depth": (default(), FULL_DEPTH),
    "rivals": (default(), (("orcaid_jax.Orcaid._stage", no_rivals),)),
    "replays": (default(), (("orcaid_jax.Orcaid.replays", 0), ("orcaid_jax.Orcaid.sets", 1))),
}
# Pendulum's states are bounded and soon all seen, so the parts that choose data get harder tasks.
ABLATIONS = [
    Contender(f"without {part}", WITHOUT[part][0], tasks, seeds, WITHOUT[part][1])
    for parts, tasks, seeds in (
        (WITHOUT, PENDULUM, (0, 1, 2)),
        (list(WITHOUT)[:4], named("HalfCheetah"), (0,)),
        (["dropping lost states"], named("Lunar", "Hopper"), (0, 1, 2)),
    )
    for part in parts
]
ALL = [DEFAULT, LARGE_TASKS, NO_BUDGET, *PEERS, *PAPER_ABLATIONS, *ABLATIONS]
COMPARED = [contender.name for contender in (DEFAULT, *PEERS)]
