"""An upper bound on the optimum f*: if x + d is exactly feasible, then f* <= f(x + d)."""

import math
from dataclasses import replace

import numpy as np

from svmopt._util.arrays import Array
from svmopt.program import reals
from svmopt.program.cones.product import ConeProduct
from svmopt.program.program import Program, cached_on_program
from svmopt.program.rounding import SAFETY, gamma
from svmopt.proof.enclosure.correction import enclose
from svmopt.proof.enclosure.kernel_steps import cancelled, steered, stretch, with_steps, without_dependent_rows
from svmopt.proof.enclosure.system import Allowance, Effort, System, Written, with_cones
from svmopt.proof.exact.rational import written_rows, written_terms
from svmopt.proof.precise import PreciseResiduals
from svmopt.proof.radii import Radii
from svmopt.proof.residuals import Residuals


def above(point: Residuals, effort: Effort, without_kernel: Array | None = None) -> float:
    """A bound on f* - f(x). Infinite if no feasible point is found.

    `without_kernel` is a mask of rows whose kernel term is known to be exactly 0 at x.
    """
    program, parts, gradient, radii = point.program, point.parts, point.gradient, point.radii
    for error in (allowance := Allowance(point.row_room[2], radii is not None)).in_turn():
        system, directions = primal_system(point, effort, error, without_kernel)
        if (correction := enclose(system, effort)) is None:
            return math.inf
        if radii is None or allowance.covers(radii.of_rows(correction.reach[: program.size])):
            break
    else:
        return math.inf
    step, radius = correction.step[: program.size], correction.radius[: program.size]
    if directions is not None and parts.P is not None:
        t, t_radius = correction.step[program.size :], correction.radius[program.size :]
        step[parts.P.col] = directions @ t
        radius[parts.P.col] = np.abs(directions) @ (t_radius + gamma(len(t)) * np.abs(t))
    reach = np.abs(step) + radius
    rest = np.abs(gradient.value) @ (radius + gamma(program.size) * reach) + gradient.radius @ reach
    rest += 0.5 * reach @ (parts.Q.sizes(reach) + (radii.of_gradient(reach) if radii else 0.0))
    if program.kernel is not None and parts.P is not None:
        rest += 0.5 * program.kernel.weight * (point.roots @ parts.P.sizes(reach)) ** 2
    return float(np.fmin(gradient.value @ step + SAFETY * rest, math.inf))  # NaN becomes infinite


def above_by_cancelling(point: Residuals, effort: Effort) -> float:
    """`above` for a representer form whose equalities ask several functions to cancel, as in sum of f[c] = 0."""
    if (found := cancelled(point)) is None:
        return math.inf
    moved = PreciseResiduals(point.program, replace(point.solution, x=found[0]))
    (before, error), (after, more) = point.objective, moved.objective
    terms = np.array([after - before, error + more, above(moved, effort._replace(steers_kernel=False), found[1])])
    return float(np.fmin(terms.sum() + gamma(0) * np.abs(terms).sum(), math.inf))


def primal_system(
    point: Residuals, effort: Effort, error: Array, without_kernel: Array | None = None
) -> tuple[System, Array | None]:
    """The constraints on a correction to x, and the only directions in which a representer's coefficients may move."""
    program, parts, x, term = point.program, point.parts, point.x, point.program.kernel
    lower, upper = program.reals(program.lower), program.reals(program.upper)
    in_kernel = np.zeros(program.rows, dtype=bool)
    if parts.P is not None and parts.R is not None:
        is_coefficient = parts.P.T.counts > 0
        lower, upper = reals.where(is_coefficient, x, lower), reals.where(is_coefficient, x, upper)
        in_kernel = parts.R.counts > 0 if without_kernel is None else (parts.R.counts > 0) & ~without_kernel

    def written(rows: Array) -> Written:
        limits = program.reals(program.row_lower), program.reals(program.row_upper)
        return Written(written_rows(program, rows[: program.rows, None]), limits, ~in_kernel, (lower, upper))

    down, up, (low, high, _) = (lower - x).ends()[1], (upper - x).ends()[0], point.row_room
    system = System(parts.A, x, down, up, low, high, error, point.row_sizes, np.abs(point.reduced_costs.value), written)
    if term is None and point.cones is None:
        system.unsolved = _unsolved(program)
    if point.cones is not None:
        system = with_cones(system, point.cones, point.cone_points, point.cones.G, point.cone_sizes)
        if point.radii and (point.radii.h.any() or len(point.radii.G.data)):
            system = _with_cone_radii(system, point, point.cones, point.radii)
    scores, rows = point.kernel_terms[1], np.arange(program.rows)
    if term is None or term.R is None or scores is None or parts.P is None or parts.R is None:
        return system, None
    steps = None
    if effort.steers_kernel:
        system = without_dependent_rows(system, written_terms(program, term.R), effort)
        steps = steered(system, term.gram, parts.R, rows, effort, point.kernel_radius)
    steps = steps or stretch(x[parts.P.col], scores.value * in_kernel, scores.radius * in_kernel)
    return with_steps(system, steps, rows), steps.directions


@cached_on_program
def _unsolved(program: Program) -> set[int]:
    return set()


def _with_cone_radii(system: System, point: Residuals, cones: ConeProduct, radii: Radii) -> System:
    """The system with the error that the radii of G and h add to each cone's tangent plane and to its remainder."""
    s, size, before = point.cone_points.value, point.program.size, np.zeros(point.program.rows)
    normals = np.abs(cones.normals(s, 0 * s))

    def remainder(reach: Array) -> Array:
        drift = radii.G.sizes(reach[:size])
        change = cones.G.sizes(reach[:size]) + drift + point.cone_radius
        return np.append(before, cones.total(normals * drift) + cones.tangent_errors(s, change))

    error = cones.total(normals * point.cone_radius) + cones.tangent_errors(s, 2 * point.cone_radius)
    return replace(system, error=system.error + np.append(before, error), remainder=remainder)
