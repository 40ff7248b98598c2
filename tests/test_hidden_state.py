"""Functions with hidden state or that sample are refused, and those with harmless effects not."""

import collections
import dataclasses
import functools
import itertools
import random
import time
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from doors import doors, pay

import orcaid_jax as ox
from orcaid_jax.core.policy import TracedPolicy
from orcaid_jax.teachers.wrapping import wrap

KEY, REFUSED = jax.random.key(0), "hidden state or samples"
OBS = np.float32([0.6, 0.8, -0.5])
LAST = 0.0


@pytest.fixture(scope="module")
def env():
    return ox.envs.make("gymnasium:Pendulum-v1", horizon=100)


@dataclasses.dataclass
class PI:
    gain: float = 2.0
    integral: float = 0.0

    def __call__(self, obs):
        self.integral += 0.05 * obs[0]
        return jnp.clip(self.gain * obs[0] + 6 * self.integral, -2, 2)


def rate_limited(obs):
    global LAST
    LAST += np.clip(obs[2] - LAST, -0.01, 0.01)
    return LAST


def delayed():
    line = collections.deque([0.0] * 5, 5)
    return lambda obs: line.append(obs[2]) or line[0]


def warming_up():
    steps = 0

    def act(obs):
        nonlocal steps
        steps += 1
        return obs[2] * (steps > 400)

    return act


def seldom(draw):
    return lambda obs: 2.0 if draw() < 0.005 else obs[2]


def advancing_key():
    keys = [KEY]

    def act(obs):
        keys[0], key = jax.random.split(keys[0])
        return jnp.where(jax.random.uniform(key) < 0.05, 2.0, obs[2])

    return act


@pytest.mark.parametrize(
    "make",
    [
        PI,
        lambda: PI(integral=2),
        lambda: rate_limited,
        delayed,
        warming_up,
        lambda: lambda obs, steps=itertools.count(): obs[2] * (next(steps) > 400),  # noqa: B008
        advancing_key,
        lambda: lambda obs, key: jnp.where(jax.random.uniform(key) < 0.05, 2.0, obs[2]),
        lambda: lambda obs: obs[2] + 0.01 * np.random.default_rng().normal(),
        lambda: lambda obs: 2.0 if random.SystemRandom().random() < 0.02 else obs[2],
        lambda: seldom(np.random.default_rng(0).random),
        lambda: seldom(random.Random(0).random),
        lambda: seldom(lambda: np.random.rand()),
        lambda: seldom(lambda: random.random()),
        lambda: seldom(lambda: torch.rand(())),
    ],
)
def test_hidden_state_and_sampling_are_refused_before_tracing(make, env, monkeypatch):
    monkeypatch.setattr(jax, "make_jaxpr", lambda *_: pytest.fail("it was traced"))
    with pytest.raises(ox.OrcaidError, match=REFUSED):
        wrap(env, make())


def test_every_way_in_refuses_a_pi_controller_and_leaves_it_usable(env):
    rules, controller = ox.load(Path(__file__).parent / "fixtures" / "rules_v1.json"), PI()

    class Plant(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-1, 1, (len(rules.spec.features),))
        action_space = gymnasium.spaces.Box(-1, 1, (len(rules.spec.actions),))

        def reset(self, *, seed=None, options=None):
            return np.zeros(self.observation_space.shape, np.float32), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    for call in (
        lambda: ox.distill(KEY, env, controller),
        lambda: ox.evaluate(KEY, env, controller),
        lambda: ox.evaluate(KEY, env, lambda obs: obs[0], teacher=controller),
        lambda: ox.evaluate(KEY, env, jax.jit(controller.__call__)),
        lambda: ox.sweep(jax.random.split(KEY, 2), env, controller),
        lambda: ox.finetune(KEY, Plant(), rules, teacher=controller),
        lambda: ox.improve(KEY, Plant(), rules, controller),
        lambda: jax.jit(lambda key: ox.evaluate(key, env, controller))(KEY),
    ):
        with pytest.raises(ox.OrcaidError, match=REFUSED):
            call()
        assert np.isfinite(float(controller.integral))


