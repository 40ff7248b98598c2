"""Rows of text under a header, from CSV or Excel. They are numbered as a spreadsheet does it."""

import array
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.logs.cells import MISSING, TEXT, is_number
from orcaid_jax.logs.columns import check_shape, folded

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_NOT_TEXT = "it is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8"
TITLE_ROWS, _UNIT_ROWS, _CHUNK_CELLS = 100, 3, 200_000
_COMMENT_OR_JSON = re.compile(r'#[^,;\t|]|\{|\s*"[^"]*" ?:')

Row = tuple[int, Sequence[str]]


def read_csv(data: bytes, actions: list[str]) -> tuple[list[pd.Series], str]:
    """The columns, and the delimiter."""
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if not found["encoding"]:
        raise OrcaidError(_NOT_TEXT)
    file = io.TextIOWrapper(io.BytesIO(data), found["encoding"], newline="")
    try:
        top = list(itertools.islice(file, 2 * TITLE_ROWS))
        sample = "".join(itertools.filterfalse(_COMMENT_OR_JSON.match, top))[:100_000]
        dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
        delimiter = (dialect and dialect.delimiter) or " "
        top = [line.replace('"', "") if _COMMENT_OR_JSON.match(line) else line for line in top]
        lines = itertools.chain(top, file)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return read_rows(reader, actions), delimiter
    except (UnicodeError, clevercsv.Error) as error:  # the second is for a zero byte
        raise OrcaidError(_NOT_TEXT) from error
    except csv.Error as error:
        raise OrcaidError(f"line {reader.line_num} is not valid CSV ({error})") from error


def read_rows(lines: Iterable[Sequence[str]], actions: list[str]) -> list[pd.Series]:
    rows: Iterator[Row] = (row for row in enumerate(lines, 1) if "".join(row[1]).strip())
    top = list(itertools.islice(rows, TITLE_ROWS))
    place, header = _header(top, actions)
    rows = (row for row in itertools.chain(top[place + 1 :], rows) if not _is_comment(row[1]))
    top = list(itertools.islice(rows, TITLE_ROWS))
    rows = itertools.chain(top[_unit_rows(top) :], rows)
    # A first column with no name holds the row labels of pandas or R.
    unnamed = [i for i, name in enumerate(header) if i and not name]
    numbers = array.array("q")
    columns: list[list[pa.Array]] = [[] for _ in header]
    while chunk := dict(itertools.islice(rows, _CHUNK_CELLS // len(header) + 1)):
        for number, cells in chunk.items():
            if unnamed or len(cells) != len(header):
                _check_cells(number, cells, header, unnamed)
        numbers.extend(chunk)
        check_shape(len(numbers), len(header))
        for column, cells in zip(columns, zip(*chunk.values(), strict=False), strict=False):
            column.append(pa.array(cells, pa.large_string()))
    index = pd.Index(np.asarray(numbers), name="row {}")
    texts = (pa.chunked_array(column, pa.large_string()) for column in columns)
    return [pd.Series(t, index, TEXT, name) for t, name in zip(texts, header, strict=True) if name]


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0][:2] in ("#", "# ") and not any(map(is_number, cells[1:]))


def _check_cells(number: int, cells: Sequence[str], header: list[str], unnamed: list[int]) -> None:
    if len(cells) < len(header):  # even if the last column is excluded: any may be the absent one
        raise OrcaidError(
            f"row {number}, column {header[len(cells)]!r}: the value is missing, since the row "
            f"has {len(cells)} of {len(header)} cells; fill it in, or remove the row"
        )
    for i in (*unnamed, *range(len(header), len(cells))):
        if cells[i].strip():
            raise OrcaidError(
                f"row {number} has {cells[i]!r} in column {i + 1}, which has no name in the "
                "header; name it, or with decimal commas, put semicolons between cells"
            )


def _header(top: list[Row], actions: list[str]) -> tuple[int, list[str]]:
    """Of the rows that are not numbers, the first of the widest that name the actions."""
    candidates = {}
    for i, (_, cells) in enumerate(top):
        names = [" ".join(cell.split()) for cell in cells]
        # NumPy writes its header as a comment.
        names = names[1:] if names[0] == "#" and len(names) > len(top[-1][1]) else names
        filled = list(filter(None, names))
        numbered = i == 0 and filled == list(map(str, range(len(filled))))  # as pandas numbers them
        if filled and (numbered or not all(map(is_number, filled))):
            names[0] = names[0].removeprefix("#").strip() or names[0]
            candidates[i] = names[: max(j for j, name in enumerate(names) if name) + 1]
    if not candidates:
        raise OrcaidError(
            "it has no header; add a first row that names the columns" if top else "it is empty"
        )

    def merit(i: int) -> tuple[bool, bool, int]:
        names = candidates[i]
        named = len(names) > 1 and set(map(folded, actions)) <= set(map(folded, names))
        return named, not top[i][1][0].startswith(("#", "{")), len(names)

    best = max(candidates, key=merit)
    return best, candidates[best]


def _unit_rows(top: list[Row]) -> int:
    """How many rows come before the numbers, if they share no word with the rows below."""
    rows = [cells for _, cells in top]
    count = next((i for i, cells in enumerate(rows) if any(map(is_number, cells))), 0)
    data = {cell.strip().lower() for cells in rows[count:] for cell in cells} | MISSING
    units = {cell.strip().lower() for cells in rows[:count] for cell in cells} - {"", "-"}
    return count if count <= _UNIT_ROWS and data.isdisjoint(units) else 0
