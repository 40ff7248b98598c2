"""What each kind of action means, against plain NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score

from orcaid_jax.core.heads import NO_ACTION, Choice, Continuous, MaskedChoice
from orcaid_jax.core.spec import Spec, variables

FEATURES = variables("feature", 2)
CONTINUOUS = Spec(FEATURES, variables("action", 3, bounds=(-2, 2)))
CHOICE = Spec(FEATURES, variables("action", 3), discrete=True)
MASKED = CHOICE.with_mask()
VALUES, OBS = np.float32([0.5, 3, 1]), np.float32([7, 7, 1, 0, 1])


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("spec", "action", "target"),
    [(CONTINUOUS, [0.5, 2, 1], [0.5, 2, 1]), (CHOICE, 1, [0, 1, 0]), (MASKED, 2, [0, 0, 1])],
)
def test_outputs_become_an_action_and_a_target(xp, spec, action, target):
    head, obs = spec.head, OBS[: len(spec.features)]
    taken = head.action(xp, xp.asarray(VALUES), obs)
    assert taken.tolist() == action and taken.shape == head.action_shape
    assert taken.dtype.kind == np.dtype(head.action_dtype).kind
    assert head.target(VALUES, obs).tolist() == target


def test_a_policy_has_no_action_where_none_is_legal():
    assert MASKED.head.decision(VALUES, 0 * OBS) == NO_ACTION


def test_continuous_fidelity_is_r_squared():
    rng = np.random.default_rng(0)
    (target, noise), weight = rng.normal(size=(2, 50, 3)), rng.random(50)
    head, values = CONTINUOUS.head, target + 0.3 * noise
    error = np.average(head.error(values, target, None), weights=weight)
    expected = r2_score(target, values, sample_weight=weight, multioutput="variance_weighted")
    assert 1 - error / head.baseline_error(target, None, weight) == pytest.approx(expected, 1e-5)


def test_a_table_gives_the_entry_of_the_nearest_kind():
    table = {Continuous: "clip", Choice: "choose"}
    picked = [spec.head.pick(table) for spec in (CONTINUOUS, CHOICE, MASKED)]
    assert picked == ["clip", "choose", "choose"]
    assert MASKED.head.pick(table | {MaskedChoice: "mask"}) == "mask"
    with pytest.raises(KeyError, match="Continuous"):
        CONTINUOUS.head.pick({Choice: "choose"})
