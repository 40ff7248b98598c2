"""Sweeps against single runs, and runs that are stopped and resumed."""

from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from support import compilations, random_tree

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


@ox.pytree
class Decaying(ox.Svm):
    decay: float = 0.0  # as the method's setting is named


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


@pytest.fixture(scope="module")
def tested():
    """Three teachers, of which the second fails, by two costs and three seeds."""
    grid = replace(STUDENT, cost=[1.0, 1e-3]), replace(METHOD, decay=[0.5])
    return sweep([GOOD, BROKEN, OTHER], *grid, episodes=6)


def test_each_run_is_evaluated_beside_its_own_teacher(tested):
    table = tested.table()
    for place, teacher in (1, GOOD), (17, OTHER):
        key, policy = KEYS[table["seed"][place]], tested[place].policy
        expected = ox.evaluate(key, ENV, policy, teacher=teacher, episodes=6).as_dict()
        for name in "return_ratio", "error_on_teacher_states", "test_return", "test_teacher_return":
            assert table[name][place] == pytest.approx(expected[name.removeprefix("test_")], 1e-3)
    assert table["status"].tolist() == ["OK"] * 6 + ["TEACHER"] * 6 + ["OK"] * 6
    assert np.isnan(table["error_on_own_states"]).tolist() == [False] * 6 + [True] * 6 + [False] * 6
    assert np.isnan(table["rules"]).all()  # an SVM has none


def test_the_table_counts_the_rules_of_trees(tested):
    trees = [replace(random_tree(seed)[0], status=s) for seed, s in enumerate(tested.status)]
    counts = replace(tested, policy=stack(trees)).table()["rules"]
    expected = [np.nan if tree.status else len(ox.simplify(tree)) for tree in trees]
    np.testing.assert_array_equal(counts, expected)
    assert any(n < tree.live_regions.sum() for n, tree in zip(counts, trees, strict=True))


def test_a_plot_has_a_line_for_each_teacher_that_did_not_fail(tested, tmp_path):
    figure = ox.plot(tested, tmp_path / "sweep.png")
    assert figure.axes[-1].get_xlabel() == "cost" and (tmp_path / "sweep.png").stat().st_size
    for axes, name in zip(figure.axes, ["test_return", "error_on_teacher_states"], strict=True):
        by_seed = tested.table()[name].reshape(3, 2, 3)[::2, ::-1]
        for (line, _, (bars,)), values in zip(axes.containers, by_seed, strict=True):
            np.testing.assert_allclose(line.get_xydata().T, [[1e-3, 1], values.mean(axis=1)], 1e-5)
            ends = np.array(bars.get_segments())[..., 1].T
            np.testing.assert_allclose(ends, [values.min(axis=1), values.max(axis=1)], 1e-5)
    wins = replace(tested, report=replace(tested.report, wins=tested.report.returns < 0))
    assert ox.plot(wins).axes[2].containers[0][0].get_ydata().tolist() == [1, 1]
    assert "R²" in ox.plot(replace(tested, report=None), over="size").axes[1].get_ylabel()
    with pytest.raises(ox.OrcaidError, match="'cost' or 'decay' or 'size', not 'samples'"):
        ox.plot(tested, over="samples")
    with pytest.raises(ox.OrcaidError, match="every run of the sweep failed"):
        ox.plot(jax.tree.map(lambda x: x[6:12], tested))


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
    traced = jax.jit(lambda c: sweep(student=replace(STUDENT, cost=c), episodes=6))(jnp.ones(2))
    assert_same(traced[4], sweep()[1], 1e-3)
    assert_same(traced.report.return_ratio[3:], sweep(episodes=6).report.return_ratio, 1e-3)


def test_a_stopped_sweep_keeps_its_runs_and_resumes(tmp_path):
    with pytest.raises(ox.Interrupted) as stop:
        sweep(checkpoint=tmp_path, progress=stop_at(2))
    whole, progress = sweep(), mock.Mock()
    assert_same(stop.value.run, jax.tree.map(lambda x: x[:2], whole))
    assert_same(sweep(checkpoint=tmp_path, progress=progress), whole)
    assert progress.call_args_list == [mock.call(2, 3), mock.call(3, 3)]
    # Kept runs can be evaluated later.
    assert len(sweep(checkpoint=tmp_path, progress=progress, episodes=6).report.returns) == 3
    assert progress.call_args_list[2:] == [mock.call(3, 3)]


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

    def fails_at_speed(obs):
        return 1 // int(abs(obs[2]) < 1)

    with pytest.warns(ox.OrcaidWarning, match="Run 2 failed.*ZeroDivisionError"):
        runs = sweep([plain, lambda obs: -plain(obs), fails_at_speed], keys=KEYS[1], episodes=3)
    expected = ox.evaluate(KEYS[1], ENV, runs[0].policy, teacher=plain, episodes=3).return_ratio
    np.testing.assert_allclose(runs.table()["return_ratio"][::2], [expected, np.nan], 1e-4)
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
        ({"student": Decaying(decay=[1]), "method": ox.Dagger(decay=[0, 1])}, "named 'decay'"),
        ({"stacked": True, "teacher": jnp.tanh}, "one leading axis"),
        ({"checkpoint": "gs://bucket/folder"}, "mount it"),
        ({"episodes": 0}, "episodes must be"),
        ({"batch": 0}, "batch must be"),
    ],
)
def test_a_bad_sweep_is_refused_by_name(options, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        sweep(**options)
