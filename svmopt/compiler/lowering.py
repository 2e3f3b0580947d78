"""The fast path: lower a template with one whole-array operation per term.

A term is multiplied out into monomials: constant factors times at most two variables, summed over some
axes. Each monomial becomes a dense panel, a list of sparse entries, or a product with the kernel.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import Array
from svmopt.compiler.columns import Columns
from svmopt.compiler.constants import Constants, NotLowerable, Scope, look_up, new_axis, positions
from svmopt.compiler.forms import Affine, KernelProduct, Leg, Quadratic, Rows, Scores
from svmopt.compiler.tensors import (
    Addends,
    Axes,
    Tensor,
    axes_of,
    contract,
    joined,
    numbering,
    require_room,
    scalar,
    shape_of,
    size_of,
    sparse_product,
)
from svmopt.kernels.gram import Gram
from svmopt.modelling.terms import Apply, Item, Number, Relation, Sum, Template, Term, free_indices, has_variables

_MOST_MONOMIALS = 20_000  # past this, the scalar path is the faster one


class Monomial(NamedTuple):
    factors: tuple[Tensor, ...] = ()
    variables: tuple[Tensor, ...] = ()  # tensors of column numbers
    summed: Axes = ()


Polynomial = list[Monomial]


def _times(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MOST_MONOMIALS:
        raise NotLowerable
    return [
        Monomial(a.factors + b.factors, a.variables + b.variables, a.summed + b.summed) for a in left for b in right
    ]


def _with_new_sums(monomial: Monomial) -> Monomial:
    """The same monomial, summed over axes of its own."""
    new = {axis: replace(axis) for axis in monomial.summed}

    def moved(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(Tensor(values, tuple(new.get(a, a) for a in axes)) for values, axes in tensors)

    return Monomial(moved(monomial.factors), moved(monomial.variables), tuple(new.values()))


def _negated(polynomial: Polynomial) -> Polynomial:
    return _times([Monomial((scalar(-1.0),))], polynomial)


def _samples(axes: Axes) -> Array | None:
    found = [axis for axis in axes if axis.is_samples]
    return Tensor(found[0].values(), (found[0],)).flat(axes) if len(found) == 1 else None


class Lowering:
    """Lowers templates. Epigraphs add to `columns`, and their rows collect in `added`."""

    def __init__(self, model: Any, columns: Columns, *, name_squares: bool = False) -> None:
        self.model = model
        self.columns = columns
        self.constants = Constants(model)
        self.name_squares = name_squares
        self.added: list[Rows] = []

    def objective(self, template: Template) -> Quadratic:
        assert not isinstance(template.body, Relation)
        polynomial = self._polynomial(template.body, {})
        form = Quadratic(_affine([m for m in polynomial if len(m.variables) != 2], ()))
        for monomial in polynomial:
            if len(monomial.variables) == 2:
                _add_product(form, monomial)
        return form

    def constraint(self, template: Template, name: str, component: Any) -> Rows:
        assert isinstance(template.body, Relation)
        scope = {index: new_axis(index, self.model) for index in template.indices}
        axes = tuple(scope.values())
        sense, sides = template.body.sense, template.body.sides
        count = size_of(axes)
        if len(sides) == 3:
            polynomial = self._polynomial(sides[1], scope)
            lower, upper = (self.constants.value(side, scope).flat(axes) for side in sides[::2])
        else:
            polynomial = self._polynomial(Apply("-", sides), scope)
            lower = np.full(count, -np.inf if sense == "<=" else 0.0)
            upper = np.full(count, np.inf if sense == ">=" else 0.0)
        return Rows(name, component, _affine(polynomial, axes), lower, upper, np.arange(count), _samples(axes))

    def _polynomial(self, term: Term, scope: Scope) -> Polynomial:
        if not has_variables(term):
            return [Monomial(tuple(self.constants.factors(term, scope)))]
        match term:
            case Item():
                return [Monomial(variables=(self._columns_of(term, scope),))]
            case Sum(index, body):
                axis = new_axis(index, self.model)  # a new one each time, as a sum may be used twice
                return _times([Monomial(summed=(axis,))], self._polynomial(body, {**scope, index: axis}))
            case Apply("+", arguments):
                return [monomial for argument in arguments for monomial in self._polynomial(argument, scope)]
            case Apply("-", (left, right)):
                return self._polynomial(left, scope) + _negated(self._polynomial(right, scope))
            case Apply("neg", (inner,)):
                return _negated(self._polynomial(inner, scope))
            case Apply("*", (left, right)) if left is right:
                return self._square(left, scope)
            case Apply("*", (left, right)):
                return _times(self._polynomial(left, scope), self._polynomial(right, scope))
            case Apply("/", (top, bottom)) if not has_variables(bottom):
                return _times(self._polynomial(top, scope), [Monomial((self.constants.reciprocal(bottom, scope),))])
            case Apply("**", (base, exponent)) if not has_variables(exponent):
                return self._power(base, self.constants.value(exponent, scope).values, scope)
            case Apply("abs", (inner,)):
                return self._epigraph(Apply("max", (Number(0), inner, Apply("neg", (inner,)))), scope)
            case Apply("max", _):
                return self._epigraph(term, scope)
        raise NotLowerable

    def _columns_of(self, item: Item, scope: Scope) -> Tensor:
        variable = self.columns.of(item.component)
        if variable is None:
            raise NotLowerable
        if not item.indices:
            return scalar(variable.start)
        keys, axes = self.constants.keys(item.indices, scope, dense_result=variable.keys is not None)
        if variable.keys is not None:
            return Tensor(look_up(variable.column, keys, int), axes)
        places = [positions(key, length) for key, length in zip(keys, variable.shape, strict=True)]
        strides = [math.prod(variable.shape[k + 1 :]) for k in range(len(places))]
        total = Addends([np.asarray(variable.start), *map(np.multiply, places, strides)])
        return Tensor(total if len(axes) > 1 else total.dense(), axes)

    def _power(self, base: Term, exponent: Array, scope: Scope) -> Polynomial:
        if (exponent == 1).all():
            return self._polynomial(base, scope)
        if not (exponent == 2).all():
            raise NotLowerable
        return self._square(base, scope)

    def _square(self, base: Term, scope: Scope) -> Polynomial:
        """The base is lowered once, so that each max(...) has one column and the square stays convex."""
        before = self.columns.size
        first = self._polynomial(base, scope)
        kinked = self.columns.size > before
        if self.name_squares and not kinked and any(m.summed and m.variables for m in first):
            # The square of a long sum is a dense matrix; a column that holds the sum keeps it a diagonal.
            axes = tuple(scope[index] for index in free_indices(base))
            first = self._new_columns("square", axes, [first], equal=True)
        return _times(first, list(map(_with_new_sums, first)))

    def _epigraph(self, term: Apply, scope: Scope) -> Polynomial:
        axes = tuple(scope[index] for index in free_indices(term))
        lower = np.full(size_of(axes), -np.inf)
        pieces = []
        for argument in term.arguments:
            if has_variables(argument):
                pieces.append(self._polynomial(argument, scope))
            else:
                lower = np.maximum(lower, self.constants.value(argument, scope).flat(axes))
        return self._new_columns("max", axes, pieces, lower=lower)

    def _new_columns(
        self, name: str, axes: Axes, pieces: list[Polynomial], *, equal: bool = False, lower: Any = -np.inf
    ) -> Polynomial:
        """Columns that are at least, or `equal` to, each piece."""
        count, samples = size_of(axes), _samples(axes)
        columns = self.columns.add(name, count, lower=lower, per_sample=samples is not None)
        result = [Monomial(variables=(Tensor(columns.reshape(shape_of(axes)), axes),))]
        for piece in pieces:
            body = _affine(result + _negated(piece), axes)
            upper = np.full(count, 0.0 if equal else np.inf)
            self.added.append(Rows(name, None, body, np.zeros(count), upper, np.arange(count), samples, columns))
        return result


def _affine(polynomial: Polynomial, axes: Axes) -> Affine:
    require_room(axes)
    form = Affine(np.zeros(size_of(axes)))
    for factors, variables, summed in polynomial:
        if not variables:
            form.constant += contract(factors, summed, axes).flat(axes)
        elif len(variables) == 1:
            _add_linear(form, factors, variables[0], summed, axes)
        else:
            raise NotLowerable
    return form


def _add_linear(form: Affine, factors: tuple[Tensor, ...], columns: Tensor, summed: Axes, axes: Axes) -> None:
    out = joined(axes, columns.axes)
    gram, others = _split_gram(factors)
    if gram and len(columns.axes) == 1 and summed == columns.axes and set(axes_of(others)) <= set(axes):
        point = [axis for axis in gram.axes if axis in axes]
        if len(point) == 1 and summed[0] in gram.axes:
            scale = contract(others, (), axes).flat(axes)
            form.scores.append(Scores(gram.values, numbering(tuple(point)).flat(axes), scale, columns.values))
            return
    if (sparse := sparse_product(factors, summed, out)) is not None:
        places, values = sparse
        rows, targets, values = np.broadcast_arrays(numbering(axes).at(places), columns.at(places), values)
        form.entries.append((rows, targets, values))
        return
    require_room(out)
    values = contract(factors, summed, out).flat(out)
    if axes and columns.axes and len(out) == len(axes) + len(columns.axes):
        form.panels.append((values.reshape(size_of(axes), -1), columns.flat(columns.axes)))
    else:
        form.entries.append((numbering(axes).flat(out), columns.flat(out), values))


def _split_gram(factors: tuple[Tensor, ...]) -> tuple[Tensor | None, list[Tensor]]:
    grams = [factor for factor in factors if isinstance(factor.values, Gram)]
    return (grams[0] if len(grams) == 1 else None), [f for f in factors if not isinstance(f.values, Gram)]


def _add_product(form: Quadratic, monomial: Monomial) -> None:
    factors, (left, right), summed = monomial
    out = joined(left.axes, right.axes)
    gram, others = _split_gram(factors)
    separate = len(left.axes) == len(right.axes) == 1 and all(len(factor.axes) < 2 for factor in others)
    if gram and separate and set(gram.axes) == set(out) == set(summed):

        def part(axes: Axes) -> Array:
            return contract([factor for factor in others if factor.axes == axes], (), axes).flat(axes)

        legs = (Leg(side.values, part(side.axes)) for side in (left, right))
        form.kernel_products.append(KernelProduct(gram.values, float(part(())[0]), *legs))
        return
    if (sparse := sparse_product(factors, summed, out)) is not None:
        places, values = sparse
        rows, columns, values = np.broadcast_arrays(left.at(places), right.at(places), values)
        form.products.append((rows, columns, values))
        return
    require_room(out)
    form.products.append((left.flat(out), right.flat(out), contract(factors, summed, out).flat(out)))
