"""The rounds and working sets of the SMO solver. smo.py describes the method."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import scipy.linalg

from svmopt.arrays import EPS, Array, largest, ratio
from svmopt.compiler.box_dual import BoxDual
from svmopt.solvers import smo_loops
from svmopt.solvers.progress import Progress
from svmopt.solvers.settings import Settings
from svmopt.solvers.smo_kernel import ActiveKernel
from svmopt.threads import single_threaded_blas

WORKING_SET = 512
LAST_SET = 1024  # an active set this small is one working set
NEWTON_SIZE = 1500  # up to this many free variables, one linear solve makes the answer exact
INNER = 0.1
KEEP = 0.5
SHRINK = 0.7
FIRST = 1e-4
INNER_STEPS = 4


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
        return smo_loops.survey(self.u, self.gradient, self.lower, self.upper, self.groups, count)


class Search:
    def __init__(self, dual: BoxDual, settings: Settings, cache_megabytes: float, most_steps: int) -> None:
        self.dual, self.settings, self.most_steps = dual, settings, most_steps
        self.count = len(dual.totals)
        self.cache = np.empty(min(int(cache_megabytes * 2**20) // 8, dual.gram.size**2))
        self.progress = Progress("smo", settings.log)
        self.steps = 0
        self.u = self._feasible(np.clip(0.0, dual.lower, dual.upper))
        self._refresh()
        if settings.start is not None:
            self._warm_start(dual.from_solution(settings.start))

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
                u[members] = np.where(
                    moved == np.abs(end - u[members]), end, u[members] + np.sign(missing) * moved
                )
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

    def _curved(self, u: Array) -> Array:
        dual = self.dual
        return np.asarray(
            (dual.gram @ np.bincount(dual.points, u, dual.gram.size))[dual.points] + dual.ridge * u
        )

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
        with single_threaded_blas():
            for rounds in range(100):
                _, _, multipliers, gap = self._everything().survey(self.count)
                gap = float(ratio(np.asarray(gap), np.asarray(abs(self.objective))))
                self.progress.show(f"round {rounds}  steps {self.steps:,}  gap {gap:.2e}")
                if rounds > 1 and gap > best / 2:
                    narrow, setbacks = False, setbacks + 1
                if gap <= goal or setbacks > 8 or self._out_of_budget() or not np.isfinite(self.objective):
                    break
                best = min(best, gap)
                # The first round is rough: its shrinking and its float32 errors must be corrected anyway.
                rough = rounds == 0 and gap > 100 * FIRST and len(self.u) > LAST_SET
                self._round(max(FIRST, goal / 2) if rough else goal / 2, narrow, finish=not rough)
                self._refresh()
        return multipliers, gap

    def _round(self, goal: float, narrow: bool, finish: bool) -> None:
        active = self._everything().only(np.flatnonzero(self.dual.lower < self.dual.upper))
        cache = self.cache.view(np.float32) if narrow and self.dual.gram.suits_float32 else self.cache
        kernel, chosen, least, stalls = None, np.zeros(0, dtype=int), np.inf, 0
        while not self._out_of_budget() and stalls < 200:
            lowest, highest, multipliers, gap = active.survey(self.count)
            if gap <= goal * abs(self.objective):
                break
            least, stalls = (gap, 0) if gap < least else (least, stalls + 1)
            self.progress.show(
                f"{len(active.u):,} active  steps {self.steps:,}  gap {gap / (abs(self.objective) or 1):.2e}"
            )
            slope = active.gradient - multipliers[active.groups]
            violation = float(np.max(highest - lowest))
            # How far each variable's gradient is on the wrong side, or if negative, on the safe side.
            offence = np.where(
                active.u == active.lower, -slope, np.where(active.u == active.upper, slope, np.abs(slope))
            )
            keep = offence > -self._safe_distance(violation, offence)
            if np.count_nonzero(keep) < SHRINK * len(keep) and len(keep) > WORKING_SET:
                chosen = (np.cumsum(keep) - 1)[chosen[keep[chosen]]]
                active, slope, offence, kernel = active.only(keep), slope[keep], offence[keep], None
            whole = len(active.u) <= LAST_SET
            chosen = np.arange(len(active.u)) if whole else self._working_set(active, slope, chosen)
            chosen = chosen[np.argsort(active.groups[chosen], kind="stable")]
            if not whole:
                kernel = kernel or ActiveKernel(self.dual.gram, self.dual.points[active.numbers], cache)
            if not self._improve(
                active, chosen, kernel if not whole else None, violation * (0.01 if whole else INNER)
            ):
                break
        if finish:
            self._newton(active)

    def _safe_distance(self, violation: float, offence: Array) -> float:
        return SAFE * violation

    def _working_set(self, active: _Active, slope: Array, previous: Array) -> Array:
        """Part of the last set, against zigzagging, and the variables most eager to rise and to fall."""
        free = (active.lower[previous] < active.u[previous]) & (active.u[previous] < active.upper[previous])
        kept = previous[free]
        if len(kept) > KEEP * WORKING_SET:
            kept = kept[
                np.argsort(-self.entered[active.numbers[kept]], kind="stable")[: int(KEEP * WORKING_SET)]
            ]
        quota = (WORKING_SET - len(kept)) // (2 * self.count)
        picked = []
        for movable, eagerness in ((active.u < active.upper, slope), (active.u > active.lower, -slope)):
            movable[kept] = False
            for group in range(self.count):
                members = np.flatnonzero(movable & (active.groups == group) if self.count > 1 else movable)
                picked.append(
                    members[np.argpartition(eagerness[members], quota)[:quota]]
                    if len(members) > quota
                    else members
                )
        new = np.unique(np.concatenate(picked))
        if not hasattr(self, "entered"):
            self.entered = np.zeros(len(self.u), dtype=int)
        self.entered[active.numbers[new]] = self.steps
        return np.concatenate([kept, new])

    def _block(self, numbers: Array) -> Array:
        points = self.dual.points[numbers]
        K = np.ascontiguousarray(self.dual.gram.block(points, points))
        K[np.diag_indices_from(K)] += self.dual.ridge[numbers]
        return K

    def _improve(self, active: _Active, chosen: Array, kernel: ActiveKernel | None, tolerance: float) -> bool:
        part = active.only(chosen)
        edges = np.searchsorted(part.groups, np.arange(self.count + 1))
        most = min(INNER_STEPS * len(chosen) if kernel else 200_000, self.most_steps - self.steps)
        K = self._block(part.numbers)
        steps, fall = smo_loops.optimise(
            K, part.u, part.gradient, part.lower, part.upper, edges, tolerance, most
        )
        self.steps, self.objective = self.steps + steps, self.objective - fall
        if kernel is not None:
            active.gradient += kernel.times(chosen, part.u - active.u[chosen])
        active.u[chosen], active.gradient[chosen], self.u[part.numbers] = part.u, part.gradient, part.u
        return steps > 0

    def _newton(self, active: _Active) -> None:
        """Solve for the free variables exactly, and keep that if they stay inside their bounds."""
        free = active.only((active.lower < active.u) & (active.u < active.upper))
        if not 0 < len(free.u) <= NEWTON_SIZE:
            return
        K = self._block(free.numbers)
        K[np.diag_indices_from(K)] *= 1 + 1e-12  # duplicate points make K singular
        E = (free.groups[:, None] == np.unique(free.groups)).astype(float)
        try:
            factor = scipy.linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
        except scipy.linalg.LinAlgError:
            return
        centred = free.gradient - E @ (free.gradient @ E / E.sum(axis=0))
        solved = scipy.linalg.cho_solve(factor, np.column_stack([centred, E]), check_finite=False)
        step = solved[:, 1:] @ np.linalg.lstsq(E.T @ solved[:, 1:], E.T @ solved[:, 0])[0] - solved[:, 0]
        u = free.u + step - E @ (step @ E / E.sum(axis=0))
        if ((free.lower <= u) & (u <= free.upper)).all():
            self.u[free.numbers] = u


SAFE = 0.5
