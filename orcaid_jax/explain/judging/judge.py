"""Putting two surrogates before language models, and summing up what they say."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.progress import Progress
from orcaid_jax.core.settings import check_count
from orcaid_jax.explain.judging.answers import Answer, Question, keep, kept
from orcaid_jax.explain.judging.client import Client
from orcaid_jax.explain.judging.rubric import CRITERIA, prompt
from orcaid_jax.rules.simplify import RulesLike, simplify

MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Judgement:
    """What `judge` returns: models' opinions, not people's. It prints itself.

    Attributes:
        pairs: Each model's two answers for each repeat, one for each order of the cases.
        failures: Why each answer that is missing was unusable. Its partner is left out too.
    """

    pairs: list[tuple[Answer, Answer]]
    failures: list[str]

    @property
    def scores(self) -> Int[np.ndarray, "answers criteria 2"]:
        """[answers, criteria, 2] Of the first surrogate and the second, in either order shown."""
        return np.array(
            [
                [[getattr(getattr(a.reply, name), case) for case in _cases(a)] for name in CRITERIA]
                for a in itertools.chain(*self.pairs)
            ]
        )

    def as_dict(self) -> dict[str, Any]:
        """All figures. Means and standard deviations are over the answers."""

        def figures(scores: np.ndarray) -> dict[str, Any]:
            sides = zip(("first", "second"), scores.T, strict=True)
            return {
                side: {"mean": x.mean().item(), "std": x.std(ddof=1).item()} for side, x in sides
            }

        winners = np.array([list(map(_winner, pair)) for pair in self.pairs])
        return {
            "model_judged_by": sorted({answer.question.model for answer, _ in self.pairs}),
            "answers": winners.size,
            "failures": self.failures,
            "criteria": dict(zip(CRITERIA, map(figures, self.scores.swapaxes(0, 1)), strict=True)),
            "overall": figures(self.scores.mean(axis=1)),
            "win_rate": {w: np.mean(winners == w).item() for w in ("first", "second", "tie")},
            "same_in_both_orders": np.mean(winners[:, 0] == winners[:, 1]).item(),
        }

    def __str__(self) -> str:
        figures = self.as_dict()
        judges = ", ".join(figures["model_judged_by"])
        lines = [
            f"Model-judged by {judges}, in {figures['answers']} answers",
            "Scores run from 1 to 5, and +- is the standard deviation.",
            "",
            f"{'':<20}{'first':<14}second",
        ]
        for name, sides in (figures["criteria"] | {"overall": figures["overall"]}).items():
            cells = (f"{side['mean']:.1f} +- {side['std']:.1f}" for side in sides.values())
            lines.append(f"{name.replace('_', ' '):<20}{'    '.join(cells)}")
        first, second, ties = figures["win_rate"].values()
        lines.append(f"{'win rate':<20}{first:<14.0%}{second:.0%}, and {ties:.0%} ties")
        lines.append(
            f"{'verdict':<20}the same in both orders in {figures['same_in_both_orders']:.0%}"
        )
        return "\n".join([*lines, *(f"{'left out':<20}{failure}" for failure in self.failures)])


def judge(
    first: RulesLike | str,
    second: RulesLike | str,
    *,
    task: str,
    endpoint: str,
    models: str | Sequence[str],
    answers: PathLike,
    repeats: int = 1,
    progress: Progress | None = None,
) -> Judgement:
    """Have language models compare how interpretable two surrogates are (ORCAID appendix D).

    The task and both surrogates are sent to the endpoint, with the key in ORCAID_JUDGE_KEY if any.

    Args:
        first: Rules, anything that `ox.simplify` takes, or the text of another kind of surrogate.
        second: Likewise.
        task: A description of the task, and of its features and actions.
        endpoint: The base address of an OpenAI-compatible API.
        models: The endpoint's names for the judges.
        answers: A JSON file that keeps each answer as it comes. Those in it are not asked again.
        repeats: How often each model is asked in each order.
        progress: Called with (answers done, answers in all).

    Example:
        >>> cases = "force = -2 * position", "force = 1 if position < 0 else -1"
        >>> where = {"endpoint": "http://127.0.0.1:8080/v1", "models": "NAME", "answers": "a.json"}
        >>> print(ox.judge(*cases, task="Keep a cart at position 0.", **where))  # doctest: +SKIP
    """
    check_count("repeats", repeats, 1, 100)
    models = list(dict.fromkeys([models] if isinstance(models, str) else models))
    cases = [case if isinstance(case, str) else str(simplify(case)) for case in (first, second)]
    if not (
        models and all(isinstance(text, str) and text.strip() for text in (task, *cases, *models))
    ):
        raise OrcaidError("the task, both surrogates and each model's name must be text, not empty")
    if sum(map(len, (task, *cases))) > MAX_CHARACTERS:
        raise OrcaidError(f"the task and cases pass the limit of {MAX_CHARACTERS:,} characters")
    prompts = {False: prompt(task, *cases), True: prompt(task, *reversed(cases))}
    client, failures = Client(endpoint), []
    wanted = [
        Question.of(endpoint, model, prompts[swapped], swapped, repeat)
        for model, repeat, swapped in itertools.product(models, range(repeats), prompts)
    ]
    known = {answer.question: answer for answer in kept(answers)}
    for done, question in enumerate(wanted):
        if progress is not None:
            progress(done, len(wanted))
        if question in known:
            continue
        try:
            reply = client.ask(question.model, prompts[question.swapped])
        except OrcaidError as error:
            advice = f"; finished answers are in {answers}, so run it again to go on" * bool(known)
            raise OrcaidError(f"{error}{advice}") from None
        if isinstance(reply, str):
            failures.append(f"{question.model} gave no valid reply ({reply})")
        else:
            known[question] = Answer(question=question, reply=reply)
            keep(answers, known[question])
    # An answer without its partner would let a liking for one place count as one for a surrogate.
    orders = zip(wanted[::2], wanted[1::2], strict=True)
    pairs = [(known[one], known[other]) for one, other in orders if {one, other} <= known.keys()]
    if not pairs:
        raise OrcaidError(f"no model answered in both orders: {failures[-1]}")
    return Judgement(pairs, failures)


def _cases(answer: Answer) -> str:
    """The letters of the first surrogate and of the second."""
    return "BA" if answer.question.swapped else "AB"


def _winner(answer: Answer) -> str:
    sides = dict(zip(_cases(answer), ("first", "second"), strict=True))
    return sides.get(answer.reply.verdict.winner, "tie")
