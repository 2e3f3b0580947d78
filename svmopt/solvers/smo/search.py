"""The rounds and working sets of the SMO solver. solver.py describes the method.

A variable is *free* if it is strictly between its bounds, and *active* until shrinking removes it. Its
*reduced cost* is its gradient less its group's multiplier. The *KKT violation* is the largest amount by which,
within a group, the gradient of a variable that can fall exceeds that of one that can rise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, largest, ratio
from svmopt._util.threads import single_threaded_blas
from svmopt.reductions.box_dual import BoxDual
from svmopt.solvers.interface import Settings
from svmopt.solvers.smo import loops
from svmopt.solvers.smo.kernel_rows import ActiveKernel
from svmopt.solvers.smo.newton import newton_steps
from svmopt.solvers.smo.sweeps import sweeps

# Tuned on 20,000-row RBF problems. The time changes little within a factor of two of each.
_WORKING_SET = 448
_CARRIED_OVER = _WORKING_SET // 2  # variables kept from the last working set, to prevent zigzagging
_INNER_TOLERANCE = 0.2  # of the active set's KKT violation: solving a working set further is wasted
_INNER_STEPS = 2 * _WORKING_SET
_SHRINK_THRESHOLD = 0.5  # of the KKT violation: a variable whose bound has a larger multiplier is removed
_WORTH_SHRINKING = 0.7  # shrinking empties the cache, so it waits until this share or less would stay
_ROUGH_GAP = 1e-4  # where the first round stops: its shrinking and float32 errors need correcting anyway
_SMALL_SET = 1024  # an active set this small keeps its whole block of K
_SMALL_SET_STEPS = 20_000  # SMO steps on it between Newton steps
_SMALL_SET_TOLERANCE = 1e-3  # of the KKT violation: where those steps stop sooner
_NEWTON_SIZE = 1500  # up to this many free variables, one linear solve makes the answer exact
_EXACT_GAP = 1e-13  # a relative gap this small is rounding error
_PATIENCE = 200  # working sets without a new lowest gap
_MOST_ROUNDS = 100
_MOST_SLOW_ROUNDS = 8  # rounds that fail to halve the gap


@dataclass
class _Subset:
    """Some of the dual's variables, with their `indices` in the whole problem."""

    indices: Array
    u: Array
    gradient: Array
    lower: Array
    upper: Array
    groups: Array

    @property
    def free(self) -> Array:
        return (self.lower < self.u) & (self.u < self.upper)

    def take(self, keep: Array) -> _Subset:
        return _Subset(**{name: values[keep] for name, values in vars(self).items()})

    def optimality(self, group_count: int) -> tuple[float, Array, float]:
        """The KKT violation, the groups' multipliers and the duality gap."""
        return loops.optimality(self.u, self.gradient, self.lower, self.upper, self.groups, group_count)


