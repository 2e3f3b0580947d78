"""Write a table as CSV text that a spreadsheet will not run."""

from typing import Any

import pandas as pd

from svmopt.io.tables.cells import is_number


def as_csv(frame: pd.DataFrame) -> str:
    """The table as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def escaped(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) and not is_number(cell)
        return f"'{cell}" if risky else cell

    cells = [[escaped(cell) for cell in row] for row in frame.to_numpy(dtype=object)]
    safe = pd.DataFrame(cells, columns=[escaped(name) for name in frame.columns], dtype=object)
    return str(safe.to_csv(index=False, lineterminator="\n"))
