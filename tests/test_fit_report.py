"""What a fit says about its log. The students are the smallest that show each point."""

import jax
import numpy as np
import pytest
from support import act

import orcaid_jax as ox
from orcaid_jax.offline.arrays import as_dataset

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(200, 2))
LINE = ox.ObliqueTree(max_depth=0, refine_steps=0)


def fit(tmp_path, actions, student=LINE, **options):
    np.savez(tmp_path / "log.npz", obs=X, actions=actions)
    return ox.fit(KEY, tmp_path / "log.npz", student=student, **options)


def test_the_rules_learn_from_the_held_out_rows_too(tmp_path):
    held = np.arange(200) // 4 % 5 == 2
    tree = fit(tmp_path, X @ [2, -1] + 0.5 * held)
    assert tree.offsets.item() == pytest.approx(0.1, abs=0.02)
    assert tree.held_out.rms_error == pytest.approx([0.5], abs=1e-3)


def test_the_worst_errors_are_listed(tmp_path):
    action = X @ [2, -1] + np.bincount([5, 50, 150], [30, -50, 40], 200)
    tree = fit(tmp_path, action)
    assert tree.report.worst_rows.tolist() == [[50, 150, 5]]
    assert f"a0: {act(tree, X)[50, 0]:.4g} for {action[50]:.4g} at step 50," in str(tree.report)
    assert "--discrete" not in str(tree.report)


def test_a_few_whole_numbers_get_a_hint(tmp_path):
    assert "--discrete" in str(
        fit(tmp_path, np.sign(X[:, 0]), action_bounds=(-np.inf, np.inf)).report
    )


def test_each_choice_has_its_agreement_and_one_never_taken_is_named(tmp_path):
    choices = np.digitize(X[:, 0], [0, 2]) - 1
    tree = fit(tmp_path, choices, ox.AxisTree(max_depth=0), discrete=True)
    common, rows = np.bincount(choices + 1).argmax(), np.bincount(choices + 1)
    assert tree.spec.action_names == ("-1", "0", "1")
    assert tree.report.confusion[:, common].tolist() == rows.tolist()
    assert f'action 2          "1": 0 of its {rows[2]} rows (0.0%)' in str(tree.report)
    assert str(tree.report).endswith(f'no rule takes     "{-common}", "1"')


@pytest.mark.parametrize(
    ("labels", "names", "indices", "final_names"),
    [
        ([1, -1, 0], None, [2, 0, 1], ("-1", "0", "1")),
        ([1.0, -1.0, 0.0], ["left", "none", "right"], [2, 0, 1], ("left", "none", "right")),
        ([1, -1, 0], ["0", "1", "-1"], [1, 2, 0], ("0", "1", "-1")),
        ([3000, 0, 900], None, [2, 0, 1], ("0", "900", "3000")),
        (np.array(["b", "a", "b"], object), np.array(["b", "a"]), [0, 1, 0], ("b", "a")),
        ([2, 0, 0], None, [2, 0, 0], ("a0", "a1", "a2")),
    ],
)
def test_whole_numbers_that_are_no_indices_are_names(labels, names, indices, final_names):
    data, spec = as_dataset(X[:3], labels, None, names, (-np.inf, np.inf), discrete=True)
    assert (data.target.argmax(axis=1).tolist(), spec.action_names) == (indices, final_names)
