"""A model without max(...), for Pyomo's own writers and solver interfaces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name

from svmopt.compiler.assembly import compile_model
from svmopt.compiler.scalar import MaxReplacer, is_constant


def _entries(model: Any) -> list[Any]:
    return list(model.component_data_objects((pyo.Objective, pyo.Constraint), active=True))


def _count_maxima(model: Any) -> int:
    found = pyo.VarList()
    found.construct()
    counter = MaxReplacer(lambda _: found.add())
    for entry in _entries(model):
        counter.walk_expression(entry.expr)
    return len(found)


def smooth_copy(model: Any) -> Any:
    """A clone in which each max(...) or abs(...) is a variable `loss[k]` that is at least each argument."""
    program = compile_model(model).program  # which also checks that each is in a convex position
    copy = model.clone()
    if not len(program.maxima) and (program.lower < program.upper).all():  # a max of fixed ones has no column
        return copy
    count, samples = _count_maxima(copy), copy.component("I")
    per_sample = isinstance(samples, pyo.RangeSet) and list(samples) == list(range(count))
    loss = pyo.Var(samples if per_sample else range(count))
    floors: list[list[Any]] = []
    if count:
        copy.add_component(unique_component_name(copy, "loss"), loss)

    def new_variable(arguments: Sequence[Any]) -> Any:
        variable = loss[len(floors)]
        variable.setlb(max((pyo.value(a) for a in arguments if is_constant(a)), default=None))
        floors.append([variable >= argument for argument in arguments if not is_constant(argument)])
        return variable

    replacer = MaxReplacer(new_variable)
    for entry in _entries(copy):
        if (smooth := replacer.walk_expression(entry.expr)) is not entry.expr:
            entry.set_value(smooth)
    for piece in range(max(map(len, floors), default=0)):
        rows = {k: floor[piece] for k, floor in enumerate(floors) if piece < len(floor)}
        constraint = pyo.Constraint(samples if per_sample else list(rows), rule=rows)
        copy.add_component(unique_component_name(copy, f"loss_floor{piece or ''}"), constraint)
    return copy
