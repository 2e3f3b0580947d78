"""One solver's attempt at a program: reduce it, solve it, polish the answer, and prove bounds on the optimum.

The solver's own answer and its polished versions are the *candidates*. The one with the best certificate is kept.
"""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from svmopt import solvers
from svmopt._util.arrays import require_memory
from svmopt._util.memory import SMALLER
from svmopt.errors import TooLargeError
from svmopt.program.program import Program, Solution
from svmopt.proof.certificate import Certificate, certificate_of, certify, prove
from svmopt.proof.exact.pivoting import ExactSolution, is_tiny, try_exactly
from svmopt.proof.exact.rational import float_bounds
from svmopt.proof.polish import polished
from svmopt.proof.precise import PreciseResiduals
from svmopt.proof.repair import without_noise
from svmopt.proof.residuals import Residuals, tidied
from svmopt.proof.sandwich import certify_smooth
from svmopt.reductions.chain import Chain, Reduction
from svmopt.reductions.conditioning import CONDITIONING, Orthogonalise
from svmopt.reductions.dependent_rows import dropped_rows
from svmopt.reductions.explicit import EXPLICIT
from svmopt.reductions.local_model import first_model, first_reduced_model, with_tight_epigraphs
from svmopt.reductions.offsets import MoveOrigin, evident_origin
from svmopt.solvers.interface import Settings, Solver
from svmopt.solvers.isolation import in_child_process
from svmopt.solving.integers import branch, rescaled_objective, search
from svmopt.solving.newton import newton_steps

_EXACT = 1e-13  # estimated gaps below this differ only by rounding
_SOLVED = 1e-11  # what one solve of a large linear system leaves
_NOTICEABLE = 1e-3  # of the tolerance: with less rounding than this, a failure has another cause
_MOST_REFINEMENTS = 2
_MOST_DENSE_VARIABLES = 12_000  # a general solver needs hours beyond this
# With cones, the polish of a larger program takes longer than its solve, so it is done only if needed.
_MOST_POLISHED_LINES, _MOST_POLISHED_ENTRIES = 10_000, 200_000

Steps = Sequence[type[Reduction]]


class Answer(NamedTuple):
    """A solution of the original program, and its certificate."""

    solution: Solution
    certificate: Certificate

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better. Among answers with no finite gap, the residuals decide."""
        proof = self.certificate
        residual = max(proof.primal_feasibility, proof.stationarity, proof.complementarity)
        return proof.worst, math.inf if math.isnan(residual) else residual


def attempt(solver: Solver, program: Program, settings: Settings) -> Answer:
    """Run a solver that accepts the program."""
    if program.integer.any():
        return with_integers(lambda part: candidates(solver, part, settings)[0], program, settings)
    if program.epigraphs:
        start = candidates(solver, program, settings)[0] if solver.takes_epigraphs else settings.start
        return with_newton(solver, program, replace(settings, start=start))
    answer = _from_origin(solver, program, settings, evident_origin(program))
    # Iterative refinement: where the rounding of x and y keeps the gap open, solve for their remaining error.
    for _ in range(0 if program.kernel else _MOST_REFINEMENTS):
        proof, is_stopped = answer.certificate, answer.solution.timed_out or settings.seconds_left == 0
        if proof.holds(settings.tol) or is_stopped or not _NOTICEABLE * settings.tol < proof.rounding < math.inf:
            break
        refined = _from_origin(solver, program, settings, answer.solution)
        if refined.rank >= answer.rank:
            break
        answer = refined
    return answer


@np.errstate(all="ignore")
def with_newton(solver: Solver, program: Program, settings: Settings) -> Answer:
    """The answer for a program with smooth terms, by Newton steps from `settings.start` that this solver takes."""

    def solve(model: Program, own: Settings) -> Solution:
        found = [tidied(model, one) for one in candidates(solver, model, own)]
        return found[0] if len(found) == 1 else min(found[::-1], key=lambda one: Residuals(model, one).estimate)

    def proved(solution: Solution) -> Answer:
        solution = with_tight_epigraphs(program, tidied(program, solution))
        return Answer(solution, certify_smooth(program, solution, settings.tol, settings.deadline))

    answers, whole, reduced = [], first_model(program), first_reduced_model(program)
    is_quick = reduced is not whole and solver.refusal(reduced) is None
    for substitutes in [True] * is_quick + [False] * (solver.refusal(whole) is None):
        for solution in newton_steps(solve, program, settings, substitutes=substitutes):
            answers.append(proved(solution))
            if answers[-1].certificate.holds(settings.tol) or solution.timed_out:
                return answers[-1]
    answers += [] if settings.start is None else [proved(settings.start)]
    return min(answers, key=lambda answer: answer.rank)


def _from_origin(solver: Solver, program: Program, settings: Settings, origin: Solution | None) -> Answer:
    """`attempt` for a continuous program, which is solved and proved with its variables measured from an origin."""
    if origin is not None and (move := MoveOrigin(program, origin)).accepts():
        moved_settings = replace(settings, start=settings.start and move.carry(settings.start))
        solution, certificate = _from_origin(solver, move.apply(), moved_settings, None)
        return Answer(move.invert(solution), certificate)

    def again() -> list[Solution]:
        """Nearly collinear columns are rare and costly to find, so they are looked for only after a failure."""
        if solver.needs_dense_kernel and settings.seconds_left > 0 and Orthogonalise(program).accepts():
            return candidates(solver, program, settings, first=[Orthogonalise])
        return []

    return best_answer(program, candidates(solver, program, settings), settings, again)


def certified(program: Program, solution: Solution, tol: float = 1e-6) -> Answer:
    """The solution, moved within its bounds, with its certificate."""
    solution = tidied(program, solution)
    return Answer(solution, certify(program, solution, tol))


@np.errstate(all="ignore")  # a diverged solution measures as infinite
def best_answer(
    program: Program, found: list[Solution], settings: Settings, again: Callable[[], list[Solution]] = list
) -> Answer:
    """The best that can be proved of a solver's answer and its polished versions, or else of those from `again`."""
    answers, converged = [], None
    cleaned = partial(without_noise, program, found, settings.tol, settings.deadline)
    for more in (found.copy, cleaned, again):
        for point in _shortlist(program, more(), settings.tol):
            answers.append(Answer(point.solution, prove(point, settings.tol, settings.deadline)))
            if point.solution.timed_out:
                return answers[-1]
            if answers[-1].certificate.holds(settings.tol):
                polish_failed = len(found) > 1 and not point.solution.exact_support
                return _sharpened(program, answers[-1], settings) if polish_failed else answers[-1]
            if point.is_converged(settings.tol) and (converged is None or more is again):
                converged = point.solution
    if (
        converged is None
        and len(found) > 1
        and not found[0].y.any()
        and answers[0].certificate.primal_feasibility <= settings.tol
    ):
        converged = answers[0].solution  # the solver gave no multipliers, so nothing shows how near it came
    if converged is not None and isinstance(exact := try_exactly(program, converged, settings.deadline), ExactSolution):
        answers.append(with_exact_optimum(program, converged, exact, settings.tol))
    return min(answers, key=lambda answer: answer.rank)


