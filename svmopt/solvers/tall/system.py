"""The Newton system of a tall program, reduced to its few coupled variables.

Each step of an interior-point method solves, for positive diagonals D and T,

    (Q + D) dx - A'dy = f
    A dx      + T dy  = g

In an SVM most columns are *local*: a slack that appears in one sample's rows, no two in the same row.
Eliminating them, and then the rows, leaves the normal equations B'WB of the *coupled* columns (w and b).
The few rows that break the pattern, such as a budget on all slacks, are kept as *side* rows. A linear dual
is the same with the parts exchanged: every column is local and every row is a side row.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from svmopt._util.arrays import Array, Table, dense, scale_rows
from svmopt.program.matrix import Matrix, triplets
from svmopt.program.program import Program, remembered

_CHUNK = 2048  # rows scaled at a time, so that BLAS finds them still in the cache
_MOST_LONG_ROWS = 50


class Partition(NamedTuple):
    local: Array  # a mask of columns; fixed columns are neither local nor coupled
    coupled: Array
    side: Array  # a mask of rows

    @property
    def width(self) -> int:
        """The size of the dense system."""
        return int(self.coupled.sum() + self.side.sum())


@remembered
def partition(program: Program) -> Partition:
    """The narrower of the two ways to split the program."""
    movable = program.lower < program.upper
    separable = movable & ~program.entangled
    damped = separable & ~(program.flat & program.free)
    by_columns = Partition(damped, movable & ~damped, np.ones(program.rows, dtype=bool))

    A = program.A
    side = np.diff(A.sparse.indptr) > max(program.size // 4, _MOST_LONG_ROWS)
    side &= side.sum() <= _MOST_LONG_ROWS
    separable[A.columns] = False
    entries = A.listed
    keep = separable[entries.col] & ~side[entries.row]
    rows, columns = entries.row[keep], entries.col[keep]
    # Each row picks its rarest column, the last among equals. A column is local if all its rows pick it.
    counts = np.bincount(columns, minlength=program.size)
    rank = counts[columns].astype(np.int64) * program.size - columns
    best = np.full(program.rows, np.iinfo(np.int64).max)
    np.minimum.at(best, rows, rank)
    local = separable & (damped | (counts > 0)) & (counts <= max(program.rows // 4, 1))
    local[columns[rank != best[rows]]] = False
    absorbed = np.zeros(program.rows, dtype=bool)
    absorbed[rows[local[columns] & (counts[columns] == 1) & damped[columns]]] = True
    by_rows = Partition(local, movable & ~local, side | ((program.row_lower == program.row_upper) & ~absorbed))
    return min(by_rows, by_columns, key=lambda choice: choice.width)


def weighted_square(B: Table, weights: Array) -> Array:
    """B' diag(weights) B"""
    if sp.issparse(B):
        return dense(B.T @ scale_rows(weights, B))
    roots, total = np.sqrt(weights), np.zeros((B.shape[1], B.shape[1]))
    for start in range(0, len(B), _CHUNK):
        scaled = B[start : start + _CHUNK] * roots[start : start + _CHUNK, None]
        total += scaled.T @ scaled
    return total


class TallSystem:
    """Holds A split by a partition. Rows must come with the side rows last."""

    def __init__(self, program: Program, A: Matrix, parts: Partition, main_rows: int) -> None:
        self.size, self.main = program.size, main_rows
        self.local, self.coupled = np.flatnonzero(parts.local), np.flatnonzero(parts.coupled)
        self.local_curvature = program.curvature[self.local]
        self.Q = program.dense_block(self.coupled)
        coupled, local = A.take(self.coupled), A.take(self.local)
        if sp.issparse(coupled) and coupled.nnz > 0.1 * np.prod(coupled.shape):
            coupled = dense(coupled)
        self.B, self.side_coupled = coupled[:main_rows], dense(coupled[main_rows:])
        self.side_local = local[main_rows:] if len(self.side_coupled) else np.zeros((0, len(self.local)))
        # Each main row's local column and its coefficient. Rows with none point past the end, at a dummy.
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

    def _activity(self, moved: Array, coupled: Array, local: Array) -> Array:
        side = self.side_coupled @ coupled + self.side_local @ local
        return np.concatenate([moved + self.coefficient * self._by_row(local), side])

    def times(self, x: Array) -> Array:
        return self._activity(self.B @ x[self.coupled], x[self.coupled], x[self.local])

    def adjoint(self, y: Array) -> Array:
        main, side = y[: self.main], y[self.main :]
        result = np.zeros(self.size)
        result[self.coupled] = main @ self.B + side @ self.side_coupled
        result[self.local] = self._by_owner(self.coefficient * main)[:-1] + side @ self.side_local
        return result

    def factor(self, D: Array, T: Array) -> None:
        W = 1 / T[: self.main]
        own = np.concatenate([self.local_curvature + D[self.local], [1.0]])
        pull = self.coefficient * W
        pivot = own + self._by_owner(self.coefficient * pull)
        self.inverse = 1 / pivot[:-1]
        row_pivot = pivot[self.owner]
        self.share = pull / row_pivot  # how much of a row's residual its local column takes up
        self.W = W * own[self.owner] / row_pivot  # what is left of the row's weight after that
        self.W[self.shared] = 0
        K = self.Q + np.diag(D[self.coupled]) + weighted_square(self.B, self.W)
        if len(shared := self.shared) or len(self.side_coupled):
            shares = triplets(self.owner, np.arange(self.main), self.share, (len(own), self.main))
        if len(shared):
            # Rows that share a slack pull only against their weighted mean.
            self.shared_W = W[shared]
            mean = shares[:, shared] @ self.B[shared]
            spread = self.B[shared] - scale_rows(self.coefficient[shared], mean[self.owner[shared]])
            K += weighted_square(spread, self.shared_W) + weighted_square(mean, own)
        if len(self.side_coupled):
            border = self.side_coupled - dense((self.side_local @ shares[:-1]) @ self.B)
            corner = weighted_square(self.side_local.T, self.inverse) + np.diag(T[self.main :])
            K = np.block([[K, border.T], [border, -corner]])
        self.scale = np.sqrt(np.abs(K.diagonal()))
        self.scale[self.scale == 0] = 1.0
        K /= self.scale * self.scale[:, None]
        K.flat[:: len(K) + 1] += np.where(np.arange(len(K)) < len(self.Q), 1e-15, -1e-15)
        self.lu = dgetrf(K)[:2] if len(K) else None

    def _local_solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        """The local columns' and main rows' steps if nothing else moved."""
        taken = self._by_owner(self.share * g)
        dy = self.W * g - self.share * self._by_row(f)
        if len(shared := self.shared):
            dy[shared] += self.shared_W * (g[shared] - self.coefficient[shared] * taken[self.owner[shared]])
        return self.inverse * f + taken[:-1], dy

    def solve(self, f: Array, g: Array) -> tuple[Array, Array, Array]:
        """dx, dy and A dx."""
        f_local, g_main = f[self.local], g[: self.main]
        local, dy = self._local_solve(f_local, g_main)
        step = np.concatenate([f[self.coupled] + dy @ self.B, g[self.main :] - self.side_local @ local])
        if self.lu is not None:
            step = dgetrs(*self.lu, step / self.scale)[0] / self.scale
        coupled, side = step[: len(self.coupled)], -step[len(self.coupled) :]
        moved = self.B @ coupled
        local, dy = self._local_solve(f_local + side @ self.side_local, g_main - moved)
        dx = np.zeros(self.size)
        dx[self.coupled], dx[self.local] = coupled, local
        return dx, np.concatenate([dy, side]), self._activity(moved, coupled, local)
