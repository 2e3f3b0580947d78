"""A model's variables, objectives and constraints, from all its blocks."""

from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.core.base.component import ActiveComponent

from svmopt.errors import ModelError


class Components(NamedTuple):
    """Every Var and Param, and the active objectives and constraints, in the order of their declaration."""

    variables: list[Any]
    objectives: list[Any]  # single entries
    constraints: list[Any]
    params: list[Any]


def components_of(model: Any) -> Components:
    """Raises ModelError for an active component of another kind, which solving would silently ignore.

    Variables come from inactive blocks too, since a transformed disjunction leaves its indicators in them.
    """
    found = Components([], [], [], [])
    pending = [(model, True)]
    while pending:
        block, is_active = pending.pop()
        inner = []
        for component in block.component_objects(descend_into=False):
            kind = component.ctype
            if kind in (pyo.RangeSet, pyo.Set, pyo.Suffix) or component.is_reference():
                continue
            if kind is pyo.Param:
                found.params.append(component)
            elif kind is pyo.Var:
                found.variables.append(component)
            elif kind is pyo.Constraint:
                if is_active and component.active:
                    found.constraints.append(component)
            elif kind is pyo.Objective:
                found.objectives.extend(one for one in component.values() if is_active and one.active)
            elif kind is pyo.BooleanVar:
                if is_active and all(entry.get_associated_binary() is None for entry in component.values()):
                    raise _unsupported(kind)
            elif isinstance(component, ActiveComponent):
                entries = list(component.values())
                if kind is not pyo.Block and is_active and any(entry.active for entry in entries):
                    raise _unsupported(kind)
                if isinstance(component, pyo.Block):
                    inner += [(entry, is_active and entry.active) for entry in entries]
        pending += reversed(inner)
    return found


def _unsupported(kind: type) -> ModelError:
    return ModelError(f"svmopt cannot compile {kind.__name__} components. Transform or deactivate them.")
