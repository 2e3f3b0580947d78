"""Find and check the evidence that a program is infeasible or unbounded: a Farkas certificate or an improving ray.

Whatever found the evidence, nothing is claimed unless it passes the checks here.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import EPS, Array, finite_part, largest
from svmopt.compiler.compiled import Compiled
from svmopt.errors import InfeasibleError, UnboundedError
from svmopt.program import reals
from svmopt.program.entries import parts_of_program
from svmopt.program.matrix import Matrix
from svmopt.program.program import Program, Solution
from svmopt.program.reals import ZERO, Reals
from svmopt.proof.bounds.lower import below
from svmopt.proof.bounds.upper import above
from svmopt.proof.enclosure.system import Effort
from svmopt.proof.exact.pivoting import Ray, conflict_margin, try_exactly
from svmopt.proof.exact.rational import Terms, is_rational, null_vector_near, rational_table, written_rows
from svmopt.proof.precise import PreciseResiduals
from svmopt.proof.residuals import Residuals, tidied
from svmopt.reductions.chain import Chain
from svmopt.reductions.conditioning import CONDITIONING, Equilibrate
from svmopt.solvers import by_cost
from svmopt.solvers.interface import Settings

MOST_EXACT_ROWS = 150  # in a conflict that is settled in rational arithmetic
_MOST_EXACT_ENTRIES = 2_000_000
_CANCELLED = 1e-9  # a sum below this share of its terms' sizes is meant to be 0
_NEGLIGIBLE = 1e-9  # of the largest entry of a ray
_UNNAMED = 1e-7  # a sum below this share of its terms is too small to name in a message
_MOST_NAMES = 6  # listed in a message
_LARGEST = 5_000_000  # coefficients; a larger LP would not be solved in the time that a diagnosis may take


def without_objective(program: Program) -> Program:
    """The constraints alone. A representer's scores K a become free variables, which only relaxes them."""
    A, term, written = program.A, program.kernel, program.written
    if term is not None and term.R is not None:
        A = replace(A, sparse=sp.csr_array(A.sparse + term.R @ term.P))
        if error := max(program.reals(part).relative_error for part in (program.A.sparse, term.R, term.P)):
            written += ((A.sparse, Reals(A.sparse.data, 3 * error * np.abs(A.sparse.data))),)
    Q = sp.csr_array(program.Q.shape)
    return replace(program, Q=Q, cost=0 * program.cost, constant=0.0, kernel=None, epigraphs=(), A=A, written=written)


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
    row, col, data = written_rows(program)
    keep = cancels[col] & (y != 0)[row]
    used, columns = np.unique(col[keep], return_inverse=True)
    if not 0 < count <= MOST_EXACT_ROWS or count * len(used) > _MOST_EXACT_ENTRIES or not is_rational(program):
        return False
    table = rational_table(Terms((np.cumsum(y != 0) - 1)[row[keep]], columns, data[keep]), (count, len(used)))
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
    cones = tuple(replace(cone, h=0 * cone.h) for cone in program.cones)
    arrays = (np.r_[sides[0], zeros], np.r_[sides[1], zeros], lower, upper, np.zeros(program.size, dtype=bool))
    parts = parts_of_program(program)
    stacked = [program.reals(program.A.sparse), program.reals(program.Q)[parts.is_crossed[parts.Q.row]]]
    stacked += [program.reals(program.kernel.P)] if program.kernel else []
    panel = reals.concatenate([program.reals(program.A.panel), A.panel[program.rows :]])
    written = (*program.written, (A.sparse, reals.concatenate(stacked)), (A.panel, panel)) if program.written else ()
    return Program(sp.csr_array(program.Q.shape), program.cost, 0.0, A, *arrays, cones=cones, written=written)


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
    fixed = program.with_bounds(lower, upper)
    point = PreciseResiduals(fixed, tidied(fixed, replace(fixed.start(), x=x)))
    return bool(np.isfinite(above(point, Effort(pins=True, deadline=deadline))))


