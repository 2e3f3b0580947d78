"""Small array helpers, and the memory check that comes before any large allocation."""

from __future__ import annotations

import math
from typing import Any, TypeAlias, cast

import numpy as np
import psutil
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.errors import TooLargeError

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sp.csr_array
Table: TypeAlias = Array | Sparse  # two-dimensional

EPS = float(np.finfo(float).eps)


def require_memory(entries: float, what: str, advice: str) -> None:
    """Refuse to hold `entries` float64 numbers unless they fit in the memory that is free now."""
    needed = 8 * entries
    if needed > 1e8 and needed > (free := psutil.virtual_memory().available):
        raise TooLargeError(f"{what} needs about {needed / 1e9:,.1f} GB; {free / 1e9:.1f} GB is free. {advice}")


def dense(table: Table) -> Array:
    if isinstance(table, np.ndarray) or not sp.issparse(table):
        return np.asarray(table)
    shape = " x ".join(f"{length:,}" for length in table.shape)
    require_memory(math.prod(table.shape), f"A dense {shape} matrix", "Use fewer features.")
    return np.asarray(table.toarray())


def frozen(array: Table) -> Array:
    (array.data if sp.issparse(array) else array).setflags(write=False)
    return cast(Array, array)


def row_dots(left: Table, right: Table) -> Array:
    """The dot product of each row of `left` with the same row of `right`."""
    if sp.issparse(right):
        left, right = right, left
    if sp.issparse(left):
        return np.asarray(left.multiply(right).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", left, right))


def scale_rows(factors: Array, table: Table) -> Table:
    return rescaled(table, factors, None) if sp.issparse(table) else factors[:, None] * table


def rescaled(matrix: Sparse, rows: Array | None, columns: Array | None) -> Sparse:
    """diag(rows) @ matrix @ diag(columns), without the cost of two sparse products."""
    matrix = matrix.tocsr()
    values = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    values = values if columns is None else values * columns[matrix.indices]
    return sp.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)


def ratio(top: Any, bottom: Any) -> Array:
    """top / bottom, with 0 where top is 0."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(top == 0, 0.0, np.divide(top, bottom))


def finite_part(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def largest(values: Array) -> float:
    """The largest magnitude, or 0 for no values."""
    return float(np.abs(values).max(initial=0.0))


def equal_tables(first: Table, second: Table) -> bool:
    if sp.issparse(first) or sp.issparse(second):
        return bool(first.shape == second.shape and (sp.csr_array(first) != sp.csr_array(second)).nnz == 0)
    return np.array_equal(first, second)
