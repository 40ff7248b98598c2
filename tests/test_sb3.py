"""Stable-Baselines3 agents, against their own `predict` and the public files' twins."""

import base64
import io
import json
import os
import pickle
import zipfile
from collections import deque

import gymnasium
import jax
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, TQC, TRPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from support import act
from tanks import Tank

import orcaid_jax as ox
from orcaid_jax.teachers.mlp import ACTIVATIONS

KEY = jax.random.key(0)


def lopsided():
    bounds = np.float32([-0.5]), np.float32([3.25])
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), *bounds)


def agent(algorithm, env, policy="MlpPolicy", **options):
    """With weights large enough to reach the squash, the clips and each discrete action."""
    small = {"buffer_size": 8} if algorithm in (SAC, TQC, TD3, DDPG, DQN, QRDQN) else {}
    model = algorithm(policy, env, seed=0, device="cpu", **small, **options)
    for weights in model.policy.parameters():
        torch.nn.init.normal_(weights, std=1.5 / weights.shape[-1] ** 0.5)
    return model


def saved(model, tmp_path):
    model.save(tmp_path / "agent")
    return tmp_path / "agent.zip"


def edited(path, **members):
    with zipfile.ZipFile(path) as old:
        content = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, value in (content | members).items():
            new.writestr(name, value)
    return path


def assert_same_actions(model, teacher):
    obs = np.float32(2 * np.random.default_rng(0).normal(size=(300, teacher.width)))
    expected = model.predict(obs, deterministic=True)[0]
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(act(teacher, obs), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *((algorithm, {}) for algorithm in (PPO, A2C, TRPO, SAC, TQC, TD3, DDPG)),
        *((algorithm, {"use_sde": True}) for algorithm in (PPO, SAC, TQC)),
        (PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (SAC, {"use_sde": True, "policy_kwargs": {"clip_mean": 0.5}}),
        (SAC, {"use_sde": True, "policy_kwargs": {"clip_mean": 0.0}}),
        (PPO, {"policy_kwargs": {"net_arch": []}}),
        (PPO, {"policy_kwargs": {"net_arch": {"pi": [8] * 7, "vf": [3]}}}),
        (A2C, {"policy_kwargs": {"share_features_extractor": False}}),
    ],
)
def test_a_saved_agent_gives_its_own_actions(algorithm, options, tmp_path):
    model = agent(algorithm, lopsided(), **options)
    assert_same_actions(model, ox.teachers.load(saved(model, tmp_path)))


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_a_discrete_agent_gives_its_own_actions_and_suits_no_continuous_task(algorithm, tmp_path):
    model = agent(algorithm, "Acrobot-v1")
    teacher = ox.teachers.load(saved(model, tmp_path))
    assert_same_actions(model, teacher)
    with pytest.raises(ox.OrcaidError, match="discrete actions"):
        ox.distill(KEY, "gymnax:Pendulum-v1", teacher)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_is_pytorchs(name):
    (module,) = (getattr(torch.nn, each) for each in dir(torch.nn) if each.lower() == name)
    x = np.linspace(-8, 8, 33, dtype=np.float32)
    np.testing.assert_allclose(ACTIVATIONS[name](x), module()(torch.tensor(x)), atol=1e-5)


def test_a_chosen_activation_is_read():
    model = agent(TD3, lopsided(), policy_kwargs={"activation_fn": torch.nn.LeakyReLU})
    assert_same_actions(model, ox.teachers.load(model))


@pytest.mark.parametrize("options", [{"clip_obs": 0.7, "epsilon": 0.3}, {"norm_obs": False}])
def test_a_normaliser_is_applied_from_its_file_or_from_a_live_model(options, tmp_path):
    env = VecNormalize(DummyVecEnv([lopsided]), **options)
    model = agent(PPO, env)
    env.reset()
    obs = np.vstack([env.step([[1.0]]) and env.get_original_obs() for _ in range(50)])
    env.save(tmp_path / "stats.pkl")
    expected = model.predict(env.normalize_obs(obs), deterministic=True)[0]
    from_files = ox.teachers.load(saved(model, tmp_path), normalizer=tmp_path / "stats.pkl")
    for teacher in from_files, ox.teachers.load(model):
        np.testing.assert_allclose(act(teacher, obs), expected, atol=1e-4)


