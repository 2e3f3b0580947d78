"""The rounds and working sets of the SMO solver. smo.py describes the method."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, largest, ratio
from svmopt._util.threads import single_threaded_blas
from svmopt.reductions.box_dual import BoxDual
from svmopt.solvers.settings import Settings
from svmopt.solvers.smo import loops
from svmopt.solvers.smo.kernel_rows import ActiveKernel
from svmopt.solvers.smo.newton import descend
from svmopt.solvers.smo.sweeps import sweeps

# Tuned on 20,000-row RBF problems. The time changes little within a factor of two of each.
_WORKING_SET = 448
_KEPT = _WORKING_SET // 2  # of the last working set, against zigzagging
_INNER_TOLERANCE = 0.2  # of the whole active set's violation: solving a working set further is wasted
_INNER_STEPS = 2 * _WORKING_SET
_SAFE_PRESSURE = 0.5  # of the violation: a variable that presses on its bound harder is set aside
_WORTH_SHRINKING = 0.7  # shrinking empties the cache, so it waits until this share or less would stay
_ROUGH_GAP = 1e-4
_WHOLE_SET = 1024  # an active set this small keeps its whole block of K
_BATCH = 20_000  # steps on it between Newton steps
_NEWTON_SIZE = 1500  # up to this many free variables, one linear solve makes the answer exact
_PATIENCE = 200  # working sets without a new lowest gap


@dataclass
class _Active:
    """The variables that have not been set aside."""

    numbers: Array
    u: Array
    gradient: Array
    lower: Array
    upper: Array
    groups: Array

    def only(self, keep: Array) -> _Active:
        return _Active(*(getattr(self, field.name)[keep] for field in fields(self)))

    def survey(self, count: int) -> tuple[Array, Array, Array, float]:
        return loops.survey(self.u, self.gradient, self.lower, self.upper, self.groups, count)


class Search:
    def __init__(
        self, dual: BoxDual, settings: Settings, cache_megabytes: float, most_steps: int, start: Array | None
    ) -> None:
        self.dual, self.settings, self.most_steps = dual, settings, most_steps
        self.count = len(dual.totals)
        self.cache = np.empty(min(int(cache_megabytes * 2**20) // 8, dual.gram.size**2))
        self.progress = settings.progress("smo")
        self.steps = 0
        self.entered = np.zeros(len(dual.cost), dtype=int)  # when each variable last joined a working set
        self.u = self._feasible(np.clip(0.0, dual.lower, dual.upper))
        self._refresh()
        if start is not None:
            self._warm_start(start)

    def _feasible(self, u: Array) -> Array:
        """Meet each group's total by moving as few variables as possible."""
        dual = self.dual
        for group, total in enumerate(dual.totals):
            members = np.flatnonzero(dual.groups == group)
            missing = total - u[members].sum()
            if abs(missing) > 16 * EPS * np.abs(u[members]).sum():
                end = (dual.upper if missing > 0 else dual.lower)[members]
                room = np.minimum(np.abs(end - u[members]), abs(missing))
                moved = np.clip(abs(missing) - (np.cumsum(room) - room), 0, room)
                u[members] = np.where(moved == np.abs(end - u[members]), end, u[members] + np.sign(missing) * moved)
        return u

    def _warm_start(self, old: Array) -> None:
        """Start from an earlier answer, as it is or stretched to the new bounds, whichever is better."""
        dual = self.dual
        filled = ratio(old, np.where(old > 0, dual.upper, dual.lower))
        fullest = largest(filled[np.isfinite(filled)])
        curved = self._curved(old)
        factors = [1 / fullest] if fullest >= 1 else [1.0, 1 / fullest] if fullest else [1.0]
        factor = min(factors, key=lambda t: t * old @ (0.5 * t * curved + dual.cost))
        u = np.clip(factor * old, dual.lower, dual.upper)
        for bound in (dual.lower, dual.upper):
            u = np.where(np.abs(u - bound) <= 4 * EPS * np.abs(u), bound, u)
        self.u = self._feasible(u)
        self._refresh(factor * curved if np.allclose(self.u, factor * old, rtol=1e-14, atol=0) else None)

    def _head_start(self, goal: float) -> bool:
        """Coordinate descent, on at most half of the steps allowed. Returns whether it applied."""
        dual, most = self.dual, self.most_steps // 2
        if not (dual.gram.is_linear and sp.issparse(dual.gram.X) and _WHOLE_SET < len(self.u) < most):
            return False
        u = self.u.copy()
        for steps, gap in sweeps(dual, u, goal):
            self.steps += steps
            self.progress.show(f"sweeping  steps {self.steps:,}  gap {gap:.2e}")
            if self.steps > most or self._out_of_budget():
                break
        # The free variables make up the sums, so that no other leaves its bound.
        free, count = (dual.lower < u) & (u < dual.upper), self.count
        shares = ratio(dual.totals - np.bincount(dual.groups, u, count), np.bincount(dual.groups, free, count))
        u = self._feasible(np.clip(np.where(free, u + shares[dual.groups], u), dual.lower, dual.upper))
        if u @ (0.5 * (curved := self._curved(u)) + dual.cost) < self.objective:
            self.u = u
            self._refresh(curved)
        return True

    def _curved(self, u: Array) -> Array:
        dual = self.dual
        return np.asarray((dual.gram @ np.bincount(dual.points, u, dual.gram.size))[dual.points] + dual.ridge * u)

    def _refresh(self, curved: Array | None = None) -> None:
        self.gradient = (self._curved(self.u) if curved is None else curved) + self.dual.cost
        self.objective = 0.5 * float(self.u @ (self.gradient + self.dual.cost))

    def _everything(self) -> _Active:
        dual = self.dual
        return _Active(np.arange(len(self.u)), self.u, self.gradient, dual.lower, dual.upper, dual.groups)

    def _out_of_budget(self) -> bool:
        return self.steps >= self.most_steps or self.settings.seconds_left == 0

    def run(self) -> tuple[Array, float]:
        """Returns the groups' multipliers and the relative gap."""
        goal = self.settings.tol / 2
        narrow, setbacks, best = True, 0, np.inf
        with single_threaded_blas(), self.progress:
            # After sweeps, or on a small problem, one round is run in any case: its Newton steps make it exact.
            fewest_rounds = int(self._head_start(goal / 4) or len(self.u) <= _WHOLE_SET)
            for rounds in range(100):
                _, _, multipliers, gap = self._everything().survey(self.count)
                gap = float(ratio(gap, abs(self.objective)))
                self.progress.show(f"round {rounds}  steps {self.steps:,}  gap {gap:.2e}")
                if rounds > 1 and gap > best / 2:
                    narrow, setbacks = False, setbacks + 1
                if (
                    (gap <= goal and rounds >= fewest_rounds)
                    or setbacks > 8
                    or self._out_of_budget()
                    or not np.isfinite(self.objective)
                ):
                    break
                best = min(best, gap)
                # The first round is rough: its shrinking and its float32 errors must be corrected anyway.
                rough = rounds == 0 and gap > 100 * _ROUGH_GAP and len(self.u) > _WHOLE_SET
                self._round(max(_ROUGH_GAP, goal / 2) if rough else goal / 2, narrow, finish=not rough)
                self._refresh()
        return multipliers, gap

    def _round(self, goal: float, narrow: bool, finish: bool) -> None:
        active = self._everything().only(np.flatnonzero(self.dual.lower < self.dual.upper))
        cache = self.cache.view(np.float32) if narrow and self.dual.gram.suits_float32 else self.cache
        kernel, chosen, least, stalls = None, np.zeros(0, dtype=int), np.inf, 0
        while not self._out_of_budget() and stalls < _PATIENCE:
            if len(active.u) <= _WHOLE_SET:
                self._solve_whole(active, goal, finish)
                return
            lowest, highest, multipliers, gap = active.survey(self.count)
            if gap <= goal * abs(self.objective):
                break
            least, stalls = (gap, 0) if gap < least else (least, stalls + 1)
            self._report(active, gap)
            slope, violation = active.gradient - multipliers[active.groups], float(np.max(highest - lowest))
            # How firmly each variable presses against its bound; 0 for one that is free.
            pressure = (active.u == active.lower) * slope - (active.u == active.upper) * slope
            keep = pressure < _SAFE_PRESSURE * violation
            if np.count_nonzero(keep) < _WORTH_SHRINKING * len(keep):
                chosen = (np.cumsum(keep) - 1)[chosen[keep[chosen]]]
                active, kernel = active.only(keep), None
                continue
            kernel = kernel or ActiveKernel(self.dual.gram, self.dual.points[active.numbers], cache)
            chosen = self._working_set(active, slope, chosen)
            part = active.only(chosen)
            if not self._optimise(self._block(part), part, _INNER_TOLERANCE * violation, _INNER_STEPS):
                break
            active.gradient += kernel.times(chosen, part.u - active.u[chosen])
            active.u[chosen], active.gradient[chosen] = part.u, part.gradient
        free = active.only((active.lower < active.u) & (active.u < active.upper))
        if finish and 0 < len(free.u) <= _NEWTON_SIZE:
            self._descend(self._block(free), free)

    def _solve_whole(self, active: _Active, goal: float, finish: bool) -> None:
        """Few variables are left, so their whole block is kept, and Newton steps alternate with SMO's."""
        if len(active.u) == 0:
            return
        part = active.only(np.argsort(active.groups, kind="stable"))
        K, spare, least, stalls = self._block(part), 2 * finish, np.inf, 0
        while not self._out_of_budget() and stalls < _PATIENCE:
            lowest, highest, _, gap = part.survey(self.count)
            if gap <= goal * abs(self.objective):
                if spare == 0 or gap <= 1e-13 * abs(self.objective):
                    return
                spare -= 1  # a little past the goal, the active set is usually exact
            least, stalls = (gap, 0) if gap < least else (least, stalls + 1)
            self._report(part, gap)
            steps = self._optimise(K, part, 1e-3 * float(np.max(highest - lowest)), _BATCH)
            if finish or steps == _BATCH:
                self._descend(K, part)
            if steps == 0:
                return

    def _report(self, active: _Active, gap: float) -> None:
        self.progress.show(
            f"{len(active.u):,} active  steps {self.steps:,}  gap {gap / (abs(self.objective) or 1):.2e}"
        )

    def _working_set(self, active: _Active, slope: Array, previous: Array) -> Array:
        """The newest free variables of the last set, and the variables most eager to rise and to fall."""
        free = (active.lower[previous] < active.u[previous]) & (active.u[previous] < active.upper[previous])
        kept = previous[free]
        if len(kept) > _KEPT:
            kept = kept[np.argsort(-self.entered[active.numbers[kept]], kind="stable")[:_KEPT]]
        quota = (_WORKING_SET - len(kept)) // (2 * self.count)
        picked = []
        for movable, eagerness in ((active.u < active.upper, slope), (active.u > active.lower, -slope)):
            movable[kept] = False
            for group in range(self.count):
                members = np.flatnonzero(movable & (active.groups == group) if self.count > 1 else movable)
                picked.append(
                    members[np.argpartition(eagerness[members], quota)[:quota]] if len(members) > quota else members
                )
        new = np.flatnonzero(np.bincount(np.concatenate(picked), minlength=1))
        self.entered[active.numbers[new]] = self.steps
        chosen = np.sort(np.concatenate([kept, new]))
        return chosen[np.argsort(active.groups[chosen], kind="stable")]

    def _block(self, part: _Active) -> Array:
        points = self.dual.points[part.numbers]
        K = np.ascontiguousarray(self.dual.gram.block(points, points))
        K[np.diag_indices_from(K)] += self.dual.ridge[part.numbers]
        return K

    def _optimise(self, K: Array, part: _Active, tolerance: float, most: int) -> int:
        edges = np.searchsorted(part.groups, np.arange(self.count + 1))
        most = min(most, self.most_steps - self.steps)
        steps, fall = loops.optimise(K, part.u, part.gradient, part.lower, part.upper, edges, tolerance, most)
        self.u[part.numbers] = part.u
        self.steps, self.objective = self.steps + steps, self.objective - fall
        return steps

    def _descend(self, K: Array, part: _Active) -> None:
        self.objective -= descend(K, part.u, part.gradient, part.lower, part.upper, part.groups)
        self.u[part.numbers] = part.u
