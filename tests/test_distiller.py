"""`init`, `step` and `result`, however they are driven."""

from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import compilations

import orcaid_jax as ox
from orcaid_jax.loop.running import run_loop

KEY = jax.random.key(0)
ENV = ox.envs.make("gymnax:Pendulum-v1", horizon=20)
STUDENT, METHOD = ox.Svm(steps=5), ox.Orcaid(rounds=3, steps=200, episodes=4)


def teacher(obs, xp=jnp):
    return xp.tanh(xp.array([0, -3, -1]) @ obs)


def stepped(loop, key=KEY):
    state, log = loop.init(key), []
    for _ in range(loop.rounds):
        state, metrics = loop.step(state)
        log.append(metrics)
    return state, stacked(log)


def stacked(log):
    return jax.tree.map(lambda *values: np.stack(values), *log)


def assert_close(first, second):
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, 1e-3, 1e-4), first, second)


def test_python_a_scan_the_host_and_distill_give_one_run_and_one_log():
    loop = ox.distiller(ENV, teacher, STUDENT, METHOD)
    state, log = stepped(loop)
    run = loop.result(state)
    assert loop.host_reason is None
    assert log["round"].tolist() == [0, 1, 2] and log["active"].all()
    assert all(values.shape == (3,) for values in log.values())
    assert log["samples"].tolist() == [200, 250, 300]
    assert log["steps"].tolist() == [240 + 80, 80, 80]
    np.testing.assert_array_equal(log["size"], run.history.size)
    np.testing.assert_array_equal(log["mean_return"], state.history.mean_return)

    end, scanned = jax.lax.scan(lambda state, _: loop.step(state), loop.init(KEY), length=3)
    assert_close((loop.result(end), scanned), (run, log))

    on_host = ox.distiller(ENV, lambda obs: teacher(np.asarray(obs), np), STUDENT, METHOD)
    end, host_log = stepped(on_host)
    assert_close((on_host.result(end), host_log), (run, log))
    assert "teacher" in on_host.host_reason
    with pytest.raises(ox.OrcaidError, match=r"under jit.*teacher"):
        jax.jit(on_host.step)(end)

    seen = []
    assert_close(ox.distill(KEY, ENV, teacher, STUDENT, METHOD, callback=seen.append), run)
    assert_close(stacked(seen), log)


@pytest.mark.slow
def test_a_callback_hears_of_each_round_under_jit():
    seen = []
    jax.jit(lambda key: ox.distill(key, ENV, teacher, STUDENT, METHOD, callback=seen.append))(KEY)
    jax.effects_barrier()
    assert_close(stacked(seen), stepped(ox.distiller(ENV, teacher, STUDENT, METHOD))[1])


def test_steps_are_pure_and_past_the_end_change_nothing():
    loop = ox.distiller(ENV, teacher, STUDENT, METHOD)
    start = loop.init(KEY)
    (state, metrics), (_, again) = loop.step(start), loop.step(start)
    np.testing.assert_equal(jax.device_get(metrics), jax.device_get(again))
    early = loop.result(state)
    assert (early.chosen, early.status, early.history.reevaluated[0]) == (0, 0, True)

    end, _ = stepped(loop)
    later, metrics = loop.step(end)
    assert (metrics["active"], metrics["round"]) == (False, 2)
    assert_close(loop.result(later), loop.result(end))
    with pytest.raises(ox.OrcaidError, match="before its first step"):
        ox.simplify(loop.result(start))


@pytest.mark.slow
@pytest.mark.parametrize(("options", "name"), [({}, "_all_rounds"), ({"callback": len}, "fitted")])
def test_the_program_that_is_compiled_during_init_is_the_one_that_runs(options, name):
    with compilations() as compiled:
        ox.distill(KEY, ENV, teacher, ox.Svm(steps=4), METHOD, **options)
    assert [details["fun_name"] for details in compiled].count(f"jit({name})") == 1


@pytest.mark.slow
def test_the_history_counts_every_step_that_the_simulator_takes():
    def reset(key):
        return np.ones(3)

    def step(key, state, action):
        taken.append(action)
        return state, 1.0, False

    taken = []
    env = ox.envs.from_functions(reset, step, action_bounds=(-1, 1), horizon=20, on_host=True)
    loop = ox.distiller(env, teacher, STUDENT, METHOD)
    taken.clear()  # the checks on entry take steps too
    run = run_loop(loop, KEY)
    assert len(taken) == run.history.steps.sum() == 240 + 3 * 80 + 240


