"""Finding a teacher's weak spots with mirrored rules (ORCAID appendix B)."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from orcaid_jax.core.errors import OrcaidError, raise_on
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.core.progress import Progress, ignore_progress
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.settings import as_key, check_count
from orcaid_jax.envs.failures import reported_callbacks
from orcaid_jax.envs.rollout import rollout
from orcaid_jax.evaluation.episodes import evaluate, task_and_teacher
from orcaid_jax.evaluation.report import Report, gain_interval
from orcaid_jax.improvement.candidates import confirmed, enough_episodes, play
from orcaid_jax.improvement.mirrors import Mirror, MirrorHead, MirrorOptions, mirrored, trimmed
from orcaid_jax.kernels.statistics import dunnett
from orcaid_jax.loop.labels import sample_states
from orcaid_jax.rules.override import Override
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import RulesLike, simplify

_LEVEL = 0.05
_CONFIRMING = 4  # times the episodes of a candidate
_DRAWS = 20  # for each candidate that is wanted; some repeat, and some never fire
# For episodes of 1,000 steps or more. Shorter ones can afford up to four times as many of both.
_CANDIDATES, _EPISODES = 50, 64
_SHOWN = 5
# Sets the search's start states apart from those of a distillation or evaluation with the same key.
_SEARCH_STREAM, _TRIAL_STREAM = 0x3144, 0x3145


class Candidate(NamedTuple):
    """One mirror, and how it did on the episodes of the search, which flatter the best."""

    mirror: Mirror
    gain: float  # its mean return less the teacher's; NaN if it broke the simulator
    p_value: float  # by Dunnett's test, so adjusted for the number of candidates
    episodes: int  # fewer if it was hopeless


@dataclass(frozen=True)
class Improvement:
    """What `improve` returns. It prints the weakness in words.

    Attributes:
        policy: The teacher, overridden by the winning rules. None unless their gain was confirmed.
        candidates: All that played, the winner first. Each has its `gain` in return, `p_value`,
            `episodes`, and `mirror`, with the `rules`, `axes`, `head`, `actions` and `centre`.
        report: The winner against the teacher on fresh episodes. None if there was no winner.
        source: The rules that were mirrored.
    """

    policy: Override | None
    candidates: list[Candidate]
    report: Report | None
    source: RuleSet

    @property
    def rules(self) -> RuleSet | None:
        """The mirrored rules that expose the weakness. Shares are of the teacher's states."""
        return None if self.policy is None else self.policy.rules

    def __str__(self) -> str:
        spec, count = self.source.spec, len(self.candidates)
        lines = [f"The best of {count} mirror{'s' * (count != 1)}", f"  {'gain':>10} {'p':>7}"]
        for mirror, gain, p_value, _ in self.candidates[:_SHOWN]:
            lines.append(f"  {gain:+10.4g} {p_value:7.4f}  {mirror.described(spec)}")
        if self.report is None:
            return "\n".join([*lines, "", "No weakness found: no gain is beyond chance."])
        own, teachers, paired = _sides(self.report)
        gain = own.mean() - teachers.mean()
        low, high = gain_interval(own, teachers, paired) or (np.nan, np.nan)
        lines += ["", "The first, on fresh episodes", *str(self.report).splitlines()[:4]]
        lines += [f"{'gain':<18}{gain:.4g}  (95% interval {low:.4g} to {high:.4g})", ""]
        if self.policy is None:
            return "\n".join([*lines, "No weakness found: the gain was not confirmed."])
        lines.append("The teacher is weak in the following states, and does better by these rules:")
        return "\n".join([*lines, self.candidates[0].mirror.described(spec), "", str(self.policy)])


