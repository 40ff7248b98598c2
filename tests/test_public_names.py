"""The command, the benchmarks and the examples use only what users have."""

import ast
import json
from pathlib import Path

import pytest

import orcaid_jax as ox

ROOT = Path(__file__).parents[1]
FOLDERS = ["orcaid_jax/cli", "bench", "examples"]


def used_names(source):
    """Each dotted name from orcaid_jax that it imports, or reaches through an import."""
    tree, imported = ast.parse(source), {}
    for node in ast.walk(tree):
        for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            assert not getattr(node, "level", 0), "a relative import"
            whole = f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name
            if whole.split(".")[0] == "orcaid_jax":
                imported[each.asname or each.name] = whole
    yield from imported.values()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition("(")[0].partition(".")
            if first in imported:
                yield f"{imported[first]}.{rest}"


def is_public(name):
    found = ox
    for part in name.split(".")[1:]:
        if not hasattr(found, "__all__"):  # a class or a function
            return not part.startswith("_")
        if part not in (*found.__all__, "__doc__", "__file__"):
            return False
        found = getattr(found, part, None)
    return True


def code_of(path):
    if path.suffix == ".py":
        return path.read_text("utf-8")
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.mark.parametrize("folder", FOLDERS)
def test_nothing_private_is_used(folder):
    own = folder.replace("/", ".")
    paths = [path for kind in ("*.py", "*.ipynb") for path in (ROOT / folder).rglob(kind)]
    names = {(path.name, name) for path in paths for name in used_names(code_of(path))}
    assert names
    assert not {
        (file, name) for file, name in names if not (name.startswith(own) or is_public(name))
    }


@pytest.mark.parametrize(
    "source",
    [
        "from orcaid_jax.core.tree import Tree",
        "from orcaid_jax.teachers import wrapping",
        "import orcaid_jax.loop",
        "import orcaid_jax as ox; ox.envs.rollout.rollout()",
        "import orcaid_jax as ox; ox.Distiller._round",
    ],
)
def test_a_private_name_is_found(source):
    assert not all(map(is_public, used_names(source)))
