"""Agents that were trained without a task's mask, against their own `predict`."""

import gymnasium
import jax
import numpy as np
import pytest
import torch
from doors import HostDoors, pay
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

import orcaid_jax as ox

KEY, PICK_UP = jax.random.key(0), 4


def eager(algorithm, env, action):
    """It prefers one action, and then the first."""
    model = algorithm("MlpPolicy", env, seed=0, device="cpu")
    with torch.no_grad():
        model.policy.action_net.bias[[action, 0]] = torch.tensor([9.0, 5.0])
    return model


def test_an_agent_without_a_mask_pays_taxis_fines_as_its_predict_does():
    model, taxi = eager(PPO, "Taxi-v4", PICK_UP), gymnasium.make("Taxi-v4")
    obs, _ = taxi.reset(seed=0)
    own = sum(taxi.step(int(model.predict(obs, deterministic=True)[0]))[1] for _ in range(20))
    env = ox.envs.make("gymnasium:Taxi-v4", horizon=20)
    assert np.median(ox.evaluate(KEY, env, model, episodes=5).returns) == own == -200
    masked = ox.teachers.load(model, masked=True)
    report = ox.evaluate(KEY, env, masked, teacher=model, episodes=5)
    assert report.mean_return == -20 and report.teacher_return < -190


class LaxDoors(HostDoors):
    def step(self, action):
        self.mask = np.ones(3)
        return super().step(action)


def test_others_beside_it_keep_their_own_ways():
    env = ox.envs.make(LaxDoors("method"))
    blind, maskable = (eager(kind, LaxDoors("method"), 2) for kind in (PPO, MaskablePPO))

    def agreement(policy):
        return ox.evaluate(KEY, env, policy, teacher=blind, episodes=20).consistency

    assert agreement(lambda obs: blind.predict(obs, deterministic=True)[0]) == 1
    held = agreement(lambda obs, legal: 2 if legal[2] else 0)
    assert 0.5 < held == agreement(maskable) == agreement(lambda obs: np.array([5, 0, 9])) < 0.8


@pytest.mark.slow
def test_its_rules_take_the_same_illegal_actions(tmp_path):
    env, blind = ox.envs.make(LaxDoors("method")), eager(PPO, LaxDoors("method"), 2)
    run = ox.distill(KEY, env, blind, ox.AxisTree(max_depth=1), ox.Dagger(rounds=2, samples=200))
    ox.save(ox.simplify(run), tmp_path / "rules.json")
    rules = ox.load(tmp_path / "rules.json")
    assert rules(np.float32([0, 0, 1, 1, 0])) == 2
    assert ox.evaluate(KEY, env, rules, teacher=blind, episodes=9).consistency == 1
    assert ox.evaluate(KEY, env, rules, teacher=pay, episodes=9).consistency < 1
