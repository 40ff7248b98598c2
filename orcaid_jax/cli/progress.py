"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm


def prints_aside() -> contextlib.AbstractContextManager:
    """What a user's teacher or simulator prints must not mix with the results."""
    return contextlib.redirect_stdout(sys.stderr)


@contextlib.contextmanager
def progress_bar(
    doing: str, unit: str, starting: str = "compiling"
) -> Iterator[Callable[[int, int], None]]:
    # No estimate of the time left: the first step compiles, and would skew it.
    layout = f"{{desc}} |{{bar:30}}| {unit} {{n_fmt}} of {{total_fmt}}, {{elapsed}}"
    with prints_aside(), tqdm(desc=starting, leave=False, bar_format=layout) as bar:

        def progress(done: int, total: int) -> None:
            bar.desc, bar.total = doing if done else starting, total
            bar.update(done - bar.n)
            bar.refresh()

        yield progress
