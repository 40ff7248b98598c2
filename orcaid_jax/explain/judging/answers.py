"""The file that keeps finished answers, so that none is paid for twice."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from orcaid_jax.core.atomic import check_writable, write_bytes
from orcaid_jax.core.files import PathLike
from orcaid_jax.explain.judging.rubric import Reply
from orcaid_jax.storage.documents import read

FORMAT, VERSION = "orcaid-answers", 1


class Question(BaseModel, frozen=True):
    """All that makes an answer reusable. If `swapped`, the second surrogate was case A."""

    model: str
    sha256: str  # of the endpoint and the prompt
    swapped: bool
    repeat: int

    @classmethod
    def of(cls, endpoint: str, model: str, prompt: str, swapped: bool, repeat: int) -> "Question":
        digest = hashlib.sha256(f"{endpoint.rstrip('/')} {prompt}".encode()).hexdigest()
        return cls(model=model, sha256=digest, swapped=swapped, repeat=repeat)


class Answer(BaseModel):
    question: Question
    reply: Reply


class _File(BaseModel):
    format: str
    version: Literal[1]
    answers: list[Answer]


def kept(path: PathLike) -> list[Answer]:
    if not check_writable(path).exists():
        return []
    return read(path, {FORMAT: (VERSION, _File.model_validate)}, "answers").answers


def keep(path: PathLike, answer: Answer) -> None:
    """It reads the file again, in case another comparison has added to it meanwhile."""
    file = _File(format=FORMAT, version=1, answers=[*kept(Path(path)), answer])
    write_bytes(path, (json.dumps(file.model_dump(), indent=1) + "\n").encode())
