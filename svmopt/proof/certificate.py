"""The certificate of a solution: two bounds on the optimum, from the program and the solution alone.

Each bound can be proved in several ways (bounds/). This module tries them, cheapest first, until the bounds are within
the tolerance of each other.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from svmopt._util.arrays import finite_part, largest, ratio
from svmopt.program.program import Program, Solution
from svmopt.proof.bounds.curvature import as_representer, separable_curvature
from svmopt.proof.bounds.implied import implied_bounds
from svmopt.proof.bounds.lower import below
from svmopt.proof.bounds.upper import above, above_by_cancelling
from svmopt.proof.enclosure.system import Effort
from svmopt.proof.exact.pivoting import is_tiny
from svmopt.proof.precise import PreciseResiduals, WideResiduals
from svmopt.proof.residuals import NOISE as NOISE, Residuals, relative, term_sizes as term_sizes

if TYPE_CHECKING:  # loading a saved model must not import the solvers
    from svmopt.solvers.smooth import Limits, SmoothPoint

_QUICK_ENTRIES = 200_000  # on a smaller program the quick bounds take no time, so they are found even past the limit
_GRACE = 0.5  # seconds past the limit in which a larger one still gets its first lower bound
_FAR = 10  # a bound this many times as far as the largest variable magnifies the reduced costs' rounding too much


@dataclass(frozen=True)
class Certificate:
    """How far a solution can be from optimal. Each measure is relative, and 0 at an exact optimum.

    Attributes
    ----------
    gap : float
        The distance between `bounds`, over the objective. It bounds the objective's relative error.
    primal_feasibility : float
        The worst violation of a constraint, over the size of its terms.
    dual_feasibility : float
        The worst multiplier of the wrong sign, over the largest multiplier.
    stationarity : float
        The worst entry of the Lagrangian's gradient that no bound balances, over the size of its terms.
    complementarity : float
        The sum of the multipliers times their constraints' slack, over the objective.
    rounding : float
        An estimate of the gap that rounding the solution to float64 leaves open. It only explains a failure.
    basis : {"duality", "local", "solver's bound", "perturbed"}
        What the gap rests on: "local" for a problem that is not convex, "solver's bound" for one with integers, and
        "perturbed" where it is the gap of the nearest consistent problem.
    bounds : tuple of float
        (low, high): the true optimum and the objective's value both lie between them, whatever the status. One is
        infinite where nothing is known. With integers, the one that no feasible point gives rests on the solver.
    checks : tuple of str
        What was compared with the model as written: a line for the answer, and one for each traced rule.
    """

    __module__ = "svmopt"  # the path that pickles name

    gap: float
    primal_feasibility: float
    dual_feasibility: float
    stationarity: float
    complementarity: float
    rounding: float
    basis: str = "duality"
    bounds: tuple[float, float] = (-math.inf, math.inf)
    checks: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def worst(self) -> float:
        """The largest of the gap and the three residuals. Infinite if any is NaN."""
        measures = [self.gap, self.primal_feasibility, self.dual_feasibility, self.stationarity]
        return math.inf if any(map(math.isnan, measures)) else max(measures)

    def holds(self, tol: float) -> bool:
        """Whether the solution is proved optimal to a tolerance.

        Parameters
        ----------
        tol : float
            The largest relative gap and residuals to accept.

        Returns
        -------
        bool
        """
        return self.worst <= tol


def certify(program: Program, solution: Solution, tol: float = 1e-6, deadline: float = math.inf) -> Certificate:
    """Bound the optimum, trying harder until the gap is `tol` if the solution looks that good."""
    with np.errstate(all="ignore"):
        return prove(Residuals(program, solution), tol, deadline)


class Search:
    """The best bounds so far on how far the optimum is `below` and `above` the objective's `value` at a point."""

    def __init__(self, point: Residuals, tol: float, deadline: float = math.inf) -> None:
        self.point, self.tol = point, tol
        self.deadline = deadline if point.program.A.entries > _QUICK_ENTRIES else math.inf
        self.value, self.error = point.objective
        self.below = self.above = math.inf

    @property
    def distance(self) -> float:
        return max(self.below, 0) + max(self.above, 0)

    @property
    def is_done(self) -> bool:
        return self.point.gap(self.value, self.distance + 2 * self.error, self.distance) <= self.tol

    def improve(self, point: Residuals, thorough: bool, deadline: float | None = None) -> None:
        """Try the quick ways and, if `thorough`, the others. A side is done once it is within tol / 4."""
        program = point.program
        share = self.tol * point.scale(self.value, self.error) / 4
        deadline = None if is_tiny(program) else deadline  # no LP, since exact pivoting is quicker
        careful = Effort(share / max(program.rows, program.size), pins=True, deadline=deadline)
        for bound in self.bounds_above(point, careful if thorough else None) if self.above > share else ():
            self.above = min(self.above, bound)
            if self.above <= share or time.monotonic() > self.deadline:
                break
        if time.monotonic() > self.deadline + _GRACE:
            return
        for bound in self.bounds_below(point, careful if thorough else None) if self.below > share else ():
            self.below = min(self.below, bound)
            if self.below <= share or self.is_done or time.monotonic() > self.deadline:
                break

    def bounds_above(self, point: Residuals, careful: Effort | None) -> Iterator[float]:
        """One bound for each way to find a feasible point, cheapest first."""
        yield above(point, Effort())
        if careful is None:
            return
        yield above(point, careful._replace(deadline=None))
        efforts = [careful] if careful.deadline is not None else []
        if point.program.is_representer:
            yield above_by_cancelling(point, careful)
            efforts += [Effort(steers_kernel=True), careful._replace(steers_kernel=True)]
        if careful.deadline is not None and self.above == math.inf and not point.program.is_representer:
            yield above(point, careful._replace(is_exact=True))
        for effort in efforts:
            yield above(point, effort)
        if careful.deadline is not None and self.above == math.inf and point.program.is_representer:
            yield above(point, careful._replace(is_exact=True))

    def bounds_below(self, point: Residuals, careful: Effort | None) -> Iterator[float]:
        """One bound for each way to limit the effect of the reduced costs, cheapest first."""
        program = point.program
        yield below(point, program.lower, program.upper, Effort())
        if careful is not None or self.below == math.inf:
            # If every point below the cutoff is in the box, the optimum is in the box or above f(x) anyway.
            yield below(point, *implied_bounds(program, self.value + 2 * self.error), Effort())
        if careful is None:
            return
        if (program.has_cross_terms & program.free).any():
            yield below(point, program.lower, program.upper, careful, separable_curvature(program))
            if (recognised := as_representer(program)) is not None:
                yield below(PreciseResiduals(recognised, point.solution), program.lower, program.upper, careful)
        far = _FAR * largest(point.x)
        lower = np.where(point.x - program.lower > far, -np.inf, program.lower)
        upper = np.where(program.upper - point.x > far, np.inf, program.upper)
        yield below(point, lower, upper, careful)
        if program.kernel is not None and not program.is_representer:
            yield below(point, lower, upper, careful._replace(steers_kernel=True))
        if (lower != program.lower).any() or (upper != program.upper).any():
            yield below(point, program.lower, program.upper, careful)
        if careful.deadline is not None and (program.kernel is None or self.below == math.inf):
            yield below(point, lower, upper, careful._replace(is_exact=True))


