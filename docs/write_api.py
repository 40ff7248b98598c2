"""Write api.md from the docstrings of the public names.

python docs/write_api.py
"""

import inspect
import re
from pathlib import Path

import orcaid_jax as ox

PAGE = Path(__file__).with_name("api.md")
MODULES = {"ox": ox, "ox.envs": ox.envs, "ox.teachers": ox.teachers, "ox.verify": ox.verify}
# Users build these. All other classes are results, of which these members are public.
SETTINGS = ox.ObliqueTree, ox.AxisTree, ox.Knn, ox.Svm, ox.Orcaid, ox.Paper, ox.Dagger
MEMBERS = {
    ox.RuleSet: "size fires explain",
    ox.Run: "status curve learning_curve",
    ox.Sweep: "table",
    ox.Report: "return_ratio phi as_dict",
    ox.Improvement: "rules",
    ox.Judgement: "scores as_dict",
    ox.teachers.Teacher: "outputs",
}


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    text = str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return re.sub(r"<built-in function (\w+)>", r"\1", text)


def markdown(thing):
    """Each section of a docstring in Google's style becomes a list."""
    text = re.sub(r"\n {8,}", " ", inspect.cleandoc(thing.__doc__))
    text = re.sub(r"^(Args|Attributes|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
    return re.sub(r"^    ([\w*]+):", r"- `\1`:", text, flags=re.MULTILINE)


def members(cls):
    for name in MEMBERS.get(cls, "").split():
        member = getattr(cls, name)
        call = signature(member) if callable(member) else ""
        yield f"- `.{name}{call}`: {' '.join(member.__doc__.split())}"


def page():
    lines = ["# API reference", "Made from the docstrings by `python docs/write_api.py`."]
    for prefix, module in MODULES.items():
        lines.append(f"## {prefix}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            if not callable(thing := getattr(module, name)):
                continue
            lines.append(f"### {prefix}.{name}")
            is_result = inspect.isclass(thing) and not issubclass(thing, SETTINGS)
            lines += [] if is_result else [f"`{name}{signature(thing)}`"]
            lines += [markdown(thing), "\n".join(members(thing)) if is_result else ""]
    return "\n\n".join(filter(None, lines)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
