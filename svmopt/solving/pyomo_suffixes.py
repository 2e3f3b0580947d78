"""Fill a model's `dual` and `rc` Suffixes, as Pyomo's own solver interfaces do."""

from typing import Any

import pyomo.environ as pyo

from svmopt.compiler.compiled import Compiled
from svmopt.compiler.duals import pyomo_duals, pyomo_reduced_costs
from svmopt.compiler.entries import numbered_entries
from svmopt.program.program import Solution


def _import_suffixes(model: Any) -> list[Any]:
    return [suffix for suffix in model.component_objects(pyo.Suffix, active=True) if suffix.import_enabled()]


def clear_suffixes(model: Any) -> None:
    """Empty every import Suffix before a solve, so that none keeps values from an earlier one."""
    for suffix in _import_suffixes(model) if isinstance(model, pyo.Block) else ():
        suffix.clear_all_values()


def fill_suffixes(model: Any, compiled: Compiled, solution: Solution) -> None:
    """A Suffix serves the block that holds it. A model with integer variables has no multipliers to give.

    `compiled` may come from a copy of the model, so components are matched by name.
    """
    if compiled.program.integer.any():
        return
    for suffix in _import_suffixes(model):
        block = suffix.parent_block()
        if suffix.local_name == "dual":
            duals = pyomo_duals(compiled, solution)
            for constraint in block.component_objects(pyo.Constraint, active=True):
                if constraint.name in duals:
                    values = duals[constraint.name].ravel()
                    suffix.update((row, float(values[at])) for at, row in numbered_entries(constraint) if row.active)
        elif suffix.local_name == "rc":
            costs = pyomo_reduced_costs(compiled, solution)
            for component in block.component_objects(pyo.Var):
                if (variable := compiled.variable(component.name)) is not None:
                    values = costs[variable.name].ravel()
                    for index, entry in component.items():
                        suffix[entry] = float(values[variable.column(index) - variable.start])
