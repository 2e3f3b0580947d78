"""svmopt.solve: compile a model, try solvers until one is certified, and report."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from svmopt import solvers
from svmopt._util import checks
from svmopt._util.arrays import EPS, largest
from svmopt.compiler import columns
from svmopt.compiler.assembly import compile_model
from svmopt.compiler.compiled import Compiled
from svmopt.compiler.smoothing import smooth_copy
from svmopt.errors import InputError, SolverError, SvmoptError, SvmoptWarning, TooLargeError
from svmopt.proof.diagnosis import diagnose
from svmopt.proof.separability import check_separable
from svmopt.results import named, reading
from svmopt.results.parts import hard_rows
from svmopt.results.result import Attempt, Result, Status
from svmopt.solvers import through_pyomo
from svmopt.solvers.settings import Settings
from svmopt.solving import attempts
from svmopt.solving.attempts import Answer
from svmopt.symbolic.dual_model import DualLink

_CHECK_SECONDS = 3.0  # for the separability test before a solve
_DIAGNOSIS_SECONDS = 30.0


def solve(
    model: Any,
    solver: str = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    log: bool = False,
    warm_start: Result | None = None,
) -> Result:
    """Solve a model as it stands now, load the solution into its variables, and return it with a certificate.

    solver: "auto", a name from `svmopt solvers`, or "pyomo:NAME".
    tol: the largest relative gap and residuals that count as optimal.
    time_limit: in seconds.
    options: the named solver's own, passed through.
    log: print the solver's log.
    warm_start: a result for the same model at other parameter values, for "smo" to start from.
    """
    result = solve_quietly(model, solver, tol, time_limit, options=options, log=log, warm_start=warm_start)
    if result.status != "optimal":
        warnings.warn(shortfall(result, tol), SvmoptWarning, stacklevel=2)
    return result


def solve_quietly(
    model: Any,
    solver: str = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    log: bool = False,
    warm_start: Result | None = None,
    one_of_many: bool = False,
) -> Result:
    """`solve` without the warning, for callers that report the status themselves."""
    started = time.monotonic()
    solvers.check_known(solver)
    if checks.positive("tol", tol) >= 1:
        raise InputError(f"tol is a relative gap, so it must be below 1, not {tol!r}.")
    if options and solver == "auto":
        raise InputError('Options belong to one solver. Name it, as in solver="piqp", or drop the options.')
    limit = math.inf if time_limit is None else checks.positive("time_limit", time_limit, infinite=True)
    settings = Settings(tol, started + limit, dict(options or {}), log)

    compiled = own = compile_model(model)
    if warm_start is not None:
        settings = replace(settings, start=_starting_point(warm_start, solver, compiled))
    if solver.startswith("pyomo:"):
        compiled, runs = _through_pyomo(solver, model, compiled, settings)
    else:
        runs = _runs(solver, compiled, settings, one_of_many or warm_start is not None)
    check_separable(own.dataset, hard_rows(own), min(_CHECK_SECONDS, settings.seconds_left))
    name, answer, tried = _first_certified(runs, compiled, settings, named_solver=solver != "auto")

    solution, interval = reading.centred(compiled, answer.solution)
    if solution is not answer.solution and not compiled.program.integer.any():
        moved = attempts.judged(compiled.program, solution)
        if moved.certificate.worst <= max(answer.certificate.worst, tol):
            answer = moved
        else:
            interval = None
    elif solution is not answer.solution:
        interval = None
    solution, certificate = answer
    values = named.values_by_name(compiled, solution)
    columns.load(own.variables, values)
    status: Status = "time_limit" if settings.seconds_left == 0 or solution.timed_out else "inaccurate"
    if certificate.holds(tol):
        status = "local" if certificate.basis == "local" else "optimal"
    return Result(
        status,
        compiled.sense * compiled.program.objective(solution.x) + 0.0,
        certificate,
        name,
        tuple(tried),
        _fit=_read_fit(model, compiled, answer, interval),
        _values=values,
        _multipliers=named.multipliers_by_name(compiled, solution),
        _solution=solution,
        seconds=time.monotonic() - started,
    )


Runs = Iterator[tuple[str, Callable[[], Answer]]]


def _starting_point(result: Result, solver: str, compiled: Compiled) -> Any:
    if solver not in ("auto", "smo"):
        raise InputError(f'{solver} cannot start from an earlier result. Use solver="smo", or drop warm_start.')
    start = getattr(result, "_solution", None)
    if start is None or (len(start.x), len(start.y)) != (compiled.program.size, compiled.program.rows):
        raise InputError("warm_start must be a result of the same formulation on the same rows.")
    return start


def _runs(solver: str, compiled: Compiled, settings: Settings, repeated: bool) -> Runs:
    program = compiled.program
    if solver != "auto" and (reason := solvers.refusal(solver, program)):
        raise SolverError(f"{solver} cannot take this model: {reason}. {_alternatives(compiled)}")
    names = solvers.preference(program, repeated=repeated) if solver == "auto" else [solver]
    able = (name for name in names if solver != "auto" or solvers.refusal(name, program) is None)
    return ((solvers.label(name), partial(attempts.run, name, program, settings)) for name in able)


def _alternatives(compiled: Compiled) -> str:
    if able := solvers.able(compiled.program):
        return f"These can: {', '.join(able)}."
    reasons = {name: solvers.refusal(name, compiled.program) for name in ("ipopt", "highs", "scip")}
    return "No installed solver can. " + " ".join(f"{name}: {reason}." for name, reason in reasons.items())


def _through_pyomo(solver: str, model: Any, compiled: Compiled, settings: Settings) -> tuple[Compiled, Runs]:
    name = solver.removeprefix("pyomo:")
    if through_pyomo.find(name) is None:
        hint = " Put the executable on PATH, or run `idaes get-extensions`." * (name == "ipopt")
        raise SolverError(f"Pyomo has no installed solver {name!r}.{hint} {_alternatives(compiled)}")
    copy = smooth_copy(model)
    scalar = compile_model(copy, fast=False)

    def run() -> Answer:
        found = through_pyomo.solve(name, copy, scalar, settings)
        return attempts.finished(scalar.program, scalar.program, found, lambda solution: solution, settings)

    return scalar, iter([(solver, run)])


def _first_certified(
    runs: Runs, compiled: Compiled, settings: Settings, named_solver: bool
) -> tuple[str, Answer, list[Attempt]]:
    """The first certified answer, or else the best. Raises if there is none, or no optimum to find."""
    tried: list[Attempt] = []
    answers: list[tuple[str, Answer]] = []
    failure: Exception | None = None
    for name, run in runs:
        claim = ""
        try:
            answer = run()
        except InputError:
            raise
        except Exception as error:  # solvers fail in as many ways as there are solvers
            failure = failure or error
            tried.append(Attempt(name, f"failed: {error}"))
        else:
            claim, worst = answer.solution.claim, answer.certificate.worst
            answers.append((name, answer))
            tried.append(
                Attempt(name, "certified" if worst <= settings.tol else f'reached {worst:.1e}, said "{claim}"')
            )
            if worst <= settings.tol:
                return name, answer, tried
        if settings.seconds_left == 0:
            break
        if len(tried) == 1 and not isinstance(failure, TooLargeError) and not (answers and worst < 1e-3):
            seconds = min(_DIAGNOSIS_SECONDS, settings.seconds_left)
            check_separable(compiled.dataset, hard_rows(compiled), seconds)
            diagnose(compiled, claim, seconds)
    if not tried:
        raise SolverError(_alternatives(compiled))
    if not answers:
        if isinstance(failure, SvmoptError):
            raise failure
        outcomes = "; ".join(f"{name} {outcome}" for name, outcome in tried)
        raise SolverError(f"{outcomes}. {_alternatives(compiled) if named_solver else ''}".strip()) from failure
    name, answer = min(answers, key=lambda pair: pair[1].certificate.worst)
    if settings.seconds_left > 0:
        _check_precision(compiled, answer, settings.tol)
    return name, answer, tried


def _check_precision(compiled: Compiled, answer: Answer, tol: float) -> None:
    """Refuse where the failure is float64's and not the solver's."""
    gram = compiled.dataset.gram if compiled.dataset else None
    if gram is None or gram.is_linear or tol < 1e-10:
        return
    size = largest(gram.diagonal)
    if answer.certificate.rounding > tol / 4 or EPS * size > 1:
        raise InputError(
            f"float64 cannot hold what this kernel says about the data: its entries reach {size:.2g}, and the answer "
            "depends on digits that rounding has lost. Centre and scale the features, or lower C, gamma or the degree."
        )


def _read_fit(model: Any, compiled: Compiled, answer: Answer, interval: Any) -> reading.Fit | None:
    link = getattr(model, "dual_link", None)
    if not isinstance(link, DualLink):
        return reading.read_fit(compiled, answer.solution, interval)
    prices = named.multipliers_by_name(compiled, answer.solution, as_compiled=True)
    primal = link.primal_solution(compiled, answer.solution, prices)
    return reading.read_fit(link.primal, *reading.centred(link.primal, primal))


def shortfall(result: Result, tol: float) -> str:
    """Why a result is not optimal, and what to do."""
    proof = result.certificate
    if result.status == "local":
        return "The problem is not convex (the kernel or objective is indefinite), so this is only a local optimum."
    reached = f"{result.solver} reached {proof.worst:.1e}, short of tol={tol:g}"
    if result.status == "time_limit":
        return f"The time limit passed: {reached}. Raise time_limit."
    if proof.rounding > tol / 4:
        return f"{reached}, of which rounding is {proof.rounding:.0e}. Centre and scale the data, or raise tol."
    return f"{reached}. " + ("Scale the data, or raise tol." if len(result.attempts) > 1 else 'Try solver="auto".')
