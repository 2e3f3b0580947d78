"""Any smooth Pyomo model, as CasADi expressions for Ipopt."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.core import expr as nodes

from svmopt._util.arrays import Array, Sparse
from svmopt.errors import ModelError, SolverError
from svmopt.solvers.interface import Settings
from svmopt.solvers.ipopt import LOCK, default_options, run_casadi

LABEL = "ipopt (casadi)"
_SMOOTH = {"exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"}
_SMOOTH |= {"asin", "acos", "atan", "asinh", "acosh", "atanh"}


class Limits(NamedTuple):
    """The bounds of a smooth model's columns and rows, and where its search starts."""

    lower: Array
    upper: Array
    row_lower: Array
    row_upper: Array
    start: Array


class SmoothPoint(NamedTuple):
    """Where Ipopt ended, and the model's derivatives there. The signs are a Program's."""

    x: Array
    y: Array
    objective: float
    gradient: Array
    activity: Array
    jacobian: Sparse
    hessian: Sparse  # of the Lagrangian
    claim: str
    iterations: int


def solve(
    objective: tuple[str, Any],
    rows: list[tuple[str, Any]],
    column: Callable[[Any], int],
    limits: Limits,
    settings: Settings,
) -> SmoothPoint:
    """Minimise a Pyomo expression subject to others. Each comes with its name."""
    import casadi

    x, y = casadi.SX.sym("x", len(limits.start)), casadi.SX.sym("y", len(rows))
    translate = _Translator(x, column)
    f, g = translate.named(*objective), casadi.vertcat(casadi.SX(0, 1), *(translate.named(*row) for row in rows))
    derivatives = [casadi.gradient(f, x), g, casadi.jacobian(g, x), casadi.hessian(f - casadi.dot(y, g), x)[0]]
    at = casadi.Function("at", [x, y], [f, *derivatives])
    bounds = dict(zip(("lbx", "ubx", "lbg", "ubg", "x0"), limits, strict=True))
    with LOCK:
        options = default_options(settings) | {"tol": min(1e-10, settings.tol / 100)} | dict(settings.options)
        point, multipliers, claim, steps = run_casadi(
            {"x": x, "f": f, "g": casadi.densify(g)}, {"ipopt": options}, **bounds
        )
    point = np.clip(point, limits.lower, limits.upper)
    value, gradient, activity, jacobian, hessian = at(point, -multipliers)
    if not all(part.is_regular() for part in (value, gradient, activity, jacobian)):
        raise SolverError(
            f'The model or its slope is not a finite number where Ipopt stopped ("{claim}"). Give the variables '
            "starting values and bounds at which every log, root and quotient is defined."
        )
    vectors, matrices = [part.full().ravel() for part in (gradient, activity)], [jacobian.sparse(), hessian.sparse()]
    return SmoothPoint(
        point,
        -multipliers,
        float(value),
        vectors[0],
        vectors[1],
        sp.csr_array(matrices[0]),
        sp.csr_array(matrices[1]),
        claim,
        steps,
    )


class _Translator:
    def __init__(self, x: Any, column: Callable[[Any], int]) -> None:
        import casadi

        self.casadi, self.x, self.column = casadi, x, column
        self.done: dict[int, Any] = {}
        self.name = ""

    def named(self, name: str, expression: Any) -> Any:
        self.name = name
        return self.casadi.SX(self._translated(expression))

    def _translated(self, node: Any) -> Any:
        if node.__class__ in nodes.native_types or not node.is_potentially_variable():
            return float(pyo.value(node))
        if node.is_variable_type():
            return float(pyo.value(node)) if node.fixed else self.x[self.column(node)]
        if node.is_named_expression_type():
            if id(node) not in self.done:
                self.done[id(node)] = self._translated(node.expr)
            return self.done[id(node)]
        if isinstance(node, nodes.LinearExpression) and node.linear_vars:  # one call, where a loop would make hundreds
            coefficients = np.array([pyo.value(coefficient) for coefficient in node.linear_coefs], dtype=float)
            variables = self.x[[self.column(variable) for variable in node.linear_vars]]
            return self.casadi.dot(variables, self.casadi.DM(coefficients)) + float(pyo.value(node.constant))
        arguments = [self._translated(argument) for argument in node.args]
        if isinstance(node, nodes.UnaryFunctionExpression) and node.getname() in _SMOOTH:
            return getattr(self.casadi, node.getname())(arguments[0])
        if isinstance(node, nodes.SumExpression):
            return sum(arguments)
        is_arithmetic = (
            nodes.ProductExpression | nodes.DivisionExpression | nodes.PowExpression | nodes.NegationExpression
        )
        if isinstance(node, is_arithmetic) or all(isinstance(argument, float) for argument in arguments):
            return node._apply_operation(arguments)
        raise ModelError(
            f"{self.name} uses {node.getname()}, which is not smooth, in a model that is no LP, QP or cone program. "
            "For a max or abs, add a variable that is at least each argument."
        )
