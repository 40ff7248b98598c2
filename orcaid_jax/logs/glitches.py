"""Lone wild cells, such as a 99999, which must not decide what a whole column is taken for."""

import numpy as np
from jaxtyping import Shaped

# At most so many cells, this many times farther from the median than all the others.
_MOST, _GAP = 5, 5


def without_glitches(table: Shaped[np.ndarray, "N D"]) -> Shaped[np.ndarray, "N D"]:
    """Each takes the value of the row before. A table that has none is not copied."""
    most, mended = min(_MOST, len(table) // 10), table
    for i, column in enumerate(table.T if most and table.dtype.kind == "f" else ()):
        distance = np.abs(column - np.median(column[:: len(column) // 1000 + 1]))
        farthest = np.sort(np.partition(distance, -most - 1)[-most - 1 :])
        edges = farthest[:-1][(farthest[1:] > _GAP * farthest[:-1]) & (farthest[:-1] > 0)]
        if len(edges):
            wild, sound = np.flatnonzero(distance > edges[0]), np.flatnonzero(distance <= edges[0])
            mended = table.copy("F") if mended is table else mended
            mended[wild, i] = column[sound[np.searchsorted(sound, wild).clip(1) - 1]]
    return mended
