"""What is proved holds for the programs that ship, on boundaries too."""

import contextlib
import itertools
import json
from unittest import mock

import jax
import numpy as np
import pytest
from exporters import in_c, in_onnx, in_python
from scipy.optimize import linprog
from support import FIXTURES, act, dense_rules, line, written

import orcaid_jax as ox
from orcaid_jax import verify
from orcaid_jax.cli import main

FUSED = "-march=native", "-ffp-contract=fast", "-ffast-math"
NAMES = "x", "y", "z"


@pytest.fixture
def typed(tmp_path):
    return lambda *parts, **more: written(tmp_path / "rules.json", *parts, **more)


def programs(rules, folder):
    """Each gives the rule that fired and the action, for many states."""
    for name in "plain", "fused":
        (folder / name).mkdir(parents=True)
    return [
        in_c(rules, folder / "plain"),
        in_c(rules, folder / "fused", *FUSED),
        in_python(rules, folder),
        in_onnx(rules, folder),
    ]


def played(runs, states):
    """Rules and float32 actions, with one row for each program."""
    rules, actions = zip(*(run(states) for run in runs), strict=True)
    return np.array(rules), np.float32(actions).reshape(len(runs), -1)


def random_rules(rng, path, discrete):
    """Three rules on short decimals, in a box that may lie far from 0, where their terms cancel."""
    centre = np.float64(rng.choice([0, 0, 3, -120, 900], 3))

    def formula():
        weights = rng.integers(-30, 31, 3) / 10 * (rng.random(3) < 0.8)
        weights[rng.integers(3)] = rng.choice([1, -1, 0.3])
        return np.append(weights, round(rng.integers(-5, 6) / 10 - weights @ centre, 1))

    def head(row):
        return line(row[-1], **dict(zip(NAMES, row[:-1], strict=True)))

    planes, actions = np.array([formula(), formula()]), ["u", "v", "w"] if discrete else ["u"]
    heads = np.array([[formula() for _ in actions] for _ in range(3)])
    rules = written(
        path,
        [{"name": n, "low": c - 1, "high": c + 1} for n, c in zip(NAMES, centre, strict=True)],
        {name: (head(p)["weights"], -p[-1]) for name, p in zip("ab", planes, strict=True)},
        [
            ([when], dict(zip(actions, map(head, rows), strict=True)))
            for when, rows in zip((["a"], ["not a", "b"], ["not a", "not b"]), heads, strict=True)
        ],
        actions,
        discrete=discrete,
    )
    return rules, centre, planes, heads


def on_boundaries(rng, planes, centre, count=1500):
    """States where up to three planes or faces of the box meet, and their float32 neighbours."""
    faces = [np.column_stack([np.eye(3), side - centre]) for side in (-1, 1)]
    planes = np.vstack([planes, planes, *faces])
    chosen = planes[rng.integers(len(planes), size=(count, 3))]
    states = np.append(centre + rng.uniform(-1, 1, (count, 3)), np.ones((count, 1)), axis=1)
    states = states[:, :3] - (np.linalg.pinv(chosen[..., :3]) @ chosen @ states[..., None])[..., 0]
    states = np.float32(states)
    states += np.spacing(states) * np.float32(rng.integers(-1, 2, states.shape))
    return np.float32(states.clip(centre - 1, centre + 1))


