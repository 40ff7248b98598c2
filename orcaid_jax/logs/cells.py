"""From a column's cells to numbers. Nothing is guessed: a doubt is an error.

A column is a Series whose index numbers the rows. The index's name words a row, as in "row {}".
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.logs.columns import Columns, folded
from orcaid_jax.logs.words import check_words

TEXT = "string[pyarrow]"
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "?"}
_MAX_CATEGORIES = 64
_FILL = "is missing; fill it in, remove the row, or exclude the column"
_NO_WEIGHT = "is not a weight; write a number, 0 or more"
_NUMBER = "[-+\u2212]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
_THOUSANDS = "[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_UNIT = r"[$€£¥]?#|#\s*[%‰°℃℉$€£¥µμΩA-Za-z].*"  # where "#" stands for the number
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = (
    r"(?i)\d-\d\d?-\d|\d/\d\d?/\d|\d\.\d\d?\.\d|\d:\d\d"
    r"|^(?:19|20)\d\d(?:[-/]\d\d?$|-?[wq]\d|年|\d{4}[t_ -]\d{4})"
    rf"|^\d\d?/\d{{4}}$|\b{_MONTH}(?:\.|uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[- ]\d"
    rf"|\d[- ]?{_MONTH}\b|^\d\d?[-. ]+[^\d\s]{{3,9}}[- ]\d{{4}}"
)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell.strip()))


def is_date(column: pd.Series) -> bool:
    """Whether it holds dates or times of day, as such or as text."""
    top = column.iloc[:100].dropna()
    if column.dtype.kind in "fiubm" or 2 * top.astype(TEXT).str.contains(_DATE).sum() <= len(top):
        return False
    text = column.astype(TEXT).fillna("")
    known = text.str.contains(_DATE) | text.str.strip().str.lower().isin(MISSING)
    refuse(column, ~known, "is not a date, as others there are; correct it, or remove the row")
    return True


def parse(columns: dict[int, pd.Series], delimiter: str, words: str | None) -> None:
    """Replace each column with float64, or else tidy text. The one named `words` keeps units."""
    marks: dict[str, str] = {}  # for a point and a comma, the first cell that has one
    surely_decimal = False
    for place, column in columns.items():
        if column.dtype.kind not in "fiubm":
            column = _tidy(column, units=column.name != words)
        if column.dtype.kind not in "fiubm" and is_number(column.iloc[0]):
            for mark in ".,":
                if len(marked := column[column.str.contains(mark, regex=False)]):
                    marks.setdefault(mark, _at(marked, 0))
                    surely_decimal = surely_decimal or not marked.str.fullmatch(_THOUSANDS).all()
            column = column.str.replace(",", ".").str.replace("\u2212", "-")
            column = column.astype("float64[pyarrow]")
        columns[place] = _finite(column) if column.dtype.kind in "fiubm" else column
    advice = "save the numbers with one decimal mark and no thousands separator"
    if len(marks) > 1:
        raise OrcaidError(f"{marks['.']} has a point, and {marks[',']} a comma; {advice}")
    if (doubtful := marks.get(",") or (delimiter == ";" and marks.get("."))) and not surely_decimal:
        raise OrcaidError(f"{doubtful} could be a decimal or thousands; {advice}")


def features(column: pd.Series) -> Columns:
    """Numbers are one feature, and categories one each."""
    if column.dtype.kind == "f":
        return {str(column.name): column.to_numpy()}
    values = _categories(column)
    if len(values) > min(_MAX_CATEGORIES, len(column) / 2):
        raise OrcaidError(
            f"{_at(column, 0)} is not a number, and the column has too many different values to "
            "be categories; write plain numbers there, or leave it out with --exclude"
        )
    return {f"{column.name}={value}": (column == value).to_numpy(bool) for value in values}


def action(column: pd.Series, choice: bool, names: Sequence[str] | None) -> np.ndarray:
    """Numbers, or for a discrete choice also words, which must be among any names."""
    if column.dtype.kind == "f":
        return column.to_numpy()
    refuse(column, np.array([not choice]), "is not a number; for words, use --discrete")
    if names is None:
        _categories(column)
    check_words(column.to_numpy(object), names, lambda position: _row(column, position))
    return column.to_numpy(str)


def weights(column: pd.Series, delimiter: str) -> np.ndarray:
    parse(parsed := {0: column}, delimiter, None)
    refuse(column, parsed[0] < 0 if parsed[0].dtype.kind == "f" else np.True_, _NO_WEIGHT)
    return parsed[0].to_numpy()


def _categories(column: pd.Series) -> list[str]:
    spellings: dict[str, str] = {}
    for value in column.unique():
        if (first := spellings.setdefault(folded(value), value)) != value:
            advice = "spell them the same, or more differently"
            refuse(column, column == value, f"may or may not be the category {first!r}; {advice}")
    return [spellings[key] for key in sorted(spellings)]


def refuse(column: pd.Series, wrong: Any, cause: str) -> None:
    """Raise an error for the first cell that is wrong, if any."""
    if wrong.any():
        raise OrcaidError(f"{_at(column, int(np.argmax(wrong)))} {cause}")


def _finite(column: pd.Series) -> pd.Series:
    numbers = column.dt.total_seconds() if column.dtype.kind == "m" else column
    values = numbers.to_numpy(float, na_value=np.nan)
    refuse(column, np.isnan(values), _FILL)
    refuse(column, np.abs(values) > np.finfo(np.float32).max, "is not a finite float32 number")
    return pd.Series(values, column.index, name=column.name, copy=False)


def _tidy(column: pd.Series, units: bool) -> pd.Series:
    """Text that is all numbers, without their unit; or all words; or else true and false."""
    text = column.astype(TEXT).fillna("").str.strip()
    if (numbers := text.str.fullmatch(_NUMBER)).all():
        return text
    lower = text.str.lower()
    refuse(text.mask(lower.isin(MISSING)), lower.isin(MISSING), _FILL)
    if numbers.any() or lower.isin(["inf", "-inf"]).any():
        advice = "write a plain number, with no unit or thousands separator"
        refuse(text, ~numbers, f"is not a number; {advice}")
    if lower.isin(["true", "false"]).all():
        return (lower == "true").astype(bool)
    grouped = text.str.match("[-+]?[0-9]{1,3}[ '\u00a0\u202f][0-9]{3}")
    refuse(text, grouped & units, "is not a number; write it with no thousands separator")
    if units and text.str.match("[^A-Za-z0-9]{0,2}[0-9]").all():
        forms = text.str.replace(_NUMBER, "#", n=1, regex=True).str.replace(" ", "")
        if forms.nunique() == 1 and re.fullmatch(_UNIT, forms.iloc[0]):
            return text.str.extract(f"({_NUMBER})", expand=False)
        if text.nunique() > 2 * forms.nunique():  # unlike 1st, 2nd, 3rd
            odd = (forms != forms.iloc[0]) | (forms.nunique() == 1)
            cause = "has an unclear unit, or not that of the first row; write plain numbers"
            refuse(text, odd, cause)
    return text.map(
        {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in text.unique()}
    ).astype(TEXT)


def _row(column: pd.Series, position: int) -> str:
    return column.index.name.format(column.index[position])


def _at(column: pd.Series, position: int) -> str:
    cell = column.iloc[position]
    shown = "the value" if pd.isna(cell) else repr(str(cell)[:40])
    return f"{_row(column, position)}, column {column.name!r}: {shown}"
