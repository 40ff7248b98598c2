"""The paper's recipe on public teachers."""

import statistics

import jax
import pytest

import orcaid_jax as ox


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "teacher", "floor"),
    [
        ("gymnax:Pendulum-v1", "Pendulum-ddpg", 0.85),
        ("gymnax:MountainCarContinuous-v0", "MountainCarContinuous-ddpg", 0.95),
    ],
)
def test_the_papers_recipe_keeps_the_return(public_teachers, env, teacher, floor):
    teacher = ox.teachers.load(public_teachers / f"{teacher}.npz")
    ratios = []
    for key in map(jax.random.key, range(3)):
        rules = ox.simplify(ox.distill(key, env, teacher, *ox.paper_recipe(env)))
        ratios.append(ox.evaluate(key, env, rules, teacher=teacher, episodes=500).return_ratio)
    assert statistics.mean(ratios) >= floor
