"""From the text in a CSV column to numbers. Nothing is guessed: a doubt is an error."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.logs.columns import Columns, folded

_MAX_CATEGORIES = 64
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "?"}
_TRUTH = {"false": 0, "true": 1}
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass
class Column:
    """It holds numbers or categories, as its first cell does."""

    name: str
    numeric: bool  # True from the start if it must
    chunks: list[np.ndarray] = field(default_factory=list)
    categories: dict[str, str] = field(default_factory=dict)  # folded, and as first spelled
    # For a point and a comma: the place of the first cell with one, and whether any such cell
    # could not be a whole number in groups of thousands.
    marked: dict[str, str] = field(default_factory=dict)
    surely_decimal: bool = False
    first: str = ""

    def extend(self, rows: Sequence[int], cells: Sequence[str]) -> None:
        if not self.chunks:
            self.first = self._at(rows[0], cells[0])
            self.numeric |= is_number(cells[0]) or cells[0].strip().lower() in _MISSING
        read = self._numbers if self.numeric else self._codes
        self.chunks.append(read(rows, cells))

    def finish(self) -> Columns:
        """Categories become one feature each, and true and false one for both."""
        values = np.concatenate(self.chunks)
        if self.numeric:
            return {self.name: values}
        if self.categories.keys() <= _TRUTH.keys():
            truth = np.array([_TRUTH[key] for key in self.categories], np.float32)
            return {self.name: truth[values]}
        if len(self.categories) > len(values) / 2:
            raise self._no_category()
        codes = sorted((key, code) for code, key in enumerate(self.categories))
        return {
            f"{self.name}={self.categories[key]}": (values == code).astype(np.float32)
            for key, code in codes
        }

    def as_choices(self) -> Columns:
        """For a discrete action: its words as they are, or its indices."""
        if self.categories.keys() <= _TRUTH.keys():
            return self.finish()
        return {self.name: np.array([*self.categories.values()])[np.concatenate(self.chunks)]}

    def _numbers(self, rows: Sequence[int], cells: Sequence[str]) -> np.ndarray:
        text = "\0".join(cells)
        for mark in ".,":
            if mark in text and not (mark in self.marked and self.surely_decimal):
                found = [(row, cell) for row, cell in zip(rows, cells, strict=True) if mark in cell]
                self.marked.setdefault(mark, self._at(*found[0]))
                self.surely_decimal |= any(not _THOUSANDS.fullmatch(c.strip()) for _, c in found)
        try:
            with np.errstate(over="ignore"):
                values = np.array(_with_points(text).split("\0"), np.float32)
        except ValueError:
            values = np.empty(0, np.float32)
        if len(values) != len(cells) or not np.isfinite(values).all():
            for row, cell in zip(rows, cells, strict=True):
                self._check_present(row, cell)
                if not is_number(cell):
                    raise OrcaidError(f"{self._at(row, cell)} is not a number; correct it")
                if not abs(float(_with_points(cell))) <= np.finfo(np.float32).max.item():
                    raise OrcaidError(f"{self._at(row, cell)} is not a finite float32 number")
        return values

    def _codes(self, rows: Sequence[int], cells: Sequence[str]) -> np.ndarray:
        codes = {}
        for cell in dict.fromkeys(cells):
            if (key := folded(cell)) not in self.categories:
                self._check_present(rows[cells.index(cell)], cell)
                if is_number(cell):
                    raise OrcaidError(f"{self.first} is not a number, as others there are")
                if len(self.categories) == _MAX_CATEGORIES:
                    raise self._no_category()
                self.categories[key] = _spelling(cell)
            if key not in _TRUTH and _spelling(cell) != self.categories[key]:
                raise OrcaidError(
                    f"{self._at(rows[cells.index(cell)], cell)} may or may not be the category "
                    f"{self.categories[key]!r}; spell them the same, or more differently"
                )
            codes[cell] = list(self.categories).index(key)
        return np.array([codes[cell] for cell in cells], np.uint8)

    def _check_present(self, row: int, cell: str) -> None:
        if cell.strip().lower() in _MISSING:
            raise OrcaidError(
                f"row {row}, column {self.name!r}: the value is missing; fill it in, remove the "
                "row, or exclude the column"
            )

    def _no_category(self) -> OrcaidError:
        return OrcaidError(
            f"{self.first} is not a number, and the column has too many different values to be "
            "categories; write plain numbers there, or leave it out with --exclude"
        )

    def _at(self, row: int, cell: str) -> str:
        return f"row {row}, column {self.name!r}: {cell[:40]!r}"


def is_number(cell: str) -> bool:
    try:
        float(_with_points(cell))
    except ValueError:
        return False
    return True


def check_decimal_marks(columns: Sequence[Column], delimiter: str) -> None:
    """A point or a comma was read as a decimal mark. Refuse if it might group thousands."""
    marked = {mark: place for column in columns[::-1] for mark, place in column.marked.items()}
    advice = "save the numbers with one decimal mark and no thousands separator"
    if len(marked) > 1:
        raise OrcaidError(f"{marked['.']} has a point, and {marked[',']} a comma; {advice}")
    doubtful = marked.get(",") or (delimiter == ";" and marked.get("."))
    if doubtful and not any(column.surely_decimal for column in columns):
        raise OrcaidError(f"{doubtful} could be a decimal or thousands; {advice}")


def _spelling(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _with_points(text: str) -> str:
    return text.replace(",", ".").replace("\u2212", "-")
