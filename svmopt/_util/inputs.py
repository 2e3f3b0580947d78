"""A user's arrays, checked and copied."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmopt._util.arrays import Array, Table, frozen, sparse_copy
from svmopt.errors import InputError

Task = Literal["classification", "regression", "one_class", "multiclass"]
Basis = Callable[[Table], Any]

LARGEST_VALUE = 1e100  # squares, and sums of squares, of anything smaller stay finite


def feature_names(X: Any) -> tuple[str, ...] | None:
    """A DataFrame's column names, or None if X has none."""
    if not isinstance(X, pd.DataFrame) or isinstance(X.columns, pd.RangeIndex):
        return None
    return tuple(map(str, X.columns))


def checked_table(X: Any, what: str = "X") -> Table:
    """A read-only float64 copy of X, dense or CSR."""
    names = feature_names(X)
    is_sparse = sp.issparse(X)
    if is_sparse and np.iscomplexobj(X):
        raise InputError(f"{what} holds complex numbers. Split them into real and imaginary columns.")
    table = sparse_copy(X) if is_sparse else _dense_copy(X, what)
    if table.ndim != 2:
        raise InputError(
            f"{what} must be a table with one row per sample, but has shape {table.shape}. "
            "For a single feature use X.reshape(-1, 1); for a single sample, X.reshape(1, -1)."
        )
    if 0 in table.shape:
        raise InputError(f"{what} has no {'columns' if table.shape[0] else 'rows'}: its shape is {table.shape}.")
    values = table if isinstance(table, np.ndarray) else table.data
    if not -LARGEST_VALUE < values.min(initial=0) <= values.max(initial=0) < LARGEST_VALUE:
        first = int(np.argmin(np.abs(values) < LARGEST_VALUE))
        if isinstance(table, np.ndarray):
            row, column = np.unravel_index(first, table.shape)
        else:
            row, column = np.searchsorted(table.indptr, first, side="right") - 1, table.indices[first]
        raise _bad_number(values.flat[first], f"{what} at row {row}, column {names[column] if names else column}")
    return frozen(table)


def _bad_number(value: float, place: str) -> InputError:
    """The error for a missing, infinite or huge number at `place`."""
    if np.isnan(value):
        return InputError(f"{place} is missing (NaN). Fill it in or drop the row.")
    if np.isinf(value):
        return InputError(f"{place} is infinite. Correct it or drop the row.")
    return InputError(f"{place} is {value:.3g}, beyond the limit of {LARGEST_VALUE:g}. Rescale it.")


def _dense_copy(X: Any, what: str) -> Array:
    if isinstance(X, pd.DataFrame):
        for name, column in X.items():
            if column.infer_objects().dtype.kind not in "biuf" and len(X):
                raise InputError(
                    f"Column {name!r} of {what} is not numeric ({column.dtype}). "
                    "Encode it, for example with pandas.get_dummies, or drop it."
                )
    if isinstance(X, pd.DataFrame | pd.Series):
        X = X.to_numpy(dtype=float, na_value=np.nan) if X.ndim == 2 else X.to_numpy(na_value=np.nan)
    try:
        values = np.asanyarray(X)
        if values.dtype.kind not in "biufO":
            raise ValueError(f"it holds {values.dtype}")
        return np.asarray(np.ma.filled(values.astype(float, order="C"), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold real numbers in rows of equal length: {error}") from error


def _one_per_row(values: Array, rows: int, what: str) -> Array:
    """`values` with shape (rows,). A single column is accepted too."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{what} must have one value per row, but has shape {values.shape}.")
    if len(values) != rows:
        raise InputError(f"X has {rows} rows but {what} has {len(values)} values. They must match.")
    return values


def checked_numbers(values: Any, rows: int, what: str) -> Array:
    """A read-only float64 copy of one finite number per row. `what` names the argument in errors."""
    numbers = _one_per_row(_dense_copy(values, what), rows, what)
    usable = np.abs(numbers) < LARGEST_VALUE  # False for NaN too
    if not usable.all():
        row = usable.argmin()
        raise _bad_number(numbers[row], f"{what} at row {row}")
    return frozen(numbers)


def checked_weights(sample_weight: Any, rows: int) -> Array:
    """The sample weights, checked. By default every row has weight 1."""
    if sample_weight is None:
        return frozen(np.ones(rows))
    weight = checked_numbers(sample_weight, rows, "sample_weight")
    if (weight < 0).any():
        row = np.argmax(weight < 0)
        raise InputError(f"sample_weight at row {row} is negative ({weight[row]:g}). Weights must be 0 or more.")
    if not weight.any():
        raise InputError("Every sample_weight is zero. Give some rows a positive weight.")
    return weight


def checked_labels(y: Any, weight: Array) -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's number among them."""
    values = _one_per_row(np.asarray(y), len(weight), "y")
    # np.asarray turns a NaN in a list of strings into the text "nan".
    missing = pd.isna(np.asarray(y, dtype=object).ravel() if values.dtype.kind == "U" else values)
    if values.dtype.kind == "f":
        missing |= np.isinf(values)
    if missing.any():
        row = missing.argmax()
        raise InputError(f"y at row {row} is missing or infinite ({values[row]}). Label the row or drop it.")
    try:
        labels, numbers = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise InputError(f"The labels in y cannot be sorted ({error}). Use one type for all.") from error
    if len(labels) == 1:
        raise InputError(f"y has only one class, {labels.tolist()[0]!r}. Classification needs two.")
    if weightless := labels[np.bincount(numbers, weight) == 0].tolist():
        raise InputError(f"Every row of class {weightless[0]!r} has weight zero. Give some of them a positive weight.")
    return frozen(labels), numbers


def apply_basis(X: Table, phi: Basis | None) -> Table:
    """X after the basis functions."""
    if phi is None:
        return X
    if not callable(phi):
        raise InputError(f"phi must be a function from a table of points to a table of features, not {phi!r}.")
    features = checked_table(phi(X.copy()), "phi(X)")
    if features.shape[0] != X.shape[0]:
        raise InputError(f"phi(X) has {features.shape[0]} rows but X has {X.shape[0]}. It must keep the rows.")
    return features


def guessed_task(values: Array, *, most_classes: float = math.inf, most_fractions: int = 2) -> Task | None:
    """Whether numeric targets look like classes or like a quantity. None if they could be either.

    Targets with fractions are a quantity if they take more than `most_fractions` distinct values. Whole
    numbers are classes if they take at most `most_classes`.
    """
    distinct = np.unique(values[np.isfinite(values)])
    if (distinct != np.round(distinct)).any():
        return "regression" if len(distinct) > most_fractions else "classification"
    return "classification" if len(distinct) <= most_classes else None
