"""Sweeps against single runs, and runs that are stopped and resumed."""

from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from support import compilations

import orcaid_jax as ox
from orcaid_jax.core.pytree import stack
from orcaid_jax.loop.checkpoints import run_name
from orcaid_jax.sweeps import parts
from orcaid_jax.sweeps.grid import teachers_of

KEYS = jax.random.split(jax.random.key(0), 3)
ENV = ox.envs.make("gymnax:Pendulum-v1", horizon=20)
# The quickest to compile. The sweep itself knows no student or method.
STUDENT, METHOD = ox.Svm(steps=5), ox.Dagger(rounds=3, samples=300, episodes=4)


def squashed(weights, obs):
    return 2 * jnp.tanh(weights @ obs)


GOOD, OTHER, BROKEN = (
    Partial(squashed, jnp.float32([w])) for w in ([0, -3, -1], [1, 2, 0], [np.nan] * 3)
)


def sweep(teacher=GOOD, student=STUDENT, method=METHOD, keys=KEYS, **options):
    return ox.sweep(keys, ENV, teacher, student, method, **options)


def assert_same(one, other, tolerance=0):
    for first, second in zip(*map(jax.tree.leaves, (one, other)), strict=True):
        np.testing.assert_allclose(first, second, rtol=tolerance, atol=tolerance)


def stop_at(count):
    def progress(done, total):
        if done >= count:
            raise KeyboardInterrupt

    return progress


def test_each_run_of_a_grid_is_a_single_run_and_a_failure_spoils_no_other():
    teachers, costs, decays = [GOOD, BROKEN, OTHER], [1.0, 1e-3], np.array([0.5, 0.0])
    grid = replace(STUDENT, cost=costs), replace(METHOD, decay=decays)
    with compilations() as seen:
        runs = sweep(teachers, *grid)
    assert [entry["fun_name"] for entry in seen].count("jit(_part)") == 1
    table = runs.table()
    assert len(runs) == len(list(runs)) == 36 == len(str(runs).splitlines()) - 1
    assert (
        table["seed"].tolist() == [0, 1, 2] * 12
        and table["teacher"].tolist() == [0] * 12 + [1] * 12 + [2] * 12
    )
    assert table["status"].tolist() == ["OK"] * 12 + ["TEACHER"] * 12 + ["OK"] * 12
    assert np.isnan(table["mean_return"]).sum() == 12
    for place in 0, 4, 8, 25, -1:
        teacher, cost, decay, seed = (
            table[name][place] for name in ("teacher", "cost", "decay", "seed")
        )
        settings = replace(STUDENT, cost=cost), replace(METHOD, decay=decay)
        assert_same(runs[place], ox.distill(KEYS[seed], ENV, teachers[teacher], *settings), 1e-3)

    with compilations() as seen:
        again = sweep(stack(teachers), *grid, stacked=True, keys=KEYS[:2])
    assert {"fun_name": "jit(_part)"} not in seen
    assert_same(again, jax.tree.map(lambda x: x[table["seed"] < 2], runs))


@pytest.mark.slow
def test_a_vmapped_part_that_runs_out_of_memory_is_halved():
    in_order, widths = parts._in_order, []

    def cramped(common, cases, mesh, width, threads):
        widths.append(width)
        if width > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return in_order(common, cases, mesh, width, threads)

    with mock.patch.multiple(parts, concurrency=lambda *given: (3, 1), _in_order=cramped):
        runs = sweep()
    assert widths == [3, 2]
    assert_same(runs.history.mean_return, sweep().history.mean_return, 1e-2)


@pytest.mark.slow
def test_a_sweep_runs_under_jit():
    traced = jax.jit(lambda cost: sweep(student=replace(STUDENT, cost=cost)))(jnp.ones(2))
    assert_same(traced[4], sweep()[1], 1e-3)


