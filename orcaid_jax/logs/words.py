"""Discrete actions that are written as words, and slips in their spelling."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.spec import MAX_WIDTH, choices
from orcaid_jax.logs.columns import folded

_RARE, _TIMES_RARER = 10, 5
_PUNCTUATION = ".,;:!?*_`'\""


def check_words(
    words: np.ndarray,
    action_names: Sequence[str] | None = None,
    place: Callable[[int], str] = "row {} (from 0)".format,
) -> None:
    """Refuse a word that `action_names` lacks, or without them, a rare slip for a common word."""
    listed = np.ravel(words).tolist()
    counts = Counter(listed)
    if len(counts) > MAX_WIDTH:
        raise OrcaidError(f"there must be 1 to {MAX_WIDTH} actions, not {len(counts)}")
    for word, count in counts.items():
        if action_names is not None and word not in action_names:
            cause = f"the action {word!r} is not among action_names; {choices(action_names)}"
            raise OrcaidError(f"{place(listed.index(word))}: {cause}")
        for common, often in counts.items() if action_names is None and count < _RARE else ():
            if often >= _TIMES_RARER * count and _is_slip(folded(word), folded(common)):
                raise OrcaidError(
                    f"{place(listed.index(word))}: {word!r} may be a slip for {common!r}; "
                    "correct it, or list all the actions with --action-names"
                )


def _is_slip(word: str, common: str) -> bool:
    """One character is added, lost, changed or moved, and it is no label as in gear2 or pump_b."""
    if word.strip(_PUNCTUATION) == common:
        return True
    labels = [re.findall(r"\d+|[-+]$|^[-+]|(?<![^\W\d_])[^\W\d_]$", w) for w in (word, common)]
    if word != common and all(labels) and labels[0] != labels[1]:
        return False
    if len(common) <= 2:  # "no" is no slip for "go", nor "ne" for "n"
        return len(common) == 2 and set(word) >= set(common) and len(word) <= 3
    first, second = ({w, *(w[:i] + w[i + 1 :] for i in range(len(w)))} for w in (word, common))
    return not first.isdisjoint(second)
