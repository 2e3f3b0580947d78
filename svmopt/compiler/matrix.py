"""A constraint matrix as one dense panel plus a sparse remainder.

The data of an SVM fills a few columns of every row. Keeping that panel dense lets BLAS do the work.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays import Array, Sparse, Table, dense, require_memory


def triplets(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """A CSR array with repeated entries added and zeros dropped."""
    matrix = sp.csr_array((values, (rows, columns)), shape=shape, dtype=float)
    matrix.eliminate_zeros()
    return matrix


def selection(indices: Array, size: int) -> Sparse:
    """The matrix S with S @ x == x[indices]."""
    return triplets(np.arange(len(indices)), indices, np.ones(len(indices)), (len(indices), size))


def resized(matrix: Sparse, rows: int, columns: int) -> Sparse:
    """`matrix` with zero rows and columns added."""
    pointers = np.pad(matrix.indptr, (0, rows - matrix.shape[0]), mode="edge")
    return sp.csr_array((matrix.data, matrix.indices, pointers), shape=(rows, columns))


@dataclass(frozen=True, eq=False)
class Matrix:
    """`sparse`, plus `panel` placed in `columns`."""

    sparse: Sparse
    panel: Array
    columns: Array

    @staticmethod
    def of(sparse: Sparse) -> Matrix:
        return Matrix(sp.csr_array(sparse), np.zeros((sparse.shape[0], 0)), np.zeros(0, dtype=int))

    @property
    def shape(self) -> tuple[int, int]:
        return self.sparse.shape[0], self.sparse.shape[1]

    @property
    def entries(self) -> int:
        return int(self.sparse.nnz + self.panel.size)

    @cached_property
    def listed(self) -> Any:
        """The sparse remainder in COO form."""
        return self.sparse.tocoo()

    @cached_property
    def _transposed(self) -> Any:
        return self.sparse.T

    def __matmul__(self, x: Array) -> Array:
        return np.asarray(self.sparse @ x + self.panel @ x[self.columns])

    def adjoint(self, y: Array) -> Array:
        result: Array = self._transposed @ y
        result[self.columns] += y @ self.panel
        return result

    @cached_property
    def magnitudes(self) -> Matrix:
        return Matrix(abs(self.sparse), np.abs(self.panel), self.columns)

    @cached_property
    def column_counts(self) -> Array:
        """Entries per column. A column of the panel counts as full."""
        counts = np.bincount(self.sparse.indices, minlength=self.shape[1])
        counts[self.columns] = self.shape[0]
        return counts

    def column(self, index: int) -> Array:
        return np.asarray(dense(self.take(np.array([index])))[:, 0])

    def rows(self, rows: Array) -> Matrix:
        return Matrix(self.sparse[rows], self.panel[rows], self.columns)

    def take(self, columns: Array) -> Table:
        """These columns: dense if the panel holds most of them, else sparse."""
        place = np.full(self.shape[1], -1)
        place[self.columns] = np.arange(len(self.columns))
        inside = np.flatnonzero(place[columns] >= 0)
        rest = self.sparse[:, columns]
        if len(inside) == 0:
            return rest
        source = place[columns[inside]]
        if 2 * len(inside) < len(columns):
            return rest + sp.csr_array(self.panel[:, source]) @ selection(inside, len(columns))
        table = np.zeros(rest.shape)
        table[:, _as_slice(inside)] = self.panel[:, _as_slice(source)]
        table[np.repeat(np.arange(len(table)), np.diff(rest.indptr)), rest.indices] += rest.data
        return table

    def tocsr(self) -> Sparse:
        require_memory(5 * self.entries, "The constraint matrix in sparse form", 'Use solver="auto".')
        return self.sparse + sp.csr_array(self.panel) @ selection(self.columns, self.shape[1])

    def with_rows(self, rows: Sparse) -> Matrix:
        padding = ((0, rows.shape[0]), (0, 0))
        return Matrix(sp.vstack([self.sparse, rows], format="csr"), np.pad(self.panel, padding), self.columns)


def _as_slice(indices: Array) -> Array | slice:
    """A run of indices as a slice, which NumPy copies several times faster."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
