"""Fine-tuning, with a report of what it gained and what it cost."""

import textwrap
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.core.progress import Progress
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.settings import as_key, as_scalar, check_count
from orcaid_jax.evaluation.episodes import MAX_EPISODES, evaluate_all, task_and_teacher
from orcaid_jax.evaluation.report import Report
from orcaid_jax.improvement.evolution import evolve_return
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import RulesLike, simplify

# Sets the search's start states apart from those of a distillation or evaluation with the same key.
_SEARCH_STREAM = 0xF17E


@dataclass(frozen=True)
class Tuned:
    """What `finetune` returns. Both reports are on the same seeds, which chose nothing.

    Attributes:
        rules: The tuned rules, or the given ones if nothing better was found.
        before: The report on the given rules.
        after: That on the tuned ones.
    """

    rules: RuleSet
    before: Report
    after: Report

    def __str__(self) -> str:
        reports = {"Before": self.before, "After": self.after}
        return "\n\n".join(
            f"{when} fine-tuning\n{textwrap.indent(str(report), '  ')}"
            for when, report in reports.items()
        )


def finetune(
    key: PRNGKeyArray,
    env: Any,
    rules: RulesLike,
    teacher: PolicyFn | None = None,
    *,
    max_error_rise: float | None = None,
    generations: int = 100,
    population: int = 32,
    episodes: int = 100,
    progress: Progress | None = None,
) -> Tuned:
    """Raise the rules' return by evolving their non-zero numbers. The size never grows.

    The result is a better controller and a worse account of the teacher. With a JAX environment,
    the search is one compiled scan.

    Args:
        key: PRNG key.
        env: An environment, or anything that `ox.envs.make` takes.
        rules: Rules, or anything that `ox.simplify` takes.
        teacher: The policy to measure fidelity against.
        max_error_rise: The most by which the action error on the teacher's states may rise.
        generations: Generations of evosax's OpenAI evolution strategy.
        population: Candidates in each generation, an even number.
        episodes: How many fresh episodes each report is on.
        progress: Called with (generations done, generations in all). Python then drives them.

    Example:
        >>> env, teacher = "gymnax:Pendulum-v1", ox.teachers.load("pendulum")
        >>> recipe = ox.ObliqueTree(max_depth=1, refine_steps=0), ox.Orcaid(rounds=2, steps=500)
        >>> run = ox.distill(jax.random.key(0), env, teacher, *recipe)
        >>> tuned = ox.finetune(jax.random.key(0), env, run, teacher, generations=2, population=4)
        >>> tuned.rules.size <= ox.simplify(run).size
        True
    """
    if is_traced((key, env, rules, teacher, max_error_rise)):
        raise OrcaidError("finetune compiles its own search: call it outside jit and vmap")
    key, rules = as_key(key), simplify(rules)
    env, actor = task_and_teacher(env, rules, teacher)
    if rules.defers:
        raise OrcaidError("these rules leave some states to a teacher; tune rules that cover all")
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("generations", generations, 1, 10_000)
    check_count("population", population, 2, 4096)
    if population % 2:
        raise OrcaidError(f"population must be even, not {population}: candidates come in pairs")
    if max_error_rise is not None and teacher is None:
        raise OrcaidError("a bound on the rise in error needs the teacher to measure it against")
    bound = None if max_error_rise is None else as_scalar("max_error_rise", max_error_rise)

    search_key = jax.random.fold_in(key, _SEARCH_STREAM)
    tuned = evolve_return(search_key, env, rules, actor, bound, generations, population, progress)
    reports = evaluate_all(key, env, [rules] + [tuned] * (tuned is not rules), teacher, episodes)
    return Tuned(tuned, reports[0], reports[-1])
