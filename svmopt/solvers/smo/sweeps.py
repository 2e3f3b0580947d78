"""A head start for SMO on sparse data with a linear kernel: dual coordinate descent.

With w = X'u kept up to date, one variable's gradient costs one sparse row, so there is no need for blocks
of K or for choosing pairs. A lone variable cannot move without breaking its group's sum, so the sums are
priced instead, by an augmented Lagrangian whose multipliers are corrected after each sweep.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from svmopt._util.arrays import Array, ratio
from svmopt.reductions.box_dual import BoxDual
from svmopt.solvers.smo import loops

_PATIENCE = 40  # sweeps without halving the gap; SMO's second-order steps do better from there


def sweeps(dual: BoxDual, u: Array, goal: float) -> Iterator[tuple[int, float]]:
    """Improves u in place, leaving its sums slightly off. Yields each sweep's steps and estimated relative gap."""
    X, diagonal = dual.gram.X, dual.gram.diagonal[dual.points] + dual.ridge
    stiffness = float(diagonal.mean()) / 10 or 1.0
    w = X.T @ np.bincount(dual.points, u, dual.gram.size)
    excess, multipliers = np.zeros(len(dual.totals)), np.zeros(len(dual.totals))
    slopes, everything = np.zeros(len(u)), np.flatnonzero(dual.lower < dual.upper)
    active, mark, idle, rng = everything, np.inf, 0, np.random.default_rng(0)
    while idle < _PATIENCE:
        steps, violation = loops.sweep(
            rng.permutation(active), X.indptr, X.indices, X.data, dual.points, dual.groups, dual.cost, dual.ridge,
            dual.lower, dual.upper, diagonal, stiffness, multipliers, excess, w, u, slopes,
        )  # fmt: skip
        multipliers -= stiffness * excess
        room = np.minimum(np.where(slopes > 0, u - dual.lower, dual.upper - u), 100 * np.abs(u).max())
        objective = 0.5 * w @ w + u @ (dual.cost + 0.5 * dual.ridge * u)
        gap = float(ratio(np.abs(slopes) @ room + np.abs(multipliers) @ np.abs(excess), abs(objective)))
        yield steps, gap
        if gap <= goal and len(active) == len(everything):
            return
        mark, idle = (gap, 0) if gap < mark / 2 else (mark, idle + 1)
        # Variables that press hard on a bound are left out, until the rest are done.
        pressing = (room[active] == 0) & (np.abs(slopes[active]) > violation)
        active = everything if gap <= goal else active[~pressing]
