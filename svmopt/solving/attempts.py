"""One solver's attempt at a program: reduce it, solve, polish, and certify the answer on the original."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svmopt import solvers
from svmopt._util.arrays import ratio, require_memory
from svmopt.errors import TooLargeError
from svmopt.program.program import Program, Solution
from svmopt.proof.certificate import Certificate, certify, objective_scale, tidied
from svmopt.proof.polish import polished
from svmopt.reductions.chain import Chain
from svmopt.reductions.conditioning import CONDITIONING
from svmopt.reductions.explicit import EXPLICIT
from svmopt.solvers.interface import Settings, Solver
from svmopt.solvers.isolation import in_child_process

_MOST_DENSE_VARIABLES = 12_000  # a general solver needs hours beyond this
_EXACT = 1e-13  # certificates below this differ only by rounding


class Answer(NamedTuple):
    """A solution of the original program, and its certificate."""

    solution: Solution
    certificate: Certificate


def attempt(solver: Solver, program: Program, settings: Settings) -> Answer:
    """Run a solver that accepts the program."""
    if settings.seconds_left == 0:
        return certified(program, replace(program.start(), claim="no time was left", timed_out=True))
    if solver.is_native:
        _check_size(solver.name, program)
    chain = Chain(program, EXPLICIT + CONDITIONING if solver.needs_dense_kernel else ())
    if solver.is_native and not solver.is_brief(chain.program):
        found = in_child_process(solver, chain.program, settings)
    else:
        found = solver.solve(chain.program, settings)
    return best_answer(chain, found, settings) if solver.is_polished else certified(program, chain.invert(found))


def _check_size(name: str, program: Program) -> None:
    side = 0 if program.kernel is None else program.kernel.P.nnz
    advice = 'Use solver="auto", whose own solvers need no such matrix.'
    if side > _MOST_DENSE_VARIABLES:
        raise TooLargeError(
            f"{name} would factor a dense {side:,} x {side:,} matrix ({8e-9 * side**2:,.1f} GB) at each step; "
            f"the limit is {_MOST_DENSE_VARIABLES:,}. {advice}"
        )
    # The multiples count the copies that we and the solver make, in dense and in sparse form.
    require_memory(12 * side**2 + 16 * program.A.entries, f"Solving this with {name}", advice)


def certified(program: Program, solution: Solution) -> Answer:
    """The solution, moved within its bounds, with its certificate."""
    solution = tidied(program, solution)
    return Answer(solution, certify(program, solution))


def best_answer(chain: Chain, found: Solution, settings: Settings) -> Answer:
    """The best of `found`, which solves the chain's reduced program, and its polished versions."""
    program, found = chain.source, tidied(chain.program, found)
    if program.integer.any():
        return _with_integers_fixed(program, chain.invert(found), settings)
    candidates = () if found.timed_out else polished(chain.program, found)
    with np.errstate(all="ignore"):  # a wrong guess at the active set may overflow; its certificate says so
        answers = [certified(program, chain.invert(candidate)) for candidate in candidates]
    # On a tie prefer the last candidate, whose inactive multipliers are exactly 0.
    best = min(reversed(answers), key=lambda answer: max(answer.certificate.worst, _EXACT), default=None)
    if best is not None and best.certificate.worst <= min(_EXACT, settings.tol):
        return best
    raw = certified(program, chain.invert(found))
    # A polished answer has an exact support, so it also wins where the two differ only by rounding.
    if best is not None and best.certificate.worst <= max(raw.certificate.worst, 8 * raw.certificate.rounding):
        return best
    return raw


def _with_integers_fixed(program: Program, found: Solution, settings: Settings) -> Answer:
    """Solve again for the continuous variables, which certifies them. The lower bound stays the solver's."""
    whole = np.round(found.x)
    fixed = replace(
        program,
        lower=np.where(program.integer, whole, program.lower),
        upper=np.where(program.integer, whole, program.upper),
        integer=np.zeros(program.size, dtype=bool),
    )
    # A solver for cones takes every convex program, and is the most robust where many columns are fixed.
    general = next(solver for solver in solvers.by_cost(fixed) if solver.takes_cones)
    solution, certificate = attempt(general, fixed, Settings(settings.tol))
    solution = replace(solution, claim=found.claim, bound=found.bound, timed_out=found.timed_out)
    distance = np.inf if found.bound is None else abs(program.objective(solution.x) - found.bound)
    gap = max(float(ratio(distance, objective_scale(program, solution.x))), certificate.gap)
    return Answer(solution, replace(certificate, gap=gap, basis="solver's bound"))
