"""From a program to a solution. To add a solver, subclass Solver in a new file and list it here."""

import math
from collections.abc import Iterator

from svmopt.errors import SolverError
from svmopt.program.program import Program
from svmopt.reductions.dependent_rows import dropped_rows
from svmopt.reductions.local_model import first_model, first_reduced_model
from svmopt.solvers import clarabel, highs, ipopt, piqp, scip, subgradient
from svmopt.solvers.interface import Solver
from svmopt.solvers.smo.solver import Smo
from svmopt.solvers.tall.solver import Tall

SOLVERS: dict[str, Solver] = {
    solver.name: solver
    for solver in (
        Tall(),
        Smo(),
        piqp.Piqp(),
        clarabel.Clarabel(),
        ipopt.Ipopt(),
        highs.Highs(),
        scip.Scip(),
        subgradient.Subgradient(),
    )
}
PYOMO_PREFIX = "pyomo:"

_NEWTON_STEPS = 8
_OVERRUN = 10  # times its estimate that a solver may always take


def check_known(name: str) -> None:
    """Refuse a name that `solve` does not take."""
    if not isinstance(name, str) or not (name in SOLVERS or name == "auto" or name.startswith(PYOMO_PREFIX)):
        raise SolverError(f"There is no solver {name!r}. Choose auto, {', '.join(SOLVERS)} or pyomo:NAME.")


def _as_solved(program: Program) -> Program:
    return program if (dropped := dropped_rows(program)) is None else dropped[1]


def refusal(name: str, program: Program) -> str | None:
    """Why the solver cannot take the program, if it cannot."""
    solver, program = SOLVERS[name], _as_solved(program)
    if program.epigraphs and program.integer.any():
        return "it takes no integer variables beside smooth terms"
    reason = solver.missing() or solver.refusal(first_model(program))
    if reason and program.epigraphs and not solver.missing():
        return solver.refusal(first_reduced_model(program))
    return reason


def cost(solver: Solver, program: Program) -> float:
    """The solver's estimate of its seconds. Smooth terms take it several Newton steps, unless it has cones for them."""
    program = _as_solved(program)
    if not program.epigraphs:
        return solver.cost(program)
    if solver.takes_epigraphs:
        return _NEWTON_STEPS * solver.cost(first_model(program))
    return _NEWTON_STEPS * solver.cost(first_reduced_model(program))


def able(program: Program) -> list[str]:
    """The installed solvers that accept the program."""
    return [name for name in SOLVERS if refusal(name, program) is None]


def alternatives(program: Program, failed: str = "") -> str:
    """A sentence that names the solvers that can take the program, or says why the most general ones cannot."""
    if names := [name for name in able(program) if name != failed]:
        return f"These can: {', '.join(names)}."
    if failed in able(program):
        return "No other installed solver can take this model."
    general = [s.name for s in SOLVERS.values() if s.is_native and (s.takes_integers or not s.needs_convexity)]
    return "No installed solver can. " + " ".join(f"{name}: {refusal(name, program)}." for name in general)


def by_cost(program: Program) -> Iterator[Solver]:
    """The solvers that "auto" tries, cheapest first. Each is asked whether it accepts only when its turn comes."""
    return (solver for solver, _ in turns(program))


def turns(program: Program, *, has_start: bool = False) -> Iterator[tuple[Solver, float]]:
    """`by_cost`, each with its patience: the seconds of work after which it should leave the program to the next.

    That is at least what the next is expected to take, so that giving up never costs much more than going on.
    With a warm start and a kernel, the solvers that can use the start go first. The order depends on nothing else.
    """
    costs = {
        solver: cost(solver, program)
        for solver in SOLVERS.values()
        if (solver.takes_cones or not program.cones) and (solver.takes_integers or not program.integer.any())
    }
    order = sorted((solver for solver in costs if costs[solver] < math.inf), key=costs.__getitem__)
    if has_start and program.kernel is not None:
        order.sort(key=lambda solver: not solver.takes_start)
    for place, solver in enumerate(order, start=1):
        if refusal(solver.name, program) is None:
            next_cost = costs[order[place]] if place < len(order) else math.inf
            yield solver, max(_OVERRUN * costs[solver], next_cost)


def checking_order(*, with_integers: bool) -> list[str]:
    """The solvers that `verify` runs. Other people's come first, so that one of theirs is the reference."""
    continuous = [solver for solver in SOLVERS.values() if not solver.needs_integers]
    order = [s for s in reversed(continuous) if s.is_native] + [s for s in continuous if not s.is_native]
    if with_integers:
        order += [solver for solver in SOLVERS.values() if solver.needs_integers]
    return [solver.name for solver in order]
