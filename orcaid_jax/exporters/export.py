"""Rules as a program for something that has no JAX, or as a page for people."""

from collections.abc import Callable
from pathlib import Path

import jax

from orcaid_jax.core.atomic import write_bytes
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.exporters.to_c import as_c
from orcaid_jax.exporters.to_latex import as_latex
from orcaid_jax.exporters.to_markdown import as_markdown
from orcaid_jax.exporters.to_onnx import as_onnx
from orcaid_jax.exporters.to_python import as_python
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import RulesLike, simplify

_FORMATS: dict[str, Callable[[RuleSet], str | bytes]] = {
    ".py": as_python,
    ".c": as_c,
    ".onnx": as_onnx,
    ".md": as_markdown,
    ".tex": as_latex,
}


def export(rules: RulesLike, path: PathLike) -> None:
    """Write rules in the format that the suffix names: .py, .c, .onnx, .md or .tex.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> ox.export(rules, "policy.c")
    """
    plain = jax.device_get(simplify(rules))
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise OrcaidError(f"cannot export to {path}: the suffix must be {', '.join(_FORMATS)}")
    content = _FORMATS[suffix](plain)
    write_bytes(path, content.encode() if isinstance(content, str) else content)
