"""Whether a table's numbers have a decimal point or a decimal comma."""

import re
from dataclasses import replace

import numpy as np

from svmopt.errors import InputError
from svmopt.io.tables.cells import Cells, is_number

_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_COMMA_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_BOTH_MARKS = re.compile(_DOTTED_THOUSANDS.pattern + r",\d+")


def with_decimal_mark(cells: Cells, doubt_dots: bool) -> Cells:
    """The cells with a decimal comma, if they can be read in no other way.

    With `doubt_dots`, a table in which every dot could mark either decimals or thousands, as in 1.234, is refused.
    That suits files separated by semicolons, which often come from places that use a decimal comma.
    """
    doubtful, comma, both = None, None, None
    for name, column in cells.columns.items():
        marked = (np.strings.find(column, ".") >= 0) | (np.strings.find(column, ",") >= 0)
        for position in np.flatnonzero(marked).tolist():
            text = column[position]
            if _DOTTED_THOUSANDS.fullmatch(text):
                doubtful = doubtful or cells.place(name, position)
            elif is_number(text):
                return cells
            elif not both and _BOTH_MARKS.fullmatch(text):
                both = cells.place(name, position)
            elif not comma and is_number(text.replace(",", ".")) and not _COMMA_THOUSANDS.fullmatch(text):
                comma = cells.place(name, position)
    if both:
        note = f"{both}, so a comma marks decimals and a dot marks thousands."
        return replace(cells, decimal=",", thousands=".", notes=(*cells.notes, note))
    if doubtful and doubt_dots:
        raise InputError(
            f"{doubtful}, which can be read in two ways. Add --decimal . or else --decimal , --thousands ."
        )
    if comma and not doubtful:
        return replace(cells, decimal=",", notes=(*cells.notes, f"{comma}, so a comma marks decimals."))
    return cells
