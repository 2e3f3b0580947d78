"""The dual of the standard SVM, for classes or regression, as four vectors."""

from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import Array
from svmopt.program.program import Program


class SimpleDual(NamedTuple):
    """min 1/2 sum_st u_s u_t K[points_s, points_t] + cost.u, where u sums to 0 and lies in a finite box around 0."""

    points: Array
    cost: Array
    lower: Array
    upper: Array


def simple_dual(program: Program) -> SimpleDual | None:
    """The program in the variables u = +-x, signed as in its kernel term. None if it has any other shape."""
    k = program.kernel
    if k is None or k.R is not None or k.weight != 1 or program.Q.nnz or program.constant or program.cones:
        return None
    P = k.P.tocsc()
    if program.rows != 1 or program.integer.any() or (np.diff(P.indptr) != 1).any() or (np.abs(P.data) != 1).any():
        return None
    signs, row = P.data, program.A.adjoint(np.ones(1))
    lower, upper = np.sort([signs * program.lower, signs * program.upper], axis=0)
    sums_to_zero = program.row_lower[0] == program.row_upper[0] == 0 and np.array_equal(row, signs)
    has_box = np.isfinite(upper - lower).all() and ((lower <= 0) & (upper >= 0) & (lower < upper)).all()
    dual = SimpleDual(P.indices.astype(np.int64), signs * program.cost, lower + 0.0, upper + 0.0)
    return dual if sums_to_zero and has_box else None
