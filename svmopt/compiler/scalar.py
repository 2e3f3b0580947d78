"""The scalar path: Pyomo's own reading of one expression at a time. It is the fast path's reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.numeric_expr import AbsExpression, MaxExpression
from pyomo.core.expr.visitor import ExpressionReplacementVisitor, identify_variables
from pyomo.repn import generate_standard_repn

from svmopt.compiler.columns import Columns
from svmopt.compiler.forms import Affine, Entries, Quadratic, Rows
from svmopt.errors import ModelError


def is_constant(expression: Any) -> bool:
    """Pyomo's is_fixed also says yes to 0 * x, which it then cannot evaluate unless x has a value."""
    return next(identify_variables(expression, include_fixed=False), None) is None


class MaxReplacer(ExpressionReplacementVisitor):  # type: ignore[misc]
    """Swaps each max(...) and abs(...) of variables for `new_variable(arguments)`."""

    def __init__(self, new_variable: Callable[[Sequence[Any]], Any]) -> None:
        super().__init__(remove_named_expressions=True)
        self.new_variable = new_variable
        self._replaced: dict[int, tuple[Any, Any]] = {}  # so that h * h is one variable's square

    def exitNode(self, node: Any, data: Any) -> Any:
        new = super().exitNode(node, data)
        if not isinstance(node, MaxExpression | AbsExpression):
            return new
        if is_constant(new):
            return pyo.value(new)
        if id(node) not in self._replaced:
            arguments = new.args if isinstance(new, MaxExpression) else (0, new.arg(0), -new.arg(0))
            self._replaced[id(node)] = node, self.new_variable(arguments)
        return self._replaced[id(node)][1]


def _entries(found: list[tuple[int, int, float]]) -> Entries:
    table = np.array(found, dtype=float).reshape(-1, 3)
    return table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2]


class ScalarReader:
    """Reads expressions of one component. Epigraphs add to `columns`; `epigraph_rows` gives their rows."""

    def __init__(self, name: str, columns: Columns, samples: int) -> None:
        self.name = name
        self.columns = columns
        self.samples = samples
        self._maxima: list[tuple[Any, Sequence[Any]]] = []
        self._added: dict[int, int] = {}
        self._replacer = MaxReplacer(self._new_variable)

    def _new_variable(self, arguments: Sequence[Any]) -> Any:
        variable = pyo.Var()
        variable.construct()
        self._maxima.append((variable, arguments))
        return variable

    def _read(self, expression: Any) -> Any:
        form = generate_standard_repn(self._replacer.walk_expression(expression), quadratic=True)
        if form.nonlinear_expr is not None:
            raise ModelError(
                f"{self.name} has a term that is not linear, quadratic, max or abs: "
                f"{str(form.nonlinear_expr)[:80]}. svmopt certifies LPs, QPs and cone programs. "
                "Write a norm as sum(w[j]**2 ...) <= t**2 with t >= 0."
            )
        return form

    def _column(self, variable: Any) -> int:
        return self._added[id(variable)] if id(variable) in self._added else self.columns.column(variable)

    def read(self, expressions: Sequence[Any]) -> tuple[Affine, dict[int, Entries]]:
        """The expressions' linear parts, and the products of those that are quadratic."""
        forms = [self._read(expression) for expression in expressions]
        self._add_columns()
        linear, products = [], {}
        for row, form in enumerate(forms):
            pairs = zip(form.linear_vars, form.linear_coefs, strict=True)
            linear += [(row, self._column(variable), value) for variable, value in pairs]
            if form.quadratic_vars:
                pairs = zip(form.quadratic_vars, form.quadratic_coefs, strict=True)
                products[row] = _entries([(self._column(a), self._column(b), value) for (a, b), value in pairs])
        return Affine(np.array([form.constant for form in forms], dtype=float), [_entries(linear)]), products

    def objective(self, expression: Any) -> Quadratic:
        linear, products = self.read([expression])
        return Quadratic(linear, list(products.values()))

    def _add_columns(self) -> None:
        new = self._maxima[len(self._added) :]
        if new:
            lower = [max([-np.inf, *(pyo.value(a) for a in arguments if is_constant(a))]) for _, arguments in new]
            columns = self.columns.add("max", len(new), lower=lower, per_sample=len(new) == self.samples)
            self._added |= {id(variable): int(column) for (variable, _), column in zip(new, columns, strict=True)}

    def epigraph_rows(self) -> list[Rows]:
        pieces = [
            (number, variable, argument)
            for number, (variable, arguments) in enumerate(self._maxima)
            for argument in arguments
            if not is_constant(argument)
        ]
        if not pieces:
            return []
        body, products = self.read([variable - argument for _, variable, argument in pieces])
        if products:
            raise ModelError(f"{self.name} takes max or abs of a quadratic. Its arguments must be linear.")
        count = len(pieces)
        numbers = np.array([number for number, _, _ in pieces])
        defines = np.array([self._column(variable) for _, variable, _ in pieces])
        samples = numbers if len(self._maxima) == self.samples else None  # one loss term per row, in order
        return [Rows("max", None, body, np.zeros(count), np.full(count, np.inf), np.arange(count), samples, defines)]
