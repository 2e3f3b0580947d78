"""svmopt.solve: compile a model, try solvers until one is certified, and report."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from svmopt import solvers
from svmopt._util import checks
from svmopt._util.arrays import EPS, largest
from svmopt.compiler.assembly import compile_model
from svmopt.compiler.compiled import Compiled
from svmopt.compiler.epigraph_form import epigraph_form
from svmopt.errors import InputError, SolverError, SvmoptError, SvmoptWarning, TooLargeError
from svmopt.program.program import Program, Solution
from svmopt.proof.diagnosis import diagnose
from svmopt.proof.separability import check_separable
from svmopt.reductions.chain import Chain
from svmopt.results.parts import hard_rows
from svmopt.results.result import Attempt, Result, solution_of
from svmopt.solvers import through_pyomo
from svmopt.solvers.interface import Settings
from svmopt.solving.attempts import Answer, attempt, best_answer
from svmopt.solving.reporting import result_of

_CHECK_SECONDS = 3.0  # for the separability test before a solve
_DIAGNOSIS_SECONDS = 30.0
_NEARLY_SOLVED = 1e-3  # an answer this good shows that an optimum exists, so no diagnosis is needed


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

    Parameters
    ----------
    model : pyomo.environ.ConcreteModel
        An LP, QP or second-order cone program, with or without integer variables.
    solver : str, default "auto"
        "auto", a name that `svmopt solvers` lists, or "pyomo:NAME".
    tol : float, default 1e-6
        The largest relative gap and residuals that count as optimal.
    time_limit : float, optional
        In seconds.
    options : mapping, optional
        The named solver's own options, passed through.
    log : bool, default False
        Print the solver's log.
    warm_start : Result, optional
        A result for the same model at other parameter values, to start from.

    Returns
    -------
    Result
        Its status is "optimal" only if the certificate holds. Any other status comes with an SvmoptWarning.

    Raises
    ------
    InputError
        If an argument cannot be used.
    ModelError
        If the model is of a kind that svmopt cannot compile.
    SolverError
        If the solver is missing, cannot take the model, or fails.
    InfeasibleError, UnboundedError
        If the model has no optimum. For a hard margin or tube, the error is a NotSeparableError.
    TooLargeError
        If the solve would not fit in memory.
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
        raise InputError("Options belong to one solver. Name it with solver=, or drop the options.")
    limit = math.inf if time_limit is None else checks.positive("time_limit", time_limit, infinite=True)
    settings = Settings(tol, started + limit, dict(options or {}), log)

    compiled = original = compile_model(model)
    if warm_start is not None:
        settings = replace(settings, start=_starting_point(warm_start, solver, compiled.program))
    if solver.startswith(solvers.PYOMO_PREFIX):
        compiled, jobs = _pyomo_jobs(solver, model, compiled.program, settings)
    else:
        jobs = _jobs(solver, compiled.program, settings, repeated=one_of_many or warm_start is not None)
    check_separable(original.dataset, hard_rows(original), min(_CHECK_SECONDS, settings.seconds_left))
    name, answer, tried = _first_certified(jobs, compiled, settings, named_solver=solver != "auto")

    return result_of(model, original, compiled, answer, name, tried, settings, started)


class _Job(NamedTuple):
    """An attempt that has not been made yet."""

    solver: str
    run: Callable[[], Answer]


def _starting_point(result: Result, solver: str, program: Program) -> Solution:
    able = [one.name for one in solvers.SOLVERS.values() if one.takes_start]
    if solver not in ("auto", *able):
        raise InputError(f'{solver} cannot start from an earlier result. Use solver="{able[0]}", or drop warm_start.')
    start = solution_of(result) if isinstance(result, Result) else None
    if start is None or (len(start.x), len(start.y)) != (program.size, program.rows):
        raise InputError("warm_start must be a result of the same formulation on the same rows.")
    return start


def _jobs(name: str, program: Program, settings: Settings, repeated: bool) -> Iterable[_Job]:
    if name != "auto" and (reason := solvers.refusal(name, program)):
        raise SolverError(f"{name} cannot take this model: {reason}. {solvers.alternatives(program)}")
    chosen = solvers.by_cost(program, repeated=repeated) if name == "auto" else [solvers.SOLVERS[name]]
    return (_Job(solver.label, partial(attempt, solver, program, settings)) for solver in chosen)


def _pyomo_jobs(solver: str, model: Any, program: Program, settings: Settings) -> tuple[Compiled, Iterable[_Job]]:
    """Pyomo's interface gets a copy of the model, so the answer is judged on that copy's program."""
    name = solver.removeprefix(solvers.PYOMO_PREFIX)
    if reason := through_pyomo.missing(name):
        raise SolverError(f"{reason} {solvers.alternatives(program)}")
    copy = epigraph_form(model)
    compiled = compile_model(copy, fast=False)

    def run() -> Answer:
        return best_answer(Chain(compiled.program), through_pyomo.solve(name, copy, compiled, settings), settings)

    return compiled, [_Job(solver, run)]


def _first_certified(
    jobs: Iterable[_Job], compiled: Compiled, settings: Settings, named_solver: bool
) -> tuple[str, Answer, list[Attempt]]:
    """The first certified answer, or else the best. Raises if there is none, or no optimum to find."""
    tried: list[Attempt] = []
    answers: dict[str, Answer] = {}
    failure: Exception | None = None
    for name, run in jobs:
        claim, worst = "", math.inf
        try:
            answers[name] = run()
        except InputError:
            raise
        except Exception as error:  # each solver library raises errors of its own
            failure = failure or error
            tried.append(Attempt(name, f"failed: {error}"))
        else:
            claim, worst = answers[name].solution.claim, answers[name].certificate.worst
            if worst <= settings.tol:
                return name, answers[name], [*tried, Attempt(name, "certified")]
            tried.append(Attempt(name, f'reached {worst:.1e}, said "{claim}"'))
        if settings.seconds_left == 0:
            break
        if len(tried) == 1 and worst >= _NEARLY_SOLVED and not isinstance(failure, TooLargeError):
            seconds = min(_DIAGNOSIS_SECONDS, settings.seconds_left)
            check_separable(compiled.dataset, hard_rows(compiled), seconds)
            diagnose(compiled, claim, seconds)
    if not tried:
        raise SolverError(solvers.alternatives(compiled.program))
    if not answers:
        if isinstance(failure, SvmoptError):
            raise failure
        outcomes = "; ".join(f"{name} {outcome}" for name, outcome in tried)
        advice = f" {solvers.alternatives(compiled.program)}" if named_solver else ""
        raise SolverError(f"{outcomes}.{advice}") from failure
    name = min(answers, key=lambda name: answers[name].certificate.worst)
    if settings.seconds_left > 0:
        _check_precision(compiled, answers[name], settings.tol)
    return name, answers[name], tried


def _check_precision(compiled: Compiled, answer: Answer, tol: float) -> None:
    """Refuse where the failure is float64's and not the solver's. Below a tol of 1e-10 that is the user's choice."""
    gram = compiled.dataset.gram if compiled.dataset else None
    if gram is None or gram.is_linear or tol < 1e-10:
        return
    size = largest(gram.diagonal)
    if answer.certificate.rounding > tol / 4 or EPS * size > 1:
        raise InputError(
            f"float64 cannot hold what this kernel says about the data: its entries reach {size:.2g}, and the answer "
            "depends on digits that rounding has lost. Centre and scale the features, or lower C, gamma or the degree."
        )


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
