"""A constraint matrix as one dense panel plus a sparse remainder.

The data of an SVM fills a few columns of every row. Keeping that panel dense lets BLAS do the work.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, Table, require_memory

_CACHED_ENTRIES = 65_536  # a block of the panel this large stays in the processor's cache


def triplets(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """A CSR array with repeated entries added and zeros dropped."""
    order = np.argsort(rows, kind="stable")  # SciPy's own route, through COO, is slow on small input
    pointers = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    matrix = sp.csr_array((values[order], columns[order], pointers), shape=shape, dtype=float)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def selection(indices: Array, size: int) -> Sparse:
    """The matrix S with S @ x == x[indices]."""
    return triplets(np.arange(len(indices)), indices, np.ones(len(indices)), (len(indices), size))


def is_diagonal(matrix: Sparse) -> bool:
    """For a matrix that stores no zeros."""
    return bool(matrix.nnz == np.count_nonzero(matrix.diagonal()))


def resized(matrix: Sparse, rows: int, columns: int) -> Sparse:
    """`matrix` with zero rows and columns added, or with zero rows at its end removed."""
    if matrix.shape == (rows, columns):
        return matrix
    pointers = matrix.indptr[np.minimum(np.arange(rows + 1), matrix.shape[0])]
    return sp.csr_array((matrix.data, matrix.indices, pointers), shape=(rows, columns))


class Listed(NamedTuple):
    """A sparse matrix entry by entry, like SciPy's COO form but quicker to make."""

    row: Array
    col: Array
    data: Array


@dataclass(frozen=True, eq=False)
class Matrix:
    """`sparse`, plus `panel` placed in `columns`."""

    sparse: Sparse
    panel: Array
    columns: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.sparse.shape[0], self.sparse.shape[1]

    @property
    def entries(self) -> int:
        """How many numbers are stored."""
        return int(self.sparse.nnz + self.panel.size)

    @cached_property
    def listed(self) -> Listed:
        """The sparse remainder, entry by entry."""
        sparse = self.sparse
        return Listed(np.repeat(np.arange(self.shape[0]), np.diff(sparse.indptr)), sparse.indices, sparse.data)

    def __matmul__(self, x: Array) -> Array:
        return np.asarray(self.sparse @ x + self.panel @ x[self.columns])

    def adjoint(self, y: Array) -> Array:
        """A'y"""
        entries = self.listed
        result = np.bincount(entries.col, entries.data * y[entries.row], self.shape[1]).astype(float, copy=False)
        result[self.columns] += y @ self.panel
        return result

    def term_sizes(self, x: Array, y: Array) -> tuple[Array, Array]:
        """|A| |x| and |A|' |y|, without a second copy of the panel."""
        x, y, entries = np.abs(x), np.abs(y), self.listed
        sizes = np.abs(entries.data)
        rows = np.bincount(entries.row, sizes * x[entries.col], self.shape[0]).astype(float, copy=False)
        columns = np.bincount(entries.col, sizes * y[entries.row], self.shape[1]).astype(float, copy=False)
        step = _CACHED_ENTRIES // max(len(self.columns), 1) + 1
        for start in range(0, self.shape[0] if self.panel.size else 0, step):
            block = np.abs(self.panel[start : start + step])
            rows[start : start + step] += block @ x[self.columns]
            columns[self.columns] += y[start : start + step] @ block
        return rows, columns

    @cached_property
    def column_counts(self) -> Array:
        """Entries per column. A column of the panel counts as full."""
        counts = np.bincount(self.sparse.indices, minlength=self.shape[1])
        counts[self.columns] = self.shape[0]
        return counts

    def column(self, index: int) -> Array:
        """One column, dense."""
        entries = self.listed
        found = entries.col == index
        values = self.panel[:, self.columns == index].sum(axis=1)
        values[entries.row[found]] += entries.data[found]
        return np.asarray(values)

    def rows(self, rows: Array) -> Matrix:
        """These rows."""
        return Matrix(self.sparse[rows], self.panel[rows], self.columns)

    def take(self, columns: Array) -> Table:
        """These columns: dense if the panel holds most of them, else sparse."""
        place = np.full(self.shape[1], -1)
        place[self.columns] = np.arange(len(self.columns))
        inside = np.flatnonzero(place[columns] >= 0)
        rest: Sparse = self.sparse[:, _as_slice(columns)]  # type: ignore[index]  # the stubs omit this index
        if len(inside) == 0:
            return rest
        source = place[columns[inside]]
        if 2 * len(inside) < len(columns):
            return sp.csr_array(rest + sp.csr_array(self.panel[:, source]) @ selection(inside, len(columns)))
        table = np.zeros(rest.shape)
        table[:, _as_slice(inside)] = self.panel[:, _as_slice(source)]
        table[np.repeat(np.arange(len(table)), np.diff(rest.indptr)), rest.indices] += rest.data
        return table

    def tocsr(self) -> Sparse:
        """The whole matrix in sparse form."""
        require_memory(5 * self.entries, "The constraint matrix in sparse form", 'Use solver="auto".')
        count, width = self.panel.shape
        parts = (self.panel.ravel(), np.tile(self.columns, count), width * np.arange(count + 1))
        whole: Sparse = self.sparse + sp.csr_array(parts, shape=self.shape)  # the sum drops the panel's zeros
        return whole

    def with_rows(self, rows: Sparse) -> Matrix:
        """With these rows added at the bottom."""
        padding = ((0, rows.shape[0]), (0, 0))
        return Matrix(sp.vstack([self.sparse, rows], format="csr"), np.pad(self.panel, padding), self.columns)


def _as_slice(indices: Array) -> Array | slice:
    """A run of indices as a slice, which NumPy copies several times faster."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices
