"""Changes at the level of rounding that let a proof succeed: to a solution, or else to the program's limits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import EPS, Array, finite_part, largest, ratio
from svmopt.program import reals
from svmopt.program.program import Program, Solution
from svmopt.program.reals import Reals
from svmopt.proof.bounds.lower import dual_system
from svmopt.proof.bounds.upper import primal_system
from svmopt.proof.enclosure.correction import enclose
from svmopt.proof.enclosure.refinement import exact_step
from svmopt.proof.enclosure.system import Effort, System
from svmopt.proof.precise import PreciseResiduals
from svmopt.proof.residuals import NOISE, Residuals, relative, tidied

_ROUGHLY_OPTIMAL = 10  # times the tolerance


def normwise_error(point: Residuals) -> float:
    """An estimate of the point's error in which each residual is measured against the largest terms of any."""
    (low, high, _), (value, error) = point.row_room, point.objective
    violation = relative(largest(np.maximum(np.maximum(low, -high), 0)), largest(point.row_sizes))
    slope = relative(largest(point.slopes[point.is_unstopped]), largest(point.column_sizes))
    gap = relative(point.complementarity, point.scale(value, error + point.complementarity))
    return float(np.fmin(np.max([violation, slope, gap]), np.inf))


def without_noise(program: Program, found: list[Solution], tol: float, deadline: float) -> list[Solution]:
    """The best of the solutions, moved onto the constraints, if only noise in its zeros keeps it from converging.

    Where the constraints force variables to be 0, solvers return values such as 1e-20. A row in only those variables is
    then violated by as much as its terms' size. The same happens to the multipliers.
    """
    if program.is_representer:
        return []
    point = min((Residuals(program, tidied(program, one)) for one in reversed(found)), key=normwise_error)
    if normwise_error(point) > _ROUGHLY_OPTIMAL * tol or max(point.primal_feasibility, point.stationarity) <= tol:
        return []
    point = PreciseResiduals(program, point.solution)
    efforts = [Effort(pins=True, deadline=deadline, is_exact=is_exact) for is_exact in (True, False)]

    def moved(system: System, effort: Effort, name: str) -> Residuals:
        values = getattr(point, name)
        if (correction := enclose(system, effort)) is None:
            return point
        changed = replace(point.solution, **{name: values + correction.step[: len(values)]})
        return PreciseResiduals(program, tidied(program, changed))

    for effort in efforts:
        if point.primal_feasibility > tol:
            point = moved(primal_system(point, effort, point.row_room[2])[0], effort, "x")
    is_flat = point.parts.own_curvature == 0
    freely = is_flat & np.isinf(program.lower), is_flat & np.isinf(program.upper)
    for effort in efforts:
        if point.stationarity > tol and point.primal_feasibility <= tol:
            point = moved(dual_system(point, *freely, True, effort, point.reduced_costs.radius)[0], effort, "y")
    return [point.solution]


class Consistent(NamedTuple):
    """A program in which the limits of some `rows` were widened, by at most `share` of the size of their terms."""

    program: Program
    rows: Array
    share: float


def nearest_consistent(point: Residuals, deadline: float) -> Consistent | None:
    """The program with its limits widened until a point near this one is feasible.

    None if that is not needed, or if it takes more than a few units of rounding.
    """
    program, point = point.program, PreciseResiduals(point.program, point.solution)
    system, every = primal_system(point, Effort(), point.row_room[2])[0], np.ones(program.rows, dtype=bool)
    rows = np.pad(every, (0, len(system.low) - program.rows))
    rows[: program.rows] &= system.written(rows).is_complete
    sizes = system.sizes + np.abs(finite_part(system.M @ system.point))
    if exact_step(system, rows, deadline) or not (found := exact_step(system, rows, deadline, NOISE * sizes)):
        return None
    shifts, sides = found.shifts[: program.rows], []
    for side, sign in enumerate((-1, 1)):
        limits = program.reals((program.row_lower, program.row_upper)[side])
        widened = (limits + Reals(shifts, EPS * np.abs(shifts))).ends()[side]
        sides.append(reals.where(sign * shifts > 0, widened, limits))
    written = program.written + tuple((side.value, side) for side in sides if side.radius is not None)
    wider = replace(program, row_lower=sides[0].value, row_upper=sides[1].value, written=written)
    change = np.abs(finite_part(wider.row_lower - program.row_lower) + finite_part(program.row_upper - wider.row_upper))
    return (
        Consistent(wider, np.flatnonzero(shifts), largest(ratio(change, sizes[: program.rows])))
        if shifts.any()
        else None
    )
