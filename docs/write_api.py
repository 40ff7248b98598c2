"""Write api.md from the docstrings of the public names.

python docs/write_api.py
"""

import enum
import inspect
import re
import textwrap
from pathlib import Path

import orcaid_jax as ox

PAGE = Path(__file__).with_name("api.md")
MODULES = "ox", "ox.envs", "ox.kernels", "ox.teachers", "ox.verify"
HEADER = """# API reference

Made from the docstrings by `python docs/write_api.py`. The examples assume `jax`, `jnp`, `np`
and `orcaid_jax as ox`. In shapes, N counts rows, F features, A actions and E episodes."""
# Users build these, and those that have an example. All other classes are results.
BUILT = ox.FitRequest, ox.Plan, ox.RolloutRequest


def public_names():
    """Each function and class, with its module's name and its own."""
    for prefix in MODULES:
        module = getattr(ox, prefix.partition(".")[2], ox)
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            if callable(thing := getattr(module, name)):
                yield prefix, name, thing


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    text = str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return re.sub(r"<(?:built-in )?function ([\w.]+)[^>]*>", r"\1", text)


def markdown(thing):
    """The text, in which each section of Google's style becomes a list, and the example."""
    text, _, example = inspect.cleandoc(thing.__doc__).partition("\n\nExample:\n")
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(r"^(Args|Attributes|Returns|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
    text = re.sub(r"^    ([\w*]+):", r"- `\1`:", text, flags=re.MULTILINE)
    text = re.sub(r"^    ", "", text, flags=re.MULTILINE)
    return text, example and f"```pycon\n{textwrap.dedent(example)}\n```"


def members(cls):
    """Its documented methods and properties, but for those that a public base class lists."""
    public = [thing for _, _, thing in public_names()]
    bases = [base for base in cls.__mro__[1:] if base in public]
    ours = [base for base in cls.__mro__ if base.__module__.startswith("orcaid_jax")]
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        member = inspect.getattr_static(cls, name)
        hidden = name.startswith("_") and name != "__call__"
        if hidden or any(name in dir(base) for base in bases):
            continue
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        if (is_method or isinstance(member, property)) and member.__doc__:
            call = signature(getattr(cls, name)) if is_method else ""
            summary = " ".join(member.__doc__.partition("Example:")[0].split())
            yield f"- `.{name}{call}`: {summary}"
    if bases and not issubclass(cls, enum.Enum):
        yield f"- All members of `{bases[0].__name__}`."


def page():
    lines = [HEADER]
    for prefix, name, thing in public_names():
        if (title := f"## {prefix}") not in lines:
            lines.append(title)
        text, example = markdown(thing)
        is_class = inspect.isclass(thing)
        built = not is_class or ((example or thing in BUILT) and not inspect.isabstract(thing))
        listed = "\n".join(members(thing)) if is_class else ""
        lines += [f"### {prefix}.{name}", f"`{name}{signature(thing)}`" if built else "", text]
        lines += [listed and f"Members:\n\n{listed}", example]
    return "\n\n".join(filter(None, lines)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
