"""From a command's DATA and options to X and y."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from svmopt._util import checks
from svmopt._util.arrays import Array, Table
from svmopt._util.inputs import checked_table
from svmopt.cli.building import Formulation, built, takes_target
from svmopt.cli.options import ColumnOptions, FileOptions
from svmopt.cli.output import say
from svmopt.errors import InputError
from svmopt.io.saved_model import Preparation, Scaling
from svmopt.io.tables import encoding, files
from svmopt.io.tables.cells import MISSING_MARKS, Cells, listed
from svmopt.io.tables.headers import ROW_NAMES, Layout

_MOST_FEATURES = 100_000_000  # w is stored dense, and takes 800 MB at this size


@dataclass(frozen=True)
class TrainingData:
    """A data file as features and a target, with the steps that a saved model must repeat on new rows."""

    X: Table
    y: Any  # None for one class
    task: str
    rows: Array  # each row's number among the file's data rows, from 0
    preparation: Preparation

    @property
    def named(self) -> Any:
        """X with its features' names, which a formulation may use."""
        return _named(self.X, self.preparation.encoding)

    @property
    def needs_binary_split(self) -> bool:
        """Whether there are three or more classes for a formulation that separates two."""
        return self.task == "classification" and len(self.classes) > 2

    @property
    def classes(self) -> list[Any]:
        """The sorted labels. Empty unless the task has classes."""
        return np.unique(self.y).tolist() if self.task in ("classification", "multiclass") else []

    def __str__(self) -> str:
        goal = f"classes {listed(self.classes, 5)}" if self.classes else self.task.replace("_", " ")
        scaled = "" if self.preparation.scaling is None else " (scaled)"
        return f"{self.X.shape[0]:,} rows, {self.X.shape[1]:,} features{scaled}, {goal}"


def _named(X: Table, learned: encoding.Encoding | None) -> Any:
    return X if learned is None else pd.DataFrame(X, columns=learned.feature_names, copy=False)


def read(
    source: str, file: FileOptions, columns: ColumnOptions, *, scale: bool = False,
    formulation: Formulation | None = None, parameters: dict[str, Any],
) -> TrainingData:  # fmt: skip
    """Read, encode and scale the data. `formulation` and its `parameters` help to decide the task."""
    task = checks.choice("--task", columns.task, ("classification", "regression")) if columns.task else None
    supervised = formulation is None or takes_target(formulation)
    content = files.read(source, Layout(**vars(file)))
    if isinstance(content, files.Svmlight):
        X, first = _svmlight(content, columns)
        cells = Cells({"label": content.y}, np.arange(1, len(content.y) + 1))
        target, rows, learned = "label", cells.rows - 1, None
    else:
        target = columns.target or ("target" if source.startswith("sample:") else "")
        if target:
            target = column_named(content, target)
        elif supervised:
            raise InputError(f"Name the column to predict with --target. The header has {listed(content.columns, 20)}.")
        cells, learned = _encoded(content, target, columns, supervised)
        X, first = learned.features(cells), None
        rows = np.searchsorted(content.rows, cells.rows)
    X = checked_table(X)

    if formulation is not None:
        own = _task_of(formulation, _named(X, learned), parameters) if supervised else "one_class"
        if task not in (None, own.replace("multiclass", "classification")):
            raise InputError(f"{inspect.unwrap(formulation).__name__} is not for {task}. Drop --task.")
        task = own
    elif "epsilon" in parameters or "lam" in parameters:
        task = task or ("regression" if "epsilon" in parameters else "classification")
    elif target == "target" and source.startswith("sample:"):
        task = task or files.SAMPLES[source.removeprefix("sample:")]
    y = None
    if supervised:
        y, found = encoding.target(cells, target, task, columns.exact_text)
        task = task or found
    scaling = Scaling.fitted(X) if scale else None
    return TrainingData(X if scaling is None else scaling(X), y, str(task), rows, Preparation(learned, first, scaling))


