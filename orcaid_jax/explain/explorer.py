"""One self-contained page in which to explore rules (after ORCAID's appendix C)."""

import json
from dataclasses import dataclass, field
from html import escape
from importlib import resources
from string import Template
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from orcaid_jax.core.atomic import check_writable, write_bytes
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.explain.recording import Recording, as_lists, record
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules import text
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import RulesLike, simplify
from orcaid_jax.storage.documents import described

_SCRIPTS = "rules", "dom", "sliders", "map", "episodes", "simulator", "main"
# The map alone works out every condition at tens of thousands of points.
_MAX_NUMBERS = 1_000_000


@dataclass(frozen=True)
class Page:
    """What `explore` returns. `html` is the whole page, and a notebook shows it."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        frame = 'title="Rules" sandbox="allow-scripts" style="width:100%;height:820px;border:0"'
        return f'<div><iframe {frame} srcdoc="{escape(self.html)}"></iframe></div>'


def explore(
    rules: RulesLike,
    path: PathLike | None = None,
    *,
    env: Any = None,
    teacher: PolicyFn | None = None,
    episodes: int = 2,
    key: PRNGKeyArray | None = None,
) -> Page:
    """Make a page with a slider for each feature and a map of the rules. It works offline.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        path: The HTML file to write.
        env: An environment, or anything that `ox.envs.make` takes, in which to record episodes.
        teacher: Its actions are shown beside those of the rules, and it plays episodes too.
        episodes: How many each of them plays.
        key: PRNG key, for their start states. By default `jax.random.key(0)`.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> page = ox.explore(rules, "page.html")
    """
    rules = simplify(rules)
    if path is not None:
        check_writable(path)
    page = render(contents(rules, record(key, env, rules, teacher, episodes)))
    if path is not None:
        write_bytes(path, page.html.encode())
    return page


def contents(rules: RuleSet, recordings: list[Recording]) -> dict[str, Any]:
    """All that the page's scripts read. Formulas are worded here, as everywhere else."""
    rules, spec = jax.device_get(rules), rules.spec
    if rules.weights.size + rules.gains.size > _MAX_NUMBERS:
        raise OrcaidError(
            f"with their zeros, the rules pass a page's limit of {_MAX_NUMBERS:,} numbers"
        )
    seen = np.vstack([each["states"] for each in recordings]) if recordings else None
    (lows, highs), lines = _ranges(rules, seen), text.plain(rules).conditions(rules).values()
    return {
        "summary": f"{len(rules)} rule{'s' * (len(rules) != 1)} of size {rules.size}",
        "discrete": spec.discrete,
        "masked": spec.masked,
        "defers": rules.defers,
        "notes": text.footnotes(rules),
        "features": [
            {"name": v.name, "binary": v.binary, "low": low, "high": high}
            for v, low, high in zip(spec.features, lows.tolist(), highs.tolist(), strict=True)
        ],
        "start": as_lists(_start(rules, lows, highs) if seen is None else seen[0]),
        "actions": described(spec)["actions"],
        "conditions": [
            {"text": line, "weights": as_lists(weights), "limit": as_lists(limit)}
            for line, weights, limit in zip(lines, rules.weights, rules.thresholds, strict=True)
        ],
        "rules": [
            {
                "title": text.title(rule, share),
                "clauses": rules.literals(rule),
                "premises": text.premises(rules, rule),
                "formulas": text.consequences(rules, rule),
                "gains": as_lists(rules.gains[rule]),
                "offsets": as_lists(rules.offsets[rule]),
            }
            for rule, share in enumerate(rules.shares)
        ],
        "episodes": recordings,
    }


def render(data: dict[str, Any]) -> Page:
    def source(name: str) -> str:
        return (resources.files(__package__) / "page" / name).read_text("utf-8")

    # With no "<" left in it, no name can end the script element that holds the data.
    safe = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    script = "\n".join(source(f"{name}.js") for name in _SCRIPTS)
    return Page(
        Template(source("page.html")).substitute(style=source("page.css"), data=safe, script=script)
    )


def _ranges(rules: RuleSet, seen: Float[np.ndarray, "N F"] | None) -> Float[np.ndarray, "2 F"]:
    """Of the sliders: what episodes visit, or else the task's bounds, or else a guess."""
    bounds, reach = as_printed(rules.spec.feature_bounds), _reach(rules)
    low = np.where(np.isfinite(bounds[0]), bounds[0], np.minimum(bounds[1], 0) - reach)
    high = np.where(np.isfinite(bounds[1]), bounds[1], np.maximum(low, 0) + reach)
    if seen is not None:
        least, most = as_printed(seen.min(axis=0)), as_printed(seen.max(axis=0))
        varies, room = most > least, (most - least) / 4
        low = np.where(varies, np.maximum(least - room, np.minimum(bounds[0], least)), low)
        high = np.where(varies, np.minimum(most + room, np.maximum(bounds[1], most)), high)
    high = np.where(high > low, high, low + np.maximum(np.abs(low), 1))
    step = 10 ** np.floor(np.log10(high - low) - 1)
    ends = as_printed([np.floor(low / step + 1e-6) * step, np.ceil(high / step - 1e-6) * step])
    return np.where([v.binary for v in rules.spec.features], [[0], [1]], ends)


def _reach(rules: RuleSet) -> Float[np.ndarray, "F"]:
    """How far each feature, alone, must go to cross the conditions or to outweigh an offset."""
    lines = np.vstack([rules.weights, *rules.gains]).astype(float)
    constants = np.append(rules.thresholds, rules.offsets)
    alone = (np.count_nonzero(lines, axis=1) == 1) & (np.arange(len(lines)) < len(rules.weights))
    reach = []
    for column in lines.T:
        counts = (column != 0) & (constants != 0)
        crossings = np.abs(constants[counts] / column[counts])
        typical = np.median(crossings) if counts.any() else 0.5
        reach.append(2 * crossings[alone[counts]].max(initial=typical))
    return np.minimum(reach, 1e30)


def _start(rules: RuleSet, low: np.ndarray, high: np.ndarray) -> Float[np.ndarray, "F"]:
    """All flags are 0, but for those of legal actions."""
    start = np.where((low <= 0) & (high >= 0), 0, low / 2 + high / 2)
    start[rules.spec.observed :] = 1
    return start