def more_digits(point: Residuals, deadline: float) -> Iterator[Residuals]:
    """The same point in ever more precise arithmetic."""
    yield PreciseResiduals(point.program, point.solution)
    if point.program.kernel is not None:
        yield WideResiduals(point.program, point.solution, deadline)


@np.errstate(all="ignore")  # a diverged solution measures as infinite
def prove(point: Residuals, tol: float, deadline: float = math.inf, side: str | None = None) -> Certificate:
    """`certify` for a point whose residuals are at hand. With a `side`, "below" or "above", only that bound is true."""
    program, search = point.program, Search(point, tol, deadline)
    assert not program.epigraphs
    if side is not None:
        search.below, search.above = (math.inf, 0.0) if side == "below" else (0.0, math.inf)
    if program.negative_eigenvalue is not None:
        high = math.inf if program.kernel else search.value + search.error + max(above(point, Effort(pins=True)), 0)
        return certificate_of(point, search.value, (-math.inf, _outward(high, 1)), math.inf, "local")
    converged = side is not None or point.is_converged(tol)
    search.improve(point, converged and time.monotonic() < deadline)
    for finer in more_digits(point, deadline) if converged and not search.is_done else ():
        try:
            if search.is_done or time.monotonic() > deadline:
                break
            search.value, search.error = min(finer.objective, (search.value, search.error), key=lambda pair: pair[1])
            if not search.is_done:
                search.improve(finer, True, deadline)
        except TimeoutError:
            break
    sides = search.error + max(search.below, 0), search.error + max(search.above, 0)
    low = search.value if sides[0] == 0 else _outward(search.value - sides[0], -1)
    high = search.value if sides[1] == 0 else _outward(search.value + sides[1], 1)
    if side is not None:
        return Certificate(math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, bounds=(low, high))
    return certificate_of(point, search.value, (low, high), search.distance)


