"""Integer programs: the lower bound is the solver's, and everything else is checked.

A solver takes a variable within its tolerance of a whole number as whole. Times a big M, that small fraction can switch
on what should be off, and the solver's optimum and bound then fall short of the truth. Solving again with the rounded
values shows it. Branching on that variable, with bounds that leave no fraction, mends it.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmopt.program.program import Program, Solution
from svmopt.proof.certificate import Certificate
from svmopt.proof.residuals import Residuals, relative
from svmopt.solvers.interface import Settings

_MOST_BRANCHES = 300

Checked = tuple[Solution, Certificate]


def branch(
    solve: Callable[[Program], Solution], check: Callable[[Solution], Checked], program: Program, settings: Settings
) -> Checked:
    """The best checked solution, with the least of the solver's bounds over the parts that the program was split in."""
    found = first = solve(program)
    best, numbers = check(found), itertools.count()
    parts = [(_bound(found, -math.inf), next(numbers), program, found)]
    for _ in range(_MOST_BRANCHES):
        bound, _, part, found = parts[0]
        column = _leaking(part, found)
        if _certificate(program, best, bound, settings.tol).holds(settings.tol) or column is None:
            break
        if found.timed_out or settings.seconds_left == 0 or bound == -math.inf:
            break
        heapq.heappop(parts)
        for half in _halves(part, column, found.x[column]):
            found = solve(half)
            if (limit := _bound(found, bound)) < best[1].bounds[1]:
                best = min(best, check(found), key=lambda checked: checked[1].bounds[1])
            heapq.heappush(parts, (limit, next(numbers), half, found))
    solution = replace(best[0], claim=first.claim, bound=parts[0][0], timed_out=found.timed_out)
    return replace(solution, iterations=first.iterations), _certificate(program, best, parts[0][0], settings.tol)


def _bound(found: Solution, inherited: float) -> float:
    return inherited if found.bound is None or math.isnan(found.bound) else max(found.bound, inherited)


def _leaking(part: Program, found: Solution) -> int | None:
    """The integer variable whose fraction does most to a row, or None if there is none.

    Some solvers round their answer, and then only the rows that it violates show where the fraction was.
    """
    activity = part.activity(found.x)
    violations = np.abs(activity - np.clip(activity, part.row_lower, part.row_upper))
    fractions = np.abs(found.x - np.round(found.x)) * (1 + part.A.term_sizes(found.x, np.ones(part.rows))[1])
    effects = (fractions + part.A.term_sizes(found.x, violations)[1]) * (part.integer & (part.lower < part.upper))
    return int(effects.argmax()) if effects.max(initial=0) > 0 else None


def _halves(part: Program, column: int, value: float) -> list[Program]:
    """The part with the column at most a whole number, and at least the next."""
    split = min(max(math.floor(value), part.lower[column]), part.upper[column] - 1)
    upper, lower = part.upper.copy(), part.lower.copy()
    upper[column], lower[column] = split, split + 1
    return [
        half for half in (replace(part, upper=upper), replace(part, lower=lower)) if (half.lower <= half.upper).all()
    ]


def _certificate(program: Program, checked: Checked, bound: float, tol: float) -> Certificate:
    """The certificate of the continuous variables, with the solver's bound as its lower one.

    A bound that a checked solution beats by more than the tolerance is false, and is dropped.
    """
    solution, certificate = checked
    low, high = certificate.bounds
    with np.errstate(all="ignore"):
        point = Residuals(program, solution)
        value, error = point.objective
        scale = point.scale(value, max(high - min(low, bound), error))
    low = -math.inf if bound == math.inf or bound - high > tol * scale else min(low, bound)
    gap = relative(high - low, scale) if math.isfinite(high - low) else math.inf
    return replace(certificate, gap=gap, basis="solver's bound", bounds=(low, high))
