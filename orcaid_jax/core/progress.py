"""How long calls report their progress."""

from collections.abc import Callable

Progress = Callable[[int, int], object]  # gets (done, total)


def ignore_progress(done: int, total: int) -> None:
    pass
