"""Write files whole, and keep text in a CSV file from becoming a formula."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from svmopt.cells import is_number
from svmopt.errors import InputError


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


def as_csv(frame: pd.DataFrame) -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) and not is_number(cell)
        return f"'{cell}" if risky else cell

    cells = [[inert(cell) for cell in row] for row in frame.to_numpy(dtype=object)]
    safe = pd.DataFrame(cells, columns=[inert(name) for name in frame.columns], dtype=object)
    return str(safe.to_csv(index=False, lineterminator="\n"))
