"""Proofs against sampling, against the vertices of the regions, and against hand-worked cases."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import FIXTURES, act, dense_rules, line, random_tree, written

import orcaid_jax as ox
from orcaid_jax import verify

SEEDS = st.integers(0, 10_000)
FLAG = {"name": "on", "binary": True}


@pytest.fixture
def typed(tmp_path):
    return lambda *parts, **more: written(tmp_path / "rules.json", *parts, **more)


@pytest.fixture
def step(typed):
    """u = x up to x = 1, and 5 beyond, clipped to [-2, 4]."""
    rules = [([["c"]], {"u": line(x=1)}), ([["not c"]], {"u": line(5)})]
    return typed(["x"], {"c": ({"x": 1}, 1)}, rules, [{"name": "u", "low": -2, "high": 4}])


def in_float64(rules, states):
    """Each state's rule and action."""
    sides = np.where(states @ np.float64(rules.weights).T <= np.float64(rules.thresholds), 1, -1)
    met = np.all(sides[:, None] * np.asarray(rules.clauses) >= 0, axis=2)
    rule = np.asarray(rules.rule_of_clause)[met.argmax(axis=1)]
    raw = np.einsum("naf,nf->na", np.float64(rules.gains)[rule], states)
    return rule, (raw + np.float64(rules.offsets)[rule]).clip(*rules.spec.action_bounds)


def around_vertices(rules, low, high):
    """For each point where three planes or faces meet, a state in each of the eight corners."""
    normals = np.vstack([rules.weights, np.eye(3), np.eye(3)])
    limits = np.hstack([rules.thresholds, low, high])
    triples = np.array(list(itertools.combinations(range(len(limits)), 3)))
    triples = triples[np.abs(np.linalg.det(normals[triples])) > 1e-6]
    corners = 1e-9 * np.array(list(itertools.product([-1, 1], repeat=3)))
    states = np.linalg.solve(
        normals[triples, :][:, None], (limits[triples, None].mT + corners)[..., None]
    )
    return states[..., 0]


@settings(max_examples=25)
@given(SEEDS)
def test_no_sample_leaves_a_proved_range_and_vertices_reach_it(seed):
    rules, rng = (
        dense_rules(seed, 3, 3, 2, ([-0.6, -np.inf], [0.7, np.inf])),
        np.random.default_rng(seed),
    )
    low, high = np.sort(rng.uniform(-2, 2, (2, 3)).round(2), axis=0)
    least, greatest = verify.action_range(rules, low, high)
    vertices = around_vertices(rules, low, high).reshape(-1, 3)
    vertices = vertices[np.all((vertices >= low - 1e-8) & (vertices <= high + 1e-8), axis=1)]
    reached = in_float64(rules, vertices)[1]
    np.testing.assert_allclose([least, greatest], [reached.min(0), reached.max(0)], atol=1e-4)

    states = rng.uniform(low, high, (2000, 3))
    states[: len(vertices)] = vertices.clip(low, high)
    sampled = act(rules, states)
    assert (sampled >= least).all() and (sampled <= greatest).all()


@pytest.mark.slow
@settings(max_examples=15)
@given(SEEDS)
def test_awkward_scales_and_planes_that_coincide(seed):
    (tree, scales), rng = random_tree(seed), np.random.default_rng(seed)
    rules, (low, high) = ox.simplify(tree), np.sort(rng.integers(-4, 5, (2, 3)), axis=0) / 2
    assert not verify.audit(rules).gaps
    least, greatest = verify.action_range(rules, low * scales, high * scales)
    sampled = act(rules, rng.uniform(low, high, (2000, 3)) * scales)
    assert (sampled >= least).all() and (sampled <= greatest).all()

    box = {"low": low * scales, "high": high * scales}
    assert verify.check(rules, f"{least[0]} <= a0 <= {greatest[0]}", **box)
    refuted = verify.check(rules, f"a1 < {sampled[:, 1].max() - 0.01}", **box)
    assert refuted.status == "violated"
    assert rules(refuted.state)[1] == refuted.action[1] >= sampled[:, 1].max() - 0.0101
    assert (refuted.state >= np.float32(box["low"])).all()
    assert (refuted.state <= np.float32(box["high"])).all()


@settings(max_examples=10)
@given(SEEDS)
def test_the_largest_jump_is_that_at_the_worst_vertex(seed):
    rules = dense_rules(seed, 2, 3, 1, (-np.inf, np.inf))
    corners = around_vertices(rules, -np.ones(3), np.ones(3))
    corners = corners[np.all(np.abs(corners) <= 1 + 1e-6, axis=(1, 2))]
    actions = in_float64(rules, corners.reshape(-1, 3))[1].reshape(-1, 8)
    jump = verify.largest_jumps(rules, -1, 1)["a0"]
    assert jump.size == pytest.approx(np.ptp(actions, axis=1).max(), abs=1e-5)