@pytest.mark.slow
def test_a_checkpoint_does_not_outlive_an_edit_to_a_users_method(tmp_path):
    def rounds_played(kept_rows):
        @ox.pytree
        class Recent(ox.Method):
            rounds, steps, episodes = 2, 200, 4

            def update(self, key, memory, info, student):
                return None, ox.Plan(info.data.first(kept_rows), labelled=info.rollouts.states)

        seen = []
        ox.distill(KEY, ENV, teacher, STUDENT, Recent(), checkpoint=tmp_path, callback=seen.append)
        return len(seen)

    assert [rounds_played(rows) for rows in (0, 0, 50)] == [2, 0, 2]


def test_a_wrong_state_or_model_is_named():
    @ox.pytree
    class Forgetful(ox.Svm):
        def fit(self, key, data, start, request):
            return None

    loop = ox.distiller(ENV, teacher, STUDENT, METHOD)
    with pytest.raises(ox.OrcaidError, match=r"not a tuple.*step returns \(state, metrics\)"):
        loop.result(loop.step(loop.init(KEY)))
    with pytest.raises(ox.OrcaidError, match=r"must return a model.*not NoneType"):
        ox.fit(KEY, np.eye(3), np.ones(3), Forgetful())


def test_a_failure_ends_the_steps_and_shows_in_the_metrics():
    _, log = stepped(ox.distiller(ENV, lambda obs: teacher(obs) * np.nan, STUDENT, METHOD))
    assert not log["active"].any()
    assert (log["status"] == ox.Status.TEACHER).all()


def test_a_model_whose_fit_failed_does_not_count_as_played():
    @ox.pytree
    class Failing(ox.Svm):
        def fit(self, key, data, start, request):
            return replace(start, status=jnp.int32(ox.Status.OVERFLOW) * request.round)

    state, log = stepped(ox.distiller(ENV, teacher, Failing(), METHOD))
    assert log["status"].tolist() == [0, ox.Status.OVERFLOW, ox.Status.OVERFLOW]
    assert state.history.played.tolist() == [True, False, False]


def test_ctrl_c_keeps_each_reevaluation_that_was_made(tmp_path, monkeypatch):
    def distill(**options):
        return ox.distill(KEY, ENV, teacher, STUDENT, METHOD, checkpoint=tmp_path, **options)

    def unconfirmed(loop, state):
        if state.history.reevaluated.any():
            raise KeyboardInterrupt
        return state.history.played.any()

    with monkeypatch.context() as patch, pytest.raises(ox.Interrupted) as stop:
        patch.setattr(ox.Distiller, "_unconfirmed", unconfirmed)
        distill()
    assert stop.value.run.history.reevaluated.sum() == 1
    loop, progress = ox.distiller(ENV, teacher, STUDENT, METHOD), mock.Mock()
    assert_close(distill(progress=progress), loop.result(stepped(loop)[0]))
    progress.assert_called_once_with(3, 3)


@pytest.mark.parametrize(
    "method",
    [ox.Orcaid(1, 20), ox.Fipe(1, 20), ox.Paper(20, clusters=2, samples=8)],
    ids=lambda method: type(method).__name__,
)
def test_a_run_traces_under_vmap_from_raw_keys_in_64_bit_mode(method):
    with jax.enable_x64():
        keys = jax.random.split(jax.random.PRNGKey(0), 2)
        distill = jax.vmap(lambda key: ox.distill(key, ENV, teacher, STUDENT, method))
        assert jax.eval_shape(distill, keys).history.mean_return.dtype == jnp.float32


@pytest.mark.parametrize(
    ("changes", "rows", "reevaluated"),
    [({"window": 0}, [200] * 3, True), ({"window": 1, "reevaluations": 0}, [200, 250, 250], False)],
)
@pytest.mark.slow
def test_the_default_methods_parts_can_be_left_out(changes, rows, reevaluated):
    run = ox.distill(KEY, ENV, teacher, STUDENT, replace(METHOD, **changes))
    assert run.history.rows.tolist() == rows
    assert run.history.reevaluated.any() == reevaluated


@pytest.mark.slow
def test_the_default_recipe_works_under_vmap():
    env, agent = ox.envs.make("gymnax:Pendulum-v1"), ox.teachers.load("pendulum")

    def distill(key, size):
        return ox.distill(key, env, agent, ox.ObliqueTree(max_size=size))

    sizes = [30, 50]
    runs = jax.vmap(distill)(jax.random.split(KEY), jnp.array(sizes))
    assert runs.history.played.all()
    for place, size in enumerate(sizes):
        rules = ox.simplify(jax.tree.map(lambda x, place=place: x[place], runs))
        report = ox.evaluate(KEY, env, rules, teacher=agent, episodes=200)
        assert 0.7 * size < rules.size <= size
        assert report.return_ratio > 0.9 and report.error_on_teacher_states < 0.05
