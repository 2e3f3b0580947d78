"""The fast path: lower a template with one whole-array operation per term.

Each max, abs or square of a sum is first replaced by a new variable. The term is then multiplied out, and
each monomial becomes a dense panel, a list of sparse entries, or a product with the kernel.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array
from svmopt.compiler import constants, forms, tensors
from svmopt.compiler.columns import Columns, is_sample_set
from svmopt.compiler.constants import NotLowerable, Scope, new_scope, value_of
from svmopt.compiler.epigraphs import epigraph
from svmopt.compiler.forms import Affine, ConstraintRows, KernelProduct, KernelScores, Quadratic, ScaledColumns
from svmopt.compiler.monomials import multiply_out
from svmopt.compiler.tensors import Axes, BroadcastSum, Tensor, axes_of, contract, joined, numbering, size_of
from svmopt.kernels.gram import Gram
from svmopt.modelling import terms
from svmopt.modelling.terms import Apply, Item, Relation, Template, Term, free_indices, has_variables


class _ArrayMonomial(NamedTuple):
    """A monomial with its factors evaluated. Each of `variables` is a tensor of column numbers."""

    coefficients: list[Tensor]
    variables: list[Tensor]
    summed: Axes


@dataclass(frozen=True, eq=False)
class _AddedVariable:
    """Stands for a Pyomo Var in an Item. `columns` has one axis for each of the Item's indices."""

    columns: Array
    ctype = pyo.Var