class Search:
    """One solve of a box dual, from `start` if given. After `run`, `u` is the answer and `steps` the SMO steps."""

    def __init__(
        self, dual: BoxDual, settings: Settings, cache_megabytes: float, most_steps: int, start: Array | None
    ) -> None:
        self.dual, self.settings, self.most_steps = dual, settings, most_steps
        self.group_count = len(dual.totals)
        self.cache = np.empty(min(int(cache_megabytes * 2**20) // 8, dual.gram.size**2))
        self.progress = settings.progress("smo")
        self.steps = 0
        self.entered = np.zeros(len(dual.cost), dtype=int)  # when each variable last joined a working set
        self._move_to(self._feasible(np.clip(0.0, dual.lower, dual.upper)))
        if start is not None:
            self._warm_start(start)

    def _feasible(self, u: Array) -> Array:
        """Meet each group's total, to within rounding, by moving as few variables as possible. Changes u."""
        for group, total in enumerate(self.dual.totals):
            members = np.flatnonzero(self.dual.groups == group)
            missing = total - u[members].sum()
            if abs(missing) > 16 * EPS * np.abs(u[members]).sum():
                bound = (self.dual.upper if missing > 0 else self.dual.lower)[members]
                distance_to_bound = np.abs(bound - u[members])
                capacity = np.minimum(distance_to_bound, abs(missing))
                moved = np.clip(abs(missing) - (np.cumsum(capacity) - capacity), 0, capacity)
                u[members] = np.where(moved == distance_to_bound, bound, u[members] + np.sign(missing) * moved)
        return u

    def _warm_start(self, old: Array) -> None:
        """Start from an earlier answer, as it is or scaled to touch the new bounds, whichever is better.

        Values within rounding of a bound are put on it. The product with the Hessian is reused unless restoring
        feasibility moves the point by more than rounding.
        """
        dual = self.dual
        shares_of_bound = ratio(old, np.where(old > 0, dual.upper, dual.lower))
        largest_share = largest(shares_of_bound[np.isfinite(shares_of_bound)])
        product = self._hessian_times(old)
        scale = 1 / largest_share if largest_share else 1.0
        if largest_share < 1:  # the old answer is within the new bounds too
            scale = min(1.0, scale, key=lambda t: t * old @ (0.5 * t * product + dual.cost))
        u = np.clip(scale * old, dual.lower, dual.upper)
        for bound in (dual.lower, dual.upper):
            u = np.where(np.abs(u - bound) <= 4 * EPS * np.abs(u), bound, u)
        u = self._feasible(u)
        self._move_to(u, scale * product if np.allclose(u, scale * old, rtol=1e-14, atol=0) else None)

    def _coordinate_descent(self, goal: float) -> bool:
        """Start a large sparse linear problem by sweeps, on at most half of the steps allowed. False for any other.

        The sweeps leave the groups' sums slightly off. The free variables share out the shortfall, so that no
        other leaves its bound.
        """
        dual, most = self.dual, self.most_steps // 2
        if not (dual.gram.is_linear and sp.issparse(dual.gram.X) and _SMALL_SET < len(self.u) < most):
            return False
        u = self.u.copy()
        for steps, gap in sweeps(dual, u, goal):
            self.steps += steps
            self.progress.show(f"sweeping  steps {self.steps:,}  gap {gap:.2e}")
            if self.steps > most or self._out_of_budget():
                break
        free = (dual.lower < u) & (u < dual.upper)
        shortfall = dual.totals - np.bincount(dual.groups, u, self.group_count)
        shifts = ratio(shortfall, np.bincount(dual.groups, free, self.group_count))
        u = self._feasible(np.clip(np.where(free, u + shifts[dual.groups], u), dual.lower, dual.upper))
        product = self._hessian_times(u)
        if u @ (0.5 * product + dual.cost) < self.objective:
            self._move_to(u, product)
        return True

    def _hessian_times(self, u: Array) -> Array:
        dual = self.dual
        return np.asarray((dual.gram @ np.bincount(dual.points, u, dual.gram.size))[dual.points] + dual.ridge * u)

    def _move_to(self, u: Array, product: Array | None = None) -> None:
        """Set u, with its gradient and objective in float64. `product` is the Hessian times u, if known."""
        self.u = u
        self.gradient = (self._hessian_times(u) if product is None else product) + self.dual.cost
        self.objective = 0.5 * float(u @ (self.gradient + self.dual.cost))

    def _all_variables(self) -> _Subset:
        dual = self.dual
        return _Subset(np.arange(len(self.u)), self.u, self.gradient, dual.lower, dual.upper, dual.groups)

    def _out_of_budget(self) -> bool:
        return self.steps >= self.most_steps or self.settings.seconds_left == 0

    def run(self) -> tuple[Array, float]:
        """Run rounds until the gap is half the tolerance. Returns the groups' multipliers and the relative gap.

        After sweeps, or on a small problem, one round is run in any case: its Newton steps make the answer
        exact. Once a round fails to halve the gap, the later ones use float64 throughout.
        """
        goal = self.settings.tol / 2
        slow_rounds, best_gap, is_small = 0, np.inf, len(self.u) <= _SMALL_SET
        with single_threaded_blas(), self.progress:
            swept = self._coordinate_descent(goal / 4)
            fewest_rounds = 1 if swept or is_small else 0
            for rounds in range(_MOST_ROUNDS):
                _, multipliers, gap = self._all_variables().optimality(self.group_count)
                gap = float(ratio(gap, abs(self.objective)))
                self.progress.show(f"round {rounds}  steps {self.steps:,}  gap {gap:.2e}")
                if rounds > 1 and gap > best_gap / 2:
                    slow_rounds += 1
                failed = slow_rounds > _MOST_SLOW_ROUNDS or not np.isfinite(self.objective)
                if (gap <= goal and rounds >= fewest_rounds) or failed or self._out_of_budget():
                    break
                best_gap = min(best_gap, gap)
                rough = rounds == 0 and gap > 100 * _ROUGH_GAP and not is_small
                round_goal = max(_ROUGH_GAP, goal / 2) if rough else goal / 2
                self._round(round_goal, float32=slow_rounds == 0, exact=not rough)
                self._move_to(self.u)
        return multipliers, gap

    def _round(self, goal: float, float32: bool, exact: bool) -> None:
        """Solve working sets and shrink until the relative gap is `goal`. If `exact`, end with Newton steps."""
        active = self._all_variables().take(np.flatnonzero(self.dual.lower < self.dual.upper))
        cache = self.cache.view(np.float32) if float32 and self.dual.gram.suits_float32 else self.cache
        kernel, working = None, np.zeros(0, dtype=int)
        best_gap, stalls = np.inf, 0
        while not self._out_of_budget() and stalls < _PATIENCE:
            if len(active.u) <= _SMALL_SET:
                return self._solve_small(active, goal, exact)
            violation, multipliers, gap = active.optimality(self.group_count)
            if gap <= goal * abs(self.objective):
                break
            best_gap, stalls = (gap, 0) if gap < best_gap else (best_gap, stalls + 1)
            self._report(active, gap)
            reduced_costs = active.gradient - multipliers[active.groups]
            bound_multipliers = (active.u == active.lower) * reduced_costs - (active.u == active.upper) * reduced_costs
            keep = bound_multipliers < _SHRINK_THRESHOLD * violation
            if np.count_nonzero(keep) < _WORTH_SHRINKING * len(keep):
                new_positions = np.cumsum(keep) - 1
                working = new_positions[working[keep[working]]]
                active, kernel = active.take(keep), None
                continue
            kernel = kernel or ActiveKernel(self.dual.gram, self.dual.points[active.indices], cache)
            working = self._working_set(active, reduced_costs, working)
            part = active.take(working)
            if self._smo_steps(self._hessian(part), part, _INNER_TOLERANCE * violation, _INNER_STEPS) == 0:
                break
            active.gradient += kernel.times(working, part.u - active.u[working])
            active.u[working], active.gradient[working] = part.u, part.gradient
        free = active.take(active.free)
        if exact and 0 < len(free.u) <= _NEWTON_SIZE:
            self._newton_steps(self._hessian(free), free)

    def _solve_small(self, active: _Subset, goal: float, exact: bool) -> None:
        """Alternate SMO and Newton steps on an active set whose whole Hessian fits in memory.

        If `exact`, go on for two passes past the goal, which usually finds exactly which variables are free.
        """
        if len(active.u) == 0:
            return
        part = active.take(np.argsort(active.groups, kind="stable"))
        K, extra_passes = self._hessian(part), 2 if exact else 0
        best_gap, stalls = np.inf, 0
        while not self._out_of_budget() and stalls < _PATIENCE:
            violation, _, gap = part.optimality(self.group_count)
            if gap <= goal * abs(self.objective):
                if extra_passes == 0 or gap <= _EXACT_GAP * abs(self.objective):
                    return
                extra_passes -= 1
            best_gap, stalls = (gap, 0) if gap < best_gap else (best_gap, stalls + 1)
            self._report(part, gap)
            steps = self._smo_steps(K, part, _SMALL_SET_TOLERANCE * violation, _SMALL_SET_STEPS)
            if exact or steps == _SMALL_SET_STEPS:
                self._newton_steps(K, part)
            if steps == 0:
                return

    def _report(self, active: _Subset, gap: float) -> None:
        relative_gap = gap / (abs(self.objective) or 1)
        self.progress.show(f"{len(active.u):,} active  steps {self.steps:,}  gap {relative_gap:.2e}")

    def _working_set(self, active: _Subset, reduced_costs: Array, previous: Array) -> Array:
        """Positions in `active` of the next working set, sorted by group.

        It holds the newest free variables of the previous set and, from each group, equally many of those that
        violate the KKT conditions most in each direction.
        """
        kept = previous[active.take(previous).free]
        if len(kept) > _CARRIED_OVER:
            kept = kept[np.argsort(-self.entered[active.indices[kept]], kind="stable")[:_CARRIED_OVER]]
        quota = (_WORKING_SET - len(kept)) // (2 * self.group_count)
        is_new = np.zeros(len(active.u), dtype=bool)
        for can_move, slopes in ((active.u < active.upper, reduced_costs), (active.u > active.lower, -reduced_costs)):
            can_move[kept] = False
            for group in range(self.group_count):
                members = np.flatnonzero(can_move & (active.groups == group) if self.group_count > 1 else can_move)
                if len(members) > quota:
                    members = members[np.argpartition(slopes[members], quota)[:quota]]
                is_new[members] = True
        self.entered[active.indices[is_new]] = self.steps
        working = np.sort(np.concatenate([kept, np.flatnonzero(is_new)]))
        return working[np.argsort(active.groups[working], kind="stable")]

    def _hessian(self, part: _Subset) -> Array:
        points = self.dual.points[part.indices]
        K = np.ascontiguousarray(self.dual.gram.block(points, points))
        K[np.diag_indices_from(K)] += self.dual.ridge[part.indices]
        return K

    def _smo_steps(self, K: Array, part: _Subset, tolerance: float, most: int) -> int:
        """Take at most `most` steps on `part`, which is sorted by group. Returns how many were taken."""
        edges = np.searchsorted(part.groups, np.arange(self.group_count + 1))
        most = min(most, self.most_steps - self.steps)
        steps, decrease = loops.smo_steps(K, part.u, part.gradient, part.lower, part.upper, edges, tolerance, most)
        self.u[part.indices] = part.u
        self.steps += steps
        self.objective -= decrease
        return steps

    def _newton_steps(self, K: Array, part: _Subset) -> None:
        self.objective -= newton_steps(K, part.u, part.gradient, part.lower, part.upper, part.groups)
        self.u[part.indices] = part.u
