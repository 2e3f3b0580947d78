"""What the commands print. Results go to standard output; notes, progress and errors to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from svmopt.errors import InputError


def plain(text: str) -> str:
    """The text with control characters escaped, so that a file's contents cannot control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Print a note or an error on standard error."""
    print(plain(text), file=sys.stderr)


def print_lines(lines: Mapping[str, str]) -> None:
    """Print names and values in two columns."""
    for name, text in lines.items():
        print(plain(f"{name:<10} {text}"))


def print_table(header: list[str], rows: Iterable[Iterable[str | Text]], right: Iterable[str] = ()) -> None:
    """Print a table. The columns named in `right` are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for name in header:
        table.add_column(Text(plain(name)), justify="right" if name in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 100).print(table)


def print_json(value: Any) -> None:
    """Print standard JSON: arrays become lists, NaN null, and infinities text."""

    def as_json(item: Any) -> Any:
        item = item.tolist() if hasattr(item, "tolist") else item
        if isinstance(item, dict):
            return {key: as_json(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [as_json(inner) for inner in item]
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else str(item)  # JSON has no NaN or infinity
        return item

    print(json.dumps(as_json(value), allow_nan=False))


def check_output(path: Path | None, *inputs: str | Path, plot: bool = False) -> None:
    """Refuse a bad destination before the work, not after it."""
    from svmopt._util.atomic import check_writable

    if path is None:
        return
    check_writable(path)
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input of this command. Write to another file.")
    if plot and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot writes .png, .pdf or .svg, not {path.name}.")


def save_plot(axes: Any, path: Path) -> None:
    """Write the figure of these Axes, in the format of the path's ending."""
    from svmopt._util.atomic import replacing

    with replacing(path) as file:
        axes.figure.savefig(file, format=path.suffix[1:].lower(), dpi=150, bbox_inches="tight")
    say(f"Wrote {path}.")
