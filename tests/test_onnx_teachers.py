"""ONNX files as other tools export them, against NumPy."""

import sys

import jax
import numpy as np
import onnx
import pytest
from doors import PAY, HostDoors, pay

import orcaid_jax as ox
from orcaid_jax.cli import main
from orcaid_jax.teachers.wrapping import wrap

KEY = jax.random.key(0)
OBS, GAINS = np.float32(np.random.default_rng(0).normal(size=(9, 3))), np.float32([[1], [-2], [3]])
WEIGHTS = {
    "gains": GAINS,
    "pay": PAY,
    "one": np.float32(1),
    "fine": np.float32(1e8),
    "rare": np.float32(0.005),
    "cells": np.ones((1, 1, 3), np.float32),
    "loop": np.ones((1, 1, 1), np.float32),
}
FLAT = "x = Flatten<axis = 0>(obs) a = MatMul(x, gains)"


@pytest.fixture(scope="module")
def pendulum():
    return ox.envs.make("gymnasium:Pendulum-v1", horizon=5)


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(signature, body, **options):
        header = '<ir_version: 7, opset_import: ["": 13]>'
        model = onnx.parser.parse_model(f"{header} agent {signature} {{ {body} }}")
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in WEIGHTS.items()
        )
        onnx.save(model, tmp_path / "agent.onnx")
        return ox.teachers.load(tmp_path / "agent.onnx", **options)

    return saved_and_loaded


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        (
            "(float[N, 3] obs, float[N] state_ins) => (float[N] state_outs, float[N, 1] output)",
            "output = MatMul(obs, gains) state_outs = Identity(state_ins)",
        ),
        (
            "(int64[1] step, float[1, 1, 0] recurrent_in, float[1, 3] obs) => (float[1, 1] a)",
            FLAT,
        ),
        (
            "(float[1, 3] obs, float[1, 1] action) => (float[1, 1] q, float[1, 1] mean)",
            "mean = MatMul(obs, gains) q = Mul(mean, action)",
        ),
        (
            "(float[N, 2] obs_0, float[N, 1] obs_1) => (float version_number, float[N, 1] a)",
            "x = Concat<axis = 1>(obs_0, obs_1) a = MatMul(x, gains) version_number = Abs(one)",
        ),
        *(
            (f"(float[{axes}] obs) => (float[1, 1] a)", FLAT)
            for axes in ("1, 1, 1, 3", "N, 1, 3, 1", "N, 3, 1, 1", "3, 1")
        ),
    ],
)
def test_a_file_is_judged_by_what_its_action_reads(signature, body, load):
    teacher = load(signature, body)
    assert teacher.width == 3
    np.testing.assert_allclose(teacher(OBS), OBS @ GAINS, atol=1e-5)


@pytest.mark.parametrize(
    ("signature", "body", "cause"),
    [
        (
            "(float[1, 3] obs, float[1, 3] state_ins) => (float[1, 3] a)",
            "c = Greater(one, rare) a = If<then_branch = t () => (float[1, 3] b) "
            "{ b = Add(obs, state_ins) }, else_branch = e () => (float[1, 3] d) "
            "{ d = Neg(obs) }>(c)",
            "reads the input 'state_ins', so it is recurrent",
        ),
        (
            "(float[T, N, 3] obs) => (float[T, 1, N, 1] a)",
            "a = RNN<hidden_size = 1>(obs, cells, loop)",
            "RNN layer, so it is recurrent",
        ),
        (
            "(float[1, 3] state, float[1, 3] action) => (float[1, 3] q)",
            "q = Mul(state, action)",
            "as a critic does",
        ),
        ("(float[1, 3] obs) => (float[1, 1] value)", "value = MatMul(obs, gains)", "critic"),
        ("(float[N, 1, 84, 84] obs) => (float[N, 1, 84, 84] a)", "a = Relu(obs)", "images"),
        ("(int64[1] obs) => (int64[1] a)", "a = Neg(obs)", "features are floats"),
        (
            "(float[1, 3] obs) => (float[1, 3] a)",
            "u = RandomUniformLike(obs) c = Less(u, rare) a = Where(c, one, obs)",
            "samples",
        ),
    ],
)
def test_a_file_is_refused_for_the_true_reason(signature, body, cause, load):
    with pytest.raises(ox.OrcaidError, match=cause):
        load(signature, body)


