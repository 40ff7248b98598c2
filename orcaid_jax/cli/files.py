"""The files that a command reads and writes itself."""

import contextlib
import hashlib
import itertools
import shutil
from argparse import Namespace
from pathlib import Path

import orcaid_jax as ox

_INPUTS = "rules", "log", "teacher", "normalizer", "first", "second", "task", "checkpoint"
_NOT_OF_THE_RUN = "command", "episodes", "out", "plot"
_MAX_TEXT = 2**22


def check_outputs(options: Namespace) -> None:
    """Before any work: each output can be written, and is no other file of the command."""
    given = {name: path for name, path in vars(options).items() if isinstance(path, str)}
    files = [given[name] for name in _INPUTS if name in given]
    files += [f"{given['teacher']}.zip"] if "teacher" in given else []
    modules = (given[name].partition(":")[0] for name in ("teacher", "env") if name in given)
    files += [module.replace(".", "/") + ".py" for module in modules]
    for out in (given[name] for name in ("out", "plot") if name in given):
        target = ox.check_writable(out)
        for other in files:
            if Path(other).resolve() == target:
                raise ox.OrcaidError(f"writing {out} would destroy {other}; choose another file")
        files.append(out)
    if "plot" in given:
        ox.plot_format(options.plot)


def read_text(path: str) -> str:
    if Path(path).stat().st_size > _MAX_TEXT:
        raise ox.OrcaidError(f"cannot load {path}: it is larger than the limit of 4 MiB")
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise ox.OrcaidError(f"cannot load {path}: it is not UTF-8 text; save it so") from error


def unused(path: Path) -> str:
    """Unfinished rules replace no file."""
    others = (path.with_stem(f"{path.stem}-interrupted-{n}") for n in itertools.count(1))
    return str(next(each for each in itertools.chain([path], others) if not each.exists()))


def temporary_checkpoint(options: Namespace) -> Path:
    """This command's own folder within OUT.checkpoint, which other commands may be using too."""
    run = sorted(pair for pair in vars(options).items() if pair[0] not in _NOT_OF_THE_RUN)
    return Path(f"{options.out}.checkpoint") / hashlib.sha256(ascii(run).encode()).hexdigest()[:16]


def discard(checkpoint: Path) -> None:
    shutil.rmtree(checkpoint, ignore_errors=True)
    with contextlib.suppress(OSError):  # it holds something else
        checkpoint.parent.rmdir()
