"""The Newton system of a tall program, reduced to its few coupled variables. partition.py has the terms.

Each step of an interior-point method solves, for a positive diagonal D,

    (Q + D) dx - A'dy = f
    A dx      + T dy  = g

T is diagonal too, but for a dense block at the rows of each cone. Eliminating the blocks (blocks.py) leaves the
normal equations of the coupled columns, bordered by the side rows.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from svmopt._util.arrays import Array, Table, dense
from svmopt.program.matrix import Listed, Matrix, as_slice
from svmopt.program.program import Program
from svmopt.solvers.tall.blocks import RowScaling, find_blocks
from svmopt.solvers.tall.cones import cones_of
from svmopt.solvers.tall.partition import LARGEST_SMALL_CONE, Partition

_DENSE_SHARE = 0.1  # of nonzero entries, above which dense products are faster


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
        units[: cones.size], in_large[: cones.size] = cones.cone_of, cones.sizes > LARGEST_SMALL_CONE
        tables = cones.tables(np.arange(cones.size))
        self.large_cones = [_LargeCone(rows, self.B) for table in tables for rows in table.T[in_large[table[0]]]]
        entries = Listed(np.repeat(np.arange(main_rows), np.diff(self.L.indptr)), self.L.indices, self.L.data)
        is_loaded: Any = np.ones(main_rows, dtype=bool)
        if np.diff(self.L.indptr).max(initial=0) > 1:  # only larger blocks gain by leaving out rows of zeros
            is_loaded = self.B.any(axis=1) if isinstance(self.B, np.ndarray) else np.diff(self.B.indptr) > 0
        self.blocks = find_blocks(entries, self.local_count, units, is_loaded, in_large)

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
            by_column = self.side_local.T if isinstance(self.side_local, np.ndarray) else self.side_local.T.tocsr()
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
