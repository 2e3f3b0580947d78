"""The optimality conditions at a point: each quantity with a bound on its rounding error, and each residual.

The residuals are ratios of like quantities, so they are the same in any units. They rank candidates and explain a
failure. Only bounds.py proves anything.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from svmopt._util.arrays import EPS, Array, finite_part, largest, ratio
from svmopt.program.cones.product import cones_of
from svmopt.program.entries import parts_of_program
from svmopt.program.kernel_error import product_error, roots
from svmopt.program.program import Program, Solution
from svmopt.program.rounding import SAFETY, Enclosed, gamma
from svmopt.proof.radii import Radii, radii_of

NOISE = 16 * EPS  # what rounding usually leaves in a residual, relative to the summed sizes of its terms
_COST_RESOLUTION = 1e-3  # rounding in the reduced costs must stay below this share of the largest cost
_CANCELLATION = 1e-6  # the share of its terms' sizes against which an objective of 0 is measured


def tidied(program: Program, solution: Solution) -> Solution:
    """The solution with x clipped to its bounds and the multipliers to their signs, which solvers miss slightly."""
    x = np.minimum(np.maximum(finite_part(solution.x), program.lower), program.upper)
    y, z = _signed(program, solution)
    return replace(solution, x=x, y=y, z=cones_of(program).split(z) if program.cones else ())


def _signed(program: Program, solution: Solution) -> tuple[Array, Array]:
    """y with its wrong signs set to 0, and all of z, moved into the dual cones."""
    y = solution.y
    y = np.where(np.isfinite(y + np.where(y > 0, program.row_lower, program.row_upper)), y, 0.0)
    if not program.cones:
        return y, np.zeros(0)
    cones = cones_of(program)
    return y, cones.dual.project(finite_part(cones.join(solution.z)))


def term_sizes(program: Program, solution: Solution) -> tuple[Array, Array]:
    """The summed magnitudes of the terms in each row's activity and in each column's reduced cost."""
    point = Residuals(program, solution, signs_as_given=True)
    return point.row_sizes, point.column_sizes


class Residuals:
    """A program's functions at a solution, in float64. Multipliers of the wrong sign count as 0.

    Each error covers the rounding of the sums here, and that of the coefficients when the model was compiled.
    """

    def __init__(self, program: Program, solution: Solution, *, signs_as_given: bool = False) -> None:
        self.program, self.solution, self.x = program, solution, solution.x
        parts = self.parts = parts_of_program(program)
        cones = self.cones = cones_of(program) if program.cones else None
        if signs_as_given:
            self.y, self.z = solution.y, cones.join(solution.z) if cones else np.zeros(0)
        else:
            self.y, self.z = _signed(program, solution)
        self.magnitudes, self.radii = np.abs(self.x), radii_of(program)
        self.kernel_radius = self.radii.kernel if self.radii else 0.0
        self.explicit_row_sizes, prices = program.A.term_sizes(self.x, self.y)
        self.explicit_gradient_sizes = parts.Q.sizes(self.magnitudes) + np.abs(program.cost)
        self.price_sizes = prices + cones.G.T.sizes(np.abs(self.z)) if cones else prices
        self.row_sizes, self.column_sizes = self.explicit_row_sizes, self.explicit_gradient_sizes + self.price_sizes
        if (term := program.kernel) is not None and parts.P is not None:
            self.roots, self.point_sizes = roots(term.gram), parts.P.sizes(self.magnitudes)
            self.score_sizes = self.roots * (self.roots @ self.point_sizes)
            self.column_sizes = self.column_sizes + term.weight * parts.P.T.sizes(self.score_sizes)
            if parts.R is not None:
                self.row_sizes = self.row_sizes + parts.R.sizes(self.score_sizes)

    @cached_property
    def kernel_terms(self) -> tuple[Enclosed | None, Enclosed | None]:
        """The kernel term's share of the gradient, weight P'K P x, and of the rows, R K P x."""
        term, P, R = self.program.kernel, self.parts.P, self.parts.R
        if term is None or P is None:
            return None, None
        scores = term.gram @ (P @ self.x)
        error = product_error(term.gram, self.point_sizes) + gamma(P.counts.max()) * self.score_sizes
        error += self.kernel_radius * self.score_sizes
        magnitudes = np.abs(scores)
        in_gradient = term.weight * P.T.sizes(error + gamma(P.T.counts.max()) * magnitudes)
        gradient = Enclosed(term.weight * (P.T @ scores), 0.0, in_gradient)
        if R is None:
            return gradient, None
        return gradient, Enclosed(R @ scores, 0.0, R.sizes(error) + gamma(R.counts) * R.sizes(magnitudes))

    def _with_radii(self, computed: Enclosed, error: Callable[[Radii], Array]) -> Enclosed:
        """A function of the program's coefficients, with the `error` that their radii add to it."""
        return computed._replace(error=computed.error + error(self.radii)) if self.radii else computed

    @cached_property
    def activity(self) -> Enclosed:
        """A x"""
        return self._with_radii(self._activity(), lambda radii: radii.of_rows(self.magnitudes))

    @cached_property
    def gradient(self) -> Enclosed:
        """Q x + cost"""
        return self._with_radii(self._gradient(), lambda radii: radii.of_gradient(self.magnitudes) + radii.cost)

    @cached_property
    def reduced_costs(self) -> Enclosed:
        """Q x + cost - A'y - G'z. A representer's coefficients lack their share of A'y: see `slopes`."""
        return self._with_radii(self._reduced_costs(), lambda radii: radii.of_prices(np.abs(self.y), np.abs(self.z)))

    @cached_property
    def objective(self) -> tuple[float, float]:
        """f(x) = x.(gradient + cost) / 2 + constant, and a bound on its error."""
        value, error = self._objective()
        if self.radii:
            error = SAFETY * float(error + self.magnitudes @ self.radii.cost / 2 + self.radii.constant)
        return value, error

    @cached_property
    def cone_radius(self) -> Array:
        """What the radii of G and h add to the error of `cone_points`."""
        return self.radii.of_cones(self.magnitudes) if self.radii else np.zeros(len(self.z))

    def _activity(self) -> Enclosed:
        A = self.parts.A
        return _plus(A @ self.x, gamma(A.counts) * self.explicit_row_sizes, self.kernel_terms[1])

    def _gradient(self) -> Enclosed:
        Q = self.parts.Q
        error = gamma(Q.counts) * self.explicit_gradient_sizes
        return _plus(Q @ self.x + self.program.cost, error, self.kernel_terms[0])

    def _reduced_costs(self) -> Enclosed:
        A, cones = self.parts.A, self.cones
        prices, counts = A.T @ self.y, A.T.counts
        if cones:
            prices, counts = prices + cones.G.T @ self.z, counts + cones.G.T.counts
        return _plus(
            -prices, gamma(np.minimum(counts, np.count_nonzero(self.y) + len(self.z))) * self.price_sizes, self.gradient
        )

    @cached_property
    def cone_points(self) -> Enclosed:
        """s = G x + h"""
        cones = self.cones
        assert cones is not None
        return Enclosed(cones.G @ self.x + cones.h, 0.0, gamma(cones.G.counts) * self.cone_sizes)

    @cached_property
    def cone_sizes(self) -> Array:
        cones = self.cones
        assert cones is not None
        return np.asarray(cones.G.sizes(self.magnitudes) + np.abs(cones.h))

    def _objective(self) -> tuple[float, float]:
        program, gradient = self.program, self.gradient
        terms = 0.5 * (gradient.value + program.cost)
        error = gamma(program.size) * (self.magnitudes @ np.abs(terms)) + 0.5 * (self.magnitudes @ gradient.error)
        return float(self.x @ terms + program.constant), float(error + gamma(0) * abs(program.constant))

    @cached_property
    def row_room(self) -> tuple[Array, Array, Array]:
        """How far each row's activity may fall (a negative number) and rise, and the error in the nearer of them."""
        activity = self.activity
        low = (self.program.row_lower - activity.value) - activity.tail
        high = (self.program.row_upper - activity.value) - activity.tail
        nearest = np.minimum(np.abs(low), np.abs(high))
        error = activity.error + 2 * EPS * finite_part(nearest)
        if radii := self.radii:  # the further bound's radius counts too, unless it is nothing beside its distance
            sides = ((radii.row_lower, np.abs(low)), (radii.row_upper, np.abs(high)))
            error += np.maximum(*(radius * ((room == nearest) | (radius > NOISE * room)) for radius, room in sides))
        return low, high, error

    def scales(self, value: float, width: float) -> tuple[float, float]:
        """What the gap is relative to: |objective| with its constant, and without.

        One that is 0 to within `width` becomes a millionth of the size of the objective's terms. That is capped by 1
        and by the size that the program's own numbers suggest, so that a point far along a flat direction cannot
        make its own gap look small.
        """
        program = self.program
        whole, varying = abs(value), abs(value - program.constant + program.absorbed)
        if varying < _CANCELLATION * abs(program.constant):  # the subtraction has lost its digits
            varying = abs(float(self.x @ (self.gradient.value + program.cost)) / 2 + program.absorbed)
        if min(whole, varying) > width:
            return whole, varying
        terms = abs(self.x @ (self.gradient.value - program.cost)) / 2 + np.abs(program.cost) @ self.magnitudes
        limits = np.abs(finite_part(np.r_[program.lower, program.upper, program.row_lower, program.row_upper]))
        typical = np.median(limits[limits > 0]) if limits.any() else 0.0
        natural = abs(program.constant) + typical * np.abs(program.cost).sum() + typical**2 * program.curvature.sum()
        # Where w = 0, as in a nu form with too small a nu, only the terms that cancel in w have a size.
        curvature = self.parts.own_curvature
        squares = np.sum(self.price_sizes[curvature > 0] ** 2 / curvature[curvature > 0])
        if program.kernel is not None:
            squares += program.kernel.weight * (self.point_sizes @ self.score_sizes)
        floor = float(min(_CANCELLATION * max(min(terms, natural), squares / 2), 1.0))
        return whole if whole > width else max(whole, floor), varying if varying > width else max(varying, floor)

    def scale(self, value: float, width: float) -> float:
        """The smaller of `scales`."""
        return min(self.scales(value, width))

    def gap(self, value: float, width: float, distance: float) -> float:
        """The relative gap, from the `width` of the bounds and a bound on the `distance` from f(x) to the optimum.

        The two differ by the error in f(x), which a large constant can make far larger than the distance.
        """
        if not math.isfinite(width):
            return math.inf
        whole, varying = self.scales(value, width)
        return max(relative(width, whole), relative(distance, varying))

    @cached_property
    def slopes(self) -> Array:
        """The gradient of the Lagrangian, without the multipliers of the columns' bounds."""
        term, P, slopes = self.program.kernel, self.parts.P, self.reduced_costs.value
        if term is None or P is None or self.parts.R is None:
            return slopes
        coefficients = term.coefficients(self.y)
        slopes = slopes.copy()
        exact = np.array_equal(coefficients, self.x[P.col])
        slopes[P.col] = 0.0 if exact else slopes[P.col] - term.weight * (term.gram @ coefficients)
        return slopes

    @cached_property
    def _active_bounds(self) -> tuple[Array, Array]:
        """Each row's distance from the bound that its multiplier selects, and the size of its terms and that bound."""
        low, high, _ = self.row_room
        distance = np.where(self.y > 0, low, np.where(self.y < 0, high, np.maximum(low, np.minimum(high, 0))))
        return np.abs(distance), self.row_sizes + np.abs(self.activity.value + distance)

    @cached_property
    def _steps(self) -> Array:
        """How far each variable alone would move downhill: to its bound, or as its own curvature allows."""
        program, slopes = self.program, self.slopes
        distance = np.maximum(np.where(slopes > 0, self.x - program.lower, program.upper - self.x), 0)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(slopes == 0, 0.0, np.minimum(distance, np.abs(slopes) / self.parts.own_curvature))

    @property
    def is_unstopped(self) -> Array:
        """A mask of the columns whose reduced cost no bound or curvature limits."""
        return np.asarray(np.isinf(self._steps))

    @cached_property
    def primal_feasibility(self) -> float:
        """max of violation / (|A||x| + |bound|) over the rows, and likewise over the bounds and cones."""
        program, (low, high, _) = self.program, self.row_room
        worst = largest(ratio(np.maximum(np.maximum(low, -high), 0), self._active_bounds[1]))
        outside = np.maximum(program.lower - self.x, self.x - program.upper)
        if not outside.max(initial=0) <= 0:
            nearest = np.clip(self.x, program.lower, program.upper)
            worst = float(np.maximum(worst, largest(ratio(self.x - nearest, self.magnitudes + np.abs(nearest)))))
        if cones := self.cones:
            excess = np.maximum(-cones.margins(self.cone_points.value), 0)
            worst = max(worst, largest(ratio(excess, np.sqrt(cones.total(self.cone_sizes**2)))))
        return worst

    @cached_property
    def dual_feasibility(self) -> float:
        """max |multiplier of the wrong sign| / max |multiplier|, over the rows, and likewise over the cones."""
        pairs = [(self.solution.y, self.y)] + ([(self.cones.join(self.solution.z), self.z)] if self.cones else [])
        return max((largest(given - kept) / largest(given) for given, kept in pairs if given.any()), default=0.0)

    @cached_property
    def stationarity(self) -> float:
        """max of |r| / (|Q||x| + |cost| + |A|'|y|) over the reduced costs r that no bound or curvature stops."""
        unstopped, sizes = self.is_unstopped, self.column_sizes
        if cones := self.cones:  # a cone has no preferred axes, so each entry of z counts as z's whole length
            sizes = np.maximum(sizes, cones.G.T.sizes(cones.largest(self.z)[cones.owner]))
        return largest(ratio(self.slopes[unstopped], sizes[unstopped])) if unstopped.any() else 0.0

    @cached_property
    def complementarity(self) -> float:
        """sum |y| |A x - bound| + sum |z.s| + sum of what each reduced cost gains over its step. Not relative.

        A slope that is only rounding counts over at most the variable's own size.
        """
        slopes, steps = np.abs(self.slopes), finite_part(self._steps)
        steps = np.where(slopes <= NOISE * self.column_sizes, np.minimum(steps, self.magnitudes), steps)
        total = np.abs(self.y) @ self._active_bounds[0] + steps @ (slopes - 0.5 * self.parts.own_curvature * steps)
        if cones := self.cones:
            total += np.abs(cones.total(self.z * self.cone_points.value)).sum()
        return float(total)

    @cached_property
    def estimates(self) -> tuple[float, float]:
        """A first-order estimate of the relative gap, and the part of it that is rounding. Neither is a bound."""
        program = self.program
        rows, columns = np.abs(self.y) * self._active_bounds[1], self.magnitudes * self.column_sizes
        if cones := self.cones:
            rows = np.append(rows, cones.largest(self.z) * np.sqrt(cones.total(self.cone_sizes**2)))
        gap = self.complementarity + float(np.abs(self.slopes) @ (self.magnitudes * self.is_unstopped))
        # A residual whose multiplier or variable is 0 would count for nothing, so it gets the largest weight.
        gap += max(self.primal_feasibility - NOISE, 0) * largest(rows) + max(self.stationarity - NOISE, 0) * largest(
            columns
        )
        rounding = EPS * (math.sqrt(rows @ rows) + math.sqrt(columns @ columns))
        value, error = self.objective
        scale = self.scale(value, gap + rounding + error)
        # Multipliers so large that their rounding hides the costs say nothing, even where x is 0.
        with_cost = (program.cost != 0) & (program.lower < program.upper)
        if EPS * largest(self.column_sizes[with_cost]) > _COST_RESOLUTION * largest(program.cost):
            rounding += scale or 1.0
        return relative(gap + rounding, scale), relative(rounding, scale)

    @property
    def estimate(self) -> float:
        """The largest of the estimated gap and the residuals. Infinite if any is NaN."""
        measures = [self.estimates[0], self.primal_feasibility, self.dual_feasibility, self.stationarity]
        return math.inf if any(map(math.isnan, measures)) else max(measures)

    def is_converged(self, tol: float) -> bool:
        """Whether the point looks optimal to `tol`, or as nearly as float64 can tell."""
        residual = max(self.primal_feasibility, self.dual_feasibility, self.stationarity)
        return residual <= tol and self.estimate <= tol + 16 * self.estimates[1] < math.inf


def relative(amount: float, scale: float) -> float:
    """amount / scale, where 0 / 0 is 0."""
    return 0.0 if amount == 0 else amount / scale if scale else math.inf


def _plus(value: Array, error: Array, other: Enclosed | None) -> Enclosed:
    if other is None:
        return Enclosed(value, 0.0, error)
    total = value + other.value
    return Enclosed(total, 0.0, error + other.error + EPS * np.abs(total))
