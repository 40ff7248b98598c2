"""Minimisation, size and text."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import act, random_tree, spec_of, tree_of

import orcaid_jax as ox
from orcaid_jax.core.spec import Spec, variables

seeds = st.integers(0, 2**31 - 1)


def example_3():
    """The paper's Mountain Car tree: c0 or c2 or c3 takes one head, and the rest another."""
    spec = Spec(variables("feature", 2, ["x", "v"]), variables("action", 1, ["force"], (-1, 1)))
    c0, c1, c2, c3, none = [1, -2, -0.5], [1, 1, 0], [1, 3, 0.1], [0, -1, -0.4], [0, 0, 0]
    planes = np.array([c0, c1, c2, none, none, none, c3])
    gains, offsets = np.zeros((8, 1, 2)), np.zeros((8, 1))
    gains[:2, 0], offsets[:2, 0] = [[0.8, 0], [0.6, -0.5]], [0.4, -0.9]
    return tree_of(
        spec,
        weights=planes[:, :2],
        thresholds=planes[:, 2],
        region=[0, 0, 0, 0, 0, 0, 0, 1],
        gains=gains,
        offsets=offsets,
        shares=[0.7, 0.3, 0, 0, 0, 0, 0, 0],
    )


def test_example_3_has_size_16():
    rules = ox.simplify(example_3())
    assert rules.size == 16
    assert str(rules) == (
        "Conditions\n"
        "  c1: x - 2 * v <= -0.5\n"
        "  c2: x + 3 * v <= 0.1\n"
        "  c3:        -v <= -0.4\n"
        "\n"
        "Rule 1 (70.0% of states)\n"
        "  if   c1\n"
        "  or   c2\n"
        "  or   c3\n"
        "  then force = 0.8 * x + 0.4\n"
        "\n"
        "Rule 2 (30.0% of states)\n"
        "  if   not c1 and not c2 and not c3\n"
        "  then force = 0.6 * x - 0.5 * v - 0.9\n"
        "\n"
        "Clipped to [-1, 1]: force"
    )


def test_a_dense_stump_on_three_features_has_size_13():
    ones = {"weights": [[1, 2, 3]], "gains": np.ones((2, 1, 3)), "offsets": np.ones((2, 1))}
    tree = tree_of(spec_of(3, 1), region=[0, 1], **ones)
    assert ox.simplify(tree).size == tree.size == 13


def test_an_implied_condition_and_an_empty_leaf_go():
    # Left of x <= 5 comes x <= 1. Right of it comes x <= 2, which nothing there meets.
    tree = tree_of(
        spec_of(1, 1),
        weights=[[1], [1], [1]],
        thresholds=[5, 1, 2],
        region=range(4),
        offsets=[[1], [2], [3], [4]],
    )
    rules = ox.simplify(tree)
    assert rules.offsets.tolist() == [[1], [2], [4]]
    assert np.count_nonzero(rules.clauses, axis=1).tolist() == [1, 2, 1]


def test_nearly_parallel_planes_are_not_taken_for_parallel():
    tree = tree_of(
        spec_of(2, 1),
        weights=[[1, 1], [1, 1.00001], [0, 0]],
        thresholds=[5, 1, 0],
        region=range(4),
        offsets=[[1], [2], [3], [4]],
    )
    far = [[1e6 + 8, -1e6]]
    assert act(ox.simplify(tree), far) == act(tree, far) == 3


def probes(seed, scales):
    """Points near the planes, exactly on them, and far outside."""
    rng = np.random.default_rng(seed)
    on_planes = (
        rng.integers(-4, 5, (1000, 3)) / 2 if (scales == 1).all() else rng.normal(size=(1000, 3))
    )
    spread = rng.normal(size=(3000, 3)) * 10.0 ** rng.integers(0, 5, (3000, 1))
    return np.float32(np.vstack([on_planes, spread]) * scales)


@given(seeds)
def test_minimisation_changes_no_action_and_exactly_one_rule_fires(seed):
    tree, scales = random_tree(seed)
    rules, obs = ox.simplify(tree), probes(seed, scales)
    assert (jax.jit(jax.vmap(rules.fires))(obs).sum(axis=1) == 1).all()
    np.testing.assert_allclose(act(rules, obs), act(tree, obs), rtol=1e-5, atol=1e-2)
    assert rules.size <= tree.size


def run_text(text, obs):
    """Reads the printed rules as a person would, in float64."""
    names = {f"x{i}": float(value) for i, value in enumerate(obs)}
    text = re.sub(r"\n +(?=[+-] |<=)", " ", text)  # undo wrapping
    names |= {c: eval(test, names) for c, test in re.findall(r"(c\d+): +(.*)", text)}
    for rule in text.split("Rule ")[1:]:
        if "always" in rule or any(
            eval(c, names) for c in re.findall(r"\n  (?:if|or) +(.*)", rule)
        ):
            return [eval(head, names) for head in re.findall(r"a\d = +(.*)", rule)]


@given(seeds)
def test_what_is_printed_is_what_runs(seed):
    tree, scales = random_tree(seed)
    rules = ox.simplify(tree)
    obs = np.float32(np.random.default_rng(seed).normal(size=(50, 3)) * scales)
    by_hand = np.clip([run_text(str(rules), row) for row in obs], [-3, 0], [5, np.inf])
    np.testing.assert_allclose(by_hand, act(rules, obs), atol=1e-5)


def test_wide_rules_wrap_and_still_read_the_same():
    rng = np.random.default_rng(0)
    shapes = {"weights": (1, 17), "gains": (2, 2, 17), "offsets": (2, 2)}
    numbers = {name: rng.normal(size=shape).round(2) for name, shape in shapes.items()}
    rules = ox.simplify(tree_of(spec_of(17, 2), region=[0, 1], **numbers))
    obs = rng.normal(size=(20, 17))
    assert max(map(len, str(rules).splitlines())) <= 100
    assert str(rules).endswith("Not clipped: a0, a1")
    np.testing.assert_allclose([run_text(str(rules), x) for x in obs], act(rules, obs), atol=1e-5)


def test_a_name_cannot_pass_for_a_formula():
    rules = ox.simplify(example_3())
    renamed = replace(rules.spec, features=variables("feature", 2, ["x + 1", "θ"]))
    assert 'c1: "x + 1" - 2 * θ <= -0.5' in str(replace(rules, spec=renamed))


@pytest.mark.parametrize("policy", [example_3(), ox.simplify(example_3())], ids=["tree", "rules"])
def test_a_bad_observation_never_gives_a_plausible_action(policy):
    assert np.isnan(act(policy, [[np.nan, 0], [0, np.inf]])).all()
    with pytest.raises(ox.OrcaidError, match=r"2 features, not an array of shape \(1,\)"):
        policy(np.zeros(1))
