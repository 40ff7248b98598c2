"""A CSV log's header and rows. Rows are numbered as a spreadsheet numbers them."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.logs.cells import Column, check_decimal_marks, is_number
from orcaid_jax.logs.columns import Columns, check_shape, folded, roles

_DELIMITERS = ",", ";", "\t", "|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 100_000
_TITLE_ROWS = 100
_CHUNK_CELLS = 200_000

Row = tuple[int, list[str]]


def read_csv(
    path: Path, actions: list[str], exclude: list[str], discrete: bool
) -> tuple[Columns, Columns]:
    import clevercsv  # slow to import

    if not actions:
        raise OrcaidError("say which of its columns are the actions, as in --actions torque")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            sample = "".join(file.readlines(_SAMPLE_CHARACTERS)[:_SAMPLE_LINES])
            dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
            delimiter = (dialect and dialect.delimiter) or " "
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            rows = (row for row in enumerate(reader, 1) if "".join(row[1]).strip())
            return _table(rows, delimiter, actions, exclude, discrete)
    except (UnicodeDecodeError, clevercsv.Error) as error:  # the second is for a zero byte
        raise OrcaidError("it is not UTF-8 text; save it as CSV UTF-8, or as .npz") from error
    except csv.Error as error:
        raise OrcaidError(f"line {reader.line_num} is not valid CSV ({error})") from error


def _table(
    rows: Iterator[Row], delimiter: str, actions: list[str], exclude: list[str], discrete: bool
) -> tuple[Columns, Columns]:
    header, rows = _header(rows, actions)
    named = [place for place, name in enumerate(header) if name]
    features, chosen = roles([header[place] for place in named], actions, exclude)
    numeric = [] if discrete and len(chosen) == 1 else chosen  # one choice may be a word
    columns = {named[i]: Column(header[named[i]], numeric=i in numeric) for i in features + chosen}
    count = 0
    while chunk := list(itertools.islice(rows, _CHUNK_CELLS // len(header) + 1)):
        check_shape(count := count + len(chunk), len(columns))
        _check_length(chunk, header)
        numbers, cells = zip(*chunk, strict=True)
        by_place = list(itertools.zip_longest(*cells, fillvalue=""))
        _check_unnamed(numbers, by_place, header)
        for place, column in columns.items():
            column.extend(numbers, by_place[place])
    if not count:
        raise OrcaidError("it has no rows under its header")
    check_decimal_marks(list(columns.values()), delimiter)
    finish = Column.finish if numeric else Column.as_choices
    return (
        {name: values for i in features for name, values in columns[named[i]].finish().items()},
        {name: values for i in chosen for name, values in finish(columns[named[i]]).items()},
    )


def _header(rows: Iterator[Row], actions: list[str]) -> tuple[list[str], Iterator[Row]]:
    """Of the rows that are not numbers, the first of the widest that name the actions."""
    top, wanted = list(itertools.islice(rows, _TITLE_ROWS)), set(map(folded, actions))
    if not top:
        raise OrcaidError("it is empty")
    candidates = {}
    for i, (_, cells) in enumerate(top):
        names = [" ".join(cell.split()) for cell in cells]
        # NumPy writes its header as a comment.
        names = names[1:] if names[0] == "#" and len(names) > len(top[-1][1]) else names
        names[0] = names[0].removeprefix("#").strip() or names[0]
        while names and not names[-1]:
            names.pop()
        filled = list(filter(None, names))
        numbered = i == 0 and filled == list(map(str, range(len(filled))))  # as pandas numbers them
        if numbered or not all(map(is_number, filled)):
            candidates[i] = names
    if not candidates:
        raise OrcaidError("it has no header; add a first row that names the columns")

    def merit(i: int) -> tuple[bool, int]:
        names = candidates[i]
        return len(names) > 1 and wanted <= set(map(folded, names)), len(names)

    best = max(candidates, key=merit)
    return candidates[best], itertools.chain(top[best + 1 :], rows)


def _check_length(chunk: list[Row], header: list[str]) -> None:
    """Even if the last column is excluded: the cell that is absent may be any."""
    for number, cells in chunk:
        if len(cells) < len(header):
            raise OrcaidError(
                f"row {number}, column {header[len(cells)]!r}: the value is missing, since the row "
                f"has {len(cells)} of {len(header)} cells; fill it in, or remove the row"
            )


def _check_unnamed(
    numbers: tuple[int, ...], by_place: list[tuple[str, ...]], header: list[str]
) -> None:
    """A first column with no name holds the row labels of pandas or R. Others must be empty."""
    for place, cells in enumerate(by_place[1:], 1):
        if not (place < len(header) and header[place]) and "".join(cells).strip():
            number, cell = next(
                pair for pair in zip(numbers, cells, strict=True) if pair[1].strip()
            )
            raise OrcaidError(
                f"row {number} has {cell!r} in column {place + 1}, which has no name in the "
                "header; name it, or with decimal commas, put semicolons between cells"
            )
