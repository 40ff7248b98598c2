"""Rules as a program for something that has no JAX."""

from pathlib import Path

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.io.atomic import PathLike, write_text
from orcaid_jax.io.python_module import as_python
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import simplify

_FORMATS = {".py": as_python}


def export(rules: RuleSet, path: PathLike) -> None:
    """Write rules in the format that the suffix names. A .py module defines `act(obs)`."""
    rules = simplify(rules)
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise OrcaidError(f"cannot export to {path}: the suffix must be {' or '.join(_FORMATS)}")
    write_text(path, _FORMATS[suffix](rules))
