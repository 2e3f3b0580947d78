"""Evaluate the parts of a template that hold no variables, for all index values at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp

from svmopt._util.arrays import Array, dense
from svmopt.compiler.columns import is_sample_set
from svmopt.compiler.tensors import Axis, Tensor, axes_of, contract, require_room, scalar
from svmopt.kernels.gram import Gram
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Apply, Index, Item, Lookup, Number, Sum, Term

Scope = Mapping[Index, Axis]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *values: functools.reduce(np.add, values),
    "-": np.subtract,
    "neg": np.negative,
    "/": np.divide,
    "**": np.power,
    "max": lambda *values: functools.reduce(np.maximum, values),
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
}


class NotLowerable(Exception):
    """The template must take the scalar path, which either handles it or names the fault."""


def new_axis(index: Index, model: Any) -> Axis:
    return Axis(index.members, is_sample_set(index.members if index.over is None else index.over, model))


def positions(values: Array, length: int) -> Array:
    """Index values as integers, if each is a member of range(length)."""
    whole = values.dtype.kind in "iub" or (values.dtype.kind == "f" and not (values % 1).any())
    if not whole or values.min() < 0 or values.max() >= length:
        raise NotLowerable
    return values.astype(int)


def look_up(entry: Callable[[Any], Any], keys: list[Array], dtype: type) -> Array:
    """entry(key) for every key, one at a time: for components that are not arrays underneath."""
    spread = np.broadcast_arrays(*keys)
    flat = [key.ravel().tolist() for key in spread]
    try:
        values = [entry(key) for key in (flat[0] if len(flat) == 1 else zip(*flat, strict=True))]
        numeric = all(isinstance(value, Real) for value in values)
        return np.array(values, dtype=dtype if numeric else object).reshape(spread[0].shape)
    except (KeyError, ValueError, TypeError) as error:
        raise NotLowerable from error


def _numeric(tensor: Tensor) -> Tensor:
    if tensor.values.dtype == object:
        raise NotLowerable
    return tensor


class Constants:
    def __init__(self, model: Any) -> None:
        self.model = model

    def factors(self, term: Term, scope: Scope) -> list[Tensor]:
        """`term` as a product, so that sparse data and kernels stay as they are."""
        match term:
            case Apply("*", (left, right)):
                return self.factors(left, scope) + self.factors(right, scope)
            case Apply("neg", (inner,)):
                return [scalar(-1.0), *self.factors(inner, scope)]
            case Apply("/", (top, bottom)):
                return [*self.factors(top, scope), self.reciprocal(bottom, scope)]
            case Item(ArrayParam() as param, indices):
                return [self._entries(param.source.values, indices, scope)]
        return [_numeric(self._evaluate(term, scope))]

    def reciprocal(self, term: Term, scope: Scope) -> Tensor:
        divisor = _numeric(self.value(term, scope))
        if not divisor.values.all():
            raise NotLowerable
        return Tensor(np.asarray(1 / divisor.values), divisor.axes)

    def value(self, term: Term, scope: Scope) -> Tensor:
        """`term` as one dense tensor."""
        if not isinstance(term, Apply) or term.function != "*":
            return self._evaluate(term, scope)  # an index may be a name, and i / 3 must come out exact
        factors = self.factors(term, scope)
        return contract(factors, (), axes_of(factors))

    def keys(
        self, indices: tuple[Term, ...], scope: Scope, *, dense_result: bool = True
    ) -> tuple[list[Array], tuple[Axis, ...]]:
        """The values of some index expressions, shaped to broadcast together."""
        tensors = [self.value(index, scope) for index in indices]
        axes = axes_of(tensors)
        if dense_result:
            require_room(axes)
        return [tensor.over(axes) for tensor in tensors], axes

    def _evaluate(self, term: Term, scope: Scope) -> Tensor:
        match term:
            case Number(value):
                return scalar(np.array(value, dtype=object if isinstance(value, str) else float))
            case Index():
                return Tensor(scope[term].values(), (scope[term],))
            case Item(ArrayParam() as param, indices):
                entries = self._entries(param.source.values, indices, scope)
                return Tensor(entries.over(entries.axes), entries.axes)
            case Item(param, ()):
                return scalar(look_up(lambda _: pyo.value(param), [np.zeros(())], float))
            case Item(param, indices):
                keys, axes = self.keys(indices, scope)
                return Tensor(look_up(lambda key: pyo.value(param[key]), keys, float), axes)
            case Lookup(_, array, indices):
                return self._entries(array, indices, scope)
            case Sum(index, body):
                axis = new_axis(index, self.model)
                factors = self.factors(body, {**scope, index: axis})
                return contract(factors, (axis,), tuple(a for a in axes_of(factors) if a is not axis))
            case Apply(function, arguments):
                values, axes = self.keys(arguments, scope)
                if any(value.dtype == object for value in values):
                    raise NotLowerable
                result = np.asarray(_FUNCTIONS[function](*(value.astype(float) for value in values)))
                if not np.isfinite(result).all() and all(np.isfinite(value).all() for value in values):
                    raise NotLowerable  # 1 / 0 or log(0), which Python refuses
                return Tensor(result, axes)
        raise NotLowerable

    def _entries(self, table: Any, indices: tuple[Term, ...], scope: Scope) -> Tensor:
        shape = (table.size, table.size) if isinstance(table, Gram) else table.shape
        plain = tuple(scope[index] for index in indices if isinstance(index, Index))
        if len(set(plain)) == len(shape) and all(a.members == range(n) for a, n in zip(plain, shape, strict=True)):
            return Tensor(np.asarray(table, dtype=float) if isinstance(table, np.ndarray) else table, plain)
        if sp.issparse(table) and len(set(plain)) == 2:
            rows, columns = (positions(axis.values(), n) for axis, n in zip(plain, shape, strict=True))
            return Tensor(table[rows][:, columns], plain)
        keys, axes = self.keys(indices, scope)
        places = tuple(positions(key, length) for key, length in zip(keys, shape, strict=True))
        if sp.issparse(table):
            rows, columns = np.broadcast_arrays(*places)
            return Tensor(dense(table[rows.ravel(), columns.ravel()]).reshape(rows.shape), axes)
        if isinstance(table, Gram) and np.array_equal(places[0], places[1]):
            return Tensor(np.asarray(table.diagonal[places[0]]), axes)
        values = table.dense() if isinstance(table, Gram) else table
        return Tensor(np.asarray(values[places], dtype=float), axes)