def _sharpened(program: Program, answer: Answer, settings: Settings) -> Answer:
    """On a degenerate program the polish can fail. If it is tiny, exact pivoting then finds the active set."""
    exact = try_exactly(program, answer.solution, settings.deadline) if is_tiny(program) else None
    if not isinstance(exact, ExactSolution):
        return answer
    sharp = with_exact_optimum(program, exact.rounded(answer.solution), exact, settings.tol)
    return sharp if sharp.certificate.holds(settings.tol) else answer


def _shortlist(program: Program, found: list[Solution], tol: float) -> Iterator[Residuals]:
    """The best polished version and the solver's own answer, in the order in which they are worth proving."""
    points = (Residuals(program, tidied(program, solution)) for solution in reversed(found))
    if len(found) < 2:
        yield from points
        return
    # On a tie prefer the last candidate, whose inactive multipliers are exactly 0.
    best = next(points)
    if best.estimate > _EXACT:
        best = min([best, *islice(points, len(found) - 2)], key=lambda point: max(point.estimate, _EXACT))
    if is_exact := best.estimate <= min(_EXACT, tol):
        yield best
    raw = Residuals(program, tidied(program, found[0]))
    # A polished answer has an exact support, so it also wins where the two differ only by rounding.
    yield from (
        [raw] if is_exact else [best, raw] if best.estimate <= max(raw.estimate, 8 * raw.estimates[1]) else [raw, best]
    )


@np.errstate(all="ignore")
def with_exact_optimum(program: Program, near: Solution, exact: ExactSolution, tol: float) -> Answer:
    """The solution `near` if the exact optimum confirms it, and otherwise the exact solution, rounded."""
    low, high = float_bounds(exact.objective)
    for solution in (near, exact.rounded(near)):
        point = PreciseResiduals(program, solution)
        value, error = point.objective
        bounds = min(low, value - 2 * error), max(high, value + 2 * error)
        answer = Answer(solution, certificate_of(point, value, bounds, bounds[1] - bounds[0]))
        if answer.certificate.holds(min(tol, 1e3 * _EXACT)):
            break
    return answer


def with_integers(solve: Callable[[Program], Solution], program: Program, settings: Settings) -> Answer:
    """The answer for a program with integer variables. `solve` also takes copies of it with narrower bounds."""
    return Answer(*branch(solve, partial(_with_integers_fixed, program, settings), program, settings))


