"""Replace max(...) and abs(...) by their epigraph: a new variable t that is at least each argument.

That is exact only in a convex position, where nothing gains from a t above the max.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.core.expr.numeric_expr import AbsExpression, MaxExpression
from pyomo.core.expr.visitor import ExpressionReplacementVisitor, identify_variables

from svmopt._util.arrays import Array, Sparse, largest
from svmopt.compiler.compiled import Compiled
from svmopt.compiler.forms import ConstraintRows
from svmopt.errors import ModelError
from svmopt.modelling.terms import Apply, Term


class Epigraph(NamedTuple):
    """t >= `lower`, a bound, and t >= each of `pieces`, which are terms or Pyomo expressions with variables."""

    lower: Array | float
    pieces: list[Any]


def epigraph(arguments: Sequence[Any], value: Callable[[Any], Array | float | None], *, is_abs: bool) -> Epigraph:
    """The epigraph of a max or an abs. `value` evaluates a constant argument, and gives None for any other."""
    lower: Array | float = -np.inf
    if is_abs:
        (inner,) = arguments
        lower = 0.0
        arguments = (inner, Apply("neg", (inner,)) if isinstance(inner, Term) else -inner)
    pieces = []
    for argument in arguments:
        if (constant := value(argument)) is None:
            pieces.append(argument)
        else:
            lower = np.maximum(lower, constant)
    return Epigraph(lower, pieces)


def _constant_value(expression: Any) -> float | None:
    """None if there is an unfixed variable. Pyomo's is_fixed would accept 0 * x, and then fail to evaluate it."""
    return pyo.value(expression) if next(identify_variables(expression, include_fixed=False), None) is None else None


class MaxReplacer(ExpressionReplacementVisitor):  # type: ignore[misc]
    """Replaces the k-th max or abs that it meets by `variables[k]`, and lists it in `epigraphs`.

    By default each gets a scalar Var that belongs to no model. Entries of one indexed Var would not do: Pyomo's
    sums share their argument lists, so an entry may outlive its Var inside the model, and break `clone`.
    """

    def __init__(self, variables: Any = None) -> None:
        super().__init__(remove_named_expressions=True)
        self.epigraphs: list[tuple[Any, Epigraph]] = []
        self._variables = variables
        # Remembered so that h * h is one variable's square. Holding the node stops its id from being reused.
        self._replaced: dict[int, tuple[Any, Any]] = {}

    def exitNode(self, node: Any, data: Any) -> Any:
        new = super().exitNode(node, data)
        if not isinstance(node, MaxExpression | AbsExpression):
            return new
        if (constant := _constant_value(new)) is not None:
            return constant
        if id(node) not in self._replaced:
            variable = pyo.Var() if self._variables is None else self._variables[len(self.epigraphs)]
            variable.parent_component().construct()
            is_abs = isinstance(new, AbsExpression)
            self.epigraphs.append((variable, epigraph(new.args, _constant_value, is_abs=is_abs)))
            self._replaced[id(node)] = node, variable
        return self._replaced[id(node)][1]


class NotConvexPosition(ModelError):
    """Something gains from an epigraph variable that is larger than its max."""


def _refusal(place: str) -> NotConvexPosition:
    return NotConvexPosition(
        f"A max(...) or abs(...) in {place} is not in a convex position. It must be minimised or bounded "
        "from above, with a coefficient of 0 or more."
    )


def check_convex_positions(compiled: Compiled, blocks: list[ConstraintRows]) -> None:
    """Refuse a program in which raising an epigraph variable could lower the objective or relax a constraint."""
    program = compiled.program
    maxima = program.maxima
    if not len(maxima):
        return

    def increases(Q: Sparse, linear: Array) -> bool:
        """Whether x'Qx + linear.x[maxima] cannot fall as an epigraph variable rises."""
        products = Q[maxima].tocoo()
        return bool((linear >= 0).all() and (products.data >= 0).all() and (program.lower[products.col] >= 0).all())

    in_kernel_term = program.kernel is not None and largest(program.kernel.P[:, maxima].data) > 0
    if in_kernel_term or not increases(program.Q, program.cost[maxima]):
        raise _refusal("the objective")
    for cone, block in zip(program.cones, compiled.cone_blocks, strict=True):
        if cone.G[:, maxima].nnz and not increases(block.Q, block.linear[:, maxima].data):
            raise _refusal(block.name)
    defines = np.concatenate([np.full(rows.count, -1) if rows.defines is None else rows.defines for rows in blocks])
    uses = sp.coo_array(program.A.take(maxima))
    relaxes = np.isfinite(np.where(uses.data > 0, program.row_lower[uses.row], program.row_upper[uses.row]))
    offending = uses.row[relaxes & (defines[uses.row] != maxima[uses.col])]
    if len(offending):
        raise _refusal(compiled.row_name(offending[0]))
