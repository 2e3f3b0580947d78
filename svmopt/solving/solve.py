"""svmopt.solve: compile a model, try solvers until one is certified, and report."""

import itertools
import math
import re
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from svmopt import solvers
from svmopt._util import checks
from svmopt._util.clock import check_time, limited
from svmopt._util.memory import refusing_when_full
from svmopt.compiler.compile import compile_model
from svmopt.compiler.compiled import Compiled
from svmopt.errors import InputError, ModelError, SvmoptWarning
from svmopt.program.program import Solution
from svmopt.proof.infeasibility.separability import check_separable
from svmopt.results.margins.parts import hard_rows
from svmopt.results.result import Result, constant_warning, start_from, with_source
from svmopt.solvers.interface import Settings
from svmopt.solving.as_written import MISMATCH
from svmopt.solving.jobs import Job, first_certified, own_jobs, pyomo_jobs
from svmopt.solving.reporting import LOST_IN_ROUNDING, clear_suffixes, result_of
from svmopt.solving.smooth import solve_smooth

_CHECK_SECONDS = 3.0  # for the separability test before a solve
_SLOW_COMPILING = 1.0  # seconds. To report on a larger model's starting point would take several times as long again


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
        A convex model, or one Block of a model. Without terms such as exp and log it may have integer variables.
        A solver for smooth models also takes others, and finds a local optimum from the variables' present values.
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
        A result to start from: of this model before an edit, or of the same formulation on other rows.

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
        If the solver is missing, cannot take the model, or fails; or if the time limit passes before a large model
        is compiled.
    InfeasibleError, UnboundedError
        If the model has no optimum. For a hard margin or tube, the error is a NotSeparableError.
    TooLargeError
        If the solve would not fit in memory.
    """
    result = solve_quietly(model, solver, tol, time_limit, options=options, log=log, warm_start=warm_start)
    if result.status != "optimal":
        warnings.warn(shortfall(result, tol), SvmoptWarning, stacklevel=2)
    elif message := constant_warning(result):
        warnings.warn(message, SvmoptWarning, stacklevel=2)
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
    first: Callable[[Compiled], Job] | None = None,
    **limits: Any,
) -> Result:
    """`solve` without the warning, for callers that report the status themselves.

    `first` makes an attempt to try before any solver's, from an answer that is already known. `limits` are further
    fields of Settings.
    """
    started = time.monotonic()
    solvers.check_known(solver)
    if checks.positive("tol", tol) >= 1:
        raise InputError(f"tol is a relative gap, so it must be below 1, not {tol!r}.")
    if options and solver == "auto":
        raise InputError("Options belong to one solver. Name it with solver=, or drop the options.")
    limit = math.inf if time_limit is None else checks.positive("time_limit", time_limit, infinite=True)
    settings = Settings(tol, started + limit, dict(options or {}), log, **limits)
    with limited(settings.deadline), refusing_when_full():
        return _solve(model, solver, settings, warm_start, first, started)


def _solve(
    model: Any, solver: str, settings: Settings, warm_start: Result | None, first: Callable[[Compiled], Job] | None,
    started: float,
) -> Result:  # fmt: skip
    clear_suffixes(model)
    try:
        compiled = original = compile_model(model)
    except ModelError as refusal:
        able = [one.name for one in solvers.SOLVERS.values() if one.takes_smooth]
        if solver not in able:
            if re.search("not linear|such as exp", str(refusal)) and able[0] not in str(refusal):
                raise ModelError(f'{refusal} For a local optimum of a smooth model, use solver="{able[0]}".') from None
            raise
        if warm_start is not None:
            raise InputError("A smooth model starts from its variables' present values. Drop warm_start.") from None
        return solve_smooth(model, refusal, settings, started)
    if time.monotonic() - started > _SLOW_COMPILING:
        check_time("compiling the model")
    if warm_start is not None:
        settings = replace(settings, start=_starting_point(warm_start, solver, compiled))
    if solver.startswith(solvers.PYOMO_PREFIX):
        compiled, jobs = pyomo_jobs(solver, model, compiled, settings)
    else:
        jobs = own_jobs(solver, compiled.program, settings)
    if first is not None:
        jobs = itertools.chain([first(compiled)], jobs)
    check_separable(original.dataset, hard_rows(original), min(_CHECK_SECONDS, settings.seconds_left))
    name, (answer, objective), tried = first_certified(jobs, model, original, compiled, settings, solver)
    result = result_of(model, original, compiled, answer, name, tried, settings, started)
    return with_source(replace(result, objective=objective + 0.0), model)  # adding 0 turns -0.0 into 0.0


def _starting_point(result: Result, solver: str, compiled: Compiled) -> Solution:
    able = [one.name for one in solvers.SOLVERS.values() if one.takes_start]
    if solver not in ("auto", *able):
        raise InputError(f'{solver} cannot start from an earlier result. Use solver="{able[0]}", or drop warm_start.')
    if not isinstance(result, Result) or (start := start_from(result, compiled)) is None:
        raise InputError("warm_start must be a result of the same formulation, and if unpickled, on the same rows.")
    return start


def shortfall(result: Result, tol: float) -> str:
    """Why a result is not optimal, and what to do."""
    proof, (low, high) = result.certificate, result.certificate.bounds
    if result.status == "local":
        return "The model is not convex, or not known to be, so this is only a local optimum."
    if result.status == "perturbed":
        return (
            f"This is the certified optimum of a problem within rounding of the model: {result.attempts[-1].outcome}. "
            "The model as written may have no optimum, or another. Drop any redundant constraints."
        )
    if result.attempts[-1].outcome == LOST_IN_ROUNDING:
        return f"{result.solver} {LOST_IN_ROUNDING}: a feature's offset is far larger than its spread. Centre the data."
    reached = f"{result.solver} reached {proof.worst:.1e}, short of tol={tol:g}"
    if math.isinf(proof.gap):
        reached = f"{result.solver} stopped short of tol={tol:g}"
    if math.isfinite(low) or math.isfinite(high):
        reached += f" (the optimum is between {low:.9g} and {high:.9g})"
    if result.status == "time_limit":
        return f"The time limit passed: {reached}. Raise time_limit."
    outcomes = " ".join(outcome for _, outcome in result.attempts)
    if proof.basis == "local":
        return f"{reached}: this is no stationary point ({outcomes}). Start the variables elsewhere, or bound them."
    if mismatch := next((outcome for _, outcome in result.attempts if outcome.startswith(MISMATCH)), None):
        return (
            f"The answer is not certified: it {mismatch}. Centre and scale the data; if that does not help, report it."
        )
    if math.isinf(proof.gap) and (word := re.search("infeasible|unbounded", outcomes, re.IGNORECASE)):
        return (
            f"{reached}. Whether the model has an optimum is undecided: a solver called it {word[0].lower()}, but no "
            "proof of that could be checked. Look for constraints in conflict or missing, and scale the data."
        )
    if proof.rounding > tol / 4:
        return f"{reached}, of which rounding is {proof.rounding:.0e}. Centre and scale the data, or raise tol."
    if math.isinf(proof.gap) and max(proof.primal_feasibility, proof.stationarity, proof.complementarity) <= tol:
        return (
            f"{reached}. The residuals are small, but optimality is undecided. The usual causes are columns that are "
            "collinear up to rounding, and constraints that can hold only up to rounding: drop or loosen them."
        )
    alone = len(result.attempts) == 1 and proof.basis == "duality"
    return f"{reached}. " + ("Try another solver, or scale the data." if alone else "Scale the data, or raise tol.")
