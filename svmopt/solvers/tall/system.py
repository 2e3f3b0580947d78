"""The Newton system of a tall program, reduced to its few coupled variables. partition.py defines the terms.

Each step of an interior-point method solves, for a positive diagonal D,

    (Q + D) dx - A'dy = f
    A dx      + T dy  = g

T is diagonal too, but for a dense block at the rows of each cone. With the coupled columns held, the system falls into
small blocks of the same form, with L in place of A. Blocks of one shape are eliminated together, in arrays whose last
axis runs over the blocks. That leaves the normal equations of the coupled columns, bordered by the side rows.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from svmopt._util.arrays import Array, Sparse, Table, dense, scale_rows
from svmopt.program.cones.product import cones_of
from svmopt.program.matrix import Listed, Matrix, as_slice
from svmopt.program.program import Program
from svmopt.solvers.tall.partition import LARGEST_SMALL_CONE, Partition, components

_CHUNK = 100_000  # entries scaled at a time, so that BLAS finds them still in the cache
_TINY = 1e-150  # stands for a pivot of 0, so that no rotation divides by it
_DENSE_SHARE = 0.1  # of nonzero entries, above which dense products are faster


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
        total += _gram(scaled)
    return total


def _gram(table: Table) -> Array:
    """table' table. A block's rows fill in when they are combined, as those of a point's many classes do."""
    height, width = table.shape
    if isinstance(table, np.ndarray) or table.nnz < _DENSE_SHARE / 2 * height * width:
        return dense(table.T @ table)
    step = max(_CHUNK // width, 2 * width)
    return np.asarray(sum(_gram(dense(table[start : start + step])) for start in range(0, height, step)))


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


class _LargeCone:
    """The rows of one cone, whose columns are all coupled. B is their part in the columns that they use."""

    def __init__(self, rows: Array, coupled: Table) -> None:
        table = coupled[rows]
        used = np.flatnonzero(table.any(axis=0)) if isinstance(table, np.ndarray) else np.unique(table.indices)
        self.rows, self.B, self.place = rows, dense(table[:, used]), as_slice(used)
        self.square = self.B.T @ self.B if 4 * len(rows) >= len(used) else None  # kept unless far larger than B

    def add_square(self, K: Array, scaling: RowScaling) -> None:
        """Add B' inv(T) B to K. The root's diagonal has one size throughout, so that is B'B and a term of rank two."""
        self.diagonal, self.vector = diagonal, vector = scaling.diagonal[self.rows], scaling.vector[self.rows]
        pair = np.array([vector, diagonal * vector + vector * (vector @ vector) / 2]) @ self.B
        term = pair.T @ pair[::-1]
        term += diagonal[0] ** 2 * (self.B.T @ self.B if self.square is None else self.square)
        K[(self.place, self.place) if isinstance(self.place, slice) else np.ix_(self.place, self.place)] += term

    def solve(self, g: Array) -> Array:
        """inv(T) g, on these rows."""
        half = self.diagonal * g[self.rows] + self.vector * (self.vector @ g[self.rows])
        return np.asarray(self.diagonal * half + self.vector * (self.vector @ half))


def _dense_if_full(table: Any) -> Any:
    is_full = isinstance(table, np.ndarray) or table.nnz > _DENSE_SHARE * np.prod(table.shape)
    return dense(table) if is_full else table


class TallSystem:
    """The Newton system, with A split by a partition. A lists the cones' rows first, and the side rows last.

    B and L are the main rows' coupled and local parts. `large_cones` are those in no block.
    """

    def __init__(self, program: Program, A: Matrix, parts: Partition, main_rows: int) -> None:
        self.size, self.main_rows = program.size, main_rows
        local_columns, self.coupled = np.flatnonzero(parts.local), np.flatnonzero(parts.coupled)
        self.local, self.local_count = as_slice(local_columns), len(local_columns)
        self.local_curvature = program.curvature[self.local]
        self.Q = program.dense_block(self.coupled)
        coupled, local = _dense_if_full(A.take(self.coupled)), A.take(local_columns)
        self.B, self.side_coupled = coupled[:main_rows], dense(coupled[main_rows:])
        self.has_sides = len(self.side_coupled) > 0
        self.side_local = _dense_if_full(local[main_rows:]) if self.has_sides else np.zeros((0, self.local_count))
        self.L = sp.csr_array(local[:main_rows] if self.has_sides else local)
        self.L_transposed = self.L.T

        cones = cones_of(program)
        units, in_large = np.arange(main_rows), np.zeros(main_rows, dtype=bool)
        units[: cones.size] = cones.first[cones.owner]
        in_large[: cones.size] = cones.dimensions[cones.owner] > LARGEST_SMALL_CONE
        tables = cones.tables(np.arange(cones.size))
        self.large_cones = [_LargeCone(rows, self.B) for table in tables for rows in table.T[in_large[table[0]]]]
        entries = Listed(np.repeat(np.arange(main_rows), np.diff(self.L.indptr)), self.L.indices, self.L.data)
        is_loaded: Any = np.ones(main_rows, dtype=bool)
        if np.diff(self.L.indptr).max(initial=0) > 1:  # only larger blocks gain by leaving out rows of zeros
            is_loaded = self.B.any(axis=1) if isinstance(self.B, np.ndarray) else np.diff(self.B.indptr) > 0
        self.blocks = find_blocks(entries, self.local_count, units, is_loaded, in_large)

    @cached_property
    def side_by_column(self) -> Any:
        """The side rows' local part transposed, and stored so that its rows are quick to take."""
        table = self.side_local.T
        return np.ascontiguousarray(table) if isinstance(table, np.ndarray) else table.tocsr()

    def _activity(self, B_times_coupled: Array, coupled: Array, local: Array) -> Array:
        main = B_times_coupled + self.L @ local
        return np.concatenate([main, self.side_coupled @ coupled + self.side_local @ local]) if self.has_sides else main

    def times(self, x: Array) -> Array:
        """A x, without the fixed columns."""
        return self._activity(self.B @ x[self.coupled], x[self.coupled], x[self.local])

    def adjoint(self, y: Array) -> Array:
        """A'y, with 0 at the fixed columns."""
        main, side = y[: self.main_rows], y[self.main_rows :]
        result = np.zeros(self.size)
        result[self.coupled], result[self.local] = main @ self.B, self.L_transposed @ main
        if self.has_sides:
            result[self.coupled] += side @ self.side_coupled
            result[self.local] += side @ self.side_local
        return result

    def factor(self, D: Array, scaling: RowScaling, side_T: Array) -> None:
        """Factor the Schur complement K that is left on the coupled columns and side rows.

        `scaling` stands for T at the main rows. K is scaled to a unit diagonal, and regularised at the level of
        rounding so that no pivot is 0.
        """
        pivots = self.local_curvature + D[self.local]
        K = self.Q + np.diag(D[self.coupled])
        for blocks in self.blocks:
            blocks.factor(pivots, scaling)
            K += blocks.rows_square(self.B)
        for cone in self.large_cones:
            cone.add_square(K, scaling)
        if self.has_sides:
            border, corner = self.side_coupled.copy(), np.diag(side_T)
            by_column = self.side_by_column
            for blocks in self.blocks:
                corner += blocks.columns_square(by_column)
                if blocks.L.size:
                    columns, gains = blocks.gains(self.main_rows)
                    border -= dense(by_column[columns].T @ gains @ self.B)
            K = np.block([[K, border.T], [border, -corner]])
        self.scale = np.sqrt(np.abs(K.diagonal()))
        self.scale[self.scale == 0] = 1.0
        K /= self.scale * self.scale[:, None]
        K[np.diag_indices_from(K)] += np.where(np.arange(len(K)) < len(self.Q), 1e-15, -1e-15)
        self.lu = dgetrf(K.T, overwrite_a=True)[:2] if len(K) else None

    def _local_solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        """The local columns' and main rows' steps, with the coupled columns and side rows held fixed."""
        dx, dy = np.empty(len(f)), np.empty(len(g))
        for blocks in self.blocks:
            blocks.solve(f, g, dx, dy)
        for cone in self.large_cones:
            dy[cone.rows] = cone.solve(g)
        return dx, dy

    def solve(self, f: Array, g: Array) -> tuple[Array, Array, Array]:
        """Solve the system last factored. Returns dx, dy and A dx."""
        f_local, g_main = f[self.local], g[: self.main_rows]
        local, dy = self._local_solve(f_local, g_main)
        step = np.concatenate([f[self.coupled] + dy @ self.B, g[self.main_rows :] - self.side_local @ local])
        if self.lu is not None:
            step = dgetrs(*self.lu, step / self.scale)[0] / self.scale
        coupled, side = step[: len(self.coupled)], -step[len(self.coupled) :]
        B_times_coupled = self.B @ coupled
        if self.has_sides:
            f_local = f_local + side @ self.side_local
        local, dy = self._local_solve(f_local, g_main - B_times_coupled)
        dx = np.zeros(self.size)
        dx[self.coupled], dx[self.local] = coupled, local
        return dx, np.concatenate([dy, side]), self._activity(B_times_coupled, coupled, local)