@settings(max_examples=10)
@given(SEEDS, st.sampled_from([None, 0.05]))
def test_nothing_changes_within_the_radius_and_something_does_just_beyond(seed, tolerance):
    rules, rng = dense_rules(seed, 3, 3, 2), np.random.default_rng(seed)
    state, scale = np.float32(rng.normal(size=3)), np.array([1, 0.25, 3])
    radius, nearest = verify.radius(rules, state, tolerance=tolerance, scale=scale)

    def changes(states):
        (rule, *rules_), (action, *actions) = in_float64(rules, np.vstack([state, states]))
        if tolerance is None:
            return np.any(rules_ != rule)
        return np.abs(actions - action).max() > tolerance

    moves = rng.uniform(-2, 2, (2000, 3)).clip(-1, 1) * scale
    assert not changes(state + 0.999 * radius * moves)
    assert changes(nearest + 1e-4 * moves)
    assert np.abs((nearest - state) / scale).max() == pytest.approx(radius, abs=1e-5)


def test_strict_inequalities_and_the_clip(step):
    assert np.ravel(verify.action_range(step, 0, 1)) == pytest.approx([0, 1], abs=1e-6)
    assert np.ravel(verify.action_range(step, -9, 1.0000001)).tolist() == [-2, 4]
    assert np.ravel(verify.action_range(step, given="x > 1")).tolist() == [4, 4]
    assert verify.check(step, "u <= 1", given="x <= 1")
    assert verify.check(step, "u < 1", given="x < 1")
    assert verify.check(step, "u >= -2 and u <= 4")
    assert verify.check(step, "u == x", low=-2, high=1)
    assert verify.check(step, "u < 1", given="x <= 1").state.tolist() == [1]
    assert verify.check(step, "u >= 4", given="x >= 1").action.tolist() == [1]
    assert verify.check(step, "u <= x", high=1).state < -2
    assert verify.largest_jumps(step)["u"][:2] == (3, (2, 1))
    assert verify.largest_jumps(step, high=1)["u"].size == 0
    assert verify.radius(step, [0.25]).radius == 0.75
    assert verify.radius(step, [-7], tolerance=0.5).radius == pytest.approx(5.5)
    assert verify.radius(step, [0.25], tolerance=9).radius == np.inf


def test_an_unbounded_action_has_an_infinite_range(typed):
    rules = typed(["x"], {}, [([[]], {"u": line(1, x=2)})])
    assert np.ravel(verify.action_range(rules, 0)) == pytest.approx([1, np.inf])
    assert verify.check(rules, "u <= 1e8").action > 1e8


def test_a_flag_is_never_between_its_values(typed):
    conditions = {"a": ({"on": 1, "x": 1}, 1), "b": ({"on": 1}, 0.3), "c": ({"on": 1}, 0.7)}
    cases = [(["b", "a"], 0), (["b", "not a"], 7), (["not b", "c"], 99), (["not c"], 2)]
    rules = typed(["x", FLAG], conditions, [([when], {"u": line(u)}) for when, u in cases])
    assert np.ravel(verify.action_range(rules, -5, [1, 5])).tolist() == [0, 2]
    assert verify.check(rules, "u <= 7")
    assert verify.check(rules, "u <= 1", given=["x <= 1"]).state[1] == 1
    assert verify.audit(rules).dead == [3]
    assert verify.radius(rules, [0, 1]).radius == np.inf


def test_a_flags_value_that_leaves_only_a_strict_boundary_does_not_count(typed):
    cases = [([["c"]], {"u": line()}), ([["not c"]], {"u": line(9, on=-8)})]
    rules = typed(["x", FLAG], {"c": ({"on": 1, "x": 1}, 1)}, cases)
    assert verify.action_range(rules, 0, 1)[1] == pytest.approx([1], abs=1e-5)


def test_a_rule_that_only_float32_reaches_counts(typed):
    cases = [([["c"]], {"u": line()}), ([["not c"]], {"u": line(100)})]
    edge = typed(["x"], {"c": ({"x": 3}, 0.9)}, cases)
    assert edge([0.3]) == 100 == verify.action_range(edge, 0, 0.3)[1]
    assert verify.check(edge, "u <= 0", given="0 <= x <= 0.3").state == np.float32(0.3)
    flags = typed([FLAG, FLAG | {"name": "b"}], {"c": ({"on": 0.6, "b": 0.1}, 0.7)}, cases)
    assert flags([1, 1]) == 100 == verify.largest_jumps(flags)["u"].size
    assert verify.check(flags, "u <= 0").state.tolist() == [1, 1] and verify.audit(flags)

    conditions = {"a": ({"x": 0.1, "y": 0.3}, 0.7), "b": ({"x": 1, "y": 3}, 7)}
    twice = typed(["x", "y"], conditions, [([[when]], {"u": line()}) for when in ("a", "not b")])
    assert np.isnan(twice(verify.audit(twice).gaps[0]))


def test_a_radius_among_many_rules_and_features():
    rules = dense_rules(1, 5, 17, 3)
    radius, nearest = verify.radius(rules, np.zeros(17), tolerance=0.1)
    change = in_float64(rules, np.outer([0, 0.999, 1.001], nearest))[1]
    assert np.abs(nearest).max() == pytest.approx(radius)
    assert np.abs(change[1] - change[0]).max() <= 0.1 < np.abs(change[2] - change[0]).max()


