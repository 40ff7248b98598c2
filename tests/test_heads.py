"""What each kind of action means, against plain NumPy."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score

import orcaid_jax as ox
from orcaid_jax.core.errors import Status
from orcaid_jax.core.heads import NO_ACTION, Choice, Continuous, MaskedChoice

CONTINUOUS, CHOICE = ox.Spec.of(2, 3, (-2, 2)), ox.Spec.of(2, 3, discrete=True)
MASKED = ox.Spec.of(2, 3, discrete=True, masked=True)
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


def test_a_dataset_has_one_hot_targets_and_the_mask_apart():
    data = ox.Dataset.of(MASKED, [OBS], [VALUES])
    assert data.target.tolist() == [[0, 0, 1]] and data.legal.tolist() == [[True, False, True]]
    assert ox.Dataset.of(CHOICE, [OBS[:2]], [VALUES]).legal is None


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ox.Spec.of("gap", 1), "features, if not a list of names, must be a whole number"),
        (lambda: ox.Spec.of(1, []), "there must be 1 to 1024 actions"),
        (lambda: ox.Spec.of(1, 2, masked=True), "a mask needs discrete actions"),
        (lambda: ox.Dataset.of(CHOICE, np.ones((3, 2)), [0, 1, 2]), r"\[N, 3\] and \[N\], not"),
    ],
)
def test_a_bad_spec_or_dataset_is_refused(build, message):
    with pytest.raises(ox.OrcaidError, match=message):
        build()


def test_a_fit_takes_only_the_choice_from_scores_and_fails_on_a_nan():
    @jax.jit
    def fit(scores):
        return ox.fit(jax.random.key(0), np.arange(3.0), scores, ox.Knn(1, 3), discrete=True)

    scores = jnp.float32([[5, 1], [-2, -1], [0, 0]])
    assert fit(scores).targets.tolist() == [[1, 0], [0, 1], [1, 0]]
    assert fit(scores.at[1, 0].set(np.nan)).status == Status.DATA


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


def test_a_model_acts_on_what_its_fit_saw_of_excluded_features():
    @ox.pytree
    class Sum(ox.Model):
        size = 2

        def outputs(self, obs):
            return obs.sum(keepdims=True)

    spec = replace(ox.Spec.of(["gap", "secret"], 1), excluded=frozenset({"secret"}))
    model, data = Sum(spec=spec), ox.Dataset.of(spec, [[1, 5], [2, -7]], [[1], [2]])
    assert data.for_student(spec).obs.tolist() == [[1, 0], [2, 0]]
    assert model(data.obs).tolist() == [[1], [2]] and model.error(data) == 0
    assert np.isnan(model([[1, np.nan], [1, np.inf]])).all()
