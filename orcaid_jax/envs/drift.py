"""Whether a host simulator repeats an episode from its seed, as paired comparisons assume."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError, OrcaidWarning
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.failures import SimulatorFailed
from orcaid_jax.envs.wrappers import attributes, layers

_MOST_STEPS = 1000


class DoesNotRepeat(OrcaidWarning):
    pass


def refuse_live_normalisers(parts: list[Any]) -> None:
    """Gymnasium's own say that they are live, so their statistics need not be touched."""
    live = [type(x).__name__ for x in parts if getattr(x, "update_running_mean", 0) == 1]
    if live:
        raise _changes(
            " and ".join(live),
            "set update_running_mean = False on each such wrapper itself, once it holds the "
            "statistics from training",
        )


def repeats(first: Adapter, second: Adapter, simulator: Any) -> bool:
    """Play one seed on two copies with different pasts. They may share `simulator`, the first's."""
    counts = _running_counts(simulator)
    _probe(first, seed=1)
    if _agree(_probe(first), _probe(second)):
        return True
    for (owner, before), (_, after) in zip(counts, _running_counts(simulator), strict=False):
        if before != after:
            raise _changes(owner, "make it keep the statistics from training fixed")
    return _warned()


def watch(env: Adapter) -> Callable[[], bool]:
    """Play an episode now, and return a check that it still goes the same way. Slow drift shows."""
    before = _probe(env)
    return lambda: _agree(before, _probe(env)) or _warned()


def _changes(culprit: str, remedy: str) -> OrcaidError:
    return OrcaidError(
        f"the task changes as it is played, since the running statistics of {culprit} are live, so "
        f"returns and features would drift; {remedy}, and leave out any that only scales rewards"
    )


def _warned() -> bool:
    warnings.warn(
        "The task does not repeat an episode from its seed, so episodes are not paired. It may be "
        "drifting as it is played, which makes returns and rules unreliable, or only noisy. Draw "
        "all noise from the key, or in Gymnasium from self.np_random after "
        "super().reset(seed=seed), and let reset restore all that step changes.",
        DoesNotRepeat,
        stacklevel=2,
    )
    return False


def _running_counts(simulator: Any) -> list[tuple[str, float]]:
    """Of each object like a `RunningMeanStd`, in this simulator and in any that it holds."""
    return [
        (type(layer).__name__, float(np.sum(value.count)))
        for layer in layers(simulator)
        for value in attributes(layer).values()
        if {"mean", "var", "count"} <= attributes(value).keys()
    ]


def _agree(first: list[bytes], second: list[bytes]) -> bool:
    """As far as both got. An episode's last step is unlike any other."""
    return all(a == b for a, b in zip(first, second, strict=False))


@jax.ensure_compile_time_eval()  # under `jit`, the refusal is left to the loop
def _probe(env: Adapter, seed: int = 0) -> list[bytes]:
    """An episode of seeded random actions, up to any step that the simulator fails on.

    A policy may never take such actions, so a failure is left to the real episodes. But one that
    does not recur is raised here, or it would be lost.
    """
    steps, error = _play(env, seed)
    if error is not None and _play(env, seed)[1] is None:
        raise error
    return steps


def _play(env: Adapter, seed: int) -> tuple[list[bytes], SimulatorFailed | None]:
    state, obs = env.reset(jax.random.key(seed))
    rng, row = np.random.default_rng(seed), np.array(obs, float)
    steps = [row.tobytes()]
    for _ in range(min(env.horizon, _MOST_STEPS)):
        playable = row.shape[-1:] == (len(env.spec.features),) and np.isfinite(row).all()
        if not (playable and env.spec.head.legal(row).any()):
            break
        try:
            state, obs, reward, done = env.step(state, random_action(rng, env.spec, row))
        except SimulatorFailed as error:
            return steps, error
        row = np.array(obs, float)
        steps.append(np.append([] if done else row, reward).tobytes())  # nobody acts on the last
        if done:
            break
    return steps, None


def random_action(rng: np.random.Generator, spec: Spec, obs: Float[np.ndarray, "F"]) -> Any:
    low, high = spec.action_bounds
    low, high = np.where(np.isfinite(high - low), [low, high], [[-1], [1]])
    return spec.head.action(np, rng.uniform(low, high, (*obs.shape[:-1], len(low))), obs)