def _task_of(formulation: Formulation, X: Table | pd.DataFrame, parameters: dict[str, Any]) -> str:
    """The task of the model that the formulation builds. It is given labels of 0 and 1, which suit every task."""
    model = built(formulation, X, np.arange(X.shape[0]) % 2, None, parameters)
    if task := getattr(getattr(model, "dataset", None), "task", ""):
        return task
    raise InputError("The formulation must return a model from classification_model or regression_model.")


def _svmlight(content: files.Svmlight, columns: ColumnOptions) -> tuple[Table, int]:
    """The features, and the index from which the file numbers them: 0 or 1."""
    for name, value in vars(columns).items():
        if value and name not in ("task", "n_features"):
            raise InputError(f"--{name.replace('_', '-')} does not apply to an svmlight file. Drop it.")
    if not np.isfinite(content.y).all():
        row = np.argmin(np.isfinite(content.y))
        raise InputError(f"The label in row {row + 1} is {content.y[row]}. Correct it, or delete the row.")
    first = 0 if 0 in content.X.indices else 1
    width = content.X.shape[1] - first if columns.n_features is None else columns.n_features
    if checks.count("The number of features", width) > _MOST_FEATURES:
        raise InputError(f"{width:,} features are more than the limit of {_MOST_FEATURES:,}. Renumber them.")
    return content.features(first, width), first


def column_named(cells: Cells, name: str) -> str:
    """The header's spelling of a column that the user named."""
    if (found := cells.find(name)) is None:
        hint = " If it has more columns, give --sep." if len(cells.columns) == 1 else ""
        raise InputError(f"There is no column {name!r}. The header has {listed(cells.columns, 20)}.{hint}")
    return found


def _encoded(cells: Cells, target: str, options: ColumnOptions, supervised: bool) -> tuple[Cells, encoding.Encoding]:
    """The rows that are kept, and the encoding of their feature columns."""
    if options.n_features is not None:
        raise InputError("--n-features applies only to an svmlight file. Drop it.")
    dropped = {column_named(cells, name) for name in options.drop or ()}
    categories = {column_named(cells, name) for name in options.category or ()}
    if twice := (dropped & categories) | (dropped & {target}) | (categories & {target}):
        raise InputError(f"Name {min(twice)!r} in only one of --target, --drop and --category.")
    names = [name for name in cells.columns if name != target and name not in dropped]
    if not names:
        raise InputError("No column is left for the features.")
    if ROW_NAMES in names:
        raise InputError(
            "The first column has no name, as when it holds row numbers. Name it, or leave it out with "
            f"{encoding.option('--drop', ROW_NAMES)}."
        )
    marks = MISSING_MARKS if options.na is None else tuple(map(str.strip, options.na))
    gaps = {name: cells.missing(name, marks) for name in ([*names, target] if supervised else names)}
    if empty := [name for name in names if gaps[name].all()]:
        raise InputError(f"Column {empty[0]!r} has no values. Leave it out with {encoding.option('--drop', empty[0])}.")
    incomplete = np.logical_or.reduce(list(gaps.values()))
    fill = options.missing == "fill"
    if options.missing == "drop":
        if incomplete.all():
            raise InputError("Every row has a missing cell. Use --missing fill, or --drop some columns.")
        if incomplete.any():
            say(f"Dropped {incomplete.sum():,} rows with missing cells: {listed(cells.rows[incomplete].tolist())}.")
        cells = cells.only(~incomplete)
    elif supervised and gaps[target].any():
        position = int(np.argmax(gaps[target]))
        fix = "It is never filled: add --missing drop or, if a mark such as NA is a real label, --na ''."
        fix = cells.second_header_advice(position) or fix
        raise InputError(f"The target {target!r} has no value in row {cells.rows[position]}. {fix}")
    learned = encoding.learn(
        cells, names, marks, one_hot=options.one_hot, categories=categories, fill=fill, exact_text=options.exact_text
    )
    if fill and incomplete.any():
        count = sum(gap.sum() for gap in gaps.values())
        say(f"Filled {count:,} missing cells in {listed(name for name in names if gaps[name].any())}.")
    return cells, learned
