"""From the solution of a derived dual back to its primal's, so that the result has the primal's slacks and predicts."""

from typing import Any

from svmopt.compiler.compiled import Compiled
from svmopt.compiler.duals import pyomo_duals
from svmopt.program.program import Solution


def primal_answer(model: Any, compiled: Compiled, solution: Solution) -> tuple[Any, Compiled, Solution] | None:
    """For a derived dual and its solution, the primal and its solution."""
    link = getattr(model, "dual_link", None)
    if link is None:
        return None
    prices = {name: compiled.sense * values for name, values in pyomo_duals(compiled, solution).items()}
    return model, link.primal, link.invert(compiled, solution, prices)
