"""Eliminate the local columns, and then the main rows, from the Newton system. partition.py has the terms.

With the coupled columns held, a block's equations are

    D dx - L'dy = f
    L dx + T dy = g

Blocks of one shape are handled together, in arrays whose last axis runs over the blocks.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, Table, dense, scale_rows
from svmopt.program.matrix import Listed, as_slice
from svmopt.solvers.tall.partition import components

_CHUNK = 100_000  # entries scaled at a time, so that BLAS finds them still in the cache
_TINY = 1e-150  # stands for a pivot of 0, so that no rotation divides by it


class RowScaling(NamedTuple):
    """The symmetric root of inv(T): diag(`diagonal`), plus the outer product of `vector` within each cone."""

    diagonal: Array
    vector: Array


def _times(matrices: Array, vectors: Array) -> Array:
    if matrices.shape[1] == 1:
        return np.asarray(matrices[:, 0] * vectors)
    return np.asarray(np.einsum("abn,bn->an", matrices, vectors))


def _as_sparse(matrices: Array, columns: Array, width: int) -> Sparse:
    """The matrices one below another, each in its own `columns`."""
    height, length, count = matrices.shape
    indices = np.broadcast_to(columns.T[:, None], (count, height, length)).ravel()
    pointers = length * np.arange(count * height + 1)
    return sp.csr_array((matrices.transpose(2, 0, 1).ravel(), indices, pointers), shape=(count * height, width))


def _square(matrices: Array, rows: Array, table: Table) -> Array:
    """The sum over the blocks of M'M, where M = matrix @ table[rows]."""
    total = np.zeros((table.shape[1], table.shape[1]))
    if not rows.size or not total.size:
        return total
    is_dense = isinstance(table, np.ndarray)
    chunk = max(_CHUNK // table.shape[1], table.shape[1]) // len(rows) + 1 if is_dense else rows.shape[1]
    for start in range(0, rows.shape[1], chunk):
        part = slice(start, start + chunk)
        if len(rows) == 1:
            scaled = scale_rows(matrices[0, 0, part], table[as_slice(rows[0, part])])
        elif isinstance(table, np.ndarray):
            stack = np.ascontiguousarray(matrices[:, :, part].transpose(2, 0, 1))
            scaled = (stack @ table.take(rows[:, part].T, axis=0)).reshape(-1, table.shape[1])
        else:
            scaled = sp.csr_array(_as_sparse(matrices[:, :, part], rows[:, part], table.shape[0]) @ table)
        total += dense(scaled.T @ scaled)
    return total


class Blocks:
    """Blocks of one shape. `rows` and `columns` have a line for each of a block's own, and L holds its entries.

    The last `loaded` rows of each are those with coupled columns. `same_cone` is None if no row is in a cone.
    """

    def __init__(self, rows: Array, columns: Array, L: Array, loaded: int, same_cone: Array | None) -> None:
        self.rows, self.columns, self.L, self.same_cone = rows, columns, L, same_cone
        self.loaded = slice(len(rows) - loaded, None)
        self._rows, self._columns = as_slice(rows.ravel()), as_slice(columns.ravel())

    def factor(self, D: Array, scaling: RowScaling) -> None:
        """Rotate [[sqrt(D), 0], [root L, root]] into [[R, F], [0, S]] with R triangular, for the root of inv(T).

        The rows are left with the weights S'S. Givens rotations find S without the cancellation that subtracting
        F'F from inv(T) would suffer, as the weights spread over many orders of magnitude.
        """
        (height, count), width = self.rows.shape, len(self.columns)
        upper, lower = np.zeros((width, width + height, count)), np.zeros((height, width + height, count))
        diagonal = scaling.diagonal[self._rows].reshape(height, count)
        lower[:, :width] = diagonal[:, None] * self.L
        for k in range(height):
            lower[k, width + k] = diagonal[k]
        if self.same_cone is not None:
            vector = scaling.vector[self.rows]
            outer = self.same_cone * vector * vector[:, None]
            lower[:, width:] += outer
            lower[:, :width] += np.einsum("abn,bcn->acn", outer, self.L)
        for j, pivots in enumerate(D[self._columns].reshape(width, count)):
            upper[j, j] = np.sqrt(pivots) + _TINY
            for k in range(height):
                first, second = upper[j, j:], lower[k, j:]
                if width == 1 or second[0].any():
                    length = np.sqrt(first[0] ** 2 + second[0] ** 2)
                    cosine, sine = first[0] / length, second[0] / length
                    first[1:], second[1:] = (
                        cosine * first[1:] + sine * second[1:],
                        cosine * second[1:] - sine * first[1:],
                    )
                    first[0] = length
        self.F, self.S = upper[:, width:], lower[:, width:]
        self.inverse = np.zeros((width, width, count))  # of R
        for j in reversed(range(width)):
            self.inverse[j, j] = 1 / upper[j, j]
            for k in range(j + 1, width):
                self.inverse[j, k:] -= upper[j, k] * self.inverse[j, j] * self.inverse[k, k:]

    def solve(self, f: Array, g: Array, dx: Array, dy: Array) -> None:
        """Write these blocks' parts of dx and dy."""
        f, g = f[self._columns].reshape(self.columns.shape), g[self._rows].reshape(self.rows.shape)
        half = _times(self.inverse.swapaxes(0, 1), f)
        dx[self._columns] = _times(self.inverse, half + _times(self.F, g)).ravel()
        dy[self._rows] = (
            _times(self.S.swapaxes(0, 1), _times(self.S, g)) - _times(self.F.swapaxes(0, 1), half)
        ).ravel()

    def rows_square(self, B: Table) -> Array:
        """B'(S'S)B, for the main rows' coupled part B. The loaded rows come last, so no other row of S reaches them."""
        return _square(self.S[self.loaded, self.loaded], self.rows[self.loaded], B)

    def columns_square(self, C: Table) -> Array:
        """C' inv(R'R) C, for a table with a row for each local column."""
        return _square(self.inverse.swapaxes(0, 1), self.columns, C)

    def gains(self, main_rows: int) -> tuple[Array, Sparse]:
        """Local columns, and the step of each for a unit of each main row's g."""
        gains = np.einsum("abn,bcn->acn", self.inverse, self.F)
        return self.columns.T.ravel(), _as_sparse(gains, self.rows, main_rows)


def find_blocks(L: Listed, column_count: int, units: Array, is_loaded: Array, skipped: Array) -> list[Blocks]:
    """The blocks of the main rows' local part L, by shape.

    `units` gives each row the first row of its cone, or else itself. Rows in `skipped` are left out.
    """
    of_units, of_columns = components(units[L.row], L.col, len(units), column_count)
    of_rows, count = of_units[units], len(units) + column_count
    is_loaded = (np.bincount(units, is_loaded, len(units)) > 0)[units]
    rows = np.flatnonzero(~skipped)
    rows = rows[np.argsort(2 * of_rows[rows] + is_loaded[rows], kind="stable")]
    columns = np.argsort(of_columns, kind="stable")
    heights, widths = np.bincount(of_rows[rows], minlength=count), np.bincount(of_columns, minlength=count)
    loads = np.bincount(of_rows[rows], is_loaded[rows], count).astype(int)
    first_row, first_column = np.cumsum(heights) - heights, np.cumsum(widths) - widths
    row_place, column_place = np.zeros(len(units), dtype=int), np.zeros(column_count, dtype=int)
    row_place[rows] = np.arange(len(rows)) - first_row[of_rows[rows]]
    column_place[columns] = np.arange(column_count) - first_column[of_columns[columns]]
    base = max(heights.max(initial=0), widths.max(initial=0)) + 1
    shapes = (heights * base + widths) * base + loads
    found = []
    for shape in np.unique(shapes[shapes > 0]):
        members = np.flatnonzero(shapes == shape)
        height, width = heights[members[0]], widths[members[0]]
        own_rows = rows[first_row[members] + np.arange(height)[:, None]]
        own_columns = columns[first_column[members] + np.arange(width)[:, None]]
        entries, inside = np.zeros((height, width, len(members))), shapes[of_columns[L.col]] == shape
        numbers = (np.cumsum(shapes == shape) - 1)[of_columns[L.col[inside]]]
        entries[row_place[L.row[inside]], column_place[L.col[inside]], numbers] = L.data[inside]
        cones = units[own_rows]
        same_cone = cones == cones[:, None] if (cones != own_rows).any() else None
        found.append(Blocks(own_rows, own_columns, entries, loads[members[0]], same_cone))
    return found
