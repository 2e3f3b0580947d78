"""Check an answer against the model as it was written: its objective, rows, bounds and fixed values.

The compiler could misread a model, and the certificate would then prove the wrong program's optimum. So this reads the
model again, with none of the compiler's code.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core import expr as nodes
from pyomo.core.expr.numeric_expr import MaxExpression

from svmopt._util.arrays import Array, largest
from svmopt.kernels.gram import Gram
from svmopt.modelling.evaluation import evaluate
from svmopt.modelling.lazy import LazyVar, TracedConstraints, template_of
from svmopt.modelling.terms import Template, cases_of
from svmopt.proof.arithmetic import ERRORS, SIZES, Arithmetic, TooCostly, Value
from svmopt.proof.template_values import TemplateValues, Variables

_LEAST_TOLERANCE = 1e-10  # of a row's size: the two readings round differently
_NEGLIGIBLE = 1e-12  # of the largest variable, so that a row whose terms are all rounding errors is not violated


class Evaluator:
    """A model at given values. `variables` pairs each Var with its values. `known` is as in TemplateValues."""

    def __init__(self, model: Any, variables: list[tuple[Any, Variables]], known: tuple[Gram, Array] | None) -> None:
        self.model, self.components, self.known = model, variables, known
        self.variables: Mapping[int, Variables] = {id(component): values for component, values in variables}
        self._entries: dict[int, float] = {}
        self._floor = _NEGLIGIBLE * max((largest(values.values) for _, values in variables), default=0.0)

    def objective(self) -> tuple[float, float] | None:
        """The objective's value and a bound on its rounding error, or None if it cannot be evaluated."""
        objective = next(self.model.component_data_objects(pyo.Objective, active=True))
        try:
            if (template := template_of(objective)) is not None:
                found = TemplateValues(self.variables, ERRORS, self.known).value(template.body, ())  # type: ignore[arg-type]
            else:
                found = self._scalar(objective.expr, ERRORS)
        except (TooCostly, RecursionError):
            return None
        return float(found.value), 2 * float(found.spread)  # twice, for what is beyond first order

    def violations(self, tol: float) -> Iterator[str]:
        """The names of the variables and constraints that are violated by more than `tol` of their terms' sizes."""
        tol = 4 * max(tol, _LEAST_TOLERANCE)  # the two readings also measure those sizes differently
        for component, values in self.components:
            if not self._within_bounds(component, values, tol):
                yield f"the bounds of {component.name}"
        for constraint in self.model.component_objects(pyo.Constraint, active=True):
            try:
                if not self._holds(constraint, tol):
                    yield constraint.name
            except (TooCostly, RecursionError):
                continue

    def _within_bounds(self, component: Any, values: Variables, tol: float) -> bool:
        x = values.values
        if isinstance(component, LazyVar):
            lower, upper, whole = component.limits()
            entries = component.made()
        else:
            lower, upper, whole, entries = (
                np.full(len(x), -np.inf),
                np.full(len(x), np.inf),
                np.zeros(len(x), bool),
                component,
            )
        for index, entry in entries.items():
            place = values.grid.position(index) if index is not None else 0
            low, high = (entry.value, entry.value) if entry.fixed else entry.bounds
            lower[place], upper[place] = -np.inf if low is None else low, np.inf if high is None else high
            whole[place] = entry.is_integer() and not entry.fixed
        slack = tol * np.abs(x) + self._floor
        return bool(((lower - slack <= x) & (x <= upper + slack) & (~whole | (x == np.round(x)))).all())

    def _holds(self, constraint: Any, tol: float) -> bool:
        template = template_of(constraint)
        rows = constraint.values() if template is None else ()
        active: Any = True
        if template is not None and isinstance(constraint, TracedConstraints):
            edited, active = constraint.edited(), np.full(constraint.grid.shape, constraint.rows_active)
            for index, row in constraint.made().items():
                active.flat[constraint.position(index)] = row.active and index not in edited
            rows = edited.values()
        for row in rows:
            if row.active:
                sides = [None if side is None else self._scalar(side, SIZES) for side in row.to_bounded_expression()]
                if not self._is_ascending([side for side in sides if side is not None], True, tol):
                    return False
        return template is None or self._template_holds(template, active, tol)

    def _template_holds(self, template: Template, active: Any, tol: float) -> bool:
        values = TemplateValues(self.variables, SIZES, self.known)
        for condition, relation in cases_of(template.body):
            needed = active if condition is None else active & evaluate(condition, template.indices).astype(bool)
            if np.any(needed):
                mask = True if np.all(needed) else needed
                sides = [values.value(side, template.indices, mask) for side in relation.sides]
                orders = {"<=": [sides], ">=": [sides[::-1]], "==": [sides, sides[::-1]]}[relation.sense]
                if not all(self._is_ascending(order, mask, tol) for order in orders):
                    return False
        return True

    def _is_ascending(self, sides: list[Value], needed: Any, tol: float) -> bool:
        for low, high in pairwise(sides):
            slack = tol * (low.spread + high.spread) + self._floor
            if np.any(needed & np.logical_not((low.value <= high.value) | (low.value - high.value <= slack))):
                return False
        return True

    def _scalar(self, node: Any, rules: Arithmetic) -> Value:
        """An ordinary Pyomo expression."""
        if node.__class__ in nodes.native_types or not node.is_potentially_variable():
            return rules.number(float(pyo.value(node)))
        if node.is_variable_type():
            if id(node) not in self._entries:
                grid, values = self.variables[id(node.parent_component())]
                self._entries[id(node)] = float(values[0 if node.index() is None else grid.position(node.index())])
            return rules.number(self._entries[id(node)])
        if isinstance(node, nodes.Expr_ifExpression):
            return self._scalar(node.args[1 if pyo.value(node.args[0]) else 2], rules)
        arguments = [self._scalar(argument, rules) for argument in node.args]
        if isinstance(node, nodes.ProductExpression):
            return rules.multiply(arguments)
        if isinstance(node, nodes.SumExpression) or node.is_named_expression_type():
            return rules.add(arguments or [Value(0.0, 0.0)])
        if isinstance(node, nodes.DivisionExpression):
            return rules.multiply([arguments[0], rules.apply("/", arguments[1:])])
        kinds = {nodes.NegationExpression: "neg", nodes.PowExpression: "**", MaxExpression: "max"}
        return rules.apply(kinds.get(type(node)) or node.getname(), arguments)
