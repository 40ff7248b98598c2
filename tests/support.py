"""Small tasks, teachers and trees whose right answers are known."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import orcaid_jax as ox
from orcaid_jax.core.spec import UNBOUNDED, Spec
from orcaid_jax.core.tree import Tree

FIXTURES = Path(__file__).parent / "fixtures"
LOW, HIGH = np.float32([0.5, -30]), np.float32([2, 10])


@struct.dataclass
class DriftState(environment.EnvState):
    position: jax.Array


@struct.dataclass
class DriftParams(environment.EnvParams):
    max_steps_in_episode: int = 25
    end_above: float = np.inf
    obs_fault: float = 0.0
    reward_fault: float = 0.0


class Drift(environment.Environment):
    """A point wanders in a square, seen through awkward features. The reward is 1 for each step."""

    @property
    def default_params(self):
        return DriftParams()

    def reset_env(self, key, params):
        state = DriftState(time=0, position=jax.random.uniform(key, (2,), minval=-1, maxval=1))
        return awkward(state.position), state

    def step_env(self, key, state, action, params):
        position = jnp.clip(state.position + 0.1 * jax.random.normal(key, (2,)), -1, 1)
        late = state.time == 7
        obs = awkward(position) + jnp.where(late, params.obs_fault, 0)
        reward = 1 + jnp.where(late, params.reward_fault, 0)
        state = DriftState(time=state.time + 1, position=position)
        return obs, state, reward, position[0] > params.end_above, {}

    def observation_space(self, params):
        return spaces.Box(-3.4e38, np.float32([3.4e38, np.inf, np.inf, np.inf]), (4,))

    def action_space(self, params):
        return spaces.Box(LOW, HIGH, (2,))


def awkward(position):
    """A tiny feature, a constant one, a huge one with an offset, and a repeat of the first."""
    u, v = position[..., 0], position[..., 1]
    return jnp.stack([1e-6 * u, jnp.full_like(u, 7.3), 1e7 * v + 3e7, 1e-6 * u], axis=-1)


def two_lines(left, right):
    """A teacher for Drift. It has rows of (u, v, 1) coefficients on each side of u = v / 2."""

    def act(obs):
        terms = jnp.array([obs[0] * 1e6, (obs[2] - 3e7) / 1e7, 1])
        return jnp.where(terms[0] <= 0.5 * terms[1], left, right) @ terms

    left, right = np.float32(left), np.float32(right)
    return act


def spec_of(features, actions, bounds=UNBOUNDED):
    return Spec.of(features, actions, bounds)


def choice_spec(features, actions, masked=False):
    return Spec.of(features, actions, discrete=True, masked=masked)


def tree_of(spec, **fields):
    blank = Tree.blank(spec, len(fields["region"]).bit_length() - 1)
    arrays = {name: jnp.asarray(x, getattr(blank, name).dtype) for name, x in fields.items()}
    return replace(blank, **arrays)


def random_tree(seed):
    """Coarse numbers, so that planes repeat, run parallel, and pass through test points."""
    rng = np.random.default_rng(seed)
    leaves = 16
    scales = 10.0 ** rng.choice([0, 0, -6, 5], 3)
    weights = rng.integers(-2, 3, (leaves - 1, 3)) * (rng.random((leaves - 1, 3)) < 0.6)
    tree = tree_of(
        spec_of(3, 2, ([-3, 0], [5, np.inf])),
        weights=weights / scales,
        thresholds=rng.integers(-3, 4, leaves - 1) / 2,
        region=rng.integers(0, rng.integers(1, leaves + 1), leaves),
        gains=rng.integers(-9, 10, (leaves, 2, 3)) / 4 / scales,
        offsets=rng.integers(-9, 10, (leaves, 2)) / 10,
        shares=rng.dirichlet(np.ones(leaves)),
    )
    return tree, scales


def written(path, features, conditions, rules, actions=("u",), **more):
    """Rules as a user types them. A variable is a name or a dict, and a rule is (when, then)."""
    document = {
        "format": "orcaid-rules",
        "version": 2,
        "features": [{"name": v} if isinstance(v, str) else v for v in features],
        "actions": [{"name": v} if isinstance(v, str) else v for v in actions],
        "conditions": {name: {"weights": w, "at_most": t} for name, (w, t) in conditions.items()},
        "rules": [{"when": when, "then": then} for when, then in rules],
    }
    path.write_text(json.dumps(document | more))
    return ox.load(path)


def line(offset=0, **weights):
    return {"weights": weights, "offset": offset}


def dense_rules(seed, depth, features, actions, bounds=(-1, 1)):
    """A full tree in which every condition and formula has every feature."""
    rng, leaves = np.random.default_rng(seed), 2**depth
    tree = tree_of(
        spec_of(features, actions, bounds),
        weights=rng.normal(size=(leaves - 1, features)).round(2),
        thresholds=rng.normal(0, 0.2, leaves - 1).round(2),
        region=np.arange(leaves),
        gains=rng.normal(0, 0.2, (leaves, actions, features)).round(2),
        offsets=rng.normal(0, 0.2, (leaves, actions)).round(2),
    )
    return ox.simplify(tree)


def act(policy, obs):
    return np.asarray(_act(policy, jnp.asarray(obs, jnp.float32)))


_act = jax.jit(lambda policy, obs: jax.vmap(policy)(obs))


def scan_lengths(jaxpr, name):
    """Of the outermost scans in the jitted function of that name."""
    (program,) = (e.params["jaxpr"] for e in jaxpr.eqns if e.params.get("name") == name)
    return [e.params["length"] for e in program.eqns if e.primitive.name == "scan"]


@contextlib.contextmanager
def compilations():
    """Collects an entry for each program that XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
