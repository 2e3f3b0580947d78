"""From a certified answer to a Result, and to values in the model's own variables."""

import time
from typing import Any

from svmopt.compiler import columns
from svmopt.compiler.compiled import Compiled
from svmopt.program.program import Solution
from svmopt.results import named, reading
from svmopt.results.intercept import Interval
from svmopt.results.result import Attempt, Result, Status, new_result
from svmopt.solvers.interface import Settings
from svmopt.solving.attempts import Answer, certified
from svmopt.solving.pyomo_suffixes import fill_suffixes
from svmopt.symbolic.dual_model import DualLink


def result_of(
    model: Any,
    original: Compiled,
    compiled: Compiled,
    answer: Answer,
    name: str,
    tried: list[Attempt],
    settings: Settings,
    started: float,
) -> Result:
    """`answer` solves `compiled`, which is `original` unless the solver worked on a copy of the model."""
    tol = settings.tol
    (solution, certificate), interval = _with_centred_intercept(compiled, answer, tol)
    values = named.values_by_name(compiled, solution)
    columns.load(original.variables, values)
    fill_suffixes(model, compiled, solution)
    status: Status = "time_limit" if settings.seconds_left == 0 or solution.timed_out else "inaccurate"
    if certificate.holds(tol):
        status = "local" if certificate.basis == "local" else "optimal"
    return new_result(
        status=status,
        objective=compiled.sense * compiled.program.objective(solution.x) + 0.0,  # adding 0 turns -0.0 into 0.0
        certificate=certificate,
        solver=name,
        attempts=tuple(tried),
        fit=_read_fit(model, compiled, solution, interval),
        values=values,
        multipliers=named.multipliers_by_name(compiled, solution),
        solution=solution,
        seconds=time.monotonic() - started,
    )


def _with_centred_intercept(compiled: Compiled, answer: Answer, tol: float) -> tuple[Answer, Interval | None]:
    """The answer with b in the middle of its optimal interval, if that point is certified too, and the interval."""
    solution, interval = reading.centred(compiled, answer.solution)
    if solution is answer.solution:
        return answer, interval
    if not compiled.program.integer.any():
        moved = certified(compiled.program, solution)
        if moved.certificate.worst <= max(answer.certificate.worst, tol):
            return moved, interval
    return answer, None


def _read_fit(model: Any, compiled: Compiled, solution: Solution, interval: Interval | None) -> reading.Fit | None:
    """The SVM in the solution. That of a derived dual is read from its primal."""
    link = getattr(model, "dual_link", None)
    if not isinstance(link, DualLink):
        return reading.read_fit(compiled, solution, interval)
    prices = named.multipliers_by_name(compiled, solution, as_compiled=True)
    return reading.read_fit(link.primal, *reading.centred(link.primal, link.invert(compiled, solution, prices)))
