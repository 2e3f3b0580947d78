"""Check the evidence for "infeasible" and "unbounded". Whoever found it, nothing is claimed unless it passes here."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, finite_part, largest
from svmopt.program.matrix import Matrix
from svmopt.program.program import Cone, Program, Solution
from svmopt.proof.bounds import above, below
from svmopt.proof.enclosure import Effort
from svmopt.proof.entries import parts_of_program, totals
from svmopt.proof.exact import conflict_margin
from svmopt.proof.precise import PreciseResiduals
from svmopt.proof.rational import ZERO, null_vector_near, rational_matrix
from svmopt.proof.residuals import tidied

MOST_EXACT_ROWS = 150  # in a conflict that is settled in rational arithmetic
_MOST_EXACT_ENTRIES = 2_000_000
_CANCELLED = 1e-9  # a sum below this share of its terms' sizes is meant to be 0
_NEGLIGIBLE = 1e-9  # of the largest entry of a ray


def without_objective(program: Program) -> Program:
    """The constraints alone. A representer's scores K a become free variables, which only relaxes them."""
    A, term = program.A, program.kernel
    if term is not None and term.R is not None:
        A = replace(A, sparse=sp.csr_array(A.sparse + term.R @ term.P))
    return replace(program, Q=sp.csr_array(program.Q.shape), cost=0 * program.cost, constant=0.0, A=A, kernel=None)


def typing_error(program: Program, y: Array) -> float:
    """How much of a conflict a few units of rounding in the bounds could explain, as in x >= 0.1 + 0.2, x <= 0.3."""
    combination = program.A.adjoint(y)
    rows = np.abs(y) @ np.abs(finite_part(np.where(y > 0, program.row_lower, program.row_upper)))
    columns = np.abs(combination) @ np.abs(finite_part(np.where(combination > 0, program.upper, program.lower)))
    return float(4 * EPS * (rows + columns))


@np.errstate(all="ignore")
def proves_infeasible(program: Program, ray: Solution, deadline: float) -> bool:
    """Whether multipliers near the ray's give the constraints, with no objective, a lower bound above 0."""
    program = without_objective(program)
    ray = tidied(program, replace(ray, x=program.start().x))
    margin = typing_error(program, ray.y)
    point = PreciseResiduals(program, ray)
    if -below(point, program.lower, program.upper, Effort(pins=True)) > margin:
        return True
    if not program.cones and _holds_exactly(program, ray.y, margin):
        return True
    return -below(point, program.lower, program.upper, Effort(pins=True, deadline=deadline)) > margin


def _holds_exactly(program: Program, y: Array, margin: float) -> bool:
    """Correct the nonzero multipliers so that the columns which nearly cancel do so exactly, and check them."""
    count = int(np.count_nonzero(y))
    cancels = np.abs(program.A.adjoint(y)) <= _CANCELLED * program.A.term_sizes(0 * program.cost, y)[1]
    cancels = (cancels | program.free) & ~np.isfinite(program.upper - program.lower)
    row, col, data = parts_of_program(program).A.rows(y != 0)
    keep = cancels[col]
    used, columns = np.unique(col[keep], return_inverse=True)
    if not 0 < count <= MOST_EXACT_ROWS or count * len(used) > _MOST_EXACT_ENTRIES:
        return False
    table = rational_matrix(totals(row[keep] * len(used) + columns, data[keep], count * len(used)).reshape(count, -1))
    exact = np.full(len(y), ZERO, dtype=object)
    exact[y != 0] = null_vector_near(table * table.transpose(), y[y != 0])
    return conflict_margin(program, exact) > margin


def directions_of(program: Program) -> Program:
    """The program whose feasible points are directions that stay feasible for ever and have no curvature.

    It asks P d = 0 of a kernel term, which is enough for K P d = 0.
    """
    flat = [program.Q[parts_of_program(program).is_crossed]] + ([program.kernel.P] if program.kernel else [])
    A: Matrix = program.A.with_rows(sp.csr_array(sp.vstack(flat, format="csr")))
    zeros, curved = np.zeros(A.shape[0] - program.rows), parts_of_program(program).own_curvature > 0
    sides = [np.where(np.isfinite(side), 0.0, side) for side in (program.row_lower, program.row_upper)]
    lower, upper = (np.where(np.isfinite(side) | curved, 0.0, side) for side in (program.lower, program.upper))
    cones = tuple(Cone(cone.G, 0 * cone.h, cone.count) for cone in program.cones)
    arrays = (np.r_[sides[0], zeros], np.r_[sides[1], zeros], lower, upper, np.zeros(program.size, dtype=bool))
    return Program(sp.csr_array(program.Q.shape), program.cost, 0.0, A, *arrays, cones=cones)


@np.errstate(all="ignore")
def is_improving(directions: Program, ray: Array, deadline: float) -> bool:
    """Whether a point of `directions_of(program)` near the ray has a negative cost, by more than rounding."""
    ray = np.where(np.abs(ray) > _NEGLIGIBLE * largest(ray), ray, 0.0)
    point = PreciseResiduals(directions, tidied(directions, replace(directions.start(), x=ray)))
    value, error = point.objective
    error += 4 * EPS * float(np.abs(directions.cost) @ point.magnitudes)
    return bool(value + error < 0 and value + error + above(point, Effort(pins=True, deadline=deadline)) < 0)


@np.errstate(all="ignore")
def is_nearly_feasible(program: Program, x: Array, deadline: float) -> bool:
    """Whether an exactly feasible point is shown near x, with the same values of the integer variables."""
    whole = np.clip(np.round(x), np.ceil(program.lower), np.floor(program.upper))
    lower, upper = (np.where(program.integer, whole, side) for side in (program.lower, program.upper))
    if (lower < program.lower).any() or (upper > program.upper).any():
        return False
    fixed = replace(program, lower=lower, upper=upper)
    point = PreciseResiduals(fixed, tidied(fixed, replace(fixed.start(), x=x)))
    return bool(np.isfinite(above(point, Effort(pins=True, deadline=deadline))))
