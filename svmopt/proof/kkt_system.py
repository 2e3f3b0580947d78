"""The linear system of the optimality conditions on an active set. The polish and the sensitivity analysis solve it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import splu

from svmopt._util.arrays import EPS, Array, Sparse, Table, dense
from svmopt.errors import TooLargeError
from svmopt.program.program import Program

ALWAYS_DENSE = 300  # unknowns: below this, sparse matrices cost more than they save
LARGEST_DENSE = 3500  # unknowns
_REGULARISATION = 1e-11  # on the diagonal of the equilibrated KKT matrix
_MOST_FILLED, _FILLING = 10_000, 40  # with more unknowns, and many rows of more entries, the fill takes minutes
_LONG = 200  # entries in a column that make it part of the dense border


def lone_slacks(program: Program, free: Array, active: Array) -> tuple[Array, Array, Array]:
    """The free slacks that are each alone in one active row: their rows, their columns and their coefficients.

    Such a slack needs no place in the system. Its cost fixes the row's multiplier, and the row then fixes the slack.
    """
    entries = program.A.listed
    in_active_row = active[entries.row]
    slack = free & program.is_linear & (np.bincount(entries.col[in_active_row], minlength=program.size) == 1)
    slack[program.A.columns] = False
    found = np.flatnonzero(in_active_row & slack[entries.col] & (entries.data != 0))
    found = found[np.bincount(entries.row[found], minlength=program.rows)[entries.row[found]] == 1]
    return entries.row[found], entries.col[found], entries.data[found]


class KKTSystem:
    """The KKT matrix [[Q, B'], [B, -G]], which is singular wherever the solution is not unique.

    Refining a regularised solve converges to the solution nearest the start, which for an interior point
    is the middle of the optimal face.

    The matrix is stored dense if it has a G, is small or is over 2% full. Up to six passes of Ruiz equilibration
    scale it, by powers of 2 so that they add no rounding error.
    """

    def __init__(self, Q: Table, B: Table, G: Array | None = None) -> None:
        n, size = Q.shape[0], Q.shape[0] + B.shape[0]
        is_dense = (
            G is not None or size < ALWAYS_DENSE or (size <= LARGEST_DENSE and Q.size + 2 * B.size > size**2 / 50)
        )
        if is_dense:
            B, corner = dense(B), np.zeros((size - n, size - n)) if G is None else -G
            self.K: Any = np.ascontiguousarray(np.block([[dense(Q), B.T], [B, corner]]))
        else:
            Q, B = sp.csr_array(Q), sp.csr_array(B)
            self.K = sp.block_array([[Q, B.T], [B, None]], format="csr")
        self.scale = np.ones(size)
        for _ in range(6):
            row_maxima = dense(abs(self.K).max(axis=1)).ravel()
            factors = np.exp2(np.round(-0.5 * np.log2(np.where(row_maxima > 0, row_maxima, 1.0))))
            if (factors == 1).all():
                break
            self.K, self.scale = self.K * factors * factors[:, None], self.scale * factors
        ridge = np.where(np.arange(size) < n, _REGULARISATION, -_REGULARISATION)
        if is_dense:
            lu, pivots, _ = dgetrf(self.K + np.diag(ridge))
            self.inverse: Callable[[Array], Array] = lambda rhs: dgetrs(lu, pivots, rhs)[0]
        else:
            self.inverse = _bordered_inverse(sp.csr_array(self.K), np.sign(ridge))

    def solve(self, rhs: Array) -> Array:
        """Solve with iterative refinement, for as long as a pass cuts the residual by 30%, and at most 10 times."""
        rhs = self.scale * rhs
        step = self.inverse(rhs)
        residual = rhs - self.K @ step
        for _ in range(10):
            better = step + self.inverse(residual)
            remaining = rhs - self.K @ better
            if not np.linalg.norm(remaining) < 0.7 * np.linalg.norm(residual):
                break
            step, residual = better, remaining
        return np.asarray(self.scale * step)


def _bordered_inverse(K: Sparse, signs: Array) -> Callable[[Array], Array]:
    """A solver for the sparse K + diag(signs) * a little.

    The data's columns are long, and would fill a sparse factorisation. They form a border, which is solved for last
    through its dense Schur complement. That loses as many digits as the rest has small pivots, so the rest gets the
    square root of the rounding unit as its regularisation.
    """
    is_long = np.diff(K.indptr) > _LONG
    border, rest = np.flatnonzero(is_long), np.flatnonzero(~is_long)
    if not 0 < len(border) <= LARGEST_DENSE or not len(rest) or len(border) * len(rest) > 10 * K.nnz:
        if len(signs) > _MOST_FILLED and np.count_nonzero(np.diff(K.indptr) > _FILLING) > _LONG:
            raise TooLargeError(f"The active set has {len(signs):,} coupled unknowns, too many to factor.")
        return splu(sp.csc_array(K + sp.diags_array(_REGULARISATION * signs))).solve
    inner = splu(sp.csc_array(K[rest][:, rest] + sp.diags_array(EPS**0.5 * signs[rest])), relax=1, panel_size=1)
    rows = K[border]
    edge = dense(rows[:, rest])
    solved = inner.solve(edge.T)
    lu, pivots, _ = dgetrf(dense(rows[:, border]) + np.diag(_REGULARISATION * signs[border]) - edge @ solved)

    def inverse(rhs: Array) -> Array:
        step, inside = np.empty(len(rhs)), inner.solve(rhs[rest])
        step[border] = dgetrs(lu, pivots, rhs[border] - edge @ inside)[0]
        step[rest] = inside - solved @ step[border]
        return step

    return inverse