class Lowering:
    """Lowers templates, or raises NotLowerable. New variables go to `columns`, and their rows to `added`.

    With `lift_squares`, the square of a sum s becomes t**2 with a new variable t = s. The Hessian is then
    diagonal instead of dense.
    """

    def __init__(self, model: Any, columns: Columns, *, lift_squares: bool) -> None:
        self.model = model
        self.columns = columns
        self.lift_squares = lift_squares
        self.added: list[ConstraintRows] = []

    def objective(self, template: Template) -> Quadratic:
        """The function that an objective's template states."""
        assert not isinstance(template.body, Relation)
        monomials = self._monomials(self._lifted(template.body), {})
        form = Quadratic(_affine([m for m in monomials if len(m.variables) != 2], ()))
        for monomial in monomials:
            if len(monomial.variables) == 2:
                _add_product(form, monomial)
        return form

    def constraint(self, template: Template, component: Any) -> ConstraintRows:
        """One row for each value of the template's indices."""
        assert isinstance(template.body, Relation)
        scope = new_scope(template.indices)
        axes = tuple(scope.values())
        sense, sides = template.body.sense, template.body.sides
        count = size_of(axes)
        if len(sides) == 3:
            term = sides[1]
            lower, upper = (value_of(side, scope).flat(axes) for side in (sides[0], sides[2]))
        else:
            term = Apply("-", sides)
            lower = np.full(count, -np.inf if sense == "<=" else 0.0)
            upper = np.full(count, np.inf if sense == ">=" else 0.0)
        body = _affine(self._monomials(self._lifted(term), scope), axes)
        sign = 1.0
        if len(sides) == 2 and has_variables(sides[1]):
            sign = {"<=": 1.0, "==": 0.0, ">=": -1.0}[sense] if has_variables(sides[0]) else -1.0
        return ConstraintRows(
            component.name, component, body, lower, upper, np.arange(count), self._samples(scope), sign=sign
        )

    def _samples(self, scope: Scope) -> Array | None:
        """The member of I behind each position over `scope`, if exactly one index runs over the samples."""
        found = [scope[i] for i in scope if is_sample_set(i.members if i.over is None else i.over, self.model)]
        return Tensor(found[0].values(), (found[0],)).flat(tuple(scope.values())) if len(found) == 1 else None

    def _lifted(self, term: Term) -> Term:
        """`term` with a new variable in place of each max, each abs and, on request, each squared sum."""
        match term:
            case Apply("max" | "abs", _) if has_variables(term):
                return self._epigraph_variable(term)
            case Apply("*", (left, right)) if left is right and has_variables(left):
                return self._square(left)
            case Apply("**", (base, exponent)) if has_variables(base) and not has_variables(exponent):
                powers = value_of(exponent, new_scope(free_indices(exponent))).values
                if (powers == 1).all():
                    return self._lifted(base)
                if not (powers == 2).all():
                    raise NotLowerable
                return self._square(base)
            case Apply(function, arguments):
                return Apply(function, tuple(map(self._lifted, arguments)))
            case terms.Sum(index, body):
                return terms.Sum(index, self._lifted(body))
        return term

    def _square(self, base: Term) -> Term:
        """The base is lifted once, so that a max in it has one variable and the square stays convex."""
        before = self.columns.size
        base = self._lifted(base)
        monomials = multiply_out(base, has_variables) if self.lift_squares and self.columns.size == before else []
        if any(sums and any(map(has_variables, factors)) for factors, sums in monomials):
            base = self._new_variable("square", new_scope(free_indices(base)), [base], upper=0.0)
        return Apply("**", (base, terms.Number(2)))

    def _epigraph_variable(self, term: Apply) -> Item:
        scope = new_scope(free_indices(term))

        def value(argument: Term) -> Array | None:
            return None if has_variables(argument) else value_of(argument, scope).flat((*scope.values(),))

        lower, pieces = epigraph(term.arguments, value, is_abs=term.function == "abs")
        return self._new_variable("max", scope, list(map(self._lifted, pieces)), upper=np.inf, lower=lower)

    def _new_variable(
        self, name: str, scope: Scope, pieces: list[Term], *, upper: float, lower: Array | float = -np.inf
    ) -> Item:
        """A variable t >= `lower` over the indices in `scope`, with the rows 0 <= t - piece <= `upper`."""
        axes = tuple(scope.values())
        samples = self._samples(scope)
        columns = self.columns.add(name, size_of(axes), lower=lower, per_sample=samples is not None)
        variable = Item(_AddedVariable(columns.reshape(tensors.shape_of(axes))), tuple(scope))
        for piece in pieces:
            body = _affine(self._monomials(Apply("-", (variable, piece)), scope), axes)
            self.added.append(forms.added_rows(name, body, upper=upper, samples=samples, defines=columns))
        return variable

    def _monomials(self, term: Term, scope: Scope) -> list[_ArrayMonomial]:
        """Multiply out a lifted term. A factor that several monomials share is evaluated once."""
        monomials = multiply_out(term, has_variables)
        scope = {**scope, **new_scope({index for monomial in monomials for index in monomial.sums})}
        coefficients: dict[Term, list[Tensor]] = {}
        variables: dict[Term, Tensor] = {}
        for factor in dict.fromkeys(factor for monomial in monomials for factor in monomial.factors):
            if has_variables(factor):
                variables[factor] = self._columns_of(factor, scope)
            else:
                coefficients[factor] = constants.factors_of(factor, scope)
        return [
            _ArrayMonomial(
                [tensor for factor in factors for tensor in coefficients.get(factor, ())],
                [variables[factor] for factor in factors if factor in variables],
                tuple(scope[index] for index in sums),
            )
            for factors, sums in monomials
        ]

    def _columns_of(self, item: Term, scope: Scope) -> Tensor:
        """The column numbers of a factor, which must be an entry of a variable."""
        if not isinstance(item, Item):
            raise NotLowerable
        if isinstance(item.component, _AddedVariable):
            return Tensor(item.component.columns, tuple(scope[index] for index in free_indices(item)))
        variable = self.columns.of(item.component)
        if variable is None:
            raise NotLowerable
        if not item.indices:
            return tensors.scalar(variable.start)
        keys, axes = constants.broadcast_values(item.indices, scope, dense_result=variable.keys is not None)
        if variable.keys is not None:
            return Tensor(constants.look_up(variable.column, keys, int), axes)
        places = [constants.positions(key, length) for key, length in zip(keys, variable.shape, strict=True)]
        strides = [math.prod(variable.shape[k + 1 :]) for k in range(len(places))]
        total = BroadcastSum([np.asarray(variable.start), *map(np.multiply, places, strides)])
        return Tensor(total if len(axes) > 1 else total.dense(), axes)


