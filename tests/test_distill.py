"""The loop, on a task with awkward features and asymmetric bounds."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score
from support import (
    HIGH,
    LOW,
    Drift,
    DriftParams,
    act,
    awkward,
    compilations,
    scan_lengths,
    two_lines,
)

import orcaid_jax as ox

KEY = jax.random.key(0)
DRIFT = Drift()
STUDENT = ox.ObliqueTree(max_depth=2)
RECIPES = {
    "default": (STUDENT, ox.Orcaid(rounds=6, steps=3000)),
    "paper": (
        replace(STUDENT, refine_steps=0),
        ox.Paper(steps=3000, clusters=30, samples=3000, retries=1),
    ),
}
both = pytest.mark.parametrize("recipe", ["default", pytest.param("paper", marks=pytest.mark.slow)])
LINE, OTHER_LINE = [[0.2, -0.1, 1.3], [0, 8, -9]], [[0, 0, 0.8], [-4, 0, 3]]
STEEP, CONSTANT = [[3, 1, 1], [40, -25, 0]], [[0, 0, 1.5], [0, 0, -7]]


def distill(teacher, recipe="default", key=KEY, **params):
    return ox.distill(key, (DRIFT, DriftParams(**params)), teacher, *RECIPES[recipe])


def share_right(rules, teacher, tolerance):
    obs = awkward(np.random.default_rng(0).uniform(-1.1, 1.1, (3000, 2)))
    gaps = np.abs(act(rules, obs) - np.clip(jax.vmap(teacher)(obs), LOW, HIGH)) / (HIGH - LOW)
    return np.mean(gaps.max(axis=1) < tolerance)


@both
@pytest.mark.parametrize("line", [CONSTANT, LINE, STEEP], ids=["constant", "linear", "clipped"])
def test_a_linear_teacher_gives_one_rule_that_holds_outside_the_data(recipe, line):
    teacher = two_lines(line, line)
    rules = ox.simplify(distill(teacher, recipe))
    assert len(rules) == 1
    assert share_right(rules, teacher, 1e-3) == 1
    assert not rules.gains[..., 1].any(), "a rule leans on the constant feature"


@both
def test_a_teacher_with_two_regions_is_recovered(recipe):
    teacher = two_lines(LINE, OTHER_LINE)
    rules = ox.simplify(distill(teacher, recipe))
    assert share_right(rules, teacher, 0.02) > 0.98
    assert rules.shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(rules.shares[:2], 0.5, atol=0.12)


def test_without_a_budget_the_curve_is_kept_and_the_smallest_faithful_model_wins(tmp_path):
    # Every model keeps the return here, so fidelity alone stops the pruning.
    teacher = two_lines(LINE, OTHER_LINE)
    run = distill(teacher)
    curve = run.curve
    assert (np.diff(curve.size) > 0).all()
    assert curve.size[0] < run.policy.size == curve.size[curve.fidelity > 0.99][0]
    assert run.keeps_return and run.keeps_fidelity and run.history.reevaluated[run.chosen]

    obs = awkward(np.random.default_rng(0).uniform(-1, 1, (5000, 2)))
    wanted = jax.vmap(teacher)(obs)
    line = jax.tree.map(lambda x: x[curve.round[0]], run.history.policy)
    expected = r2_score(
        wanted / (HIGH - LOW), act(line, obs) / (HIGH - LOW), multioutput="variance_weighted"
    )
    assert curve.fidelity[0] == pytest.approx(expected, abs=0.05)

    drawn = ox.plot(run, tmp_path / "curve.PNG").axes[1].lines[0].get_xydata()
    np.testing.assert_array_equal(drawn.T, [curve.size, curve.fidelity])
    assert (tmp_path / "curve.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ox.OrcaidError, match="suffix"):
        ox.plot(run, tmp_path / "curve.json")


def test_new_keys_settings_weights_and_parameters_compile_nothing():
    distill(two_lines(LINE, LINE), key=jax.random.key(0))
    student, method = RECIPES["default"]
    student, method = replace(student, max_mse=1, tolerance=0.1), replace(method, noise=0.3)
    with compilations() as compiled:
        env = DRIFT, DriftParams(end_above=0.9)
        ox.distill(jax.random.key(5), env, two_lines(STEEP, CONSTANT), student, method)
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
    assert compiled, "the counter counts nothing"


def test_the_program_is_one_scan_without_callbacks():
    jaxpr = jax.make_jaxpr(lambda key: distill(two_lines(LINE, LINE), key=key))(KEY)
    assert "callback" not in str(jaxpr)
    assert scan_lengths(jaxpr, "_all_rounds") == [6]


@pytest.mark.slow
def test_the_scanned_and_the_host_driven_loop_agree():
    def on_device(obs):
        return jnp.where(obs[0] <= 2e-7, jnp.array([0.75, -20]), jnp.array([1.5, 4]))

    def on_host(obs):
        return [0.75, -20] if float(obs[0]) <= np.float32(2e-7) else [1.5, 4]

    scanned, driven = distill(on_device, "paper"), distill(on_host, "paper")
    assert scanned.chosen == driven.chosen
    assert str(ox.simplify(scanned)) == str(ox.simplify(driven))
    np.testing.assert_array_equal(scanned.history.played, driven.history.played)
    np.testing.assert_array_equal(scanned.history.steps, driven.history.steps)


@pytest.mark.slow
def test_under_vmap_each_seed_is_its_own_run_and_one_failure_spoils_no_other():
    def run(key, gain):
        return distill(lambda obs: gain * two_lines(LINE, OTHER_LINE)(obs), "paper", key)

    keys = jax.random.split(KEY, 3)
    runs = jax.jit(jax.vmap(run))(keys, jnp.array([1, jnp.nan, 1]))
    assert runs.status.tolist() == [0, ox.Status.TEACHER, 0]
    with pytest.raises(ox.OrcaidError, match="batch"):
        ox.simplify(runs)
    teacher = two_lines(LINE, OTHER_LINE)
    for seed in 0, 2:
        rules = ox.simplify(jax.tree.map(lambda x, seed=seed: x[seed], runs))
        alone = ox.simplify(distill(teacher, "paper", keys[seed]))
        assert share_right(rules, teacher, 0.02) > 0.98
        assert share_right(rules, alone, 0.02) > 0.98
    assert not np.array_equal(runs.policy.shares[0], runs.policy.shares[2])


@both
@pytest.mark.parametrize(
    ("line", "params", "cause"),
    [
        (np.full((2, 3), np.nan), {}, "teacher returned a NaN"),
        ([[0, 0, np.inf], [0, 0, 0]], {}, "teacher returned a NaN or infinite"),
        (LINE, {"obs_fault": np.nan}, "simulator returned a NaN or infinite observation"),
        (LINE, {"reward_fault": np.nan}, "simulator returned a NaN or infinite reward"),
    ],
)
def test_a_nan_is_named_and_never_becomes_rules(recipe, line, params, cause):
    run = distill(two_lines(LINE, line), recipe, **params)
    for model in run, run.policy:
        with pytest.raises(ox.OrcaidError, match=cause):
            ox.simplify(model)
    assert np.isnan(run.policy(np.zeros(4))).all()


@pytest.mark.parametrize(
    ("teacher", "cause"),
    [
        (lambda obs: obs[:3], r"shape \(3,\), but the environment takes shape \(2,\)"),
        (lambda obs: np.asarray(obs)[:1], r"shape \(1,\)"),
        (lambda obs: np.ones((2, 9)) @ obs, r"failed on an observation of shape \(4,\)"),
        (lambda obs: (obs[:2], {}), "the action alone"),
        (ox.teachers.load("pendulum"), "takes 3 features"),
        ("pendulum", "must be a function"),
    ],
)
def test_a_teacher_that_does_not_fit_is_named(teacher, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        distill(teacher, "paper")


def test_a_host_simulator_under_jit_is_refused():
    with pytest.raises(ox.OrcaidError, match=r"cannot run under jit.*Gymnasium"):
        jax.jit(lambda key: ox.distill(key, "gymnasium:Pendulum-v1", lambda obs: 0.0))(KEY)


@pytest.mark.slow
@both
def test_64_bit_mode_gives_the_same_kind_of_rules(recipe):
    with jax.enable_x64():
        key, teacher = jax.random.key(0), lambda obs: 0.5 * obs[1] - 0.25 * obs[2]
        run = ox.distill(key, "gymnax:Pendulum-v1", teacher, *RECIPES[recipe])
        assert ox.simplify(run).gains.tolist() == [[[0, 0.5, -0.25]]]