@pytest.mark.parametrize("trained", [False, True])
def test_frames_that_were_stacked_after_normalising_give_the_agents_actions(trained, tmp_path):
    statistics = VecNormalize(DummyVecEnv([lopsided]))
    env = VecFrameStack(statistics, 3)
    model = agent(A2C, env).learn(20) if trained else agent(A2C, env)
    env.reset()
    for _ in range(20):
        env.step([[1.0]])
    statistics.training = False
    statistics.save(tmp_path / "stats.pkl")
    from_files = ox.teachers.load(saved(model, tmp_path), normalizer=tmp_path / "stats.pkl")
    task = gymnasium.wrappers.FrameStackObservation(lopsided(), 3, padding_type="zero")
    env.seed(1)
    seen, raw = env.reset(), task.reset(seed=1)[0]
    for _ in range(5):
        expected = model.predict(seen, deterministic=True)[0]
        for teacher in from_files, ox.teachers.load(model):
            np.testing.assert_allclose(teacher(raw.ravel()), expected[0], atol=1e-4)
        seen, raw = env.step(expected)[0], task.step(expected[0])[0]

    with pytest.raises(ox.OrcaidError, match="is for 3 features, but the teacher takes 6"):
        ox.teachers.load(agent(A2C, "Acrobot-v1"), normalizer=statistics)


def test_a_normaliser_of_protocol_3_may_hold_a_set(tmp_path):
    env = VecNormalize(DummyVecEnv([Tank]), norm_obs_keys=["level"])
    model = agent(A2C, env, "MultiInputPolicy")
    env.reset()
    env.obs_keys = {"level"}  # as old versions had
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(env, protocol=3))
    teacher = ox.teachers.load(saved(model, tmp_path), normalizer=tmp_path / "stats.pkl")
    np.testing.assert_array_equal(teacher.normaliser.mean, ox.teachers.load(model).normaliser.mean)
    assert teacher.normaliser.mean.any()


def test_an_agent_on_dicts_takes_the_flattened_task(tmp_path):
    env = VecNormalize(DummyVecEnv([Tank]), norm_obs_keys=["level"])
    model, layout = agent(PPO, env, "MultiInputPolicy"), ox.envs.make(Tank()).layout
    env.reset()
    for _ in range(20):
        env.step(np.ones((1, 1)))
    env.save(tmp_path / "stats.pkl")
    teacher = ox.teachers.load(saved(model, tmp_path), normalizer=tmp_path / "stats.pkl")
    for seed in range(10):
        obs, _ = Tank().reset(seed=seed)
        expected = model.predict(env.normalize_obs(obs), deterministic=True)[0]
        np.testing.assert_allclose(teacher(layout.flatten(np, obs)), expected, atol=1e-5)


def test_an_agent_gets_a_dicts_entries_in_the_order_that_it_was_trained_on():
    in_order = Tank()
    in_order.observation_space = gymnasium.spaces.Dict(dict(in_order.observation_space))
    model = agent(TD3, in_order, "MultiInputPolicy")

    def predict(obs):
        return model.predict(obs, deterministic=True)[0]

    report = ox.evaluate(KEY, ox.envs.make(Tank(), horizon=20), predict, teacher=model, episodes=1)
    assert report.error_on_own_states < 1e-10


def test_a_zip_is_found_whatever_its_name(tmp_path):
    model = agent(A2C, lopsided())
    (tmp_path / "run").mkdir()
    for name, file in ("lr0.001", "lr0.001"), ("run", "run.zip"):
        model.save(tmp_path / file)
        assert_same_actions(model, ox.teachers.load(tmp_path / name))


@pytest.mark.parametrize(
    ("original", "twin"),
    [
        ("ppo-Hopper-v3", "Hopper-ppo"),
        ("ppo-Pendulum-v1", "Pendulum-ppo"),
        ("ppo-LunarLander-v2", "LunarLander-ppo"),
        ("sac-Pendulum-v1", "Pendulum-sac"),
        ("sac-HalfCheetah-v3", "HalfCheetah-sac"),
        ("ddpg-Pendulum-v1", "Pendulum-ddpg"),
        ("dqn-CartPole-v1", "CartPole-dqn"),
    ],
)
def test_a_published_agent_gives_its_twins_actions(original, twin, public_teachers):
    path = public_teachers / "originals" / f"sb3-{original}.zip"
    statistics = path.with_suffix(".vecnormalize.pkl")
    teacher = ox.teachers.load(path, normalizer=statistics if statistics.exists() else None)
    obs = np.random.default_rng(0).normal(size=(2000, teacher.width))
    expected = act(ox.teachers.load(public_teachers / f"{twin}.npz"), obs)
    np.testing.assert_allclose(act(teacher, obs), expected, atol=1e-4)


