"""The commands that analyse saved rules: explore, verify, improve and judge."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import orcaid_jax as ox
from orcaid_jax.cli import files, inputs
from orcaid_jax.cli.progress import progress_bar

# Exit statuses, apart from 1 and 2 for mistakes.
_EXITS = {"proved": 0, "violated": 3, "unknown": 4}


def explore(options: Namespace) -> None:
    """Write a page in which to explore saved rules, or serve it with a live simulator."""
    if options.out is None and not options.serve:
        raise ox.OrcaidError("give --out page.html, or --serve")
    if options.env is None and (options.serve or options.teacher):
        raise ox.OrcaidError(f"{'--serve' if options.serve else '--teacher'} needs an --env")
    rules = ox.load(options.rules)
    env, teacher = inputs.task_and_teacher(options) if options.env else (None, None)
    recording = {"episodes": options.episodes, "key": jax.random.key(options.seed)}
    if options.out is not None:
        ox.explore(rules, options.out, env=env, teacher=teacher, **recording)
    if options.serve:
        ox.serve(rules, env, teacher, port=options.port, ready=_announce, **recording)


def _announce(address: str) -> None:
    print(address, flush=True)
    print("Open that address in a browser. Ctrl-C stops the server.", file=sys.stderr)


def verify(options: Namespace) -> int:
    """Prove what saved rules do. The exit status is 3 on a violation, and 4 if unknown."""
    rules = ox.simplify(ox.load(options.rules))
    if options.state is None and (options.tolerance is not None or options.scale):
        raise ox.OrcaidError("--tolerance and --scale need a --state")
    region: dict[str, Any] = {"low": options.low, "high": options.high, "given": options.given}
    question = region | {"timeout": options.timeout}
    findings: dict[str, ox.verify.Audit | ox.verify.Verdict] = {
        claim: ox.verify.check(rules, claim, **question) for claim in options.require
    }
    findings["all inputs"] = audit = ox.verify.audit(rules, timeout=options.timeout)
    statuses = {finding.status for finding in findings.values()}

    # A gap has no action, and the audit has already shown it.
    covered = not audit.gaps
    measures: dict[str, Callable[[], Iterator[str]]] = {}
    if covered and not options.require:
        measures["region"] = lambda: iter([str(ox.verify.covered_region(rules, **region))])
        measures["actions"] = lambda: _actions(rules, question)
        if not rules.spec.discrete:
            measures["largest jump"] = lambda: _jumps(rules, question)
    if options.state is not None:
        measures["radius"] = lambda: _radius(rules, options)
    lines = {title: str(finding) for title, finding in findings.items()}
    for title, measure in measures.items():
        try:
            lines[title] = "\n".join(measure())
        except ox.verify.Unknown as error:
            lines[title] = f"unknown: {error}"
            statuses.add("unknown")
    for title, text in lines.items():
        print(f"{title:<16} ", text.replace("\n", "\n" + " " * 18))
    return _EXITS[
        next(status for status in ("violated", "unknown", "proved") if status in statuses)
    ]


def _actions(rules: ox.RuleSet, region: dict[str, Any]) -> Iterator[str]:
    if rules.spec.discrete:
        yield ", ".join(map(_name, ox.verify.possible_actions(rules, **region)))
        return
    ranges = zip(rules.spec.action_names, *ox.verify.action_range(rules, **region), strict=True)
    yield from (f"{_number(low)} <= {_name(name)} <= {_number(high)}" for name, low, high in ranges)


def _jumps(rules: ox.RuleSet, region: dict[str, Any]) -> Iterator[str]:
    for name, (size, pair, _) in ox.verify.largest_jumps(rules, **region).items():
        yield f"{_name(name)}: {size:.6g}" + (
            f", between rules {pair[0]} and {pair[1]}" if pair else ""
        )


def _radius(rules: ox.RuleSet, options: Namespace) -> Iterator[str]:
    settings = {"tolerance": options.tolerance, "scale": options.scale or 1.0}
    radius, state = ox.verify.radius(rules, options.state, timeout=options.timeout, **settings)
    short = f"{radius:.6g}"
    yield short + f" (at least {radius:.12g})" * (float(short) > radius * (1 + 1e-11))
    if state is not None:
        pairs = zip(rules.spec.feature_names, state, strict=True)
        yield "it can change at " + ", ".join(f"{_name(n)} = {_number(x)}" for n, x in pairs)


def _name(name: str) -> str:
    """As --given and --require read it."""
    plain = re.fullmatch(r"[A-Z_]\w*(\[\d+\]|\.[A-Z_]\w*)*", name, re.ASCII | re.IGNORECASE)
    return name if plain else json.dumps(name, ensure_ascii=False)


def _number(value: Any) -> str:
    """With the fewest digits that read back as the same float32."""
    return str(float(str(np.float32(value))) + 0.0).removesuffix(".0")


def improve(options: Namespace) -> None:
    """Find the teacher's weak spots, by letting mirror images of its rules override it."""
    rules, (env, teacher) = ox.load(options.rules), inputs.task_and_teacher(options)
    with progress_bar("playing", "candidate") as progress:
        found = ox.improve(
            jax.random.key(options.seed),
            env,
            rules,
            teacher,
            which=options.which or options.most_rules,
            axes=options.axes or options.most_axes,
            head=options.head,
            actions=options.actions,
            centre=dict(options.centre),
            candidates=options.candidates,
            episodes=options.episodes,
            progress=progress,
        )
    print(found, flush=True)
    if options.out is not None and found.policy is not None:
        ox.save(found.policy, options.out)
    elif options.out is not None:
        print(f"{options.out} was not written.", file=sys.stderr)


def judge(options: Namespace) -> None:
    """Have language models compare two surrogates. Both are sent to the endpoint that you name."""
    first, second = (
        files.read_text(path) if Path(path).suffix.lower() == ".txt" else ox.load(path)
        for path in (options.first, options.second)
    )
    with progress_bar("judging", "answer", starting="judging") as progress:
        judgement = ox.judge(
            first,
            second,
            task=files.read_text(options.task),
            endpoint=options.endpoint,
            models=options.model,
            answers=options.out,
            repeats=options.repeats,
            progress=progress,
        )
    print(json.dumps(judgement.as_dict(), indent=2) if options.json else judgement)