@pytest.mark.parametrize(
    ("kind", "fines"),
    [
        ("float", "shut = Sub(one, mask) fines = Mul(shut, fine)"),
        ("bool", "fines = Where(mask, one, fine)"),
        ("bool", "fines = Where(mask, fine, one)"),
    ],
    ids=["as ML-Agents", "flags", "flags of illegal actions"],
)
def test_a_mask_input_gets_the_tasks_mask(kind, fines, load):
    teacher = load(
        f"(float[1, 2] obs_0, {kind}[1, 3] mask) "
        "=> (int32[1, 1] discrete_actions, int64[1, 1] deterministic_discrete_actions)",
        f"q = MatMul(obs_0, pay) {fines} s = Sub(q, fines) discrete_actions = Multinomial(s) "
        "deterministic_discrete_actions = ArgMax<axis = 1>(s)",
    )
    assert ox.evaluate(KEY, HostDoors("info"), pay, teacher=teacher, episodes=9).consistency == 1
    assert [teacher([1, 0.1]), teacher([1, 0.1], [0, 1, 1])] == [0, 1]


MEAN = "(float[1, 3] obs) => (float[1, 1] mu)", "h = Tanh(obs) mu = MatMul(h, gains)"


@pytest.mark.parametrize(
    ("options", "player"),
    [
        ({"rescale": (-2, 2)}, lambda mean: 2 * mean.clip(-1, 1)),
        ({"rescale": (-2, 2), "squash": "tanh"}, lambda mean: 2 * np.tanh(mean)),
        ({"squash": "none"}, lambda mean: mean),
    ],
)
def test_a_mean_is_warned_of_until_its_player_is_named(options, player, load, pendulum):
    with pytest.warns(ox.OrcaidWarning, match="--rescale-actions.*--squash tanh.*--squash none"):
        wrap(pendulum, load(*MEAN))
    actor = wrap(pendulum, load(*MEAN, **options))[1]
    expected = player(np.tanh(OBS) @ GAINS)
    np.testing.assert_allclose([actor.values(row) for row in OBS], expected, atol=1e-5)


def test_the_shell_names_the_player_too(load, tmp_path, monkeypatch):
    load(*MEAN)
    monkeypatch.setattr(ox, "distill", lambda key, env, teacher, *_, **__: sys.exit(teacher(OBS)))
    task = "distill", "--env", "gymnasium:Pendulum-v1", "--teacher", str(tmp_path / "agent.onnx")
    with pytest.raises(SystemExit) as stop:
        main([*task, "--squash", "tanh", "--rescale-actions", "--out", str(tmp_path / "r.json")])
    np.testing.assert_allclose(stop.value.code, 2 * np.tanh(np.tanh(OBS) @ GAINS), atol=1e-5)


def test_an_output_that_its_graph_bounds_is_no_mean(load, pendulum):
    wrap(pendulum, load(MEAN[0], "y = MatMul(obs, gains) h = Tanh(y) mu = Add(h, h)"))
    with pytest.raises(ox.OrcaidError, match="only an ONNX file's"):
        ox.teachers.load("pendulum", squash="tanh")


def test_scores_that_may_never_have_met_a_mask_are_warned_of(load):
    scores = "(float[1, 2] obs) => (float[1, 3] q)", "q = MatMul(obs, pay)"
    env = ox.envs.make(HostDoors("info"))
    with pytest.warns(ox.OrcaidWarning, match="may have been trained without masks"):
        wrap(env, load(*scores))
    wrap(env, load(*scores, masked=True))


@pytest.mark.parametrize(
    ("first", "second", "layer"),
    [
        ("vf", "y", "w"),
        ("sigma", "y", "w"),
        ("action", "deterministic_action", "w"),
        ("x", "y", "value_net"),
    ],
)
def test_the_action_need_not_be_the_first_output(first, second, layer, load):
    teacher = load(
        f"(float[1, 3] obs) => (float[1, 1] {first}, float[1, 1] {second})",
        f"{layer} = Neg(gains) {first} = MatMul(obs, {layer}) {second} = MatMul(obs, gains)",
    )
    np.testing.assert_allclose(teacher(OBS), OBS @ GAINS, atol=1e-6)


def test_a_guess_among_outputs_that_no_name_tells_apart_is_stated(load):
    parts = (
        "(float[1, 3] obs) => (float[1, 1] x, float[1, 1] y)",
        "x = MatMul(obs, gains) y = Neg(x)",
    )
    with pytest.warns(ox.OrcaidWarning, match=r"\['x', 'y'\].*the first.*--onnx-output"):
        load(*parts)
    np.testing.assert_allclose(load(*parts, output="y")(OBS), -OBS @ GAINS, atol=1e-6)
