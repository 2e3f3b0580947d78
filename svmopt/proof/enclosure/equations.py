"""Prove that linear equations, known only to within an error, have a solution near 0.

If the smallest eigenvalue of B B' is at least s > 0, then B u = e has a solution with |u| <= |e| / sqrt(s). A Cholesky
factor L of B B' - s I shows that it is: L L' is semidefinite whatever rounding did to L, so only the difference
between the two needs a bound.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf
from scipy.sparse.linalg import splu

from svmopt._util.arrays import Array
from svmopt.program.entries import totals
from svmopt.program.matrix import Listed
from svmopt.program.rounding import SAFETY, gamma

_SHIFTS = (0.05, 1e-4, 1e-7, 1e-10, 1e-13)  # values of s to try, for rows of unit length
_ALWAYS_DENSE = 100  # equations
_MOST_FILLED, _FILLING = 4000, 200  # with more equations, each coupled to more others, a sparse factor takes minutes
_DENSE_GAIN = 64  # times as many multiplications as a dense product does in the time of a sparse one
_MOST_WORK = 3e9  # multiplications in forming B B'


def solution_radius(B: Listed, errors: Array) -> float:
    """A t such that B u = e has a solution with |u| <= t whenever |e| <= errors. Infinite if none is shown."""
    count = len(errors)
    lengths = np.sqrt(totals(B.row, B.data**2, count))
    if not (lengths > 0).all() or count > np.count_nonzero(np.bincount(B.col)):
        return math.inf
    size = SAFETY * float(np.linalg.norm(errors / lengths))
    if count == 1:
        return size
    if (normal := normal_matrix(B, lengths)) is None:
        return math.inf
    floor = eigenvalue_floor(*normal)
    return size / math.sqrt(floor) if floor > 0 else math.inf


def eigenvalue_floor(N: Any, error: float) -> float:
    """A lower bound on the eigenvalues of any symmetric matrix within `error` of N, whose diagonal is 1. At least 0."""
    size = N.shape[0]
    identity = sp.eye_array(size) if sp.issparse(N) else np.eye(size)
    for shift in _SHIFTS:
        if (residual := cholesky_residual(N - shift * identity)) < math.inf:
            return max(float(shift - SAFETY * (residual + error)), 0.0)
        if shift == _SHIFTS[0] and _cholesky(N - _SHIFTS[-1] * identity) is None:
            break
    return 0.0


def cholesky_residual(N: Any) -> float:
    """A bound on the norm of N - L L' for a computed Cholesky factor L. Infinite if the factorisation fails."""
    if (L := _cholesky(N)) is None:
        return math.inf
    longest = (L != 0).sum(axis=1).max()
    rounding = gamma(longest) * (abs(L) @ (abs(L).T @ np.ones(N.shape[0]))).max()
    return float(abs(N - L @ L.T).sum(axis=1).max() + rounding)


def normal_matrix(B: Listed, lengths: Array) -> tuple[Any, float] | None:
    """B B' with the rows scaled to unit length, and a bound on the norm of its error. None if it is too large."""
    count, data = len(lengths), B.data / lengths[B.row]
    used, columns, heights = np.unique(B.col, return_inverse=True, return_counts=True)
    work = heights @ heights.astype(float)
    if work > _MOST_WORK or heights.max() ** 2 > _MOST_WORK / 300 or (count > _MOST_FILLED and work > _FILLING * count):
        return None
    matrix: Any
    if count <= _ALWAYS_DENSE or _DENSE_GAIN * work > count**2 * len(used):
        matrix = totals(B.row * len(used) + columns, data, count * len(used)).reshape(count, -1)
    else:
        matrix = sp.csr_array((data, (B.row, columns)), shape=(count, len(used)))
    largest_row_sum = totals(B.row, np.abs(data) * totals(columns, np.abs(data), len(used))[columns], count).max()
    return matrix @ matrix.T, gamma(np.bincount(B.row).max() + 8) * largest_row_sum


def _cholesky(N: Any) -> Any:
    """An approximate L with N = L L', or None if N does not seem positive definite."""
    if not sp.issparse(N):
        L, failed = dpotrf(N, lower=True, clean=True)
        return None if failed else L
    lu = symmetric_lu(N)
    if lu is None or not (lu.U.diagonal() > 0).all():
        return None
    return sp.csr_array(lu.L @ sp.diags_array(np.sqrt(lu.U.diagonal())))[lu.perm_r]


def symmetric_lu(N: Any) -> Any:
    """A sparse LU factorisation with pivots on the diagonal, or None if one is exactly 0."""
    try:
        return splu(sp.csc_array(N), diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:  # exactly singular
        return None
