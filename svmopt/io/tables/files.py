"""Read a user's data file as it is, or say which command-line option it needs."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse
from svmopt.errors import InputError, SvmoptError
from svmopt.io.tables.cells import TEXT, Cells, as_text, listed
from svmopt.io.tables.headers import Layout, check_decimal_mark, table

SAMPLES = {  # each with its task
    "breast_cancer": "classification",
    "diabetes": "regression",
    "digits": "classification",
    "iris": "classification",
    "wine": "classification",
}

_MOST_BYTES = 2_000_000_000  # once unpacked
_HEAD_LINES = 100  # the lines that decide a text file's format and separator
_CHUNK_CELLS = 500_000  # parsed at a time, since each is a Python string until its chunk is packed
_SVMLIGHT_LINE = re.compile(r"\s*[-+.,\deE]+(\s+(qid|\d+):[-+.\w]+)+\s*(#.*)?\s*")
_READ_ERRORS = (OSError, EOFError, ValueError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


class Svmlight(NamedTuple):
    """The sparse features and the labels of an svmlight file."""

    X: Sparse  # column k holds the file's index k, whether the file counts from 0 or from 1
    y: Array

    def features(self, first: int, count: int) -> Sparse:
        """The columns of `count` features numbered from `first`."""
        X = self.X
        outside = X.indices[(X.indices < first) | (X.indices >= first + count)]
        if outside.size:
            raise InputError(
                f"The file has feature {outside[0]}, but the model's are {first} to {first + count - 1}. "
                "Number them alike, or fit with a larger --n-features."
            )
        return sp.csr_array((X.data, X.indices - first, X.indptr), shape=(X.shape[0], count))


def read(source: str, layout: Layout) -> Cells | Svmlight:
    """A file by its path, or one of scikit-learn's bundled data sets as sample:NAME."""
    if source.startswith("sample:"):
        layout.allow("a sample")
        return _sample(source.removeprefix("sample:"))
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{source} is not a file." if path.exists() else f"There is no file {source}.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"svmopt does not read {suffix} files. Save {path.name} as xlsx or CSV.")
    try:
        if suffix in (".parquet", ".pq"):
            layout.allow("a Parquet file")
            return _parquet(path)
        return _workbook(path, layout) if suffix in (".xlsx", ".xlsm") else _text(path, layout)
    except SvmoptError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path.name} is not {layout.encoding or 'UTF-8'} text. Name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {path.name}: {error}") from error


def _sample(name: str) -> Cells:
    from sklearn import datasets

    if name not in SAMPLES:
        raise InputError(f"There is no sample {name!r}. The samples are {', '.join(SAMPLES)}.")
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    target = np.asarray(bunch.target_names)[bunch.target] if "target_names" in bunch else bunch.target
    return Cells.of(bunch.data.assign(target=target), first_row=1)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path.name} unpacks to over {_MOST_BYTES / 1e9:g} GB, the limit for a file. "
        "Take a sample of its rows, or load it yourself and pass the arrays to svmopt in Python."
    )


def _parquet(path: Path) -> Cells:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(path)
    if 8 * metadata.num_rows * metadata.num_columns > _MOST_BYTES:
        raise _too_large(path)
    frame = pd.read_parquet(path)
    if frame.empty:
        raise InputError(f"{path.name} has no rows of data.")
    return Cells.of(frame.reset_index() if any(frame.index.names) else frame, first_row=1)


