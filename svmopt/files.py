"""Read a user's data file as it is, or say which command-line option it needs. Write files whole."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import itertools
import lzma
import math
import os
import re
import secrets
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmopt.arrays import Array, Sparse
from svmopt.cells import TEXT, Cells, as_text, distinct_names, is_number, listed
from svmopt.errors import InputError, SvmoptError

ROW_NAMES = "Unnamed: 0"  # pandas' name for a first column with no name, where it and R write row names
SAMPLES = {
    "breast_cancer": "classification",
    "diabetes": "regression",
    "digits": "classification",
    "iris": "classification",
    "wine": "classification",
}

_HEAD = 100  # the lines that decide a text file's format and separator
_SVMLIGHT_LINE = re.compile(r"\s*[-+.,\deE]+(\s+(qid|\d+):[-+.\w]+)+\s*(#.*)?\s*")
_SUMMARY_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, ValueError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class Layout:
    """How a file is written. None leaves it to the file."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if min(self.skip_rows or 0, self.skip_footer or 0) < 0:
            raise InputError("--skip-rows and --skip-footer must be 0 or more.")

    def allow(self, kind: str, *names: str) -> None:
        for field in fields(self):
            if field.name not in names and getattr(self, field.name) is not None:
                raise InputError(f"--{field.name.replace('_', '-')} does not apply to {kind}. Drop it.")


class Svmlight(NamedTuple):
    X: Sparse  # column k holds the file's index k, whether the file counts from 0 or from 1
    y: Array

    def features(self, first: int, count: int) -> Sparse:
        """The columns of `count` features numbered from `first`."""
        X = self.X
        for index in X.indices[(X.indices < first) | (X.indices >= first + count)][:1]:
            raise InputError(
                f"The file has feature {index}, but the model's are {first} to {first + count - 1}. "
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
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path.name}: {error}") from error


def _sample(name: str) -> Cells:
    from sklearn import datasets

    if name not in SAMPLES:
        raise InputError(f"There is no sample {name!r}. The samples are {', '.join(SAMPLES)}.")
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    target = np.asarray(bunch.target_names)[bunch.target] if "target_names" in bunch else bunch.target
    return Cells.of(bunch.data.assign(target=target), first_row=1)


def _parquet(path: Path) -> Cells:
    frame = pd.read_parquet(path)
    if frame.empty:
        raise InputError(f"{path.name} has no rows of data.")
    return Cells.of(frame.reset_index() if any(frame.index.names) else frame, first_row=1)


def _workbook(path: Path, layout: Layout) -> Cells:
    layout.allow("a workbook", "decimal", "thousands", "sheet", "skip_rows", "skip_footer", "header")
    try:
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as book:
            names = [sheet.title for sheet in book.book.worksheets]
            wanted = [name for name in names if layout.sheet in (None, name)]
            sheets = book.parse(wanted, header=None, dtype=object, na_filter=False) if wanted else {}
    except (KeyError, SyntaxError, TypeError, zipfile.BadZipFile) as error:  # SyntaxError: of its XML
        raise InputError(f"{path.name} is damaged, encrypted or not an xlsx workbook: {error}") from error
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if not wanted or len(filled) > 1:
        raise InputError(f"{path.name} has the sheets {listed(filled or names)}. Choose one with --sheet.")
    if not filled:
        raise InputError(f"{path.name} has no rows of data.")
    # pandas gives NaN for an error such as #DIV/0!, and "" for an empty cell.
    sheet = filled.popitem()[1].map(
        lambda cell: as_text(cell, layout.decimal or ".") if cell == cell else "#N/A"
    )
    return _table(sheet.to_numpy(dtype=object).astype(TEXT), layout, path.name)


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
    with _opened(path) as binary:
        try:
            file = io.TextIOWrapper(binary, encoding=layout.encoding or "utf-8-sig")
        except LookupError as error:
            raise InputError(f"There is no text encoding {layout.encoding!r}.") from error
        skipped = layout.skip_rows or 0
        head = list(itertools.islice(file, skipped, skipped + _HEAD))
        if any(_SVMLIGHT_LINE.fullmatch(line) for line in head):
            layout.allow("an svmlight file")
            file.seek(0)
            return _svmlight(file, path.name)
        layout.allow("a text file", *(field.name for field in fields(layout) if field.name != "sheet"))
        if not "".join(head).strip():
            raise InputError(f"{path.name} has no rows of data.")
        if head[0].startswith("```"):
            raise InputError(f"{path.name} starts with a Markdown code fence, ```. Delete the fence lines.")
        sep = (
            _separator(head) if layout.sep is None else {"\\t": "\t", "tab": "\t"}.get(layout.sep, layout.sep)
        )
        if len(sep) != 1:
            raise InputError(f"--sep takes one character, or the word tab, not {sep!r}.")
        file.seek(0)
        grid, widths = _fields(itertools.islice(file, skipped, None), sep, max(_widths(head, sep)), skipped)
    cells = _table(grid, replace(layout, skip_rows=None), path.name, skipped + 1, widths)
    if sep == ";" and layout.decimal is None and layout.thousands is None:
        _check_points(cells)
    return cells


def _svmlight(file: IO[str], name: str) -> Svmlight:
    from sklearn.datasets import load_svmlight_file

    try:
        return Svmlight(*load_svmlight_file(io.BytesIO(file.read().encode()), zero_based=True))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} is not valid svmlight (label index:value ...): {error}") from error


def _widths(lines: list[str], sep: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=sep, skipinitialspace=True) if row]


