"""`pyomo:NAME`: hand the model itself to any solver that Pyomo knows."""

import logging
import math
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept

from svmopt.compiler.compiled import Compiled
from svmopt.program.program import Solution
from svmopt.solvers.interface import Settings

_LOCK = threading.Lock()  # Pyomo's interfaces redirect the process's output and share temporary files


def _idaes_folder() -> Path:
    """Where `idaes get-extensions` puts its solvers."""
    if "IDAES_DATA" in os.environ:
        return Path(os.environ["IDAES_DATA"], "bin")
    if os.name == "nt":
        return Path(os.environ.get("LOCALAPPDATA", ""), "idaes", "bin")
    return Path.home() / ".idaes" / "bin"


def find(name: str) -> Any:
    """Pyomo's interface to the solver, or None if it is unknown or not installed."""
    path = shutil.which(name) or shutil.which(name, path=_idaes_folder())
    with _LOCK, LoggingIntercept(module="pyomo", level=logging.CRITICAL):
        solver = pyo.SolverFactory(name, executable=path) if name == "ipopt" and path else pyo.SolverFactory(name)
        try:
            return solver if solver.available(exception_flag=False) else None
        except RuntimeError:  # how the stand-in for an unknown solver answers
            return None


def missing(name: str) -> str | None:
    """How to get the solver, if Pyomo does not have it."""
    if find(name) is not None:
        return None
    hint = " Put the executable on PATH, or run `idaes get-extensions`." if name == "ipopt" else ""
    return f"Pyomo has no installed solver {name!r}.{hint}"


def solve(name: str, model: Any, compiled: Compiled, settings: Settings) -> Solution:
    """`model` has no max(...), and `compiled` comes from its scalar path, so the rows have Pyomo's signs."""
    program, solver = compiled.program, find(name)
    if not program.integer.any():
        model.del_component("dual")
        model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    options, limit = dict(settings.options), {}
    if math.isfinite(settings.deadline):
        limit = {"timelimit": max(settings.seconds_left, 1e-3)}
        if name == "ipopt":  # Pyomo would kill it, and lose its best point
            options, limit = {"max_cpu_time": limit["timelimit"]} | options, {}
    with _LOCK, LoggingIntercept(module="pyomo", level=logging.CRITICAL):
        results = solver.solve(model, tee=settings.log, options=options, load_solutions=False, **limit)
        if len(results.solution):
            results.solver.status = pyo.SolverStatus.ok  # load any point; the certificate judges it
            model.solutions.load_from(results)

    solution = program.start()
    for variable in compiled.variables:
        for index, entry in variable.component.items():
            if entry.value is not None:
                solution.x[variable.column(index)] = entry.value
    for block in compiled.row_blocks if not program.integer.any() else ():
        entries = list(block.component.values())
        solution.y[block.rows] = [model.dual.get(entries[position], 0.0) for position in block.positions]
    # Interfaces differ on the sign of a maximisation's duals. The right one leaves the smaller residual.
    inside = (program.lower < solution.x) & (solution.x < program.upper)
    choices = [replace(solution, y=sign * solution.y) for sign in (compiled.sense, -compiled.sense)]
    distance_to_bound = np.minimum(
        np.minimum(solution.x - program.lower, program.upper - solution.x), 1 + np.abs(solution.x)
    )
    solution = min(
        choices, key=lambda choice: float(np.abs(program.reduced_costs(choice)) @ (inside * distance_to_bound))
    )
    bound = results.problem.lower_bound if compiled.sense == 1 else results.problem.upper_bound
    return replace(
        solution,
        claim=str(results.solver.termination_condition),
        bound=compiled.sense * bound if program.integer.any() and isinstance(bound, int | float) else None,
        timed_out=settings.seconds_left == 0,
    )