def _workbook(path: Path, layout: Layout) -> Cells:
    layout.allow("a workbook", "decimal", "thousands", "sheet", "skip_rows", "skip_footer", "header")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MOST_BYTES:
                raise _too_large(path)
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as book:
            names = [sheet.title for sheet in book.book.worksheets]
            wanted = [name for name in names if layout.sheet in (None, name)]
            sheets = book.parse(wanted, header=None, dtype=object, na_filter=False) if wanted else {}
    except (KeyError, SyntaxError, TypeError, zipfile.BadZipFile) as error:  # bad XML is a SyntaxError
        raise InputError(f"{path.name} is damaged, encrypted or not an xlsx workbook: {error}") from error
    tables = {name: sheet for name, sheet in sheets.items() if sheet.shape[1] > 1}  # one column is likely notes
    filled = tables or {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if not wanted or len(filled) > 1:
        raise InputError(f"{path.name} has the sheets {listed(filled or names)}. Choose one with --sheet.")
    if not filled:
        raise InputError(f"{path.name} has no rows of data.")
    # pandas gives NaN for an error such as #DIV/0!, and "" for an empty cell.
    sheet = filled.popitem()[1].map(lambda cell: as_text(cell, layout.decimal or ".") if cell == cell else "#N/A")
    return table(sheet.to_numpy(dtype=object).astype(TEXT), layout, path.name)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file's bytes, decompressed."""
    if path.suffix.lower() != ".zip":
        openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
        with openers.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise InputError(f"{path.name} holds {len(names)} files. Unpack it, and name the one to read.")
        with archive.open(names[0]) as file:
            yield file


def _text(path: Path, layout: Layout) -> Cells | Svmlight:
    """A delimited or svmlight file, which may be compressed."""
    with _opened(path) as binary:
        binary.seek(_MOST_BYTES)  # a compressed file does not say how large it unpacks
        if binary.read(1):
            raise _too_large(path)
        binary.seek(0)
        try:
            file = io.TextIOWrapper(binary, encoding=layout.encoding or "utf-8-sig")
        except LookupError as error:
            raise InputError(f"There is no text encoding {layout.encoding!r}.") from error
        skipped = layout.skip_rows or 0
        head = list(itertools.islice(file, skipped, skipped + _HEAD_LINES))
        if any(_SVMLIGHT_LINE.fullmatch(line) for line in head):
            layout.allow("an svmlight file")
            file.seek(0)
            return _svmlight(file, path.name)
        layout.allow("a text file", *(field.name for field in fields(layout) if field.name != "sheet"))
        if not "".join(head).strip():
            raise InputError(f"{path.name} has no rows of data.")
        if head[0].startswith("```"):
            raise InputError(f"{path.name} starts with a Markdown code fence, ```. Delete the fence lines.")
        sep = _separator(head) if layout.sep is None else {"\\t": "\t", "tab": "\t"}.get(layout.sep, layout.sep)
        if len(sep) != 1:
            raise InputError(f"--sep takes one character, or the word tab, not {sep!r}.")
        file.seek(0)
        next(itertools.islice(file, skipped, skipped), None)  # reads past the skipped lines
        grid, widths = _fields(file, sep, max(_widths(head, sep)))
    cells = table(grid, replace(layout, skip_rows=None), path.name, skipped + 1, widths)
    if sep == ";" and layout.decimal is None and layout.thousands is None:
        check_decimal_mark(cells)
    return cells


def _svmlight(file: IO[str], name: str) -> Svmlight:
    from sklearn.datasets import load_svmlight_file

    try:
        return Svmlight(*load_svmlight_file(io.BytesIO(file.read().encode()), zero_based=True))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} is not valid svmlight (label index:value ...): {error}") from error


def _widths(lines: list[str], sep: str) -> list[int]:
    """The number of fields in each line that is not empty."""
    return [len(row) for row in csv.reader(lines, delimiter=sep, skipinitialspace=True) if row]


def _separator(head: list[str]) -> str:
    """The separator that splits the most lines into the same number of fields.

    On a tie the comma loses to the tab and the semicolon, since it also occurs in numbers. It is the
    default if no separator suits half of the lines.
    """

    def agreeing_lines(sep: str) -> int:
        return max(Counter(width for width in _widths(head, sep) if width > 1).values(), default=0)

    best = max("\t;,|", key=agreeing_lines)
    return best if 2 * agreeing_lines(best) >= sum(bool(line.strip()) for line in head) else ","


def _fields(file: IO[str], sep: str, width: int) -> tuple[Array, Array]:
    """The cells as text, and how many fields each row had."""
    grids, widths = [], []
    # pandas' C parser cannot tell a short row from one that ends in empty cells.
    with pd.read_csv(
        file, sep=sep, header=None, names=range(width), dtype=object, na_filter=False,
        skip_blank_lines=False, skipinitialspace=True, engine="python", chunksize=max(_CHUNK_CELLS // width, 1),
    ) as chunks:  # fmt: skip
        for chunk in chunks:
            values = chunk.to_numpy(dtype=object)
            absent = pd.isna(values)
            grids.append(np.strings.strip(np.where(absent, "", values).astype(TEXT)))
            widths.append(width - absent.sum(axis=1))
    return np.concatenate(grids), np.concatenate(widths)