def _separator(head: list[str]) -> str:
    """The one that splits the most lines into the same number of fields. Commas also occur in numbers."""

    def agreeing_lines(sep: str) -> int:
        return max(Counter(width for width in _widths(head, sep) if width > 1).values(), default=0)

    best = max("\t;,|", key=agreeing_lines)
    return best if 2 * agreeing_lines(best) >= sum(bool(line.strip()) for line in head) else ","


def _fields(lines: Iterator[str], sep: str, width: int, skipped: int) -> tuple[Array, Array]:
    """The cells as text, and how many fields each row had."""
    grids, widths = [], []
    # pandas' C parser cannot tell a short row from one that ends in empty cells.
    with pd.read_csv(
        io.StringIO("".join(lines)), sep=sep, header=None, names=range(width), dtype=object, na_filter=False,
        skip_blank_lines=False, skipinitialspace=True, engine="python", chunksize=max(500_000 // width, 1),
    ) as chunks:  # fmt: skip
        for chunk in chunks:
            values = chunk.to_numpy(dtype=object)
            absent = pd.isna(values)
            grids.append(np.strings.strip(np.where(absent, "", values).astype(TEXT)))
            widths.append(width - absent.sum(axis=1))
    return np.concatenate(grids), np.concatenate(widths)


def _table(grid: Array, layout: Layout, name: str, first_row: int = 1, widths: Array | None = None) -> Cells:
    """Drop the empty rows and columns, and name the columns."""
    decimal = layout.decimal or "."
    if decimal not in (".", ",") or layout.thousands not in {None, ".", ",", " ", "'"} - {decimal}:
        raise InputError("--decimal takes . or , and --thousands a different one of . , ' or a space.")
    filled = grid != ""
    rows = np.flatnonzero(filled.any(axis=1))
    rows = rows[rows >= (layout.skip_rows or 0)]
    rows = rows[: max(len(rows) - (layout.skip_footer or 0), 0)]
    if len(rows) <= (layout.header is not False):
        raise InputError(f"{name} has no rows of data{' below its header' * len(rows)}.")
    used = np.flatnonzero(filled[rows].any(axis=0))
    if layout.header is False:
        names = [str(number + 1) for number in range(len(used))]
    else:
        names = grid[rows[0]][used].tolist()
        if len(names) > 2 and all(names[1:]):
            names[0] = names[0] or ROW_NAMES
        if not all(names):
            raise _unnamed(filled[rows][:, used], rows + first_row, used[names.index("")] + 1)
        if layout.header is None and 2 * sum(is_number(text.replace(",", ".")) for text in names) >= len(
            names
        ):
            raise InputError(
                f"Row {rows[0] + first_row} of {name} holds numbers where the column names should be. "
                "Add --no-header if it is data, or --header if these are the names."
            )
        rows = rows[1:]
    if widths is not None:
        for row in rows[widths[rows] <= used[-1]][:1]:
            raise InputError(
                f"Row {row + first_row} has {widths[row]} of {used[-1] + 1} fields. Complete it or, "
                "if it is a note above or below the table, use --skip-rows or --skip-footer."
            )
    keep = np.isin(np.arange(len(grid)), rows)
    columns = {name: grid[:, column][keep] for name, column in zip(distinct_names(names), used, strict=True)}
    cells = Cells(columns, rows + first_row, decimal, layout.thousands)
    if layout.skip_footer is None and _ends_with_totals(cells):
        raise InputError(
            f"Row {cells.rows[-1]} looks like a row of totals. "
            "Leave it out with --skip-footer 1, or keep it as data with --skip-footer 0."
        )
    return cells


def _unnamed(filled: Array, rows: Array, column: int) -> InputError:
    counts = filled[:_HEAD].sum(axis=1)
    header = int(np.argmax(counts >= np.median(counts)))
    if header == 0 or counts[0] == filled.shape[1] - 1 > 1:
        return InputError(
            f"Column {column} has no name in row {rows[0]}, but has a value in row "
            f"{rows[np.argmax(filled[:, np.argmin(filled[0])])]}. Name the column, or quote a value that holds "
            "the separator. If a title stands above the header, use --skip-rows."
        )
    return InputError(
        f"Row {rows[0]} does not name every column. If it is a title and the header is in row {rows[header]}, "
        f"add --skip-rows {rows[header] - 1}."
    )


def _ends_with_totals(cells: Cells) -> bool:
    for column in cells.columns.values():
        if _SUMMARY_LABEL.fullmatch(column[-1]) and np.count_nonzero(column == column[-1]) == 1 < len(column):
            return True
    sums = 0
    for name, column in cells.columns.items():
        values = cells.numbers(name, column == "")
        if np.isfinite(values[-1]):
            if not math.isclose(values[-1], values[:-1][np.isfinite(values[:-1])].sum(), rel_tol=1e-9):
                return False
            sums += int(np.count_nonzero(values[:-1]) > 2)
    return sums > 1


def _check_points(cells: Cells) -> None:
    """Where semicolons separate fields, 1.234 is as likely to be above a thousand as below two."""
    grouped, suspect = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+"), None
    for name, column in cells.columns.items():
        for position in np.flatnonzero(np.strings.find(column, ".") >= 0).tolist():
            if grouped.fullmatch(column[position]):
                suspect = suspect or cells.place(name, position)
            elif is_number(column[position]):
                return
    if suspect:
        raise InputError(
            f"{suspect}, which can be read in two ways. Add --decimal . or else --decimal , --thousands ."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    check_writable(target)
    draft = target.with_name(f".svmopt-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def check_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Give a file's name.")


def as_csv(table: pd.DataFrame) -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) and not is_number(cell)
        return f"'{cell}" if risky else cell

    safe = table.astype(object).map(inert, na_action="ignore").rename(columns=inert)
    return str(safe.to_csv(index=False, lineterminator="\n"))
