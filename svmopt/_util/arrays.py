"""Small array helpers, and the memory check that comes before any large allocation."""

import math
from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt._util.memory import free_memory
from svmopt.errors import TooLargeError

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sp.csr_array
Table: TypeAlias = Array | Sparse  # two-dimensional
SameTable = TypeVar("SameTable", bound=Table)

EPS = float(np.finfo(float).eps)
_FEW_COLUMNS = 100_000
_SMALL_ALLOCATION = 1e8  # bytes; too few to be worth asking the system what is free


def require_memory(entries: float, what: str, advice: str) -> None:
    """Refuse to hold `entries` float64 numbers unless they fit in the memory that is free now."""
    needed = 8 * entries
    if needed > _SMALL_ALLOCATION and needed > (free := free_memory()):
        raise TooLargeError(f"{what} needs about {needed / 1e9:,.1f} GB; {free / 1e9:.1f} GB is free. {advice}")


def dense(table: Any) -> Array:
    """An array-like, or a sparse matrix of any format, as a NumPy array. Refuses one too large for memory."""
    if isinstance(table, np.ndarray) or not hasattr(table, "toarray"):
        return np.asarray(table)
    shape = " x ".join(f"{length:,}" for length in table.shape)
    require_memory(math.prod(table.shape), f"A dense {shape} matrix", "Use fewer features.")
    return np.asarray(table.toarray())


def sparse_copy(matrix: Any) -> Sparse:
    """A float64 CSR copy of a sparse matrix, with sorted indices and no duplicates."""
    copy = sp.csr_array(matrix, dtype=float, copy=True)
    copy.sum_duplicates()
    return copy


def frozen(table: SameTable) -> SameTable:
    """The same array, made read-only."""
    values = table if isinstance(table, np.ndarray | np.generic) else table.data
    values.setflags(write=False)
    return table


def row_dots(left: Table, right: Table) -> Array:
    """The dot product of each row of `left` with the same row of `right`."""
    if sp.issparse(right):
        left, right = right, left
    if sp.issparse(left):
        return np.asarray(left.multiply(right).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", left, dense(right)))


def without_empty_columns(*tables: Table) -> tuple[Table, ...]:
    """Sparse tables with more columns than entries, cut to the columns that any of them uses. Others, as they are.

    SciPy's products take time and memory for every column, and hashed features have a great many empty ones.
    """
    if not all(map(sp.issparse, tables)) or tables[0].shape[1] <= max(
        sum(table.size for table in tables), _FEW_COLUMNS
    ):
        return tables
    listed = [sp.csr_array(table) for table in tables]
    used, places = np.unique(np.concatenate([table.indices for table in listed]), return_inverse=True)
    parts = np.split(places, np.cumsum([len(table.indices) for table in listed])[:-1])
    return tuple(
        sp.csr_array((table.data, own, table.indptr), (table.shape[0], max(len(used), 1)))
        for table, own in zip(listed, parts, strict=True)
    )


def scale_rows(factors: Array, table: Table | sp.csc_array) -> Table:
    """diag(factors) @ table."""
    return rescaled(table, factors, None) if sp.issparse(table) else factors[:, None] * table


def rescaled(matrix: Sparse | sp.csc_array, rows: Array | None, columns: Array | None) -> Sparse:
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
    """The values, with 0 in place of infinities and NaNs."""
    return np.where(np.isfinite(values), values, 0.0)


def largest(values: Array) -> float:
    """The largest magnitude, or 0 for no values."""
    return float(np.abs(values).max(initial=0.0))


def pivoted_rows(table: Array) -> tuple[Array, Array]:
    """The rows in the order of a QR factorisation with pivoting, and how far each is from the span of those before.

    The columns and then the rows are scaled first, so that the distances are at most 1.
    """
    scaled = ratio(table, np.abs(table).max(axis=0))
    scaled = ratio(scaled, np.linalg.norm(scaled, axis=1, keepdims=True))
    R, order = scipy.linalg.qr(scaled.T, mode="r", pivoting=True, check_finite=False)
    return order, np.abs(R.diagonal())


def equal_tables(first: Table, second: Table) -> bool:
    """Whether two tables, each dense or sparse, have the same shape and entries."""
    if sp.issparse(first) or sp.issparse(second):
        return first.shape == second.shape and not np.sum(sp.csr_array(first) != sp.csr_array(second))
    return np.array_equal(first, second)