def statement(plane, margin):
    terms = " + ".join(f"{w} * {name}" for w, name in zip(plane[:-1], NAMES, strict=True))
    return f"{terms} <= {-plane[-1] - margin}"


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_no_program_breaks_a_proved_bound_radius_or_jump(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rules, centre, planes, heads = random_rules(rng, tmp_path / "rules.json", discrete=False)
    runs, states = programs(rules, tmp_path), on_boundaries(rng, planes, centre)
    fired, actions = played(runs, states)
    actions, outcomes = np.vstack([actions, act(rules, states).T]), []
    padded = np.column_stack([np.float64(states), np.ones(len(states))])
    for margin in 0, 1e-7, 1e-2:
        given, inside = statement(planes[0], margin), padded @ planes[0] <= -margin
        if not inside.any():
            continue
        (least,), (greatest,) = verify.action_range(rules, given=given)
        assert least <= actions[:, inside].min() and actions[:, inside].max() <= greatest
        assert verify.check(rules, f"{least} <= u <= {greatest}", given=given)
        # The claims are at and around the most that the first rule gives in exact arithmetic.
        for slack in -0.1, 0, 1e-6, 0.1:
            limit = np.float32((padded[inside] @ heads[0, 0]).max() + slack)
            verdict = verify.check(rules, f"u <= {limit}", given=given)
            outcomes.append(verdict.status)
            assert not verdict or (actions[:, inside] <= limit).all()
            if verdict.status == "violated":
                assert verdict.action > limit and verdict.state.dtype == np.float32
                assert verdict.action in (rules(verdict.state), *played(runs, [verdict.state])[1])
    assert {"proved", "violated"} <= set(outcomes)

    assert np.ptp(actions, axis=0).max() <= max(verify.largest_jumps(rules)["u"].size, 1e-2)
    start = np.float32(centre + 0.123)
    radius, nearest = verify.radius(rules, start)
    near = np.float32(nearest + np.spacing(nearest) * rng.integers(-40, 41, (500, 3)))
    near = np.vstack([start, near, start + 0.99 * (near - start)])
    within = np.abs(np.float64(near) - start).max(axis=1) < radius - np.abs(np.spacing(near)).max()
    assert np.ptp(played(runs, near[within])[0]) == 0
    assert verify.audit(rules).gaps == [] and fired.all()


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_no_program_takes_an_action_that_is_proved_impossible(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rules, centre, planes, heads = random_rules(rng, tmp_path / "rules.json", discrete=True)
    ties = heads[0, 1] - heads[0, 0], heads[0, 2] - heads[0, 0]
    states = on_boundaries(rng, np.vstack([planes[0], *ties]), centre)
    _, actions = played(programs(rules, tmp_path), states)
    padded, proved = np.column_stack([np.float64(states), np.ones(len(states))]), 0
    for first, second, (other, tie) in itertools.product((0, 1e-2), (0, 1e-2), enumerate(ties, 1)):
        inside = (padded @ planes[0] <= -first) & (padded @ tie <= -second)
        if inside.any():
            given = [statement(planes[0], first), statement(tie, second)]
            possible = verify.possible_actions(rules, given=given)
            assert {"uvw"[int(a)] for a in actions[:, inside].ravel()} <= set(possible)
            verdict = verify.check(rules, f"action != {'uvw'[other]}", given=given)
            assert not verdict or other not in actions[:, inside]
            proved += bool(verdict)
    assert proved


def test_a_boundary_that_rounding_crosses_gives_a_state_and_a_margin(tmp_path):
    rules = ox.load(FIXTURES / "rules_v1.json")
    verdict = verify.check(rules, "force >= -0.25", given="position - 0.3 * speed <= 0.25")
    position, speed, _ = np.float64(verdict.state)
    assert 0.25 - 1e-5 < position - 0.3 * speed <= 0.25
    assert in_c(rules, tmp_path)([verdict.state])[1][0, 0] == verdict.action[0] < -0.25
    size, claim, given = verdict.margin
    assert size < 1e-5 and claim == "force >= -0.25" and given[0] in str(verdict)
    assert verify.check(rules, claim, given=given)


def test_terms_that_cancel_prove_no_more_than_float32_gives(typed):
    longitude = {"name": "lon", "low": -122.4195, "high": -122.4193}
    rules = typed([longitude], {}, [([[]], {"u": line(1224194, lon=10000)})])
    verdict = verify.check(rules, "u <= -0.19", given="lon <= -122.41942")
    fused = np.float32(10000 * float(verdict.state[0]) + 1224194)
    assert verdict.status == "violated" and verdict.action in (-0.125, fused)
    assert verify.check(rules, verdict.margin.claim, given=verdict.margin.given)


def test_an_open_box_is_covered_as_far_as_the_verdict_says(typed, tmp_path):
    clipped = [{"name": "u", "low": -1, "high": 1}]
    rules = typed(["x", "y"], {}, [([[]], {"u": line(x=2, y=-2)})], clipped)
    run, verdict = in_c(rules, tmp_path), verify.check(rules, "-1 <= u <= 1")
    assert str(verdict) == "proved\nregion: -1e+37 <= x, y <= 1e+37"
    assert run([verdict.region.high])[1] == 0 and np.isnan(run([[3e38, 3e38]])[1])
    for huge in {"given": "x >= 2e38 and y >= 2e38"}, {"low": -3e38, "high": 3e38}:
        assert "overflow" in verify.check(rules, "-1 <= u <= 1", **huge).reason
    assert verify.check(rules, "u <= 1", low=-1e30, high=1e30, given="x >= 1e29")
    assert all(verify.check(rules, "u <= 1", given=f"1e{e} <= x <= 2e{e}") for e in (12, 20, 30))

    # Far enough out, rounding is larger than any margin.
    verdict = verify.check(rules, "u <= 0", given="x - y <= -0.01")
    assert verdict and 100 <= verdict.region.high.min() < 1e6
    assert verify.check(rules, "u <= 0.5", given="x - 1.0000001 * y <= -1").status == "violated"


@pytest.mark.parametrize("limit", [0.25, 0.1, 0.7, 0, -122.41942])
def test_what_float32_does_exactly_is_proved_and_holds(typed, limit, tmp_path):
    cases = [([["c"]], {"u": line(0.1)}), ([["not c"]], {"u": line(1, y=0.3)})]
    actions = [{"name": "u", "low": 0.1, "high": 1.7}]
    rules = typed(["x", {"name": "y", "low": 0}], {"c": ({"x": 1}, limit)}, cases, actions)
    assert verify.check(rules, "u == 0.1", given=f"x <= {limit}")
    assert verify.check(rules, "1 <= u <= 1.7", given=f"x > {limit}")
    assert verify.check(rules, f"u >= {float(np.float32(0.1))}").region.high.min() > 1e30
    states = [[limit, 0], [np.nextafter(np.float32(limit), np.float32(1)), 0]]
    for run in programs(rules, tmp_path):
        assert next(iter(run(states))).tolist() == [1, 2]


def test_an_audit_of_many_rules_on_few_features_gives_up_wide_regions_early():
    rules = dense_rules(3, 5, 3, 1)
    with mock.patch("orcaid_jax.verify.solver.linprog", wraps=linprog) as solve:
        assert verify.audit(rules).region.high.min() >= 100
    assert solve.call_count < 1500


def test_a_product_keeps_its_sign_and_may_underflow(typed):
    rules = typed(["x"], {}, [([[]], {"u": line(x=0.4)})])
    assert verify.check(rules, "u >= 0", given="x > 0")
    assert verify.check(rules, "u <= 0.4", given="x <= 1")
    assert verify.check(rules, "u > 0", given="x > 0").action == 0


def test_a_slope_counts_however_small_it_is(typed):
    rules = typed(["x", "y"], {}, [([[]], {"u": line(x=1)})])
    assert not verify.check(rules, "u <= 1", given="x <= 1e-12 * y and y >= 0")


def test_bounds_that_the_visited_states_left_are_not_the_default_region(tmp_path):
    document = json.loads((FIXTURES / "rules_v1.json").read_text())
    document["features"][0] |= {"low": 3, "high": 4}  # but a quarter of states meet c1 alone
    document["rules"][1]["when"] = [["c1"]]
    document["rules"][0]["when"] = [["not c1"]]
    (tmp_path / "rules.json").write_text(json.dumps(document))
    rules = ox.load(tmp_path / "rules.json")
    assert verify.check(rules, "brake <= -1").status == "violated"
    assert verify.check(rules, "brake <= -1", low=[3, -8, 0], high=[4, 8, 1])


@pytest.mark.slow
def test_a_runs_rules_keep_only_the_bounds_that_its_states_kept(tmp_path):
    env = ox.envs.make("gymnax:MemoryChain-bsuite")  # its last feature may be -1, and declares 0
    method = ox.Dagger(rounds=1)
    run = ox.distill(
        jax.random.key(0), env, lambda obs: obs[-1] < 0, ox.AxisTree(max_depth=1), method
    )
    ox.save(run.policy, tmp_path / "rules.json")
    rules, (low, high) = ox.load(tmp_path / "rules.json"), env.spec.feature_bounds
    assert low[-1] == 0 and rules([1, 0, -1]) == 1
    assert rules.spec.feature_bounds.tolist() == [[*low[:-1], -np.inf], high.tolist()]
    assert verify.check(rules, f"action == {rules.spec.action_names[0]}").state[-1] < 0


def test_the_command_states_each_region(capsys, monkeypatch):
    monkeypatch.setattr("orcaid_jax.cli.running.compilation_cache", contextlib.nullcontext)
    question = ["verify", str(FIXTURES / "pendulum.json"), "--given", "theta_dot >= 2"]
    region = "theta_dot >= 2; -1 <= cos_theta, sin_theta <= 1; -8 <= theta_dot <= 8"
    assert main([*question, "--require", "torque <= 0"]) == 3
    assert f"region: {region}" in capsys.readouterr().out
    assert main([*question, "--low=-1,-1,-9"]) == 0
    assert f"region            {region.replace('-8', '-9')}" in capsys.readouterr().out
