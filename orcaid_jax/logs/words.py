"""Discrete actions that are written as words, and slips in their spelling."""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from orcaid_jax.core.errors import OrcaidError


def check_words(
    words: np.ndarray,
    action_names: Sequence[str] | None = None,
    place: Callable[[int], str] = "row {} (from 0)".format,
) -> None:
    """Refuse a rare word that is nearly a common one, unless `action_names` lists it."""
    listed = np.ravel(words).tolist()
    counts = Counter(listed)
    for word, count in counts.items():
        common = [other for other in counts if counts[other] >= 20 * count]
        near = difflib.get_close_matches(word, common, 1, 0.8)
        if near and count < 5 and word not in (action_names or ()):
            raise OrcaidError(
                f"{place(listed.index(word))}: {word!r} may be a slip for {near[0]!r}; correct it, "
                "or list all the actions with --action-names"
            )
