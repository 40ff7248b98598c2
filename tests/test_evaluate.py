"""Reports, and how callables become policies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import Drift, DriftParams

import orcaid_jax as ox

KEY = jax.random.key(0)
PENDULUM = "gymnax:Pendulum-v1"


def report_of(own, teacher):
    return ox.Report(np.float32(own), np.float32(teacher), np.float32(0), np.float32(0), 0)


@pytest.mark.parametrize(
    ("own", "teacher", "ratio"),
    [([80, 100], [100, 100], 0.9), ([-200, -200], [-150, -170], 0.8), ([-5, -5], [9, 9], None)],
)
def test_the_return_ratio_for_each_sign(own, teacher, ratio):
    report = report_of(own, teacher)
    assert report.return_ratio == pytest.approx(ratio)
    assert ("differ in sign" in str(report)) == (ratio is None)


def test_intervals_agree_with_scipy():
    rng = np.random.default_rng(0)
    teacher = rng.normal(-150, 60, 400)
    own = teacher - rng.exponential(20, 400)
    figures = report_of(own, teacher).as_dict()
    expected = stats.ttest_1samp(own, 0).confidence_interval()
    np.testing.assert_allclose(figures["return_interval"], expected, rtol=1e-5)
    resampled = stats.bootstrap(
        (teacher, own), lambda a, b: a.mean() / b.mean(), paired=True, n_resamples=2000, rng=rng
    )
    np.testing.assert_allclose(
        figures["return_ratio_interval"], resampled.confidence_interval, atol=0.002
    )


def test_both_play_the_same_starts():
    teacher = ox.teachers.load("pendulum")
    report = ox.evaluate(KEY, PENDULUM, teacher, teacher=teacher, episodes=701)
    np.testing.assert_array_equal(report.returns, report.teacher_returns)
    assert len(np.unique(report.returns)) > 690
    assert (len(report.returns), report.return_ratio, report.error_on_own_states) == (701, 1, 0)


def test_fidelity_is_on_clipped_actions_scaled_to_the_unit_range():
    # Action ranges are 1.5 and 40, and the second teacher action is clipped from 99 to 10.
    own, teacher = (lambda obs: jnp.array([1.25, 0])), (lambda obs: jnp.array([2, 99]))
    report = ox.evaluate(
        KEY, (Drift(), DriftParams(end_above=0.0)), own, teacher=teacher, episodes=9
    )
    assert report.error_on_teacher_states == pytest.approx((1 + 0.5**2) / 2)
    assert report.error_on_own_states == pytest.approx((1 + 0.5**2) / 2)


def test_rules_whose_features_come_in_another_order_are_refused():
    spec = ox.envs.make(PENDULUM, feature_names=["theta_dot", "sin_theta", "cos_theta"]).spec
    with pytest.raises(ox.OrcaidError, match="order of features"):
        ox.evaluate(KEY, PENDULUM, ox.ObliqueTree().init(spec))


def test_evaluation_works_under_vmap():
    def mean_return(gain):
        return ox.evaluate(KEY, PENDULUM, lambda obs: gain * obs[2], episodes=4).mean_return

    gains = jnp.array([-1.0, 0.0])
    np.testing.assert_allclose(
        jax.vmap(mean_return)(gains), [mean_return(g) for g in gains], rtol=1e-3
    )


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["closure", "jitted closure"])
def test_policies_that_differ_only_in_weights_are_not_confused(wrap):
    def mean_return(weights):
        return ox.evaluate(KEY, PENDULUM, wrap(lambda obs: weights @ obs), episodes=4).mean_return

    assert mean_return(np.float32([0, 0, 1])) != mean_return(np.float32([0, 0, -1]))


def test_an_agent_that_has_learned_since_the_last_call_acts_with_its_new_weights():
    class Agent:
        gain = 1.0

        def __call__(self, obs):
            return self.gain * obs[2]

    agent = Agent()
    before = ox.evaluate(KEY, PENDULUM, agent, episodes=4).mean_return
    agent.gain = -1.0
    assert ox.evaluate(KEY, PENDULUM, agent, episodes=4).mean_return != before


@pytest.mark.parametrize("env", [PENDULUM, "gymnasium:Pendulum-v1"])
def test_a_nan_is_blamed_on_whoever_made_it(env):
    sound, broken = (lambda obs: obs[0]), (lambda obs: jnp.log(obs[0]))
    with pytest.raises(ox.OrcaidError, match="the teacher returned a NaN"):
        ox.evaluate(KEY, env, sound, teacher=broken, episodes=4)
    with pytest.raises(ox.OrcaidError, match="the policy returned a NaN"):
        ox.evaluate(KEY, env, broken, teacher=sound, episodes=4)


@pytest.mark.parametrize("what", ["Observation", "Reward"])
def test_a_nan_from_a_host_simulator_is_named(what):
    from gymnasium import make, wrappers

    arguments = {"observation_space": None} if what == "Observation" else {}
    env = getattr(wrappers, f"Transform{what}")(
        make("Pendulum-v1"), lambda x: x * np.nan, **arguments
    )
    with pytest.raises(
        ox.OrcaidError, match=f"simulator returned a NaN or infinite {what.lower()}"
    ):
        ox.evaluate(KEY, env, lambda obs: obs[0], episodes=2)


FIGURES = "mean_return teacher_return return_ratio win_rate teacher_win_rate consistency phi"


def figures_of(report):
    return [getattr(report, name) for name in FIGURES.split()]


def test_figures_are_floats_alone_and_arrays_in_a_batch_or_a_trace():
    def report(own, teacher, status=0):
        wins, agreements = (np.array([1, 0]) > 0, np.array([1, 1]) > 0), np.float32([0.5, 1])
        errors = np.float32(0), np.float32(0)
        returns = np.float32(own), np.float32(teacher)
        return ox.Report(*returns, *errors, np.int32(status), *wins, agreements)

    gains, losses = report([80, 100], [100, 100]), report([-200, -200], [-150, -170])
    mixed, failed = report([-5, -5], [9, 9]), report([1, -np.inf], [1, 1], ox.Status.POLICY)
    expected = [
        [90, 100, 0.9, 0.5, 1, 0.75, 0.825],
        [-200, -160, 0.8, 0.5, 1, 0.75, 0.75],
        [-5, 9, np.nan, 0.5, 1, 0.75, 0.375],
        [np.nan] * 7,
    ]
    assert figures_of(gains) == pytest.approx(expected[0])
    assert {type(figure) for figure in figures_of(gains)} == {float}
    assert mixed.return_ratio is None
    with pytest.raises(ox.OrcaidError, match="the policy returned a NaN"):
        figures_of(failed)
    batch = jax.tree.map(lambda *parts: np.stack(parts), gains, losses, mixed, failed)
    for read in figures_of, jax.jit(figures_of), jax.vmap(figures_of):
        np.testing.assert_allclose(np.transpose(read(batch)), expected, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(figures_of)(mixed), expected[2])
    assert jax.jit(figures_of)(report_of([1, 2], [3, 4]))[3:] == [None] * 4
    with pytest.raises(ox.OrcaidError, match="pick it from its batch"):
        batch.as_dict()


def test_a_numpy_policy_under_jit_is_refused_although_the_key_is_a_constant():
    with pytest.raises(ox.OrcaidError, match=r"under jit.*cannot trace the policy"):
        jax.jit(lambda: ox.evaluate(KEY, PENDULUM, lambda obs: np.asarray(obs)[:1]))()
