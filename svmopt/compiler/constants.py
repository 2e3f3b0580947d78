"""Evaluate the parts of a template that hold no variables, for all index values at once.

Each function raises NotLowerable for a term that it cannot evaluate.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array, Table, dense
from svmopt.compiler.tensors import Axes, Axis, Tensor, axes_of, contract, require_room, scalar
from svmopt.kernels.gram import Gram
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import OPERATIONS, Apply, Index, Item, Lookup, Number, Sum, Term

Scope = Mapping[Index, Axis]  # the axis along which each free index runs

# The operations of a template, with NumPy's functions in place of those that build Pyomo expressions.
_FUNCTIONS = OPERATIONS.copy()
_FUNCTIONS.update(max=lambda *values: reduce(np.maximum, values), sqrt=np.sqrt, exp=np.exp, log=np.log)


class NotLowerable(Exception):
    """The template must take the scalar path, which either handles it or names the fault."""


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


def new_scope(indices: Iterable[Index]) -> Scope:
    """A new axis for each index."""
    return {index: Axis(index.members) for index in indices}


def factors_of(term: Term, scope: Scope) -> list[Tensor]:
    """Tensors whose product is `term`. They are not multiplied, so sparse data and kernels keep their form."""
    match term:
        case Apply("*", (left, right)):
            return factors_of(left, scope) + factors_of(right, scope)
        case Apply("neg", (inner,)):
            return [scalar(-1.0), *factors_of(inner, scope)]
        case Apply("/", (top, bottom)):
            divisor = _numeric(value_of(bottom, scope))
            if not divisor.values.all():
                raise NotLowerable
            return [*factors_of(top, scope), Tensor(np.asarray(1 / divisor.values), divisor.axes)]
        case Item(ArrayParam() as param, indices):
            return [_entries(param.source.values, indices, scope)]
    return [_numeric(_evaluate(term, scope))]


def value_of(term: Term, scope: Scope) -> Tensor:
    """`term` as one dense tensor."""
    if not isinstance(term, Apply) or term.function != "*":
        return _evaluate(term, scope)  # factors_of would refuse a text index, and round i / 3 as i * (1 / 3)
    factors = factors_of(term, scope)
    return contract(factors, (), axes_of(factors))


def broadcast_values(terms: Iterable[Term], scope: Scope, *, dense_result: bool = True) -> tuple[list[Array], Axes]:
    """The values of some terms, shaped to broadcast together, and the axes that they run over.

    `dense_result` checks first that a dense array over all those axes would fit in memory.
    """
    tensors = [value_of(term, scope) for term in terms]
    axes = axes_of(tensors)
    if dense_result:
        require_room(axes)
    return [tensor.over(axes) for tensor in tensors], axes


def _evaluate(term: Term, scope: Scope) -> Tensor:
    match term:
        case Number(value):
            return scalar(np.array(value, dtype=object if isinstance(value, str) else float))
        case Index():
            return Tensor(scope[term].values(), (scope[term],))
        case Item(ArrayParam() as param, indices):
            entries = _entries(param.source.values, indices, scope)
            return Tensor(entries.over(entries.axes), entries.axes)
        case Item(param, ()):
            return scalar(look_up(lambda _: pyo.value(param), [np.zeros(())], float))
        case Item(param, indices):
            keys, axes = broadcast_values(indices, scope)
            return Tensor(look_up(lambda key: pyo.value(param[key]), keys, float), axes)
        case Lookup(_, array, indices):
            return _entries(array, indices, scope)
        case Sum(index, body):
            axis = Axis(index.members)
            factors = factors_of(body, {**scope, index: axis})
            return contract(factors, (axis,), tuple(a for a in axes_of(factors) if a is not axis))
        case Apply(function, arguments):
            values, axes = broadcast_values(arguments, scope)
            if any(value.dtype == object for value in values):
                raise NotLowerable
            result = np.asarray(_FUNCTIONS[function](*(value.astype(float) for value in values)))
            if not np.isfinite(result).all() and all(np.isfinite(value).all() for value in values):
                raise NotLowerable  # such as log(0): the scalar path reports it
            return Tensor(result, axes)
    raise NotLowerable


def _entries(table: Table | Gram, indices: tuple[Term, ...], scope: Scope) -> Tensor:
    """table[indices], with no copy where the indices simply run over the whole table."""
    shape = (table.size, table.size) if isinstance(table, Gram) else table.shape
    plain = tuple(scope[index] for index in indices if isinstance(index, Index))
    if len(set(plain)) == len(shape) and all(a.members == range(n) for a, n in zip(plain, shape, strict=True)):
        return Tensor(np.asarray(table, dtype=float) if isinstance(table, np.ndarray) else table, plain)
    if not isinstance(table, np.ndarray | Gram) and len(set(plain)) == 2:  # a sparse table stays sparse
        rows, columns = (positions(axis.values(), n) for axis, n in zip(plain, shape, strict=True))
        return Tensor(table[rows][:, columns], plain)
    keys, axes = broadcast_values(indices, scope)
    places = tuple(positions(key, length) for key, length in zip(keys, shape, strict=True))
    if not isinstance(table, np.ndarray | Gram):
        rows, columns = np.broadcast_arrays(*places)
        return Tensor(dense(table[rows.ravel(), columns.ravel()]).reshape(rows.shape), axes)
    if isinstance(table, Gram) and np.array_equal(places[0], places[1]):
        return Tensor(np.asarray(table.diagonal[places[0]]), axes)
    values = table.dense() if isinstance(table, Gram) else table
    return Tensor(np.asarray(values[places], dtype=float), axes)
