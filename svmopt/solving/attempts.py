"""One solver's go at a program: prepare it, solve, polish, and certify the answer in the user's units."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import ratio, require_memory
from svmopt.errors import TooLargeError
from svmopt.program.program import Program, Solution
from svmopt.proof.certificate import Certificate, certify, objective_scale, tidied
from svmopt.proof.polish import polished
from svmopt.reductions.conditioning import conditioned
from svmopt.reductions.explicit import Back, explicit
from svmopt.solvers import SOLVERS
from svmopt.solvers.isolation import in_child_process
from svmopt.solvers.settings import Settings
from svmopt.solvers.standard import work

_MOST_DENSE_VARIABLES = 12_000  # a general solver needs hours beyond this
_BRIEF_WORK = 3e8  # a solve this small is over in a second or two, and is not worth a process of its own
_EXACT = 1e-13  # certificates below this differ only by rounding


class Answer(NamedTuple):
    solution: Solution
    certificate: Certificate


def run(name: str, program: Program, settings: Settings) -> Answer:
    solver = SOLVERS[name]
    if settings.seconds_left == 0:
        return judged(program, replace(program.start(), claim="no time was left", timed_out=True))
    if name in ("smo", "subgradient"):  # these work on the program as it stands, and are not polished
        return judged(program, solver.module.solve(program, settings))
    if solver.native:
        _check_size(name, program)
    plain, restore = explicit(program)
    scaled, unscale = conditioned(plain)
    brief = work(scaled) * (30 if name == "highs" else 1) < _BRIEF_WORK and not (
        name == "highs" and scaled.integer.any()
    )
    if solver.native and not brief:
        found = in_child_process(solver.module.solve, scaled, settings)
    else:
        found = solver.module.solve(scaled, settings)
    return finished(program, scaled, found, lambda solution: restore(unscale(solution)), settings)


def _check_size(name: str, program: Program) -> None:
    dense = 0 if program.kernel is None else program.kernel.P.nnz
    advice = 'Use solver="auto", whose own solvers need no such matrix.'
    if dense > _MOST_DENSE_VARIABLES:
        raise TooLargeError(
            f"{name} would factor a dense {dense:,} x {dense:,} matrix ({8e-9 * dense**2:,.1f} GB) at each step; "
            f"the limit is {_MOST_DENSE_VARIABLES:,}. {advice}"
        )
    require_memory(12 * dense**2 + 16 * program.A.entries, f"Solving this with {name}", advice)


def judged(program: Program, solution: Solution) -> Answer:
    solution = tidied(program, solution)
    return Answer(solution, certify(program, solution))


def finished(program: Program, solved: Program, found: Solution, back: Back, settings: Settings) -> Answer:
    """The best of `found`, a solution of `solved`, and its polished versions."""
    found = tidied(solved, found)
    if program.integer.any():
        return _with_integers_fixed(program, back(found), settings)
    with np.errstate(all="ignore"):  # a wrong guess at the active set may overflow; its certificate says so
        sharp = [judged(program, back(candidate)) for candidate in (() if found.timed_out else polished(solved, found))]
    # Of equals, the later has its zeros cleaner.
    best = min(reversed(sharp), key=lambda answer: max(answer.certificate.worst, _EXACT), default=None)
    if best is not None and best.certificate.worst <= min(_EXACT, settings.tol):
        return best
    raw = judged(program, back(found))
    no_worse = best is not None and best.certificate.worst <= max(raw.certificate.worst, 8 * raw.certificate.rounding)
    return best if best is not None and no_worse else raw


def _with_integers_fixed(program: Program, found: Solution, settings: Settings) -> Answer:
    """Feasibility is checked, after solving again for the continuous variables. The bound is the solver's."""
    whole = np.round(found.x)
    fixed = replace(
        program,
        lower=np.where(program.integer, whole, program.lower),
        upper=np.where(program.integer, whole, program.upper),
        integer=np.zeros(program.size, dtype=bool),
    )
    again = run("clarabel", fixed, Settings(settings.tol))
    solution = replace(again.solution, claim=found.claim, bound=found.bound, timed_out=found.timed_out)
    distance = np.inf if found.bound is None else abs(program.objective(solution.x) - found.bound)
    gap = max(
        float(ratio(distance, objective_scale(program, solution.x))),
        again.certificate.gap,
    )
    return Answer(solution, replace(again.certificate, gap=gap, basis="solver's bound"))
