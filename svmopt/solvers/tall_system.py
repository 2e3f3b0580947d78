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
import scipy.linalg
import scipy.sparse as sp

from svmopt.arrays import Array, Table, dense, scale_rows
from svmopt.compiler.matrix import Matrix, triplets
from svmopt.compiler.program import Program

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
    entries = A.sparse.tocoo()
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
    by_rows = Partition(
        local, movable & ~local, side | ((program.row_lower == program.row_upper) & ~absorbed)
    )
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
        self.Q = dense(program.Q[self.coupled][:, self.coupled])
        coupled, local = A.take(self.coupled), A.take(self.local)
        if sp.issparse(coupled) and coupled.nnz > 0.1 * np.prod(coupled.shape):
            coupled = dense(coupled)
        self.B, self.side_coupled = coupled[:main_rows], dense(coupled[main_rows:])
        self.side_local = local[main_rows:]
        self.L = sp.csr_array(local[:main_rows])
        self.LT = sp.csr_array(self.L.T)
        # Each row's local column and its coefficient. Rows with none point past the end, at a dummy.
        has_local = np.diff(self.L.indptr) > 0
        self.owner, self.coefficient = np.full(main_rows, len(self.local)), np.zeros(main_rows)
        self.owner[has_local], self.coefficient[has_local] = self.L.indices, self.L.data
        self.shared = np.flatnonzero(np.r_[np.diff(self.LT.indptr) > 1, False][self.owner])

    def times(self, x: Array) -> Array:
        coupled, local = x[self.coupled], x[self.local]
        main = self.B @ coupled + self.L @ local
        return np.concatenate([main, self.side_coupled @ coupled + self.side_local @ local])

    def factor(self, D: Array, T: Array) -> None:
        W = 1 / np.maximum(T[: self.main], 1e-120)  # T is 0 on equalities
        own = np.append(self.local_curvature + D[self.local], 1.0)
        pull = self.coefficient * W
        pivot = own + np.bincount(self.owner, self.coefficient * pull, len(own))
        self.inverse = 1 / pivot[:-1]
        row_pivot = pivot[self.owner]
        self.share = pull / row_pivot  # how much of a row's residual its local column takes up
        self.W = W * own[self.owner] / row_pivot  # what is left of the row's weight after that
        self.W[self.shared] = 0
        normal = self.Q + np.diag(D[self.coupled]) + weighted_square(self.B, self.W)
        if len(shared := self.shared):
            # Rows that share a slack pull only against their weighted mean.
            self.shared_W = W[shared]
            shares = triplets(
                self.owner[shared], np.arange(len(shared)), self.share[shared], (len(own), len(shared))
            )
            mean = shares @ self.B[shared]
            spread = self.B[shared] - scale_rows(self.coefficient[shared], mean[self.owner[shared]])
            normal += weighted_square(spread, self.shared_W) + weighted_square(mean, own)

        border = self.side_coupled
        if len(border) and self.main:
            shares = triplets(self.owner, np.arange(self.main), self.share, (len(own), self.main))[:-1]
            border = border - dense((self.side_local @ shares) @ self.B)
        corner = (
            weighted_square(self.side_local.T, self.inverse) + np.diag(T[self.main :])
            if len(border)
            else 0 * border[:, :0]
        )
        K = np.block([[normal, border.T], [border, -corner]])
        self.scale = np.sqrt(np.abs(np.diag(K)))
        self.scale[self.scale == 0] = 1.0
        K /= self.scale * self.scale[:, None]
        K[np.diag_indices_from(K)] += 1e-14 * np.r_[np.ones(len(normal)), -np.ones(len(border))]
        self.border, self.lu = border, scipy.linalg.lu_factor(K, check_finite=False) if len(K) else None

    def _local_solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        """The local columns' and main rows' steps if nothing else moved."""
        taken = np.bincount(self.owner, self.share * g, len(f) + 1)
        dy = self.W * g - self.share * np.append(f, 0.0)[self.owner]
        if len(shared := self.shared):
            dy[shared] += self.shared_W * (g[shared] - self.coefficient[shared] * taken[self.owner[shared]])
        return self.inverse * f + taken[:-1], dy

    def solve(self, f: Array, g: Array) -> tuple[Array, Array, Array]:
        """dx, dy and A dx."""
        f_local, g_main = f[self.local], g[: self.main]
        local, dy = self._local_solve(f_local, g_main)
        rhs = np.r_[f[self.coupled] + dy @ self.B, g[self.main :] - self.side_local @ local]
        step = (
            scipy.linalg.lu_solve(self.lu, rhs / self.scale, check_finite=False) / self.scale
            if self.lu
            else rhs
        )
        coupled, side = step[: len(self.coupled)], -step[len(self.coupled) :]
        moved = self.B @ coupled
        local, dy = self._local_solve(
            f_local + side @ self.side_local if len(side) else f_local, g_main - moved
        )
        dx = np.zeros(self.size)
        dx[self.coupled], dx[self.local] = coupled, local
        moved += self.L @ local
        return dx, np.r_[dy, side], np.r_[moved, self.side_coupled @ coupled + self.side_local @ local]

    def adjoint(self, y: Array) -> Array:
        main, side = y[: self.main], y[self.main :]
        result = np.zeros(self.size)
        result[self.coupled] = main @ self.B + side @ self.side_coupled
        result[self.local] = self.LT @ main + side @ self.side_local if len(side) else self.LT @ main
        return result
