"""When no solver's answer can be certified, find out whether the model has an optimum at all."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from svmopt._util.arrays import Array, largest
from svmopt.compiler.compiled import Compiled
from svmopt.errors import InfeasibleError, UnboundedError
from svmopt.program.program import Program, Solution
from svmopt.reductions.chain import Chain
from svmopt.reductions.conditioning import CONDITIONING
from svmopt.reductions.explicit import EXPLICIT

_MOST_NAMES = 6  # listed in a message
_LARGEST = 5_000_000  # coefficients; a larger LP would not be solved in the time that a diagnosis may take


def _listed(name: Callable[[int], str], members: Array) -> str:
    more = len(members) - _MOST_NAMES
    return ", ".join(map(name, members[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def diagnose(compiled: Compiled, claim: str, seconds: float) -> None:
    """Raises InfeasibleError or UnboundedError, or returns if neither can be shown."""
    program = compiled.program
    if program.A.entries + (program.kernel.P.nnz**2 if program.kernel else program.Q.nnz) > _LARGEST:
        return
    chain = Chain(Chain(program, EXPLICIT).program, CONDITIONING)
    scaled = chain.program
    if (weights := _conflict(scaled, seconds)) is not None:
        _raise_conflict(compiled, chain.source, chain.invert(Solution(np.zeros(program.size), weights)).y)
    if program.cones or program.integer.any():  # beyond an LP, so the solver's own proof has to serve
        word = claim.lower().replace("_", "")
        if word in ("primalinfeasible", "infeasible"):
            kind = "quadratic constraints" if program.cones else "integer variables"
            raise InfeasibleError(f"The model is infeasible, by the solver's proof. Without its {kind} it is not.")
        if word in ("dualinfeasible", "unbounded"):
            raise UnboundedError("The model is unbounded, by the solver's proof. Add a bound or a constraint.")
    elif (ray := _improving_ray(scaled, seconds)) is not None:
        moving = [v.name for v in compiled.variables if v.component is not None and largest(ray[v.columns]) > 1e-9]
        raise UnboundedError(
            f"The model is unbounded: the objective improves without limit as {', '.join(moving)} "
            f"{'moves' if len(moving) == 1 else 'move'}. Check the signs and parameters in the objective, "
            "or add a constraint."
        )


def _conflict(program: Program, seconds: float) -> Array | None:
    """Multipliers of rows that cannot all hold within the bounds, from the LP that minimises the worst violation.

    A violation counts only above 1e-7 of the bounds' sizes, which is the LP solver's own tolerance.
    """
    above = np.flatnonzero(np.isfinite(program.row_lower))
    below = np.flatnonzero(np.isfinite(program.row_upper))
    if not len(above) + len(below):
        return None
    A, limits = program.A.tocsr(), np.r_[-program.row_lower[above], program.row_upper[below]]
    elastic = sp.hstack([sp.vstack([-A[above], A[below]]), sp.csr_array(-np.ones((len(limits), 1)))], format="csr")
    bounds = [*zip(program.lower.tolist(), program.upper.tolist(), strict=True), (0.0, np.inf)]
    cost = np.r_[np.zeros(program.size), 1]
    found: Any = linprog(cost, cast(Array, elastic), limits, bounds=bounds, options={"time_limit": seconds})
    if not found.success or found.fun <= 1e-7 * max(np.abs(found.ineqlin.marginals) @ np.abs(limits), 1e-2):
        return None
    signs = np.r_[-np.ones(len(above)), np.ones(len(below))]
    return np.bincount(np.r_[above, below], signs * found.ineqlin.marginals, program.rows)


def _raise_conflict(compiled: Compiled, program: Program, y: Array) -> None:
    rows = np.flatnonzero(np.abs(y) > 1e-12 * largest(y))
    combination = program.A.adjoint(y)
    columns = np.flatnonzero(np.abs(combination) > 1e-7 * program.A.term_sizes(combination, y)[1])
    message = f"The model is infeasible. These cannot all hold: {_listed(compiled.row_name, rows)}"
    if len(columns):
        sources = [block.name for block in compiled.bound_blocks if np.isin(block.columns, columns).any()]
        message += f", with the bounds on {_listed(compiled.column_name, columns)}"
        if sources:
            message += f" (from {', '.join(sources)})"
    raise InfeasibleError(message + ". Relax or remove one of them.")


def _improving_ray(program: Program, seconds: float) -> Array | None:
    """A direction that stays feasible for ever, has no curvature, and lowers the cost.

    Within the unit box it must gain 1e-6 of the largest cost, and its curvature must be at rounding level.
    """
    curved = (program.curvature != 0) & ~program.has_cross_terms
    lower = np.where(np.isfinite(program.lower) | curved, 0.0, -1.0)
    upper = np.where(np.isfinite(program.upper) | curved, 0.0, 1.0)
    sides = [np.where(np.isfinite(side), 0, side) for side in (program.row_lower, program.row_upper)]
    Q = program.Q[program.has_cross_terms]
    rows = LinearConstraint(sp.vstack([program.A.tocsr(), Q]), *(np.r_[side, np.zeros(Q.shape[0])] for side in sides))
    unit = largest(program.cost) or 1.0
    found = milp(program.cost / unit, constraints=rows, bounds=Bounds(lower, upper), options={"time_limit": seconds})
    if not found.success or found.fun > -1e-6 or largest(Q @ found.x) > 1e-13 * largest(abs(Q) @ np.abs(found.x)):
        return None
    return np.asarray(found.x)
