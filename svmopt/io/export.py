"""svmopt.export: a model as an LP, MPS or NL file, written by Pyomo."""

from __future__ import annotations

import re
import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

from svmopt._util.atomic import check_writable, replacing
from svmopt.compiler.columns import index_sets
from svmopt.compiler.smoothing import smooth_copy
from svmopt.errors import InfeasibleError, InputError, ModelError, SvmoptError
from svmopt.modelling.dataset import column_names
from svmopt.modelling.lazy import check_model

_FORMATS = ("lp", "mps", "nl")
_LONGEST_WORD = 60  # LP readers stop at 255 characters for a whole name
_KEYWORDS = {
    *("min", "minimize", "minimum", "max", "maximize", "maximum", "st", "subject", "such", "bound", "bounds"),
    *(
        "free",
        "bin",
        "binary",
        "binaries",
        "gen",
        "general",
        "generals",
        "integer",
        "integers",
        "semi",
        "semis",
    ),
    *("sos", "end", "name", "rows", "columns", "rhs", "ranges", "objsense", "quadobj", "qmatrix", "endata"),
}


def _word(text: Any) -> str:
    """Letters, digits and underscores only, which no reader takes for syntax."""
    return re.sub(r"\W+", "_", str(text), flags=re.ASCII).strip("_")[:_LONGEST_WORD]


class _Labels:
    """Names such as margin(7) and, for the feature "age", w(2_age). No two are alike."""

    def __init__(self, model: Any) -> None:
        self._features, self._names = model.component("J"), column_names(model)
        self._owners: dict[str, int] = {}

    def __call__(self, entry: Any) -> str:
        component, index = entry.parent_component(), entry.index()
        label = _word(component.name)
        if not re.match(r"(?!inf|nan)[a-z]", label, re.IGNORECASE) or label.lower() in _KEYWORDS:
            label = f"_{label}"  # it would be read as a number or a section
        if index is not None:
            keys, sets = list(index) if isinstance(index, tuple) else [index], index_sets(component)
            for place, over in enumerate(sets if self._names and len(sets) == len(keys) else ()):
                if self._names and over is self._features:
                    keys[place] = f"{keys[place]}_{_word(self._names[keys[place]])}"
            label += f"({'_'.join(map(_word, keys))})"
        unique, repeat = label, 1
        while self._owners.setdefault(unique, id(entry)) != id(entry):
            unique, repeat = f"{label}_{repeat}", repeat + 1
        return unique


def export(model: Any, path: str | PathLike[str]) -> None:
    """Write the model as it stands now. The path's ending chooses the format: .lp, .mps or .nl.

    Each max(...) or abs(...) is written as a variable `loss` that is at least each argument. An NL file
    gets its names in two more files beside it, .col and .row.
    """
    check_model(model)
    target = Path(path).expanduser()
    kind = target.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise InputError(f"Cannot tell the format of {target.name!r}. End the name with .lp, .mps or .nl.")
    check_writable(target)
    cause = None
    try:
        copy = smooth_copy(model)
    except (ModelError, InfeasibleError) as refusal:  # a file may hold what svmopt cannot solve
        copy, cause = model.clone(), refusal
    copy.name = _word(target.stem) or "model"
    options = {"symbolic_solver_labels": True} if kind == "nl" else {"labeler": _Labels(copy)}
    with tempfile.TemporaryDirectory() as folder:
        try:
            copy.write(str(Path(folder, f"model.{kind}")), io_options=options)
        except SvmoptError:
            raise
        except (ValueError, RuntimeError, KeyError, NotImplementedError) as error:
            raise ModelError(f"Cannot write this model as {kind.upper()}. {cause or error}") from error
        for written in Path(folder).iterdir():
            content = written.read_bytes()
            # SCIP reads a square only without Pyomo's spaces; HiGHS takes both.
            content = content.replace(b" ^ 2", b"^2") if kind == "lp" else content
            with replacing(target if written.suffix == f".{kind}" else target.with_suffix(written.suffix)) as file:
                file.write(content)
