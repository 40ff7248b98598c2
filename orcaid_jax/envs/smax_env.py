"""SMAX from JaxMARL: a team of units against a scripted enemy, in place of StarCraft II."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
from jaxmarl.environments.smax import smax_env
from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX, HeuristicEnemySMAX
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec, choices, variables
from orcaid_jax.envs.failures import reported
from orcaid_jax.envs.tasks import within_limit
from orcaid_jax.envs.traced_env import JaxAdapter

_MOVES = "north", "east", "south", "west", "stop"
_SEEN = "health", "dx", "dy", "move_x", "move_y", "target", "cooldown"
_OWN = "health", "x", "y", "cooldown"
# SMAX lacks this unit. As for its stalker, these are StarCraft II's figures without bonuses.
_SPINE_CRAWLER = {
    "velocities": 0.0,
    "attacks": 25.0,
    "attack_ranges": 7.0,
    "sight_ranges": 11.0,
    "radiuses": 0.875,
    "health": 300.0,
    "weapon_cooldowns": 1.85,
}
_STALKERS_AND_CRAWLER = "2s_vs_1sc"


@pytree
class SmaxEnv(JaxAdapter):
    agents: int = static(kw_only=True)

    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "M F"]]:
        key, reset_key = jax.random.split(key)
        obs, state = self.simulator.reset(reset_key)
        return (key, state), self._rows(obs, state)

    @reported("step")
    def step(self, state: Any, action: Int[ArrayLike, "M"]) -> Step:
        key, step_key = jax.random.split(state[0])
        actions = dict(zip(self.simulator.agents, jnp.ravel(action), strict=True))
        obs, inner, rewards, ends, _ = self.simulator.step_env(step_key, state[1], actions)
        return Step((key, inner), self._rows(obs, inner), rewards["ally_0"], ends["__all__"])

    def alive(self, state: Any) -> Bool[Array, "M"]:
        return state[1].state.unit_alive[: self.agents]

    def won(self, state: Any) -> Bool[Array, ""]:
        return self.alive(state).any() & ~state[1].state.unit_alive[self.agents :].any()

    def _rows(self, obs: dict[str, Array], state: Any) -> Float[Array, "M F"]:
        legal = self.simulator.get_avail_actions(state)
        return jnp.float32([jnp.append(obs[name], legal[name]) for name in self.simulator.agents])


def from_object(simulator: Any, horizon: int | None) -> Adapter:
    if not isinstance(simulator, EnemySMAX):
        raise OrcaidError(
            f"of JaxMARL's tasks only SMAX with an enemy is supported, such as HeuristicEnemySMAX "
            f"without wrappers, not {type(simulator).__name__}"
        )
    if (simulator.action_type, simulator.observation_type) != ("discrete", "unit_list"):
        raise OrcaidError("SMAX needs its default action_type and observation_type")
    horizon = within_limit(horizon, simulator.max_steps + 1)  # it tests its clock before it ticks
    spec = _describe(simulator)
    return SmaxEnv(spec, horizon, None, None, simulator, agents=simulator.num_allies)


def _describe(simulator: Any) -> Spec:
    """Each unit numbers the other allies from 0, leaving itself out."""
    kinds = [f"is_{name}" for name in simulator.unit_type_names]
    allies = [f"ally{i}" for i in range(simulator.num_allies - 1)]
    enemies = [f"enemy{i}" for i in range(simulator.num_enemies)]
    names = [f"{unit}.{part}" for unit in allies + enemies for part in (*_SEEN, *kinds)]
    names += [f"own.{part}" for part in (*_OWN, *kinds)]
    binary = [name for name in names if name.partition(".")[2] in kinds]
    actions = [*_MOVES, *(f"attack_{enemy}" for enemy in enemies)]
    features = variables("feature", len(names), names, (-1, 1), binary)
    return Spec(features, variables("action", len(actions), actions), discrete=True).with_mask()


def from_name(name: str, /, **options: Any) -> Any:
    maps = [*smax_env.MAP_NAME_TO_SCENARIO, _STALKERS_AND_CRAWLER]
    if name not in maps:
        raise OrcaidError(f"SMAX has no map {name!r}; {choices(maps)}")
    if name == _STALKERS_AND_CRAWLER:
        settings = _stalkers_and_crawler()
    else:
        settings = {"scenario": smax_env.map_name_to_scenario(name)}
    return HeuristicEnemySMAX(**settings | options)


def _stalkers_and_crawler() -> dict[str, Any]:
    stock = {name: p.default for name, p in inspect.signature(smax_env.SMAX).parameters.items()}
    kinds = [*stock["unit_type_names"], "spine_crawler"]
    units = [kinds.index(kind) for kind in ("stalker", "stalker", "spine_crawler")]
    return {
        "scenario": smax_env.Scenario(jnp.array(units, jnp.uint8), 2, 1, False, False),
        "unit_type_names": kinds,
        "unit_type_shorthands": [*stock["unit_type_shorthands"], "c"],
    } | {
        f"unit_type_{name}": jnp.append(stock[f"unit_type_{name}"], value)
        for name, value in _SPINE_CRAWLER.items()
    }
