"""The value of a term that has no variables, for all values of its indices at once."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array, dense, require_memory
from svmopt.modelling.members import as_array, parts_of, places_of
from svmopt.modelling.params import ArrayParam, LabelParam
from svmopt.modelling.terms import (
    COMPARISONS,
    OPERATIONS,
    SMOOTH,
    Apply,
    Index,
    Item,
    Keyed,
    Lookup,
    Member,
    Number,
    Part,
    Sum,
    Term,
    Where,
)

_FUNCTIONS: dict[str, Callable[..., Any]] = OPERATIONS | SMOOTH
_FUNCTIONS["max"] = lambda *values: functools.reduce(np.maximum, values)
_WORKING_COPIES = 3  # of an array over all the indices, at one time


def evaluate(term: Term, indices: Sequence[Index], where: Array | bool = True) -> Array:
    """`term` as an array with an axis for each index, of length 1 where it does not depend on that index.

    Entries that `where` masks out are arbitrary. Any other that cannot be computed raises LookupError or
    ArithmeticError.
    """
    axes = {index: len(indices) - 1 - axis for axis, index in enumerate(indices)}
    with np.errstate(all="ignore"):
        values = _Evaluator(axes).value(term, np.asarray(where))
    return values.reshape((1,) * (len(indices) - values.ndim) + values.shape)


def _require_room(*arrays: Array) -> None:
    if sum(array.size > 1 for array in arrays) > 1:
        size = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
        require_memory(_WORKING_COPIES * size, "Evaluating a rule's condition", "List the wanted indices in a Set.")


def _valid(places: Array, found: Array, needed: Array, name: str) -> Array:
    """`places` as integers, with 0 wherever nothing was found and nothing is needed."""
    if found.all():
        return places.astype(int, copy=False)
    if (needed & ~found).any():
        raise KeyError(f"an index is not valid for {name}")
    return np.where(found, places, 0).astype(int)


class _Evaluator:
    """`axes` gives each index's axis, counted from the last. Each `needed` is False where a value is masked out."""

    def __init__(self, axes: Mapping[Index, int]) -> None:
        self.axes = axes

    def value(self, term: Term, needed: Array) -> Array:
        match term:
            case Number(value):
                return np.array(value, dtype=object if isinstance(value, str) else None)
            case Index():
                return self._along(term, 0)
            case Part(index, place):
                return self._along(index, place)
            case Apply("and" | "or" as function, arguments):
                undecided = np.asarray(True)
                for argument in arguments:
                    holds = self.value(argument, needed & undecided).astype(bool)
                    _require_room(undecided, holds)
                    undecided = undecided & (holds if function == "and" else ~holds)
                return np.asarray(undecided if function == "and" else ~undecided)
            case Apply(function, arguments):
                return _applied(function, self._values(arguments, needed), needed)
            case Where(condition, then, otherwise):
                holds = self.value(condition, needed).astype(bool)
                first, second = self.value(then, needed & holds), self.value(otherwise, needed & ~holds)
                _require_room(holds, first, second)
                return np.where(holds, first, second)
            case Sum(index, body):
                depth = len(self.axes)
                values = _Evaluator({**self.axes, index: depth}).value(body, needed).astype(float)
                if values.ndim <= depth or values.shape[0] == 1:
                    return np.asarray(len(index.members) * (values if values.ndim <= depth else values[0]))
                return np.asarray(values.sum(axis=0))
            case Member(_, members, indices):
                return np.asarray(places_of(members, self._values(indices, needed)) >= 0)
            case Keyed(name, keys, array, indices):
                places = places_of(keys, self._values(indices, needed))
                return np.asarray(array[_valid(places, places >= 0, needed, name)], dtype=array.dtype)
            case Lookup(name, array, indices):
                return _entries(array, self._values(indices, needed), needed, name)
            case Item(component, indices):
                return _param_values(component, self._values(indices, needed), needed)
        raise TypeError(f"{type(term).__name__} has no value before the model is solved")

    def _values(self, terms: Sequence[Term], needed: Array) -> list[Array]:
        values = [self.value(term, needed) for term in terms]
        _require_room(*values)
        return values

    def _along(self, index: Index, place: int) -> Array:
        return parts_of(index.members)[place].reshape((-1,) + (1,) * self.axes[index])


def _applied(function: str, values: list[Array], needed: Array) -> Array:
    if function == "not":
        return np.asarray(~values[0].astype(bool))
    if function in COMPARISONS:
        return np.asarray(COMPARISONS[function](*values), dtype=bool)
    values = [value.astype(float, copy=False) for value in values]
    result = np.asarray(_FUNCTIONS[function](*values))
    failed = ~np.isfinite(result)
    if failed.any() and functools.reduce(np.logical_and, map(np.isfinite, values), failed & needed).any():
        raise ArithmeticError(f"the result of {function} is not a finite number")
    return result


def _entries(table: Any, keys: list[Array], needed: Array, name: str) -> Array:
    """Entries of an array or a sparse matrix, by position."""
    found = [places_of(range(length), [key]) for key, length in zip(keys, table.shape, strict=True)]
    places = [_valid(place, place >= 0, needed, name) for place in found]
    if isinstance(table, np.ndarray):
        return np.asarray(table[tuple(places)], dtype=table.dtype)
    rows, columns = np.broadcast_arrays(*places)
    return dense(table[rows.ravel(), columns.ravel()]).reshape(rows.shape)


def _param_values(param: Any, keys: list[Array], needed: Array) -> Array:
    if not keys:
        return as_array([pyo.value(param)]).reshape(()) if needed.any() else np.zeros(())
    if isinstance(param, LabelParam):
        return _entries(param.labels, keys, needed, param.name)
    if isinstance(param, ArrayParam) and hasattr(param.source.values, "ndim"):
        return _entries(param.source.values, keys, needed, param.name)
    spread = np.broadcast_arrays(*keys)
    shape = spread[0].shape
    wanted = _reduced(needed, shape)
    listed = [key[wanted].tolist() for key in spread]
    found = as_array([pyo.value(param[key]) for key in (listed[0] if len(keys) == 1 else zip(*listed, strict=True))])
    values = np.full(shape, found[0] if len(found) else 0, dtype=found.dtype)
    values[wanted] = found
    return values


def _reduced(needed: Array, shape: tuple[int, ...]) -> Array:
    """For an array of this shape, which entries are needed anywhere along the axes that it lacks."""
    padded = (1,) * (needed.ndim - len(shape)) + shape
    needed = needed.reshape((1,) * (len(padded) - needed.ndim) + needed.shape)
    lacking = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.broadcast_to(needed.any(axis=lacking, keepdims=True), padded).reshape(shape)
