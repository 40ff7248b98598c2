"""Each part of the oblique tree's recipe can be left out."""

import jax
import numpy as np
import pytest
from support import act

import orcaid_jax as ox
from orcaid_jax.students.oblique import fitting

KEY, X = jax.random.key(0), np.linspace(-1, 1, 400, dtype=np.float32)[:, None]


def greedy(actions, bounds=None, **settings):
    return ox.fit(KEY, X, actions, ox.ObliqueTree(refine_steps=0, **settings), action_bounds=bounds)


def test_without_linear_leaves_a_formula_is_the_mean():
    tree = greedy(3 * X + 1, max_depth=0, linear_leaves=False)
    np.testing.assert_allclose(act(tree, X), 1, atol=0.01)


@pytest.mark.parametrize("clip_aware", [True, False])
def test_a_clipped_line_is_recovered_only_through_the_clip(clip_aware):
    actions = np.clip(3 * X, -1, 1)
    tree = greedy(actions, (-1, 1), max_depth=0, clip_aware=clip_aware)
    slope = 3 if clip_aware else np.polyfit(X[:, 0], actions[:, 0], 1)[0]
    assert tree.gains.item() == pytest.approx(slope, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("merge", "regions"), [(True, 1), (False, 2)])
def test_regions_within_twice_the_allowed_error_merge_unless_told_not_to(merge, regions):
    # One line through |x| has a mean squared error of 1/12.
    assert greedy(abs(X), max_depth=1, max_mse=0.07, merge=merge).live_regions.sum() == regions


@pytest.mark.parametrize(
    ("switch", "part"), [("refine", "refine"), ("vary_depth", "_restart_depth")]
)
def test_a_part_that_is_off_is_not_run(switch, part, monkeypatch):
    def trace(on):
        student = ox.ObliqueTree(9, max_depth=0, **{switch: on}).checked(spec)
        request = ox.FitRequest(max_size=9.0, restarts=1)
        jax.eval_shape(lambda: student.fit(KEY, data, student.init(spec), request))

    spec = ox.Spec.of(1, 1)
    data = ox.Dataset.empty(50, spec)
    monkeypatch.setattr(fitting, part, lambda *_: 1 / 0)
    trace(False)
    with pytest.raises(ZeroDivisionError):
        trace(True)


def test_a_switch_is_true_or_false():
    with pytest.raises(ox.OrcaidError, match="merge must be True or False, not 'no'"):
        ox.fit(KEY, X, X, ox.ObliqueTree(merge="no"))
