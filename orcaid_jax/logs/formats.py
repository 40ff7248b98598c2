"""A log's columns, from a file of any format that is read."""

import bz2
import gzip
import itertools
import lzma
import re
import warnings
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.core.files import archive, check_size, npz_arrays
from orcaid_jax.logs.arrays import Table, from_arrays
from orcaid_jax.logs.columns import MAX_BYTES, Request, check_shape, folded
from orcaid_jax.logs.frames import from_frame, stacked
from orcaid_jax.logs.sheets import TITLE_ROWS, read_csv, read_rows

_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_COLUMNAR = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "feather"}
# How files of other formats begin.
_UNREAD = {
    rb"\x89HDF": "an HDF5 file",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"\x93NUMPY": "a single NumPy array",
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    rb"(?s)PK.{28}mimetype": "an OpenDocument file",
    rb"PK\x03\x04": "a ZIP archive",
    rb"(?s).{257}ustar": "a tar archive",
    rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": "compressed with 7-Zip, RAR or Zstandard",
    rb"PAR1\x15": "a Parquet file that was compressed again",
    rb"SQLite format": "an SQLite database",
    rb"#ROSBAG|\x89MCAP": "a ROS recording",
    rb"TDSm": "a LabVIEW TDMS file",
    rb"MDF     ": "an MDF measurement file",
    rb"(?s).{24}.{0,8}brain\.Event": "a TensorBoard event file",
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "XML or HTML",
    rb"(?s)(\xef\xbb\xbf)?\s*(\{|\[\s*[\[{])(.*\n\s*[\[\]{}])?[^\n]*\s*\Z": "JSON",
}


def read_file(path: Path, request: Request) -> Table:
    if path.is_dir():
        if not (parts := sorted(path.glob("data-*.arrow"))):
            raise OrcaidError("it is a folder, and holds no rollouts of the imitation library")
        batches = (batch for part in parts for batch in pa.ipc.open_stream(str(part)))
        return _from_arrow(batches, request)
    check_size(path.stat().st_size, MAX_BYTES)
    with path.open("rb") as file:
        start = file.read(8)
    if path.suffix.lower() == ".npz" and start[:1] != b"\x80":
        with npz_arrays(path, MAX_BYTES) as arrays:
            return from_arrays(arrays, request)
    if kind := _COLUMNAR.get(start[:5]) or _COLUMNAR.get(start):
        return _from_arrow(_batches(path, kind), request)
    actions, exclude, *_ = request
    if start.startswith(b"PK\x03\x04") and (columns := _read_workbook(path, actions)) is not None:
        return Table(columns, actions, exclude)
    data = _unpacked(path, start)
    if kind := next((kind for begins, kind in _UNREAD.items() if re.match(begins, data)), None):
        raise OrcaidError(f"it is {kind}; save the table as CSV, .xlsx, .parquet or .npz")
    columns, delimiter = read_csv(data, actions)
    return Table(columns, actions, exclude, delimiter)


def _unpacked(path: Path, start: bytes) -> bytes:
    opener = next((each for begins, each in _COMPRESSED.items() if start.startswith(begins)), None)
    if opener is None:
        return path.read_bytes()
    damaged = "it is cut short or damaged ({cause}); save it again"
    with refusing(damaged, EOFError, zlib.error, lzma.LZMAError), opener(path) as file:
        check_size(file.seek(MAX_BYTES + 1), MAX_BYTES)  # seeking unpacks, but keeps nothing
        file.seek(0)
        return file.read()


def _read_workbook(path: Path, actions: list[str]) -> list[pd.Series] | None:
    """The first sheet that names the actions. None if the archive is no workbook."""
    import openpyxl  # slow to import

    def names_actions(sheet: Any) -> bool:
        sheet.reset_dimensions()  # some programs write them wrongly
        top = itertools.islice(sheet.values, TITLE_ROWS)
        return any(set(map(folded, actions)) <= {folded(str(c)) for c in row} for row in top)

    damaged = "it is a damaged workbook ({cause}); save it again"
    with (
        archive(path, "ZIP or .xlsx", MAX_BYTES) as opened,
        path.open("rb") as file,
        warnings.catch_warnings(),
        refusing(damaged, LookupError, SyntaxError, TypeError, ValueError),
    ):
        if "xl/workbook.xml" not in opened.namelist():
            return None
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        sheet = next(filter(names_actions, sheets), sheets[0])
        # Excel leaves out the empty cells at a row's end.
        width = max(map(len, itertools.islice(sheet.values, TITLE_ROWS)), default=0)
        rows = ([*row, *[None] * (width - len(row))] for row in sheet.values)
        return read_rows((["" if c is None else str(c) for c in row] for row in rows), actions)


def _batches(path: Path, kind: str) -> Iterable[pa.RecordBatch]:
    yield from pa.dataset.dataset(path, format=kind).to_batches(batch_size=4096)


def _from_arrow(batches: Iterable[pa.RecordBatch], request: Request) -> Table:
    read, rows, size = [], 0, 0
    damaged = "it is not a whole Parquet or Arrow file ({cause}); save it again"
    with refusing(damaged, pa.ArrowException):
        for batch in batches:
            check_shape(rows := rows + batch.num_rows, batch.num_columns)
            check_size(size := size + batch.nbytes, MAX_BYTES)
            read.append(batch)
        frame = pa.Table.from_batches(read).to_pandas() if rows else pd.DataFrame()
    if {"obs", "acts", "terminal"} <= set(frame) and np.ndim(frame["acts"].iloc[0]):
        # The imitation library has one row for each episode, which ends with one more observation.
        obs = stacked("obs", [row for episode in frame["obs"] for row in episode[:-1]])
        acts = stacked("acts", [row for episode in frame["acts"] for row in episode])
        return from_arrays({"obs": obs, "acts": acts}, request)
    return from_frame(frame, request.actions, request.exclude)
