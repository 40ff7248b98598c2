"""Evolution strategies on the return of finished rules. The paper has no such step."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import raise_on
from orcaid_jax.core.model import Perturbation
from orcaid_jax.core.policy import Actor
from orcaid_jax.core.progress import Progress, ignore_progress
from orcaid_jax.core.pytree import pytree, stack, static, take
from orcaid_jax.envs.failures import reported_callbacks
from orcaid_jax.envs.rollout import returns_of, rollout, runs_on_device
from orcaid_jax.evaluation.episodes import UNPAIRED_TURNS, in_turns
from orcaid_jax.improvement.candidates import confirmed
from orcaid_jax.improvement.perturbation import Scales
from orcaid_jax.kernels.decimals import tidy
from orcaid_jax.kernels.moments import divide
from orcaid_jax.loop.control import for_each
from orcaid_jax.loop.labels import label, sample_states
from orcaid_jax.rules.partition import free_conditions
from orcaid_jax.rules.ruleset import RuleSet

# Both fall to a share of these, so that late candidates are near enough to meet a bound on error.
_NOISE, _RATE, _LAST_SHARE = 0.1, 0.03, 0.15
# A candidate plays the episodes that fit in this many steps, and at least one.
_TRIAL_STEPS = 1600
# A finalist plays this many times more, and so does the winner to prove its gain.
_FINAL_TRIALS, _PROOF_TRIALS = 32, 128
_FINALISTS = 8
_ROW_GROUPS = 32


@pytree
class _Search:
    key: PRNGKeyArray
    env: Adapter
    rules: RuleSet
    scales: Scales
    teacher_states: Dataset | None
    max_rise: Float[Array, ""] | None
    generations: int = static()
    population: int = static()

    def candidates(self, changes: Perturbation) -> RuleSet:
        return jax.vmap(self.scales.perturbed, (None, 0))(self.rules, changes)


class _Trial(NamedTuple):
    mean_return: Float[Array, "*B"]
    excess: Float[Array, "*B"]  # of the rise in error over its bound, or 0


@reported_callbacks()
def evolve_return(
    key: PRNGKeyArray,
    env: Adapter,
    rules: RuleSet,
    teacher: Actor | None,
    max_rise: Float[Array, ""] | None,
    generations: int,
    population: int,
    progress: Progress | None,
) -> RuleSet:
    """The best of a few rules from along the search, or the given ones if it gains only noise."""
    key, sample_key, final_key, proof_key = jax.random.split(key, 4)
    final_keys = jax.random.split(final_key, _FINAL_TRIALS * _trial_episodes(env))

    def visited(policy: Actor) -> tuple[Dataset, Array]:
        episodes = rollout(final_keys, env, policy)
        states = sample_states(sample_key, episodes, env.spec)
        return label(policy, states, env.spec).data, episodes.status

    still_repeats, (states, status) = env.watch(), visited(rules)
    raise_on(status)
    if teacher is not None:  # a fault of its own must not show only after the search
        raise_on(label(teacher, states, env.spec).status)
    scales = jax.jit(Scales.of)(rules, free_conditions(rules), states)
    its_states = None if teacher is None or max_rise is None else visited(teacher)[0]
    search = _Search(key, env, rules, scales, its_states, max_rise, generations, population)
    if runs_on_device(env) and progress is None:
        path = _scanned(search)
    else:
        path = _driven(search, progress or ignore_progress)

    finalists = _finalists(search, path)
    trials = _trials(search, final_keys, finalists)
    best = jnp.argmin(_ranks(trials))
    winner = take(finalists, best)
    env = replace(env, repeats=still_repeats())  # drift must not pass for a gain
    if trials.excess[best] > 0 or not _gains(proof_key, env, winner, rules):
        return rules
    states, _ = visited(winner)
    numbers = {name: jnp.asarray(tidy(getattr(winner, name))) for name in Perturbation._fields}
    return replace(winner, **numbers).with_shares(states.obs, states.weight)


def _trial_episodes(env: Adapter) -> int:
    return min(max(_TRIAL_STEPS // env.horizon, 1), 32)


def _gains(key: PRNGKeyArray, env: Adapter, new: RuleSet, old: RuleSet) -> bool:
    """Whether the return rises beyond chance, on episodes that picked no winner."""
    keys = jax.random.split(key, _PROOF_TRIALS * _trial_episodes(env))
    batches = keys.reshape(_PROOF_TRIALS // _FINAL_TRIALS if env.repeats else UNPAIRED_TURNS, -1)
    played = in_turns(batches, [partial(returns_of, env=env, policy=each) for each in (new, old)])
    after, before = returns = np.array(played, float).reshape(2, -1)
    return bool(np.isfinite(returns).all()) and confirmed(after, before, env.repeats)


def _strategy(search: _Search) -> Any:
    from evosax.algorithms import Open_ES  # slow to import

    return Open_ES(
        search.population,
        search.scales.units,
        optimizer=optax.adam(optax.cosine_decay_schedule(_RATE, search.generations, _LAST_SHARE)),
        std_schedule=lambda done: jnp.float32(_NOISE * _LAST_SHARE ** (done / search.generations)),
    )


@jax.jit
def _start(search: _Search) -> Any:
    strategy, still = _strategy(search), jax.tree.map(jnp.zeros_like, search.scales.units)
    state = strategy.init(search.key, still, strategy.default_params)
    return jax.tree.map(lambda x: x.astype(jnp.float32) if x.dtype.kind == "f" else x, state)


def _generation(search: _Search, state: Any, number: Int[Array, ""]) -> tuple[Any, Perturbation]:
    changes, candidates, episode_keys = _ask(search, state, number)
    return _tell(search, state, changes, _trials(search, episode_keys, candidates))


@jax.jit
def _ask(search: _Search, state: Any, number: Array) -> tuple[Perturbation, RuleSet, PRNGKeyArray]:
    """Candidates, and the start states that they all share."""
    strategy = _strategy(search)
    keys = jax.random.split(jax.random.fold_in(search.key, number), 1 + _trial_episodes(search.env))
    changes = jax.tree.map(jnp.float32, strategy.ask(keys[0], state, strategy.default_params)[0])
    return changes, search.candidates(changes), keys[1:]


@jax.jit
def _tell(
    search: _Search, state: Any, changes: Perturbation, trials: _Trial
) -> tuple[Any, Perturbation]:
    strategy = _strategy(search)
    told = strategy.tell(search.key, changes, _ranks(trials), state, strategy.default_params)[0]
    state = jax.tree.map(lambda new, old: new.astype(old.dtype), told, state)
    return state, strategy.get_mean(state)


@jax.jit
def _scanned(search: _Search) -> Perturbation:
    numbers = jnp.arange(search.generations, dtype=jnp.int32)
    return jax.lax.scan(lambda state, i: _generation(search, state, i), _start(search), numbers)[1]


def _driven(search: _Search, progress: Progress) -> Perturbation:
    state, path = _start(search), []
    for number in range(search.generations):
        progress(number, search.generations)
        state, mean = jax.block_until_ready(_generation(search, state, jnp.int32(number)))
        path.append(mean)
    progress(search.generations, search.generations)
    return stack(path)


@jax.jit
def _finalists(search: _Search, path: Perturbation) -> RuleSet:
    """The search's mean at evenly spaced generations, the last one first."""
    every = max(search.generations // _FINALISTS, 1)
    return search.candidates(take(path, slice(None, None, -every)))


def _trials(search: _Search, keys: PRNGKeyArray, candidates: RuleSet) -> _Trial:
    if runs_on_device(search.env):
        returns = _returns_on_device(keys, search.env, candidates)
    else:
        returns = for_each(partial(returns_of, keys, search.env), candidates)
    return _Trial(returns.mean(axis=1), _excess(search, candidates))


_returns_on_device = jax.jit(jax.vmap(returns_of, (None, None, 0)))


@jax.jit
def _excess(search: _Search, candidates: RuleSet) -> Float[Array, "B"]:
    """The bound must hold by three standard errors, so that it holds on fresh episodes too."""
    states = search.teacher_states
    if states is None or search.max_rise is None:
        return jnp.zeros(len(candidates.shares), jnp.float32)

    def errors(rules: RuleSet) -> Float[Array, "N"]:
        values = jax.vmap(rules.values)(states.obs)
        return rules.spec.head.error(values, states.target, states.obs) * states.weight

    # Rows are in the order of their episodes, so runs of them are nearly independent.
    group = jnp.arange(len(states.weight)) * _ROW_GROUPS // states.count
    rises = jax.lax.map(errors, candidates) - errors(search.rules)
    rises = divide(
        *(jax.ops.segment_sum(x, group, _ROW_GROUPS) for x in (rises.T, states.weight[:, None]))
    )
    most = rises.mean(axis=0) + 3 * rises.std(axis=0, ddof=1) / _ROW_GROUPS**0.5
    return jnp.maximum(jnp.nan_to_num(most, nan=jnp.inf) - search.max_rise, 0)


@jax.jit
def _ranks(trials: _Trial) -> Float[Array, "B"]:
    """How many others beat each: by keeping nearer to the bound, and then by return."""
    returns, excess = trials
    better: Bool[Array, "B B"] = jnp.where(
        excess == excess[:, None], returns > returns[:, None], excess < excess[:, None]
    )
    return better.sum(axis=1, dtype=jnp.float32)