def _outward(bound: float, direction: int) -> float:
    """The next number in this direction, which undoes the rounding of a last addition."""
    return direction * math.inf if math.isnan(bound) else math.nextafter(bound, direction * math.inf)


def certificate_of(
    point: Residuals, value: float, bounds: tuple[float, float], distance: float, basis: str = "duality"
) -> Certificate:
    """The certificate of a point whose objective, near `value`, is within `distance` of the optimum."""
    estimate, rounding = point.estimates
    gap = estimate if basis == "local" else point.gap(value, bounds[1] - bounds[0], distance)
    complementarity = relative(point.complementarity, point.scale(value, point.objective[1] + point.complementarity))
    measures = (point.primal_feasibility, point.dual_feasibility, point.stationarity, complementarity)
    return Certificate(gap, *measures, rounding, basis, bounds)


@np.errstate(all="ignore")
def local_certificate(point: "SmoothPoint", limits: "Limits") -> Certificate:
    """Each residual is measured against what a move of the variables by their own size, or by 1, would change."""
    x, lengths = point.x, np.maximum(np.abs(point.x), 1.0)
    y = np.where(np.isfinite(np.where(point.y > 0, limits.row_lower, limits.row_upper)), point.y, 0.0)
    J, curving = abs(point.jacobian), finite_part(abs(point.hessian) @ lengths)
    sizes = np.abs(point.gradient) + J.T @ np.abs(y) + curving
    scale = max(abs(point.objective), float(lengths @ sizes) / len(x))

    nearest = np.clip(point.activity, limits.row_lower, limits.row_upper)
    primal = largest(ratio(point.activity - nearest, J @ lengths + np.abs(nearest)))
    dual = float(ratio(largest(point.y - y), max(largest(point.y), largest(sizes))))
    slopes = point.gradient - point.jacobian.T @ y
    to_bound = np.where(slopes > 0, x - limits.lower, limits.upper - x)
    is_stopped = to_bound * sizes < np.abs(slopes) * lengths  # the bound is relatively nearer than the slope is to 0
    stationarity = largest(ratio(slopes, sizes)[~is_stopped])
    slack = np.abs(finite_part(point.activity - np.where(y > 0, limits.row_lower, limits.row_upper)))
    complementarity = float(ratio(np.abs(y) @ slack + np.abs(slopes[is_stopped]) @ to_bound[is_stopped], scale))
    return Certificate(complementarity, primal, dual, stationarity, complementarity, 0.0, "local")
