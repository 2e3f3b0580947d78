"""Points of a box dual that meet its equalities to within rounding."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import EPS, Array, dense, largest
from svmopt.program.matrix import selection
from svmopt.reductions.box_dual import BoxDual
from svmopt.solvers.smo import loops
from svmopt.solvers.smo.subset import Subset

_ROUNDING = 8 * EPS  # of the summed sizes of an equality's terms
_MOST_PROJECTIONS = 8


def meet_totals(dual: BoxDual, u: Array) -> None:
    """Meet each group's total by moving few variables: first free ones, then those with no points, such as slacks."""
    count = len(dual.totals)
    missing = dual.totals - np.bincount(dual.groups, u, count + 1)[:count]
    if not missing.any():
        return
    arrays = (u, dual.lower, dual.upper, dual.groups, missing)
    loops.meet_totals(np.flatnonzero((dual.lower < u) & (u < dual.upper)), *arrays)
    missing *= np.abs(missing) > _ROUNDING * np.bincount(dual.groups, np.abs(u), count + 1)[:count]
    if missing.any():
        loops.meet_totals(np.argsort(np.diff(dual.terms.pointers) > 0, kind="stable"), *arrays)


def coupling_residual(dual: BoxDual, u: Array) -> Array:
    """E u - rhs, with 0 where that is rounding."""
    if dual.coupling is None:
        return np.zeros(0)
    residual = u @ dual.coupling - dual.rhs
    return np.asarray(residual * (np.abs(residual) > _ROUNDING * (np.abs(u) @ abs(dual.coupling))))


def find_feasible(dual: BoxDual, u: Array, seconds: float) -> None:
    """Meet all the equalities by the change of least 1-norm, which moves few variables. It may fail.

    A working set could not do this: its variables have too little room, so the multipliers would run away.
    """
    residual = coupling_residual(dual, u)
    if dual.coupling is None or not residual.any():
        return
    count = len(dual.totals)
    rows = sp.hstack([selection(dual.groups, count + 1)[:, :count], dual.coupling], format="csr")
    rises, falls = np.flatnonzero(u < dual.upper), np.flatnonzero(u > dual.lower)
    room = np.r_[(dual.upper - u)[rises], (u - dual.lower)[falls]]
    unit = largest(residual) / len(u)  # so that the solver's absolute tolerances suit any C
    matrix: Any = sp.vstack([rows[rises], -rows[falls]]).T
    found = linprog(
        np.ones(len(room)),
        A_eq=matrix,
        b_eq=np.r_[np.zeros(count), -residual / unit],
        bounds=np.c_[np.zeros(len(room)), room / unit],
        options={"presolve": False, "time_limit": seconds},
    )
    if found.x is not None:
        moved = np.r_[rises, falls]
        u += np.bincount(moved, unit * found.x * np.r_[np.ones(len(rises)), -np.ones(len(falls))], len(u))
        is_used_up = found.x >= room / unit  # these must land exactly on their bounds
        u[moved[is_used_up]] = np.r_[dual.upper[rises], dual.lower[falls]][is_used_up]
        np.clip(u, dual.lower, dual.upper, out=u)


def meet_coupling_rows(dual: BoxDual, everything: Subset) -> None:
    """Remove the coupling rows' residual by the least change of the free variables, where they can."""
    u = everything.u
    for _ in range(_MOST_PROJECTIONS):
        residual = coupling_residual(dual, u)
        if dual.coupling is None or not residual.any():
            return
        movers, pivots = everything.movers_and_pivots(np.flatnonzero(everything.free))
        E = dual.coupling[movers] - sp.diags_array(1.0 * (pivots >= 0)) @ dual.coupling[pivots]
        moves = E @ np.linalg.lstsq(dense(E.T @ E), -residual, rcond=1e-12)[0]
        if not moves.any():
            return
        step = -np.bincount(pivots + 1, moves, len(u) + 1)[1:]
        step[movers] = moves
        np.clip(u + step, dual.lower, dual.upper, out=u)
        meet_totals(dual, u)