def test_state_is_named_as_the_cause_on_a_task_with_a_mask():
    rng = np.random.default_rng(0)
    with pytest.raises(ox.OrcaidError, match=REFUSED):
        wrap(doors(), lambda obs: pay(obs) + rng.normal(size=3))


@pytest.mark.parametrize("where", [jnp.where, np.where])
def test_state_that_shows_only_in_real_states_is_found_in_play(where, env):
    state = {"sign": 1.0}

    def latch(obs):  # on the unit circle, where no made-up observation lies
        real = abs(obs[0] ** 2 + obs[1] ** 2 - 1) < 1e-5
        state["sign"] = where(real & (abs(obs[1]) > 0.8), obs[1], state["sign"])
        return state["sign"]

    with pytest.raises(ox.OrcaidError, match=REFUSED):
        ox.evaluate(KEY, env, latch, episodes=8)
    assert np.isfinite(float(state["sign"]))


def in_a_ref():
    integral = jax.new_ref(jnp.zeros(()))

    def offset(obs):
        integral[...] = 0.9 * integral[...] + 0.1 * obs[2]
        return integral[...]

    return offset


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda _: np.random.default_rng().normal(),
        lambda: lambda _: time.time_ns() % 997 / 997,
        in_a_ref,
    ],
)
def test_what_no_snapshot_sees_is_found_though_every_made_up_action_saturates(make, env):
    offset = make()

    def teacher(obs):
        far = 1e9 * jnp.maximum(abs(obs[0] ** 2 + obs[1] ** 2 - 1) - 1e-5, 0)
        return jnp.clip(far + 0.1 * offset(obs), -2, 2)

    with pytest.raises(ox.OrcaidError, match=REFUSED):
        ox.evaluate(KEY, env, teacher, episodes=2)


def test_a_function_with_a_new_callback_in_each_trace_is_traced(env):
    def teacher(obs):
        return jax.pure_callback(lambda x: x[2], obs[0], obs, vmap_method="sequential")

    assert isinstance(wrap(env, teacher)[1], TracedPolicy)


class Logging:
    __slots__ = "calls", "last", "seen"

    def __init__(self):
        self.calls, self.seen = 0, []

    @functools.cache  # noqa: B019
    def gains(self):
        return np.float32([1, 2, 3])

    def __call__(self, obs):
        global LAST
        self.calls += 1
        self.last = LAST = obs
        self.seen.append({"obs": obs})
        return 2.0 if random.random() < 0 else obs @ self.gains()


def test_a_function_that_counts_caches_logs_and_draws_in_vain_is_traced_and_keeps_no_tracer(env):
    policy = wrap(env, function := Logging())[1]
    assert isinstance(policy, TracedPolicy)
    assert policy.values(OBS) == pytest.approx(0.7)
    kept = jax.tree.leaves([function.last, function.seen, LAST])
    assert not any(isinstance(each, jax.core.Tracer) for each in kept)
    globals()["LAST"] = 0.0


def test_a_slow_function_is_asked_only_a_few_times(env, monkeypatch):
    calls = []
    monkeypatch.setattr(time, "process_time", lambda: float(len(calls)))
    wrap(env, lambda obs: calls.append(1) or obs[0])
    assert len(calls) < 15


@pytest.mark.parametrize("transform", [jax.vmap, lambda f: jax.jit(jax.vmap(f))])
def test_a_function_that_closes_over_tracers_is_judged_by_its_traces(transform, env):
    def action(make):
        return transform(lambda gain: wrap(env, make(gain))[1].values(OBS))(jnp.ones(2))

    seen = []
    logged = action(lambda gain: lambda obs: seen.append(obs) or gain * obs[0])
    np.testing.assert_allclose(logged, 0.6)
    for make in PI, lambda gain: lambda obs: gain * random.random():
        with pytest.raises(ox.OrcaidError, match=REFUSED):
            action(make)
