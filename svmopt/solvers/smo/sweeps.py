"""A starting point for SMO on sparse data with a linear kernel: dual coordinate descent.

With w = X'u kept up to date, one variable's gradient costs one sparse row, so there is no need for blocks
of K or for choosing pairs. A lone variable cannot move without breaking its group's sum, so the sums move
into an augmented Lagrangian, whose multipliers are updated after each sweep.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, ratio
from svmopt.reductions.box_dual import BoxDual
from svmopt.solvers.smo import loops

_PATIENCE = 40  # sweeps without halving the gap; SMO's second-order steps do better from there


def suits_sweeps(dual: BoxDual) -> bool:
    """Whether the kernel is linear on sparse data, and only the groups couple the variables besides."""
    return dual.gram.is_linear and sp.issparse(dual.gram.X) and dual.coupling is None and dual.cross is None


def sweeps(dual: BoxDual, u: Array, goal: float) -> Iterator[tuple[int, float]]:
    """Improve u in place, leaving its sums slightly off. Yields each sweep's steps and estimated relative gap.

    The penalty on the sums is a tenth of the mean curvature, so that it shortens the steps little. Shrinking
    removes a variable at a bound whose reduced cost exceeds the KKT violation, until the others have converged.
    """
    X = sp.csr_array(dual.P @ dual.gram.X)
    diagonal = sp.csr_array((X.data**2, X.indices, X.indptr), X.shape).sum(axis=1) + dual.ridge
    problem = (dual.groups, dual.cost, dual.ridge, dual.lower, dual.upper, diagonal)
    penalties = np.append(np.full(len(dual.totals), float(diagonal.mean()) / 10 or 1.0), 0.0)  # 0 for single variables
    w = X.T @ u
    residuals, multipliers = np.zeros((2, len(penalties)))
    reduced_costs = np.zeros(len(u))
    active = movable = np.flatnonzero(dual.lower < dual.upper)
    gap_to_halve, stalls = np.inf, 0
    rng = np.random.default_rng(0)
    while stalls < _PATIENCE:
        order, state = rng.permutation(active), (u, w, residuals, reduced_costs)
        steps, violation = loops.sweep(order, (X.indptr, X.indices, X.data), problem, state, penalties, multipliers)
        multipliers -= penalties * residuals
        distance_to_bound = np.where(reduced_costs > 0, u - dual.lower, dual.upper - u)
        distance_to_bound = np.minimum(distance_to_bound, loops.LONGEST_MOVE * np.abs(u).max())
        objective = 0.5 * w @ w + u @ (dual.cost + 0.5 * dual.ridge * u)
        gap = float(ratio(abs(reduced_costs) @ distance_to_bound + abs(multipliers) @ abs(residuals), abs(objective)))
        yield steps, gap
        if gap <= goal and len(active) == len(movable):
            return
        gap_to_halve, stalls = (gap, 0) if gap < gap_to_halve / 2 else (gap_to_halve, stalls + 1)
        shrunk = (distance_to_bound[active] == 0) & (np.abs(reduced_costs[active]) > violation)
        active = movable if gap <= goal else active[~shrunk]
