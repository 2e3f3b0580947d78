"""Find the table in a grid of text: its header, its rows, and what is not data."""

import math
import re
from dataclasses import dataclass, fields

import numpy as np

from svmopt._util.arrays import Array
from svmopt.errors import InputError
from svmopt.io.tables.cells import Cells, distinct_names, is_number

ROW_NAMES = "Unnamed: 0"  # pandas' name for a first column with no name, where it and R write row names

_SUMMARY_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")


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
        """Refuse any option that was given, other than those named, as not applying to this kind of file."""
        for field in fields(self):
            if field.name not in names and getattr(self, field.name) is not None:
                raise InputError(f"--{field.name.replace('_', '-')} does not apply to {kind}. Drop it.")


def table(grid: Array, layout: Layout, name: str, first_row: int = 1, widths: Array | None = None) -> Cells:
    """The data in a grid of text, without empty rows and columns, and with its columns named.

    `name` is the file's, and `first_row` the number of the grid's first row in it. `widths` holds each row's
    number of fields, in a format where a row can be too short.
    """
    decimal = layout.decimal or "."
    if decimal not in (".", ",") or layout.thousands not in {None, ".", ",", " ", "'"} - {decimal}:
        raise InputError("--decimal takes . or , and --thousands a different one of . , ' or a space.")
    filled = grid != ""
    rows = np.flatnonzero(filled.any(axis=1))
    rows = rows[rows >= (layout.skip_rows or 0)]
    rows = rows[: max(len(rows) - (layout.skip_footer or 0), 0)]
    if len(rows) <= (0 if layout.header is False else 1):
        raise InputError(f"{name} has no rows of data{' below its header' if len(rows) else ''}.")
    used = np.flatnonzero(filled[rows].any(axis=0))
    if layout.header is False:
        names = [str(number + 1) for number in range(len(used))]
    else:
        names = grid[rows[0]][used].tolist()
        if len(names) > 2 and all(names[1:]):
            names[0] = names[0] or ROW_NAMES
        if not all(names):
            raise _unnamed_column_error(filled[rows][:, used], rows + first_row, used[names.index("")] + 1)
        if layout.header is None and 2 * sum(is_number(text.replace(",", ".")) for text in names) >= len(names):
            raise InputError(
                f"Row {rows[0] + first_row} of {name} holds numbers where the column names should be. "
                "Add --no-header if it is data, or --header if these are the names."
            )
        rows = rows[1:]
    if widths is not None and (short := rows[widths[rows] <= used[-1]]).size:
        raise InputError(
            f"Row {short[0] + first_row} has {widths[short[0]]} of {used[-1] + 1} fields. Complete it or, "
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


def _unnamed_column_error(filled: Array, rows: Array, column: int) -> InputError:
    """The error for a header with an empty cell: a name is missing, or the row is a title."""
    counts = filled.sum(axis=1)
    header = int(np.argmax(counts >= np.median(counts)))
    lacks_one_name = counts[0] == filled.shape[1] - 1 and counts[0] > 1
    if header == 0 or lacks_one_name:
        return InputError(
            f"Column {column} has no name in row {rows[0]}, but has a value in row "
            f"{rows[np.argmax(filled[:, np.argmin(filled[0])])]}. Name the column, or quote a value that "
            "holds the separator. If a title stands above the header, use --skip-rows."
        )
    return InputError(
        f"Row {rows[0]} does not name every column. If it is a title and the header is in row "
        f"{rows[header]}, add --skip-rows {rows[header] - 1}."
    )


def _ends_with_totals(cells: Cells) -> bool:
    """Whether the last row is labelled as a total, or its numbers are the sums of their columns."""
    for column in cells.columns.values():
        if _SUMMARY_LABEL.fullmatch(column[-1]) and np.count_nonzero(column == column[-1]) == 1 and len(column) > 1:
            return True
    sums = 0  # of three or more nonzero values: a shorter sum may match by chance
    for name, column in cells.columns.items():
        values = cells.numbers(name, column == "")
        if np.isfinite(values[-1]):
            if not math.isclose(values[-1], values[:-1][np.isfinite(values[:-1])].sum(), rel_tol=1e-9):
                return False
            sums += int(np.count_nonzero(values[:-1]) > 2)
    return sums > 1


def check_decimal_mark(cells: Cells) -> None:
    """Refuse a table in which every dot could mark either decimals or thousands, as in 1.234.

    This is for files separated by semicolons, which often come from places that use a decimal comma.
    """
    suspect = None
    for name, column in cells.columns.items():
        for position in np.flatnonzero(np.strings.find(column, ".") >= 0).tolist():
            if _DOTTED_THOUSANDS.fullmatch(column[position]):
                suspect = suspect or cells.place(name, position)
            elif is_number(column[position]):
                return
    if suspect:
        raise InputError(f"{suspect}, which can be read in two ways. Add --decimal . or else --decimal , --thousands .")
