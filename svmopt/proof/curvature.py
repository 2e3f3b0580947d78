"""Curvature that a positive definite block of cross terms gives each of its variables.

If H - s diag(H) is semidefinite, the objective is a convex function plus the sum of s H[j, j] x[j]^2 / 2.
"""

import numpy as np

from svmopt._util.arrays import Array, dense, rescaled
from svmopt.program.program import Program, cached_on_program
from svmopt.proof.entries import parts_of_program, totals
from svmopt.proof.equations import eigenvalue_floor
from svmopt.proof.kernel_error import product_error, roots
from svmopt.proof.rounding import SAFETY, gamma

_LARGEST_DENSE = 3000  # the side of a block that is factored, up to five times
_COEFFICIENT_ROUNDINGS = 16  # allowed for in Q, whose entries were multiplied out


@cached_on_program
def separable_curvature(program: Program) -> Array:
    """For each column, a curvature that leaves the rest of the objective convex."""
    parts, term = parts_of_program(program), program.kernel
    curvature = parts.own_curvature.copy()
    crossed = np.flatnonzero(parts.is_crossed & (program.lower < program.upper))
    if len(crossed) and (program.curvature[crossed] > 0).all() and parts.Q.counts.max() <= _LARGEST_DENSE:
        scales = program.curvature[crossed] ** -0.5
        N = rescaled(program.Q[crossed][:, crossed], scales, scales)
        error = gamma(_COEFFICIENT_ROUNDINGS) * abs(N).sum(axis=1).max()
        floor = eigenvalue_floor(dense(N) if 8 * N.nnz > len(crossed) ** 2 else N, error)
        curvature[crossed] = floor * program.curvature[crossed] / SAFETY
    P = parts.P
    if term is None or P is None or parts.R is not None or P.counts.max() > 1 or len(P.row) > _LARGEST_DENSE:
        return curvature
    root = roots(term.gram)[P.row]
    if (root > 0).all():
        weights = np.zeros(term.gram.size)
        weights[P.row] = 1 / root
        error = 2 * (product_error(term.gram, weights)[P.row] / root).max() + gamma(4) * len(root)
        K = term.gram.block(P.row, P.row) / root / root[:, None]
        floor = eigenvalue_floor((K + K.T) / 2, error)
        curvature += totals(P.col, term.weight * floor * (root * P.data) ** 2 / SAFETY, program.size)
    return curvature
