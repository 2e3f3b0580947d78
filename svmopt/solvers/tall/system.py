"""The Newton system of a tall program, reduced to its few coupled variables.

Each step of an interior-point method solves, for positive diagonals D and T,

    (Q + D) dx - A'dy = f
    A dx      + T dy  = g

In an SVM most columns are *local*: a slack that appears in one sample's rows, no two in the same row.
Eliminating them, and then the rows, leaves the normal equations B'WB of the *coupled* columns (w and b).
The few rows that break the pattern, such as a budget on all slacks, are kept as *side* rows. A linear dual
is the same with the parts exchanged: every column is local and every row is a side row. The other rows are
the *main* rows.
"""

from typing import NamedTuple, cast

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from svmopt._util.arrays import Array, Table, dense, scale_rows
from svmopt.program.matrix import Matrix, triplets
from svmopt.program.program import Program, cached_on_program

_CHUNK = 2048  # rows scaled at a time, so that BLAS finds them still in the cache
_MOST_LONG_ROWS = 50  # how many rows may become side rows for their length, and the length that they must exceed
_DENSE_SHARE = 0.1  # of nonzero entries, above which dense products are faster


class Partition(NamedTuple):
    """Masks of the local columns, the coupled columns and the side rows. A fixed column is in neither mask."""

    local: Array
    coupled: Array
    side: Array

    @property
    def width(self) -> int:
        """The size of the dense system."""
        return int(self.coupled.sum() + self.side.sum())


