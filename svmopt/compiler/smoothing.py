"""A model without max(...), for Pyomo's own writers and solver interfaces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name

from svmopt.compiler.assembly import compile_model
from svmopt.compiler.scalar import MaxReplacer, is_constant


def smooth_copy(model: Any) -> Any:
    """A clone in which each max(...) or abs(...) is a variable `loss[k]` that is at least each argument."""
    count = len(compile_model(model).program.maxima)  # which also checks that each is in a convex position
    copy = model.clone()
    if count == 0:
        return copy
    loss, floors = pyo.Var(pyo.NonNegativeIntegers, dense=False), []
    copy.add_component(unique_component_name(copy, "loss"), loss)

    def new_variable(arguments: Sequence[Any]) -> Any:
        variable = loss[len(loss)]
        variable.setlb(max((pyo.value(a) for a in arguments if is_constant(a)), default=None))
        floors.append([variable >= argument for argument in arguments if not is_constant(argument)])
        return variable

    replacer = MaxReplacer(new_variable)
    for entry in list(copy.component_data_objects((pyo.Objective, pyo.Constraint), active=True)):
        entry.set_value(replacer.walk_expression(entry.expr))
    per_sample = len(floors) == len(copy.component("I") or ())
    for piece in range(max(map(len, floors), default=0)):
        rows = {k: floor[piece] for k, floor in enumerate(floors) if piece < len(floor)}
        index = copy.I if per_sample else list(rows)
        copy.add_component(
            unique_component_name(copy, f"loss_floor{piece or ''}"), pyo.Constraint(index, rule=rows)
        )
    return copy
