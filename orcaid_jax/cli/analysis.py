"""The commands that analyse saved rules: explore, verify, improve and judge."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import orcaid_jax as ox
from orcaid_jax.cli import files, inputs
from orcaid_jax.cli.progress import progress_bar
from orcaid_jax.verify import quoted

# Exit statuses, the gravest first. 1 and 2 are for mistakes.
_EXITS = {"violated": 3, "unknown": 4, "proved": 0}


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
    region = inputs.given(options, "low", "high", "given")
    question = region | {"timeout": options.timeout}
    findings: dict[str, ox.verify.Audit | ox.verify.Verdict] = {
        claim: ox.verify.check(rules, claim, **question) for claim in options.require
    }
    findings["all inputs"] = audit = ox.verify.audit(rules, timeout=options.timeout)
    statuses = {finding.status for finding in findings.values()}
    # The measures are generators, so that one which gives up loses no other.
    parts: dict[str, Iterable[Any]] = {title: [finding] for title, finding in findings.items()}
    if not (audit.gaps or options.require):  # a gap has no action, and the audit has shown it
        parts |= {"region": _region(rules, region), "actions": _actions(rules, question)}
        if not rules.spec.discrete:
            parts["largest jump"] = _jumps(rules, question)
    if options.state is not None:
        parts["radius"] = _radius(rules, options)
    lines = []
    for title, part in parts.items():
        try:
            text = "\n".join(map(str, part))
        except ox.verify.Unknown as error:
            text = f"unknown: {error}"
            statuses.add("unknown")
        lines.append(f"{title:<16}  " + text.replace("\n", "\n" + " " * 18))
    print(*lines, sep="\n")
    return next(code for status, code in _EXITS.items() if status in statuses)


def _region(rules: ox.RuleSet, region: dict[str, Any]) -> Iterator[ox.verify.Coverage]:
    yield ox.verify.covered_region(rules, **region)


def _actions(rules: ox.RuleSet, region: dict[str, Any]) -> Iterator[str]:
    if rules.spec.discrete:
        yield ", ".join(map(quoted, ox.verify.possible_actions(rules, **region)))
        return
    ranges = zip(rules.spec.action_names, *ox.verify.action_range(rules, **region), strict=True)
    yield from (f"{_short(low)} <= {quoted(name)} <= {_short(high)}" for name, low, high in ranges)


def _jumps(rules: ox.RuleSet, region: dict[str, Any]) -> Iterator[str]:
    for name, (size, pair, _) in ox.verify.largest_jumps(rules, **region).items():
        between = f", between rules {pair[0]} and {pair[1]}" if pair else ""
        yield f"{quoted(name)}: {size:.6g}{between}"


def _radius(rules: ox.RuleSet, options: Namespace) -> Iterator[str]:
    settings = inputs.given(options, "tolerance", "scale", "timeout")
    radius, state = ox.verify.radius(rules, options.state, **settings)
    short = f"{radius:.6g}"
    yield short + f" (at least {radius:.12g})" * (float(short) > radius * (1 + 1e-11))
    if state is not None:
        pairs = zip(rules.spec.feature_names, state, strict=True)
        yield "it can change at " + ", ".join(f"{quoted(n)} = {_short(x)}" for n, x in pairs)


def _short(value: Any) -> str:
    return str(np.float32(value) + 0).removesuffix(".0")  # adding 0 drops the sign of -0


def improve(options: Namespace) -> None:
    """Find the teacher's weak spots, by letting mirror images of its rules override it."""
    rules, (env, teacher) = ox.load(options.rules), inputs.task_and_teacher(options)
    key, centre = jax.random.key(options.seed), dict(options.centre)
    search = inputs.given(options, "head", "actions", "candidates", "episodes")
    search.update(which=options.which or options.most_rules, axes=options.axes or options.most_axes)
    with progress_bar("playing", "candidate") as progress:
        found = ox.improve(key, env, rules, teacher, centre=centre, progress=progress, **search)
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
    task, settings = files.read_text(options.task), inputs.given(options, "endpoint", "repeats")
    settings |= {"task": task, "models": options.model, "answers": options.out}
    with progress_bar("judging", "answer", starting="judging") as progress:
        judgement = ox.judge(first, second, progress=progress, **settings)
    print(json.dumps(judgement.as_dict(), indent=2) if options.json else judgement)