def listed(name: Callable[[int], str], members: Array) -> str:
    """The names of the first few members, for a message."""
    more = len(members) - _MOST_NAMES
    return ", ".join(map(name, members[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def diagnose(compiled: Compiled, found: Solution | None, deadline: float) -> None:
    """Raises InfeasibleError or UnboundedError, with a checked ray, or returns if neither can be shown.

    `found` is what a solver gave, which for a cone program with no optimum is often the ray itself.
    """
    program = compiled.program
    if program.A.entries + program.Q.nnz > _LARGEST or time.monotonic() > deadline:
        return
    relaxed = replace(program, integer=np.zeros(program.size, dtype=bool))
    constraints = without_objective(relaxed)
    chain = Chain(constraints, CONDITIONING)
    weights, point = _conflict(chain.program, deadline)
    rays = [] if weights is None else [chain.invert(replace(chain.program.start(), y=weights))]
    for ray in rays + ([found] if found is not None and program.cones else []):
        if proves_infeasible(relaxed, ray, deadline):
            _raise_conflict(compiled, constraints, ray)

    if program.epigraphs:  # without them the program is only a relaxation
        return
    directions = directions_of(relaxed)
    scaled = Chain(directions, [Equilibrate])
    moves = [scaled.invert(replace(scaled.program.start(), x=move)).x for move in _improving(scaled.program, deadline)]
    moves += [found.x] if found is not None and program.cones else []
    for move in moves:
        if is_improving(directions, move, deadline):
            guesses = _feasible_guesses(chain, point, found, deadline)
            if any(is_nearly_feasible(program, x, deadline) for x in guesses):
                _raise_unbounded(compiled, move)

    outcome = try_exactly(relaxed, None, deadline) if rays or moves else None
    if isinstance(outcome, Ray):
        raise_for(compiled, outcome)


def raise_for(compiled: Compiled, ray: Ray) -> None:
    """Raise what an exact ray of the relaxation proves, unless rounding in the model's own numbers could explain it."""
    program = compiled.program
    if ray.is_conflict:
        y, combination = ray.entries, program.A.adjoint(ray.entries)
        rows = y @ finite_part(np.where(y > 0, program.row_lower, program.row_upper))
        if rows - combination @ finite_part(np.where(combination > 0, program.upper, program.lower)) > typing_error(
            program, y
        ):
            _raise_conflict(compiled, program, replace(program.start(), y=y))
    elif not program.integer.any() and program.cost @ ray.entries < -4 * EPS * np.abs(program.cost) @ np.abs(
        ray.entries
    ):
        _raise_unbounded(compiled, ray.entries)


def _feasible_guesses(chain: Chain, point: Array | None, found: Solution | None, deadline: float) -> Iterator[Array]:
    """Points that may satisfy the constraints, which are the chain's source."""
    yield chain.source.start().x
    if point is not None:
        yield chain.invert(replace(chain.program.start(), x=point)).x
    if found is not None:
        yield found.x
    if chain.source.cones and time.monotonic() < deadline:
        solver = next(solver for solver in by_cost(chain.program) if solver.takes_cones and solver.is_native)
        yield chain.invert(solver.solve(chain.program, Settings(deadline=deadline))).x


def _raise_unbounded(compiled: Compiled, ray: Array) -> None:
    variables = [v for v in compiled.variables if v.component is not None]
    moving = [v.name for v in variables if largest(ray[v.columns]) > _NEGLIGIBLE * largest(ray)] or ["a variable"]
    raise UnboundedError(
        f"The model is unbounded: the objective improves without limit as {', '.join(moving)} "
        f"{'moves' if len(moving) == 1 else 'move'}. Check the signs and parameters in the objective, "
        "or add a constraint."
    )


def _conflict(program: Program, deadline: float) -> tuple[Array | None, Array | None]:
    """The multipliers, if a violation is left, and the point of the LP that minimises the worst violation."""
    above = np.flatnonzero(np.isfinite(program.row_lower))
    below = np.flatnonzero(np.isfinite(program.row_upper))
    if not len(above) + len(below):
        return None, None
    A, limits = program.A.tocsr(), np.r_[-program.row_lower[above], program.row_upper[below]]
    unit = largest(limits) or 1.0
    elastic = sp.hstack([sp.vstack([-A[above], A[below]]), sp.csr_array(-np.ones((len(limits), 1)))], format="csr")
    bounds = np.c_[np.r_[program.lower / unit, 0], np.r_[program.upper / unit, np.inf]]
    cost = np.r_[np.zeros(program.size), 1]
    found: Any = linprog(cost, cast(Array, elastic), limits / unit, bounds=bounds, options=_until(deadline))
    if not found.success:
        return None, None
    signs = np.r_[-np.ones(len(above)), np.ones(len(below))]
    weights = np.bincount(np.r_[above, below], signs * found.ineqlin.marginals, program.rows)
    return weights if found.fun > 0 else None, unit * found.x[:-1]


def _until(deadline: float) -> Any:
    return {"time_limit": max(deadline - time.monotonic(), 1e-3)}


def _raise_conflict(compiled: Compiled, program: Program, ray: Solution) -> None:
    y, sizes = ray.y, Residuals(program, ray).price_sizes
    peaks = [largest(z) for z in ray.z]
    least = (_NEGLIGIBLE if program.cones else EPS) * max([largest(y), *peaks])
    names = [listed(compiled.row_name, np.flatnonzero(np.abs(y) > least))]
    names += [block.name for block, peak in zip(compiled.cone_blocks, peaks, strict=True) if peak > least]
    combination = program.A.adjoint(y) + sum(cone.G.T @ z for cone, z in zip(program.cones, ray.z, strict=True))
    columns = np.flatnonzero((np.abs(combination) > _UNNAMED * sizes) & ~program.free)
    message = f"The model is infeasible. These cannot all hold: {', '.join(filter(None, dict.fromkeys(names)))}"
    if len(columns):
        sources = [block.name for block in compiled.bound_blocks if np.isin(block.columns, columns).any()]
        message += f", with the bounds on {listed(compiled.column_name, columns)}"
        if sources:
            message += f" (from {', '.join(sources)})"
    raise InfeasibleError(message + ". Relax or remove one of them.")


def _improving(directions: Program, deadline: float) -> list[Array]:
    """The direction within the unit box that lowers the cost most, if one does. Cones are left out."""
    A, unit = directions.A.tocsr(), largest(directions.cost) or 1.0
    sides: Any = sp.vstack([-A[directions.row_lower == 0], A[directions.row_upper == 0]], format="csr")
    bounds = np.clip(np.c_[directions.lower, directions.upper], -1, 1)
    found: Any = linprog(
        directions.cost / unit, sides, np.zeros(sides.shape[0]), bounds=bounds, options=_until(deadline)
    )
    return [found.x] if found.success and found.fun < 0 else []
