"""The benchmarks still fit the library. None of them is run."""

import importlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from doors import PAY
from support import Drift, two_lines

import orcaid_jax as ox

BENCH = Path(__file__).parents[1] / "bench"
SCRIPTS = sorted(path.stem for path in BENCH.glob("*.py"))
KEY, X = jax.random.key(0), np.random.default_rng(0).uniform(-1, 1, (1000, 2))


@pytest.fixture
def script(monkeypatch):
    pytest.importorskip("gymnasium")
    pytest.importorskip("onnxruntime")
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_patches_nothing_and_imports_nothing_private(name):
    text = (BENCH / f"{name}.py").read_text()
    assert not re.findall(
        r"(?:from|import) orcaid_jax\..*|\bmock\b|setattr|\box\.[\w.]*\b_\w+", text
    )


@pytest.mark.slow
def test_every_script_imports_and_every_contender_can_be_built(script):
    modules = {name: script(name) for name in SCRIPTS}
    task, discrete = modules["contenders"].PENDULUM[0], modules["discrete"]
    env = ox.envs.make(task.env)
    for contender in modules["contenders"].ALL:
        student, method = contender.recipe(task, env, 0)
        assert ox.distiller(env, lambda obs: obs[:1], student, method).rounds
    task = modules["tasks"].CLASSIC[0]
    env = ox.envs.make(task.env)
    for recipe in (*discrete.TABLE_II.values(), discrete.viper_with_cart(12)):
        assert ox.distiller(env, lambda obs: obs[:2], *recipe(task, env, 0)).rounds


@pytest.mark.slow
def test_the_peers_are_students_within_their_size(script):
    peers, teacher = script("peers"), two_lines([[0.2, -0.1, 1.3], [0, 8, -9]], np.ones((2, 3)))
    student = peers.Peer(peers.Fitter(peers.cart, 60, np.inf, 0))
    run = ox.distill(KEY, Drift(), teacher, student, ox.Orcaid(rounds=2, steps=500, episodes=4))
    student.fitter.check()
    assert student.fitter.fits == 2 and 30 < run.policy.size <= 60

    model = ox.fit(KEY, X, (X @ PAY).argmax(axis=1), peers.classifier(40), discrete=True)
    tree = model.estimator.model_
    assert 20 < model.size == peers.class_size(tree, tree.tree_.node_count) <= 40


@pytest.mark.slow
def test_the_speed_benchmarks_gather_states_and_clock_the_simulator(script):
    script("distill_speed")
    spent, teacher = [0.0], ox.teachers.load("pendulum")
    env = ox.envs.make("distill_speed:Clocked", name="Pendulum-v1", spent=spent, horizon=10)
    assert env.lanes == ox.envs.make("gymnasium:Pendulum-v1").lanes
    spent[0] = 0
    obs, actions = script("fit_speed").visited(0, env, teacher, 300)
    assert obs.shape == (300, 3) and spent[0] > 0
    np.testing.assert_allclose(actions, jax.vmap(teacher)(obs), atol=1e-4)
