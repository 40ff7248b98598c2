"""The frozen copy of release 0.5.0's programs, and how it is taken from git.

python tests/released/frozen.py
"""

import json
import re
import subprocess
from pathlib import Path

COMMIT = "43d3afb"
HERE = Path(__file__).parent
ROOT = HERE.parents[1]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def in_git():
    try:
        return bool(git("rev-parse", "--quiet", "--verify", f"{COMMIT}^{{commit}}"))
    except (OSError, subprocess.CalledProcessError):
        return False


def programs_in(path, text):
    """By name. A page's blocks are numbered within each language: `docs/usage.md python 1`."""
    if path.endswith(".py"):
        return {path: text}
    if path.endswith(".ipynb"):
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
        return {path: "".join("".join(cell["source"]) + "\n" for cell in cells)}
    blocks = _BLOCK.findall(text)
    languages = [language for language, _ in blocks]
    return {
        f"{path} {language} {languages[: place + 1].count(language)}": code
        for place, (language, code) in enumerate(blocks)
    }


def inline(page):
    """The names, calls and options that a page's sentences and tables give."""
    spans = re.findall(r"`([^`]+)`", _BLOCK.sub("", page))
    return [span for span in spans if re.match(r"ox\.|--\w", span)]


def reference(page):
    """Each name in the API reference, with its signature, and each attribute that it lists."""
    for section in page.split("\n### ")[1:]:
        name = section.split()[0]
        signature = re.search(rf"^`{name.split('.')[-1]}(\(.*\))`$", section, re.MULTILINE)
        yield name + (signature[1] if signature else "")
        listed = re.findall(r"^- `(\w+)`", section.partition("Attributes:")[2], re.MULTILINE)
        members = re.findall(r"^- `\.([^`]+)`", section, re.MULTILINE)
        yield from (f"{name}.{member}" for member in listed + members)


def from_git():
    """The text of each file of the frozen copy."""
    paths = git("ls-tree", "--name-only", COMMIT, "README.md", "docs/", "examples/").split()
    paths = [path for path in paths if re.search(r"\.md$|^examples/", path)]
    texts = {path: git("show", f"{COMMIT}:{path}") for path in paths}
    api = reference(texts.pop("docs/api.md"))
    programs = [item for path, text in texts.items() for item in programs_in(path, text).items()]
    spans = {span for path, text in texts.items() if path.endswith(".md") for span in inline(text)}
    return {
        "programs.txt": "".join(f"==> {name}\n{code}" for name, code in programs),
        "inline.txt": "".join(f"{span}\n" for span in sorted(spans)),
        "api.txt": "".join(f"{line}\n" for line in api),
    }


def read(name):
    return (HERE / name).read_text("utf-8")


def programs():
    parts = re.split(r"^==> (.*)\n", read("programs.txt"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


if __name__ == "__main__":
    for name, text in from_git().items():
        (HERE / name).write_text(text, "utf-8")
