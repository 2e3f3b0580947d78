"""From a program to a solution. Each solver's file has `refusal(program)` and `solve(program, settings)`."""

from __future__ import annotations

import importlib.util
from types import ModuleType
from typing import NamedTuple

from svmopt.errors import SolverError
from svmopt.program.program import Program
from svmopt.solvers import clarabel, highs, ipopt, piqp, scip, subgradient
from svmopt.solvers.smo import solver as smo
from svmopt.solvers.standard import work
from svmopt.solvers.tall import solver as tall
from svmopt.solvers.tall.system import partition


class Solver(NamedTuple):
    module: ModuleType
    takes: str
    package: str | None = None  # what must be importable
    native: bool = True  # compiled code from elsewhere, which wants every coefficient and ignores Ctrl-C


SOLVERS = {
    "tall": Solver(tall, "convex LPs and QPs with few coupled variables", native=False),
    "smo": Solver(smo, "box-constrained duals, and the primals behind them", "numba", native=False),
    "piqp": Solver(piqp, "convex LPs and QPs", "piqp"),
    "clarabel": Solver(clarabel, "convex LPs, QPs and cone programs", "clarabel"),
    "ipopt": Solver(ipopt, "LPs, QPs and cone programs; a local optimum if not convex", "casadi"),
    "highs": Solver(highs, "convex LPs and QPs, mixed-integer LPs", "highspy"),
    "scip": Solver(scip, "mixed-integer convex programs", "pyscipopt"),
    "subgradient": Solver(subgradient, "the hinge form as written, to a loose accuracy", native=False),
}

_SMALL = 500  # variables; up to here a dense solver is done before Numba has loaded
_TINY = 1e6  # arithmetic per step; below it tall's NumPy calls cost more than PIQP's whole factorisation


def missing(name: str) -> str | None:
    """How to get the solver, if it is not installed."""
    package = SOLVERS[name].package
    if package is None or importlib.util.find_spec(package) or (name == "ipopt" and ipopt.backend() == "cyipopt"):
        return None
    return f"it is not installed (pip install {package})"


def refusal(name: str, program: Program) -> str | None:
    """Why the solver cannot take the program, if it cannot."""
    return missing(name) or SOLVERS[name].module.refusal(program)


def able(program: Program) -> list[str]:
    return [name for name in SOLVERS if refusal(name, program) is None]


def label(name: str) -> str:
    return f"ipopt ({ipopt.backend()})" if name == "ipopt" else name


def preference(program: Program, *, repeated: bool = False) -> list[str]:
    """The order in which "auto" tries solvers. It follows the program's structure, never a name.

    Over `repeated` solves, loading Numba pays even for small programs.
    """
    general = ["piqp", "clarabel", "ipopt", "highs", "scip"]
    if program.kernel is not None:
        return ["smo", *general] if repeated or program.kernel.P.nnz > _SMALL else [*general, "smo"]
    if program.flat.all():
        general = ["highs", "clarabel", "piqp", "ipopt", "scip"]
    elif work(program) < _TINY:
        return ["piqp", "tall", *general[1:], "smo"]
    if program.integer.any() or program.cones or partition(program).width <= 2 * _SMALL:
        return ["tall", *general, "smo"]
    return ["smo", "tall", *general] if program.A.panel.size == 0 else ["tall", "smo", *general]


def check_known(name: str) -> None:
    if not isinstance(name, str) or not (name in SOLVERS or name == "auto" or name.startswith("pyomo:")):
        raise SolverError(f"There is no solver {name!r}. Choose auto, {', '.join(SOLVERS)} or pyomo:NAME.")