@cached_on_program
def partition(program: Program) -> Partition:
    """Split the program as a primal or as a dual, whichever leaves the smaller dense system.

    A column can be a pivot if it has curvature or a bound, so that its entry of Q + D is positive. In a primal,
    each main row picks its rarest column with no cross terms, the last on a tie. A column is local if all its
    rows pick it and they are at most a quarter of the rows. A row is a side row if it is long (over a quarter of
    the columns), or is an equality with no pivot column of its own.
    """
    movable = program.lower < program.upper
    separable = movable & ~program.has_cross_terms
    can_pivot = separable & ~(program.is_linear & program.free)
    as_dual = Partition(can_pivot, movable & ~can_pivot, np.ones(program.rows, dtype=bool))

    A = program.A
    side = np.diff(A.sparse.indptr) > max(program.size // 4, _MOST_LONG_ROWS)
    if side.sum() > _MOST_LONG_ROWS:
        side[:] = False
    separable[A.columns] = False
    entries = A.listed
    keep = separable[entries.col] & ~side[entries.row]
    rows, columns = entries.row[keep], entries.col[keep]
    counts = np.bincount(columns, minlength=program.size)
    rank = counts[columns].astype(np.int64) * program.size - columns
    best = np.full(program.rows, np.iinfo(np.int64).max)
    np.minimum.at(best, rows, rank)
    local = separable & (can_pivot | (counts > 0)) & (counts <= max(program.rows // 4, 1))
    local[columns[rank != best[rows]]] = False
    has_pivot = np.zeros(program.rows, dtype=bool)
    has_pivot[rows[local[columns] & (counts[columns] == 1) & can_pivot[columns]]] = True
    as_primal = Partition(local, movable & ~local, side | ((program.row_lower == program.row_upper) & ~has_pivot))
    return min(as_primal, as_dual, key=lambda choice: choice.width)


def _weighted_square(B: Table | sp.csc_array, weights: Array) -> Array:
    """B' diag(weights) B"""
    if not isinstance(B, np.ndarray):
        return dense(B.T @ scale_rows(weights, B))
    roots, total = np.sqrt(weights), np.zeros((B.shape[1], B.shape[1]))
    for start in range(0, len(B), _CHUNK):
        scaled = B[start : start + _CHUNK] * roots[start : start + _CHUNK, None]
        total += scaled.T @ scaled
    return total


class TallSystem:
    """The Newton system, with A split by a partition. A must list its main rows first.

    B is the main rows' coupled part. Main row i has at most one local column, `owner[i]`, with the entry
    `coefficient[i]`; a row with none points at a dummy column past the end. `shared` lists the rows whose local
    column is also in another row.
    """

    def __init__(self, program: Program, A: Matrix, parts: Partition, main_rows: int) -> None:
        self.size, self.main_rows = program.size, main_rows
        self.local, self.coupled = np.flatnonzero(parts.local), np.flatnonzero(parts.coupled)
        self.local_curvature = program.curvature[self.local]
        self.Q = program.dense_block(self.coupled)
        coupled, local = A.take(self.coupled), A.take(self.local)
        if sp.issparse(coupled) and coupled.nnz > _DENSE_SHARE * np.prod(coupled.shape):
            coupled = dense(coupled)
        self.B, self.side_coupled = coupled[:main_rows], dense(coupled[main_rows:])
        self.side_local = local[main_rows:] if len(self.side_coupled) else np.zeros((0, len(self.local)))
        L = sp.csr_array(local[:main_rows] if len(self.side_coupled) else local)
        has_local = np.diff(L.indptr) > 0
        self.owner, self.coefficient = np.full(main_rows, len(self.local)), np.zeros(main_rows)
        self.owner[has_local], self.coefficient[has_local] = L.indices, L.data
        self.shared = np.flatnonzero(has_local & (self._by_owner(np.ones(main_rows)) > 1)[self.owner])

    def _by_owner(self, values: Array) -> Array:
        """Sums over each local column's rows, with the dummy last."""
        return np.bincount(self.owner, values, len(self.local) + 1)

    def _by_row(self, local: Array) -> Array:
        return np.asarray(np.concatenate([local, [0.0]])[self.owner])

    def _activity(self, B_times_coupled: Array, coupled: Array, local: Array) -> Array:
        side = self.side_coupled @ coupled + self.side_local @ local
        return np.concatenate([B_times_coupled + self.coefficient * self._by_row(local), side])

    def times(self, x: Array) -> Array:
        """A x, without the fixed columns."""
        return self._activity(self.B @ x[self.coupled], x[self.coupled], x[self.local])

    def adjoint(self, y: Array) -> Array:
        """A'y, with 0 at the fixed columns."""
        main, side = y[: self.main_rows], y[self.main_rows :]
        result = np.zeros(self.size)
        result[self.coupled] = main @ self.B + side @ self.side_coupled
        result[self.local] = self._by_owner(self.coefficient * main)[:-1] + side @ self.side_local
        return result

    def factor(self, D: Array, T: Array) -> None:
        """Factor the Schur complement K that is left on the coupled columns and side rows.

        Eliminating a local column gives each of its rows a `gain`, the column's step per unit of the row's residual,
        and reduces the row's weight from 1 / T to `W`. Rows that share a column enter K as their weighted mean and
        their deviations from it, which avoids cancellation. K is scaled to a unit diagonal, and regularised at the
        level of rounding so that no pivot is 0.
        """
        W = 1 / T[: self.main_rows]
        diagonal = np.concatenate([self.local_curvature + D[self.local], [1.0]])
        weighted = self.coefficient * W
        pivots = diagonal + self._by_owner(self.coefficient * weighted)
        self.inverse_pivots = 1 / pivots[:-1]
        row_pivots = pivots[self.owner]
        self.gain = weighted / row_pivots
        self.W = W * diagonal[self.owner] / row_pivots
        shared = self.shared
        self.W[shared], self.shared_W = 0, W[shared]
        K = self.Q + np.diag(D[self.coupled]) + _weighted_square(self.B, self.W)
        if len(shared) or len(self.side_coupled):
            gains = triplets(self.owner, np.arange(self.main_rows), self.gain, (len(diagonal), self.main_rows))
        if len(shared):
            mean = cast(Table, gains[:, shared] @ self.B[shared])
            deviations = self.B[shared] - scale_rows(self.coefficient[shared], mean[self.owner[shared]])
            K += _weighted_square(deviations, self.shared_W) + _weighted_square(mean, diagonal)
        if len(self.side_coupled):
            border = self.side_coupled - dense((self.side_local @ gains[:-1]) @ self.B)
            corner = _weighted_square(self.side_local.T, self.inverse_pivots) + np.diag(T[self.main_rows :])
            K = np.block([[K, border.T], [border, -corner]])
        self.scale = np.sqrt(np.abs(K.diagonal()))
        self.scale[self.scale == 0] = 1.0
        K /= self.scale * self.scale[:, None]
        K[np.diag_indices_from(K)] += np.where(np.arange(len(K)) < len(self.Q), 1e-15, -1e-15)
        self.lu = dgetrf(K)[:2] if len(K) else None

    def _local_solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        """The local columns' and main rows' steps, with the coupled columns and side rows held fixed."""
        local_step = self._by_owner(self.gain * g)
        dy = self.W * g - self.gain * self._by_row(f)
        if len(shared := self.shared):
            dy[shared] += self.shared_W * (g[shared] - self.coefficient[shared] * local_step[self.owner[shared]])
        return self.inverse_pivots * f + local_step[:-1], dy

    def solve(self, f: Array, g: Array) -> tuple[Array, Array, Array]:
        """Solve the system last factored. Returns dx, dy and A dx."""
        f_local, g_main = f[self.local], g[: self.main_rows]
        local, dy = self._local_solve(f_local, g_main)
        step = np.concatenate([f[self.coupled] + dy @ self.B, g[self.main_rows :] - self.side_local @ local])
        if self.lu is not None:
            step = dgetrs(*self.lu, step / self.scale)[0] / self.scale
        coupled, side = step[: len(self.coupled)], -step[len(self.coupled) :]
        B_times_coupled = self.B @ coupled
        local, dy = self._local_solve(f_local + side @ self.side_local, g_main - B_times_coupled)
        dx = np.zeros(self.size)
        dx[self.coupled], dx[self.local] = coupled, local
        return dx, np.concatenate([dy, side]), self._activity(B_times_coupled, coupled, local)
