"""What every student and every method must do, together."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from doors import ILLEGAL_FINE, PAY, doors, pay
from sklearn.ensemble import RandomForestRegressor
from support import Drift, act, compilations, scan_lengths, two_lines

import orcaid_jax as ox

KEY = jax.random.key(0)
STUDENTS = {
    "oblique": ox.ObliqueTree(max_size=40, max_depth=2, refine_steps=100),
    "axis": ox.AxisTree(max_size=200, max_depth=5, bins=16),
    "knn": ox.Knn(rows=1500),
    "svm": ox.Svm(steps=30),
}
METHODS = {
    "orcaid": ox.Orcaid(rounds=3, steps=1000, episodes=32),
    "paper": ox.Paper(steps=1000, clusters=200, samples=1000, retries=1, episodes=32),
    "dagger": ox.Dagger(rounds=3, samples=1500, episodes=32),
    "viper": ox.Viper(rounds=3, samples=1500, episodes=32),
    "fipe": ox.Fipe(rounds=3, samples=1500, episodes=32),
}
# Each student and each method is run in at least two pairs. The other pairs are only traced.
QUICK = [("svm", "fipe"), ("axis", "viper"), ("knn", "dagger"), ("svm", "paper")]
SLOW = [("oblique", "orcaid"), ("oblique", "paper"), ("oblique", "fipe")]
SLOW += [("axis", "dagger"), ("knn", "orcaid"), ("svm", "viper")]
PAIRS = [*QUICK, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in SLOW)]
TRACED = [pair for pair in itertools.product(STUDENTS, METHODS) if pair not in QUICK + SLOW]
RNG = np.random.default_rng(0)
PLACES, LEGAL = RNG.uniform(-1, 1, (2000, 2)), RNG.integers(0, 4, (2000, 1)) != np.arange(3)


@pytest.mark.slow
@pytest.mark.parametrize("student", [*STUDENTS, "scikit-learn"])
def test_each_student_keeps_the_contract(student):
    unrefined = ox.ObliqueTree(max_size=40, max_depth=1, refine_steps=0)  # it compiles far sooner
    forest = ox.Sklearn(RandomForestRegressor(3))
    students = STUDENTS | {"oblique": unrefined, "scikit-learn": forest}
    kinds = {"oblique": ["continuous"], "axis": ["masked"]}.get(student)
    ox.check_student(students[student], kinds=kinds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("orcaid", "discrete"),
        ("paper", "continuous"),
        ("dagger", "continuous"),
        ("viper", "masked"),
        ("fipe", "masked"),
    ],
)
def test_each_method_keeps_the_contract(method, kind):
    ox.check_method(METHODS[method], ox.Knn(k=1, rows=32), kinds=[kind])


def reloaded(run, folder):
    ox.save(run, folder / "model.json")
    return ox.load(folder / "model.json")


@pytest.mark.parametrize(("student", "method"), PAIRS)
def test_a_team_with_masks(student, method, tmp_path):
    def distill(key, teacher):
        return ox.distill(key, doors(), teacher, STUDENTS[student], METHODS[method])

    run = distill(jax.random.key(0), pay)
    rows = np.hstack([PLACES, LEGAL])
    chosen = act(run.policy, rows)
    assert np.mean(chosen == np.where(LEGAL, PLACES @ PAY, -9).argmax(axis=1)) > 0.8
    assert run.policy.size <= (STUDENTS[student].max_size or np.inf)
    assert run.history.played[run.chosen]
    assert (np.diff(run.learning_curve.samples) >= 0).all()
    assert (run.history.rows <= run.history.samples).all()

    model = reloaded(run, tmp_path)
    np.testing.assert_array_equal(act(model, rows), chosen)
    assert model(PLACES[0], LEGAL[0]) == chosen[0]
    assert model([np.nan, 0], [1, 1, 1]) == model([0, 0], [0, 0, 0]) == -1

    # Also far from the data, and under masks that never occurred.
    legal = RNG.random((2000, 3)) < 0.4
    legal[np.arange(2000), RNG.integers(3, size=2000)] = True
    wild = act(model, np.hstack([PLACES * 10.0 ** RNG.integers(0, 7, (2000, 1)), legal]))
    assert (wild >= 0).all() and legal[np.arange(2000), wild].all()
    assert run.history.mean_return.min() > -ILLEGAL_FINE / 100, "a fine was paid in training"

    with compilations() as compiled:
        again, other = distill(KEY, pay), distill(jax.random.key(1), pay)
    assert not compiled
    np.testing.assert_array_equal(act(again.policy, rows), chosen)
    assert not np.array_equal(other.history.mean_return, run.history.mean_return)


@pytest.mark.slow
@pytest.mark.parametrize(("student", "method"), TRACED)
def test_the_other_pairs_fit_together(student, method):
    student, method = STUDENTS[student], METHODS[method]
    run = jax.eval_shape(lambda: ox.distill(KEY, doors(), pay, student, method))
    assert run.history.size.shape == (method.most_fits(student),)


@pytest.mark.slow
@pytest.mark.parametrize("student", STUDENTS)
def test_continuous_actions(student, tmp_path):
    line = [[0.2, -0.1, 1.3], [0, 8, -9]]
    method = METHODS["dagger" if student in ("axis", "knn") else "fipe"]
    run = ox.distill(KEY, Drift(), two_lines(line, line), STUDENTS[student], method)
    report = ox.evaluate(KEY, Drift(), reloaded(run, tmp_path), teacher=two_lines(line, line))
    assert report.error_on_teacher_states < (1e-6 if student in ("oblique", "svm") else 0.005)
    assert report.consistency is report.win_rate is None


@pytest.mark.parametrize("method", ["dagger", "fipe"])
def test_each_is_one_scan_without_callbacks(method):
    def distill(key):
        return ox.distill(key, doors(), pay, STUDENTS["svm"], METHODS[method])

    jaxpr = jax.make_jaxpr(distill)(KEY)
    assert "callback" not in str(jaxpr)
    assert scan_lengths(jaxpr, "_all_rounds") == [3]


@pytest.mark.slow
def test_fipe_gives_one_result_scanned_on_the_host_and_under_vmap():
    def distill(key, teacher):
        method = ox.Fipe(rounds=3, samples=300, episodes=8)
        return ox.distill(key, doors(), teacher, ox.AxisTree(max_depth=2), method)

    keys, gains = jnp.stack([KEY] * 2), jnp.array([1, jnp.nan])
    runs = jax.vmap(lambda key, gain: distill(key, lambda obs: gain * pay(obs)))(keys, gains)
    assert runs.status.tolist() == [0, ox.Status.TEACHER]
    scanned = jax.tree.map(lambda x: x[0], runs)
    driven = distill(KEY, lambda obs: pay(np.asarray(obs)))
    assert str(ox.simplify(scanned)) == str(ox.simplify(driven))
    np.testing.assert_array_equal(scanned.history.rows, driven.history.rows)
    np.testing.assert_array_equal(scanned.history.steps, driven.history.steps)
    assert scanned.learning_curve.samples.tolist() == [100, 200, 300]
    drawn = ox.plot(scanned, over="samples").axes[2].lines[0].get_xydata()
    np.testing.assert_array_equal(drawn.T, [[100, 200, 300], scanned.learning_curve.win_rate])


@pytest.mark.parametrize("student", STUDENTS)
@pytest.mark.parametrize("masked", [False, True])
def test_64_bit_mode_changes_no_type(student, masked):
    with jax.enable_x64():
        key, env = jax.random.key(0), doors(masked)
        run = jax.eval_shape(lambda: ox.distill(key, env, pay, STUDENTS[student], METHODS["fipe"]))
    assert {str(x.dtype) for x in jax.tree.leaves(run.policy)} <= {"float32", "int32"}
