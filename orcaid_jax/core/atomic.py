"""Writing a file so that a failure or an interrupt leaves the old one whole."""

import os
import shutil
import uuid
from pathlib import Path

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike


def check_writable(path: PathLike) -> Path:
    """The file that `path` names, or an error if it cannot be written. Call it before long work.

    Example:
        >>> ox.check_writable("rules.json").name
        'rules.json'
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OrcaidError(f"cannot write {path}: it is a folder or a device, not a file")
    if not target.parent.is_dir():
        raise OrcaidError(f"cannot write {path}: there is no folder {target.parent}")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise OrcaidError(f"cannot write {path}: permission denied")
    return target


def write_bytes(path: PathLike, content: bytes) -> None:
    target = check_writable(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # such as a full disk
        raise OrcaidError(f"cannot write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)