def test_a_lost_normaliser_is_suspected(public_teachers):
    path = public_teachers / "originals" / "sb3-ppo-Hopper-v3.zip"
    whole = ox.teachers.load(path, normalizer=path.with_suffix(".vecnormalize.pkl"))
    assert ox.evaluate(KEY, "gymnasium:Hopper-v4", whole, episodes=2).mean_return > 2400
    with pytest.warns(ox.OrcaidWarning, match="far below .* missing normaliser is the likely"):
        ox.evaluate(KEY, "gymnasium:Hopper-v4", whole, teacher=ox.teachers.load(path), episodes=2)


def test_a_live_agent_is_compared_with_its_record():
    model = agent(PPO, "Pendulum-v1")
    model.ep_info_buffer = deque([{"r": np.float64(-150.0 - i), "l": 200} for i in range(20)])
    with pytest.warns(ox.OrcaidWarning, match=r"record of -159\.5"):
        ox.evaluate(KEY, "gymnax:Pendulum-v1", model, episodes=4)


class Doubled(FlattenExtractor):
    def forward(self, obs):
        return 2 * obs


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: PPO("CnnPolicy", FakeImageEnv(screen_height=40, screen_width=40), n_steps=64),
            "CNN",
        ),
        (lambda: RecurrentPPO("MlpLstmPolicy", "Pendulum-v1"), "recurrent"),
        (lambda: agent(QRDQN, "CartPole-v1"), "only those of PPO"),
        (
            lambda: agent(A2C, lopsided(), policy_kwargs={"features_extractor_class": Doubled}),
            "Doubled",
        ),
        (lambda: agent(A2C, lopsided(), policy_kwargs={"activation_fn": torch.nn.PReLU}), "PReLU"),
    ],
)
def test_an_unsupported_agent_is_refused_by_name(make, cause, tmp_path):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.teachers.load(saved(make(), tmp_path))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sb2-td3-BipedalWalker-v2.zip", "Stable-Baselines 2, not 3; export"),
        ("torch-dqn-LunarLander-v2.pth", "bare state_dict"),
        ("sb3-ppo-Hopper-v3.vecnormalize.pkl", "give it as the normalizer"),
    ],
)
def test_an_unsupported_public_file_says_what_to_do(name, cause, public_teachers):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.teachers.load(public_teachers / "originals" / name)


def test_no_pickle_in_a_zip_or_a_normaliser_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model, payload = agent(A2C, lopsided()), pickle.dumps(Payload())
    (tmp_path / "stats.pkl").write_bytes(payload)
    with pytest.raises(ox.OrcaidError, match="mkdir, which is not on the allow-list"):
        ox.teachers.load(saved(model, tmp_path), normalizer=tmp_path / "stats.pkl")

    torch.save({"weights": Payload()}, weights := io.BytesIO())
    with pytest.raises(ox.OrcaidError, match="more than weights"):
        ox.teachers.load(edited(saved(model, tmp_path), **{"policy.pth": weights.getvalue()}))

    with zipfile.ZipFile(saved(model, tmp_path)) as archive:
        data = json.loads(archive.read("data"))
    for field in data.values():
        if isinstance(field, dict) and ":serialized:" in field:
            field[":serialized:"] = base64.b64encode(payload).decode()
    with pytest.raises(ox.OrcaidError, match="allow-list"):
        ox.teachers.load(edited(tmp_path / "agent.zip", data=json.dumps(data)))
    assert not (tmp_path / "ran").exists()


def test_damage_anywhere_is_a_clear_error_or_changes_nothing(tmp_path):
    model = agent(A2C, lopsided(), policy_kwargs={"net_arch": [4]})
    path, rng = edited(saved(model, tmp_path)), np.random.default_rng(0)
    whole, expected = path.read_bytes(), ox.teachers.load(path)([1, 0, 0])
    for place in rng.integers(len(whole), size=60):
        path.write_bytes(whole[:place])
        with pytest.raises(ox.OrcaidError, match=r"not a whole \.zip"):
            ox.teachers.load(path)
        path.write_bytes(whole[:place] + rng.bytes(4) + whole[place + 4 :])
        try:
            assert ox.teachers.load(path)([1, 0, 0]) == expected
        except ox.OrcaidError as error:
            assert "agent.zip" in str(error)


def test_a_zip_that_unpacks_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        archive.writestr("data", "{}")
        archive.getinfo("data").file_size = 2**31
    with pytest.raises(ox.OrcaidError, match="limit of 1 GiB"):
        ox.teachers.load(tmp_path / "agent")