def _with_integers_fixed(program: Program, settings: Settings, found: Solution) -> Answer:
    """Solve again for the continuous variables, which proves a bound from above."""
    whole = np.clip(np.round(found.x), np.ceil(program.lower), np.floor(program.upper))
    lower, upper = (np.where(program.integer, whole, side) for side in (program.lower, program.upper))
    fixed = replace(program.with_bounds(lower, upper), integer=np.zeros(program.size, dtype=bool))
    if (fixed.lower < program.lower).any() or (fixed.upper > program.upper).any():  # its bounds hold no integer
        return Answer(found, Certificate(math.inf, 1.0, 0.0, 0.0, 0.0, 0.0))
    own = Settings(settings.tol / 4, settings.deadline)
    answers = [] if own.seconds_left > 0 else [certified(fixed, found)]
    # A solver for cones takes every convex program, and is the most robust where many columns are fixed.
    for general in () if answers else sorted(solvers.by_cost(fixed), key=lambda solver: not solver.takes_cones)[:1]:
        answers.append(attempt(general, fixed, own))
    if not answers[0].certificate.holds(own.tol):
        answers.append(certified(fixed, found))
    return min(answers, key=lambda answer: (answer.certificate.bounds[1] == math.inf, answer.rank))


def candidates(solver: Solver, program: Program, settings: Settings, first: Steps = ()) -> list[Solution]:
    """The solver's answer, and then its polished versions. `first` are reductions to apply before the usual ones."""
    if settings.seconds_left == 0:
        return [replace(program.start(), claim="no time was left", timed_out=True)]
    if (dropped := dropped_rows(program)) is not None:
        reduction, fewer = dropped
        own = replace(settings, start=settings.start and reduction.carry(settings.start))
        return [reduction.invert(solution) for solution in candidates(solver, fewer, own, first)]
    steps = list(first)
    if solver.needs_dense_kernel:
        steps.extend(EXPLICIT)
        steps.extend(CONDITIONING)
    _check_size(solver, program)
    if solver.is_brief(program):
        return _run(solver, program, steps, settings)
    here = Chain(program, EXPLICIT if program.kernel and not _can_travel(program) else ())
    found = in_child_process(partial(_run, solver, _plain(here.program), steps), settings)
    if found is None:
        return [replace(program.start(), claim="stopped at the time limit", timed_out=True)]
    return [here.invert(solution) for solution in found]


def _plain(program: Program) -> Program:
    """The program without what is cached on it."""
    return replace(program, A=replace(program.A), written=())


def _can_travel(program: Program) -> bool:
    """Whether another process can unpickle the kernel: a user's function or class may exist only in this one."""
    try:
        pickled = pickle.dumps(program.kernel)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return b"__main__" not in pickled and b"Function" not in pickled


def _run(solver: Solver, program: Program, steps: Steps, settings: Settings) -> list[Solution]:
    chain = Chain(program, steps)

    def run_scaled(scale: float, offset: float, settings: Settings) -> Solution:
        return solver.solve(rescaled_objective(chain.program, scale, offset), settings)

    if program.integer.any():
        found = search(run_scaled, chain.program, settings)
    else:
        found = solver.solve(chain.program, settings)
    if settings.max_iter is not None and found.iterations >= settings.max_iter:
        found = replace(found, timed_out=True)
    return with_polished(chain, found, settings) if solver.is_polished else [chain.invert(found)]


@np.errstate(all="ignore")  # a wrong guess at the active set may overflow; its certificate says so
def with_polished(chain: Chain, found: Solution, settings: Settings) -> list[Solution]:
    """`found`, which solves the chain's reduced program, and its polished versions, as solutions of the source."""
    reduced = chain.program
    found = tidied(reduced, found)
    is_large = reduced.size + reduced.rows > _MOST_POLISHED_LINES or reduced.A.entries > _MOST_POLISHED_ENTRIES
    if is_large and reduced.has_only_equalities and Residuals(reduced, found).estimate < _SOLVED:
        return [chain.invert(replace(found, exact_support=True))]
    skip = (
        found.timed_out
        or reduced.integer.any()
        or reduced.epigraphs
        or (settings.is_rough and is_large)
        or (reduced.cones and is_large and Residuals(reduced, found).estimate < settings.tol / 100)
    )
    sharper = () if skip else polished(reduced, found, settings.deadline)
    return [chain.invert(solution) for solution in (found, *sharper)]


def _check_size(solver: Solver, program: Program) -> None:
    side = 0 if program.kernel is None or not solver.is_native else program.kernel.P.nnz
    advice = 'Use fewer rows, or a solver that never forms the matrix, as solver="auto" does where it can.'
    if side > _MOST_DENSE_VARIABLES:
        raise TooLargeError(
            f"{solver.name} would factor a dense {side:,} x {side:,} matrix ({8e-9 * side**2:,.1f} GB) at each step; "
            f"the limit is {_MOST_DENSE_VARIABLES:,}. {advice}"
        )
    require_memory(solver.memory(program), f"Solving this with {solver.name}", advice if side else SMALLER)