def test_an_edited_file_has_its_dead_rule_gap_and_overlap_found(typed):
    conditions = {
        name: ({"x": 1, "y": 2}, limit) for name, limit in zip("abcd", (0, 1, 2, -1), strict=True)
    }
    whens = ["a"], ["not b"], ["not c"], ["not a", "d"]
    rules = typed(["x", "y"], conditions, [([when], {"u": line(1)}) for when in whens])
    found = verify.audit(rules)
    assert (found.status, found.dead) == ("violated", [3, 4])
    ((gap,), (overlap,)) = found.gaps, found.overlaps
    assert 0 < gap @ [1, 2] <= 1
    assert overlap[:2] == (2, 3) and overlap.state @ [1, 2] > 2
    assert np.isnan(verify.check(rules, "u == 1").action).all()
    with pytest.raises(ox.OrcaidError, match="no rule fires at x = "):
        verify.action_range(rules, -1, 1)


def test_two_rules_that_share_only_their_boundary_overlap_there(typed):
    conditions = {"a": ({"x": 1}, 0.1), "b": ({"x": -1}, -0.1)}
    rules = typed(["x"], conditions, [([[name]], {"u": line(1)}) for name in "ab"])
    found = verify.audit(rules)
    assert not found.gaps and found.overlaps[0].state == np.float32(0.1)


def test_nothing_is_proved_of_states_that_are_left_to_a_teacher():
    rules = ox.load(FIXTURES / "rules_v3.json")
    assert verify.audit(rules)
    assert verify.check(rules, "torque <= 2").status == "unknown"
    assert verify.check(rules, "torque >= 0.5", given="theta_dot > 1")


def test_discrete_actions_with_ties_and_masks(typed):
    scores = {"left": line(x=-1), "right": line(x=1)}
    rules = typed(["x"], {}, [([[]], scores)], ["left", "stay", "right"], discrete=True)
    assert verify.possible_actions(rules) == ["left", "right"]
    assert verify.check(rules, "action == left", high=0)
    assert verify.check(rules, "action in [stay, right]", low=0).state.tolist() == [0]
    assert verify.radius(rules, [3]).radius == 3

    masked = ox.load(FIXTURES / "rules_v2.json")
    assert verify.check(masked, "action == flee", given=["health <= 0.2", "can_flee == 1"])
    stuck = verify.check(masked, "action != attack", given="health <= 0.2")
    assert stuck.state[2:].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda result: result.update(status=4, message="numerical trouble"),
        lambda result: result.update(status=2, message="infeasible"),
        lambda result: result.ineqlin.marginals.fill(0),
        lambda result: result.ineqlin.marginals.fill(-1),
        lambda result: result.x.fill(np.nan),
    ],
)
def test_a_solver_that_fails_or_errs_proves_nothing(step, damage):
    def broken(*arguments, **options):
        damage(result := linprog(*arguments, **options))
        return result

    with mock.patch("orcaid_jax.verify.solver.linprog", broken):
        assert verify.check(step, "u <= 3").status == "unknown"
        assert verify.audit(step).status == "unknown"
        with pytest.raises(verify.Unknown):
            verify.action_range(step, 0, 2)


def test_running_out_of_time_is_unknown(step):
    assert str(verify.check(step, "u <= 9", timeout=0)).startswith("unknown: the time ran out")


def test_statements_are_read_as_rules_are_printed(typed):
    names = ["arm.angle[0]", "oil level", "lambda"]
    rules = typed(names, {}, [([[]], {"u": line(**dict.fromkeys(names, 1))})])
    given = ['0 <= (arm.angle[0] + "oil level") / 2 <= 1 and -"lambda" * 2 == 1e0']
    assert np.ravel(verify.action_range(rules, given=given)) == pytest.approx([-0.5, 1.5], abs=1e-3)


@pytest.mark.parametrize(
    ("claim", "options", "cause"),
    [
        ("u <= 1", {"given": ["x > 1", "x < 1"]}, "holds no state .*x > 1; x < 1.*--low"),
        ("u <= 1", {"low": 2, "high": 1}, "cannot lie between 2 and 1"),
        ("u <= 1", {"low": [1, 2]}, "one for each of 1 features"),
        ("u <= 1", {"high": np.nan}, "NaN"),
        ("u <= 1", {"given": "u > 0"}, "nothing here is named 'u'"),
        ("x <= 1", {}, "exactly one action"),
        ("u * x <= 1", {}, "not linear"),
        ("u = 1", {}, "with == for equality"),
        ("u <= 1 or u >= 2", {}, "joined by 'and'"),
        ("u <= 1 / 0", {}, "divided by 0"),
        ("u <= 1,5", {}, "one comparison"),
        ("u <= print(1)", {}, "not linear"),
    ],
)
def test_a_bad_question_is_refused_by_name(step, claim, options, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        verify.check(step, claim, **options)