@reported_callbacks()
def improve(
    key: PRNGKeyArray,
    env: Any,
    rules: RulesLike,
    teacher: PolicyFn,
    *,
    which: int | Sequence[int] = 2,
    axes: int | Sequence[str] = 4,
    head: MirrorHead | None = None,
    actions: Sequence[str] | None = None,
    centre: Mapping[str, float] | None = None,
    candidates: int | None = None,
    episodes: int | None = None,
    progress: Progress | None = None,
) -> Improvement:
    """Let mirrored rules override the teacher, and see whether any makes it better.

    Whatever is not fixed below is drawn at random for each candidate. The best one that passes
    Dunnett's test at 5% must show its gain again, on four times as many fresh episodes.

    Args:
        key: PRNG key.
        env: An environment, or anything that `ox.envs.make` takes.
        rules: The teacher's rules, or anything that `ox.simplify` takes.
        teacher: The policy to improve.
        which: A list of the rules to mirror together, numbered from 1; or the most to draw.
        axes: A list of the features to mirror in together; or the most to draw.
        head: "keep" leaves formulas as they are, as in the paper. "flip" mirrors them too.
        actions: Those that "flip" reverses or, if they are discrete, swaps in pairs.
        centre: By name, the value about which a feature or action is mirrored. By default 0.
        candidates: The most mirrors to try. By default 50, and up to 200 if episodes are short.
        episodes: How many each plays, from the teacher's seeds. By default 64, and up to 512
            if episodes are short or their returns vary much.
        progress: Called with (candidates done, candidates in all).

    Example:
        >>> env, teacher = "gymnax:Pendulum-v1", ox.teachers.load("pendulum")
        >>> recipe = ox.ObliqueTree(max_depth=1, refine_steps=0), ox.Orcaid(rounds=2, steps=500)
        >>> run = ox.distill(jax.random.key(0), env, teacher, *recipe)
        >>> key, axes = jax.random.key(1), ["sin_theta", "theta_dot"]
        >>> found = ox.improve(key, env, run, teacher, axes=axes, candidates=2, episodes=8)
        >>> found.candidates[0].mirror.axes
        ('sin_theta', 'theta_dot')
    """
    if is_traced((key, env, rules, teacher)):
        raise OrcaidError("improve compiles its own search: call it outside jit and vmap")
    key, rules = as_key(key), simplify(rules)
    env, actor = task_and_teacher(env, rules, teacher)
    which, axes = (np.asarray(option).tolist() for option in (which, axes))
    options = MirrorOptions(which, axes, head, actions, centre or {})
    options.check(rules)
    effort = min(max(1000 // (env.horizon * env.agents), 1), 4)
    candidates = effort * _CANDIDATES if candidates is None else candidates
    check_count("candidates", candidates, 1, 10_000)
    if episodes is None:
        trial_key = jax.random.fold_in(key, _TRIAL_STREAM)
        episodes = enough_episodes(trial_key, env, actor, effort * _EPISODES, candidates)
    check_count("episodes", episodes, 8, 10_000)

    keys = jax.random.split(jax.random.fold_in(key, _SEARCH_STREAM), episodes + 1)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(keys[0])))
    alone = rollout(keys[1:], env, actor, actor, teacher_share=1.0)
    raise_on(alone.status)
    states = sample_states(keys[0], alone, env.spec)
    drawn = options.draws(rng, rules, _DRAWS * candidates)
    images = ((m, mirrored(rules, m).with_shares(states.obs, states.weight)) for m in drawn)
    firing = dict(itertools.islice((each for each in images if each[1].shares.any()), candidates))
    if not firing:
        raise OrcaidError(
            "no such mirror fires on the teacher's states; try other rules, axes or centres"
        )

    baseline, report = np.asarray(alone.returns, float), progress or ignore_progress
    gains = play(keys[1:], env, actor, baseline, list(firing.values()), report)
    ranked = rank(rng, list(firing), gains)
    if ranked[0].p_value > _LEVEL:
        return Improvement(None, ranked, None, rules)
    policy = Override(trimmed(firing[ranked[0].mirror]), actor, spec=rules.spec)
    fresh = evaluate(key, env, policy, teacher=teacher, episodes=_CONFIRMING * episodes)
    return Improvement(policy if confirmed(*_sides(fresh)) else None, ranked, fresh, rules)


def rank(
    rng: np.random.Generator, mirrors: list[Mirror], gains: Float[np.ndarray, "B E"]
) -> list[Candidate]:
    """Those that pass the test first, and then by gain."""
    played = np.isfinite(gains)
    whole, counts, p_values = played.all(axis=1), played.sum(axis=1), np.ones(len(gains))
    if whole.any():
        p_values[whole] = dunnett(rng, gains[whole])
    means = np.where(counts > 0, np.nansum(gains, axis=1) / np.maximum(counts, 1), np.nan)
    order = np.lexsort((-means, p_values > _LEVEL))
    return [
        Candidate(mirrors[i], float(means[i]), float(p_values[i]), int(counts[i])) for i in order
    ]


def _sides(report: Report) -> tuple[Float[np.ndarray, "E"], Float[np.ndarray, "E"], bool]:
    own, teachers = np.array([report.returns, report.teacher_returns], float)
    return own, teachers, report.paired