def test_a_stopped_sweep_keeps_its_runs_and_resumes(tmp_path):
    with pytest.raises(ox.Interrupted) as stop:
        sweep(checkpoint=tmp_path, progress=stop_at(2))
    whole, progress = sweep(), mock.Mock()
    assert_same(stop.value.run, jax.tree.map(lambda x: x[:2], whole))
    assert_same(sweep(checkpoint=tmp_path, progress=progress), whole)
    assert progress.call_args_list == [mock.call(2, 3), mock.call(3, 3)]


@pytest.mark.parametrize("host", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_stopped_run_keeps_its_best_model_and_resumes_only_as_itself(tmp_path, host):
    def run(weights=(0, -3, -1), key=KEYS[0], env=ENV, student=STUDENT, **options):
        xp = np if host else jnp
        return ox.distill(
            key, env, lambda obs: xp.tanh(xp.array(weights) @ obs), student, METHOD, **options
        )

    with pytest.raises(ox.Interrupted) as stop:
        run(checkpoint=tmp_path, progress=stop_at(2))
    so_far = stop.value.run
    assert so_far.history.played.tolist() == [True, True, False]
    assert so_far.chosen == so_far.history.gap[:2].argmax()

    heavier = ox.envs.make("gymnax:Pendulum-v1", horizon=20, m=2.0)
    changes = (
        {"weights": (1, 2, 0)},
        {"key": KEYS[1]},
        {"env": heavier},
        {"student": replace(STUDENT, cost=2)},
    )
    for change in changes:
        with pytest.raises(KeyboardInterrupt):
            run(
                **change,
                checkpoint=tmp_path,
                progress=(progress := mock.Mock(side_effect=stop_at(0))),
            )
        assert progress.call_args.args[0] == 0

    resumed = run(checkpoint=tmp_path, progress=(progress := mock.Mock()))
    assert progress.call_args_list[0].args[0] == 2
    assert_same(resumed, run(progress=mock.Mock()))

    for file in tmp_path.rglob("*.npz"):
        file.write_bytes(b"")
    with pytest.raises(ox.OrcaidError, match=r"damaged.*delete"):
        run(checkpoint=tmp_path)


@pytest.mark.slow
def test_teachers_on_the_host_take_turns():
    def plain(obs):
        return np.tanh(np.array([0, -3, -1]) @ obs)

    with pytest.warns(ox.OrcaidWarning, match="Run 2 failed.*ZeroDivisionError"):
        runs = sweep([plain, lambda obs: -plain(obs), lambda obs: 1 // 0], keys=KEYS[1])
    assert runs.table()["status"].tolist() == ["OK", "OK", "RAISED"]
    assert_same(runs[0], ox.distill(KEYS[1], ENV, plain, STUDENT, METHOD))
    assert runs.policy.weights[0, 0, 1] < 0 < runs.policy.weights[1, 0, 1]


def test_a_stack_of_networks_is_declared():
    both = stack([ox.teachers.load("pendulum")] * 2)
    assert len(teachers_of(both, ENV, stacked=True)) == 2
    with pytest.raises(ox.OrcaidError, match="pass stacked=True"):
        sweep(both)


def test_a_checkpoints_name_covers_the_code_of_every_teacher():
    others = (lambda obs: -obs[2:]), (lambda obs: obs[:1])
    lists = [teachers_of([lambda obs: np.tanh(obs[:1]), other], ENV, False) for other in others]
    assert run_name(ENV, lists[0], ()) != run_name(ENV, lists[1], ())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keys": 8}, "must be keys"),
        ({"teacher": []}, "empty"),
        ({"teacher": [GOOD, lambda obs: obs[0]]}, "teachers 0 and 1 differ"),
        ({"student": ox.ObliqueTree(max_depth=[2, 3])}, "max_depth sets a shape"),
        ({"student": ox.ObliqueTree(max_size=[20, None])}, "one or more numbers"),
        ({"student": ox.ObliqueTree(max_size=[20, -1])}, "max_size must be"),
        ({"stacked": True, "teacher": jnp.tanh}, "one leading axis"),
        ({"checkpoint": "gs://bucket/folder"}, "mount it"),
        ({"batch": 0}, "batch must be"),
    ],
)
def test_a_bad_sweep_is_refused_by_name(options, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        sweep(**options)
