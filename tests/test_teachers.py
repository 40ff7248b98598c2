"""The .npz format, and the bundled and public teachers."""

import jax
import numpy as np
import pytest
from support import act

import orcaid_jax as ox

RNG = np.random.default_rng(0)
ARRAYS = {
    "w0": RNG.normal(size=(3, 8)),
    "b0": RNG.normal(size=8),
    "w1": RNG.normal(size=(8, 2)),
    "b1": RNG.normal(size=2),
    "activation": "relu",
    "output": "tanh",
    "low": [-1.0, 2.0],
    "high": [0.5, 7.0],
    "obs_mean": [1.0, 2.0, 3.0],
    "obs_std": [0.5, 1.0, 2.0],
    "obs_clip": 1.5,
}


def saved(tmp_path, **changes):
    np.savez(tmp_path / "t.npz", **{k: v for k, v in (ARRAYS | changes).items() if v is not None})
    return tmp_path / "t.npz"


@pytest.mark.parametrize(("activation", "output"), [("relu", "tanh"), ("tanh", "clip")])
def test_a_teacher_computes_what_the_format_says(activation, output, tmp_path):
    obs = 3 * RNG.normal(size=(100, 3))
    x = np.clip((obs - ARRAYS["obs_mean"]) / ARRAYS["obs_std"], -1.5, 1.5) @ ARRAYS["w0"]
    x = np.tanh(x + ARRAYS["b0"]) if activation == "tanh" else np.maximum(x + ARRAYS["b0"], 0)
    x = x @ ARRAYS["w1"] + ARRAYS["b1"]
    expected = (
        x.clip([-1, 2], [0.5, 7]) if output == "clip" else np.tanh(x) * [0.75, 2.5] + [-0.25, 4.5]
    )
    teacher = ox.teachers.load(saved(tmp_path, activation=activation, output=output))
    np.testing.assert_allclose(act(teacher, obs), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"b1": None}, "no array 'b1'"),
        ({"w1": None, "w2": np.ones((8, 2))}, "no array 'w1'"),
        ({"w1": np.ones((7, 2))}, r"layer 1 has weights of shape \(7, 2\)"),
        ({"b0": np.full(8, np.nan)}, "layer 0 holds a NaN"),
        ({"obs_std": np.zeros(3)}, "positive deviation"),
        ({"activation": "sine"}, "activation is 'sine'"),
        ({"low": [0, 0, 0]}, "2 outputs, but bounds for 3"),
        ({"b0": np.array([print], object)}, "b0 holds Python objects"),
    ],
)
def test_a_bad_file_is_refused_by_name(changes, cause, tmp_path):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.teachers.load(saved(tmp_path, **changes))


def test_a_truncated_or_missing_file_is_refused(tmp_path):
    path = saved(tmp_path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ox.OrcaidError, match=r"not a whole \.npz"):
        ox.teachers.load(path)
    with pytest.raises(ox.OrcaidError, match="bundled teachers are pendulum"):
        ox.teachers.load("pendulun")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "solved"),
    [
        ("pendulum", "gymnasium:Pendulum-v1", -190),
        ("mountain_car", "gymnasium:MountainCarContinuous-v0", 90),
        ("inverted_double_pendulum", "brax:inverted_double_pendulum", 9100),
    ],
)
def test_each_bundled_teacher_solves_its_task(name, env, solved):
    report = ox.evaluate(jax.random.key(0), env, ox.teachers.load(name), episodes=48)
    assert report.mean_return > solved


def test_a_public_teacher_scores_its_recorded_return(public_teachers):
    teacher = ox.teachers.load(public_teachers / "Hopper-ppo.npz")
    report = ox.evaluate(jax.random.key(0), "gymnasium:Hopper-v4", teacher, episodes=3)
    assert report.mean_return == pytest.approx(2438, rel=0.01)