def _affine(monomials: list[_ArrayMonomial], axes: Axes) -> Affine:
    """The sum of the monomials, with one row for each position over `axes`."""
    tensors.require_room(axes)
    form = Affine(np.zeros(size_of(axes)))
    for monomial in monomials:
        if not monomial.variables:
            form.constant += contract(monomial.coefficients, monomial.summed, axes).flat(axes)
        elif len(monomial.variables) == 1:
            _add_linear(form, monomial, axes)
        else:
            raise NotLowerable
    return form


def _add_linear(form: Affine, monomial: _ArrayMonomial, axes: Axes) -> None:
    """Add a monomial of one variable: as kernel scores, sparse entries or a panel, whichever fits first."""
    coefficients, (columns,), summed = monomial
    out = joined(axes, columns.axes)
    gram, others = _split_gram(coefficients)
    if gram and len(columns.axes) == 1 and summed == columns.axes and set(axes_of(others)) <= set(axes):
        point = [axis for axis in gram.axes if axis in axes]
        if len(point) == 1 and summed[0] in gram.axes:
            scale = contract(others, (), axes).flat(axes)
            form.scores.append(KernelScores(gram.values, numbering(tuple(point)).flat(axes), scale, columns.values))
            return
    if entries := _sparse_entries(monomial, numbering(axes), columns):
        form.entries.append(entries)
    elif axes and columns.axes and set(axes).isdisjoint(columns.axes):  # every row uses the same columns
        form.panels.append((_dense_values(monomial, out).reshape(size_of(axes), -1), columns.flat(columns.axes)))
    else:
        values = _dense_values(monomial, out)
        form.entries.append((numbering(axes).flat(out), columns.flat(out), values))


def _add_product(form: Quadratic, monomial: _ArrayMonomial) -> None:
    """Add a monomial of two variables: as a kernel product if it is one, and otherwise entry by entry."""
    coefficients, (left, right), summed = monomial
    out = joined(left.axes, right.axes)
    gram, others = _split_gram(coefficients)
    separable = len(left.axes) == len(right.axes) == 1 and all(len(factor.axes) < 2 for factor in others)

    def scale(axes: Axes) -> Array:
        return contract([factor for factor in others if factor.axes == axes], (), axes).flat(axes)

    if gram and separable and set(gram.axes) == set(out) == set(summed):
        sides = (ScaledColumns(side.values, scale(side.axes)) for side in (left, right))
        form.kernel_products.append(KernelProduct(gram.values, float(scale(())[0]), *sides))
    elif entries := _sparse_entries(monomial, left, right):
        form.products.append(entries)
    else:
        values = _dense_values(monomial, out)
        form.products.append((left.flat(out), right.flat(out), values))


def _split_gram(factors: list[Tensor]) -> tuple[Tensor | None, list[Tensor]]:
    """The kernel matrix, if exactly one factor is one, and the factors that are not."""
    grams = [factor for factor in factors if isinstance(factor.values, Gram)]
    return (grams[0] if len(grams) == 1 else None), [f for f in factors if not isinstance(f.values, Gram)]


def _sparse_entries(monomial: _ArrayMonomial, rows: Tensor, columns: Tensor) -> forms.Entries | None:
    """The monomial's coefficients with their rows and columns, if a sparse factor makes most of them 0."""
    found = tensors.sparse_product(monomial.coefficients, monomial.summed, joined(rows.axes, columns.axes))
    if found is None:
        return None
    places, values = found
    return np.broadcast_to(rows.at(places), values.shape), np.broadcast_to(columns.at(places), values.shape), values


def _dense_values(monomial: _ArrayMonomial, axes: Axes) -> Array:
    """The monomial's coefficient at every position over `axes`."""
    tensors.require_room(axes)
    return contract(monomial.coefficients, monomial.summed, axes).flat(axes)
