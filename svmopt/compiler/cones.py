"""A convex quadratic constraint as a second-order cone."""

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, Sparse, dense, rescaled
from svmopt.errors import ModelError
from svmopt.program.matrix import is_diagonal, selection
from svmopt.program.program import Cone, lowest_curvature


def _square_root(Q: Sparse) -> Sparse:
    """F with F'F = Q."""
    used = np.unique(Q.indices)
    pick = selection(used, Q.shape[0])
    if is_diagonal(Q):
        return rescaled(pick, np.sqrt(Q.diagonal()[used]), None)
    values, vectors = np.linalg.eigh(dense(Q[used][:, used]))
    keep = values > len(used) * EPS * values[-1]  # smaller eigenvalues are rounding error
    return sp.csr_array(sp.csr_array((vectors[:, keep] * np.sqrt(values[keep])).T) @ pick)


def as_cone(name: str, Q: Sparse, linear: Sparse, constant: float, lower: Array) -> Cone:
    """The constraint `name`, x'Qx + linear.x + constant <= 0, as a cone. `lower` holds the columns' lower bounds.

    Q must be positive semidefinite, or so but for one term -t**2 in a column t >= 0.
    """
    if lowest_curvature(Q) is None:
        F = _square_root(Q)
        zeros = np.zeros(F.shape[0])
        if linear.nnz == 0 and constant <= 0:
            return Cone(sp.vstack([linear, F], format="csr"), np.r_[np.sqrt(-constant), zeros])
        # |Fx|^2 <= s is the same as |(2Fx, s - 1)| <= s + 1.
        return Cone(sp.vstack([-linear, 2 * F, -linear], format="csr"), np.r_[1 - constant, zeros, -1 - constant])
    t = int(Q.diagonal().argmin())
    pick = selection(np.array([t]), Q.shape[0])
    rest = sp.csr_array(Q - Q[t, t] * (pick.T @ pick))
    rest.eliminate_zeros()
    is_radius = Q[t, t] < 0 and Q[[t]].nnz == 1 and lower[t] >= 0
    if is_radius and linear.nnz == 0 and constant >= 0 and lowest_curvature(rest) is None:
        F = _square_root(rest)
        G = sp.vstack([np.sqrt(-Q[t, t]) * pick, F, linear], format="csr")
        return Cone(G, np.r_[np.zeros(1 + F.shape[0]), np.sqrt(constant)])
    raise ModelError(
        f"The constraint {name} is quadratic but not convex. svmopt takes (convex quadratic) <= (linear), "
        "and (sum of squares) <= t**2 for a variable t that is bounded below by 0."
    )
