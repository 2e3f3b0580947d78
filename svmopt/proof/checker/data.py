"""The checker's values of a template's data: indices, keys, conditions and params.

A `Places` gives each index its positions among its members, as arrays that broadcast together. Every branch is
evaluated everywhere, so an entry that does not exist gets an arbitrary value, which a condition then masks out.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from svmopt._util.arrays import Array, dense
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
    free_indices,
)

Places = Mapping[Index, Array]

_LARGEST_ARRAY = 20_000_000  # entries
MANY_PAIRS = 100_000  # combinations of indices, from which a filter lists those that it keeps
_FEW_GROUPS = 8
_OF_MANY = {"max": np.maximum, "and": np.logical_and, "or": np.logical_or}


class TooLarge(Exception):
    """An array would be too large. The caller splits its indices into halves."""


def size_of(*arrays: Any) -> int:
    """How many entries the arrays have when broadcast together. They all have the same number of axes, or none."""
    return math.prod(map(max, zip(*filter(None, map(np.shape, arrays)), strict=True)))


def require_room(*arrays: Any) -> None:
    """Raise TooLarge if broadcasting would make a large array that is larger than any of these."""
    if len(arrays) > 1 and (size := size_of(*arrays)) > _LARGEST_ARRAY and size > max(map(np.size, arrays)):
        raise TooLarge


def with_index(at: Places, index: Index, positions: Array) -> Places:
    """`at` with one more axis, the last, along which `index` takes these positions."""
    inner = {outer: places[..., None] for outer, places in at.items()}
    depth = max((places.ndim for places in inner.values()), default=1)
    return {**inner, index: positions.reshape((1,) * (depth - 1) + (-1,))}


def data(term: Term, at: Places) -> Array:
    """The values of a term that holds no variable and no kernel. They may be text."""
    return np.asarray(_NODES[type(term)](term, at))


def _all_data(terms: tuple[Term, ...], at: Places) -> list[Array]:
    arrays = [data(term, at) for term in terms]
    require_room(*arrays)
    return arrays


def clipped(key: Array, length: int) -> Array:
    """Valid positions in place of any that are outside range(length)."""
    return np.fmin(np.fmax(key, 0), length - 1).astype(int, copy=False)


def _entries(table: Any, keys: list[Array]) -> Any:
    places = tuple(map(clipped, keys, table.shape))
    if isinstance(table, np.ndarray):
        return np.asarray(table[places], dtype=table.dtype)
    rows, columns = np.broadcast_arrays(*places)
    return dense(table[rows.ravel(), columns.ravel()]).reshape(rows.shape)


def _param(item: Item, at: Places) -> Any:
    param, keys = item.component, _all_data(item.indices, at)
    if isinstance(param, LabelParam):
        return _entries(param.labels, keys)
    if isinstance(param, ArrayParam) and hasattr(param.source.values, "ndim"):
        return _entries(param.source.values, keys)

    @functools.cache
    def value(*key: Any) -> Any:
        try:
            entry = item.at(*key)
        except (KeyError, ValueError):
            return None
        return pyo.value(entry, exception=False) if hasattr(entry, "is_parameter_type") else entry

    spread = np.broadcast_arrays(*keys)
    found = list(map(value, *(key.ravel().tolist() for key in spread))) if keys else [value()]
    filler = next((one for one in found if one is not None), 0)
    return as_array([filler if one is None else one for one in found]).reshape(spread[0].shape if keys else ())


def _apply(node: Apply, at: Places) -> Any:
    function, arguments = node.function, _all_data(node.arguments, at)
    if function in COMPARISONS:
        return np.asarray(COMPARISONS[function](*arguments), dtype=bool)
    numbers = [argument.astype(float, copy=False) for argument in arguments]
    if function in _OF_MANY:
        return functools.reduce(_OF_MANY[function], numbers)
    if function == "float32":
        return numbers[0].astype(np.float32).astype(float)
    return numbers[0] == 0 if function == "not" else SMOOTH.get(function, OPERATIONS[function])(*numbers)


def _sum(node: Sum, at: Places) -> Any:
    count = len(node.index.members)
    if not count:
        return 0.0
    terms = data(node.body, with_index(at, node.index, np.arange(count))).astype(float)
    return count * terms if not terms.ndim else np.broadcast_to(terms, (*terms.shape[:-1], count)).sum(axis=-1)


def _members(index: Index, place: int, at: Places) -> Any:
    members = index.members
    if isinstance(members, range):
        return at[index] if (members.start, members.step) == (0, 1) else members.start + members.step * at[index]
    return parts_of(members)[place][at[index]]


_NODES: dict[type, Callable[[Any, Places], Any]] = {
    Number: lambda node, at: np.asarray(node.value, dtype=object if isinstance(node.value, str) else None),
    Index: lambda node, at: _members(node, 0, at),
    Part: lambda node, at: _members(node.index, node.place, at),
    Item: _param,
    Lookup: lambda node, at: _entries(node.array, _all_data(node.indices, at)),
    Keyed: lambda node, at: _entries(node.array, [places_of(node.keys, _all_data(node.indices, at))]),
    Member: lambda node, at: places_of(node.members, _all_data(node.indices, at)) >= 0,
    Apply: _apply,
    Where: lambda node, at: np.where(*_all_data((node.condition, node.then, node.otherwise), at)),
    Sum: _sum,
}


def matches(condition: Term, at: Places, index: Index) -> tuple[Array, Array] | None:
    """Candidates for a condition that pairs `index` with the outer indices by equality or by a set of pairs.

    They come from a join, so that a sparse condition on n by n indices does not cost n squared. Each is a position in
    the flattened outer indices, and one among the members of `index`. None if the condition is of another form.
    """
    if isinstance(condition, Apply) and condition.function == "and":
        return next(filter(None, (matches(part, at, index) for part in condition.arguments)), None)
    if isinstance(condition, Member):
        keys, names = condition.indices, list(range(len(condition.indices)))
    elif isinstance(condition, Apply) and condition.function == "==":
        keys, names = condition.arguments, [0, 0]
    else:
        return None
    uses = [free_indices(key) for key in keys]
    is_inner = [index in used for used in uses]
    if all(is_inner) or not any(is_inner) or any(index in used and len(used) > 1 for used in uses):
        return None
    flat, own = flattened(at), {index: np.arange(len(index.members))}
    outer = pd.DataFrame({"outer": np.arange(size_of(*flat.values()))})
    inner = pd.DataFrame({"inner": own[index]})
    for name, key, belongs_inside in zip(names, keys, is_inner, strict=True):
        frame, places = (inner, own) if belongs_inside else (outer, flat)
        frame[name] = np.broadcast_to(data(key, places), len(frame)).astype(object)
    if isinstance(condition, Member):
        outer = outer.merge(pd.DataFrame(list(condition.members), columns=names, dtype=object))
    pairs = outer.merge(inner)
    return pairs["outer"].to_numpy(), pairs["inner"].to_numpy()


def flattened(at: Places) -> Places:
    """The same combinations of indices along one axis."""
    require_room(*at.values())
    return dict(zip(at, (places.ravel() for places in np.broadcast_arrays(*at.values())), strict=True))


def by_groups(condition: Term, at: Places) -> list[tuple[Array | None, Array]]:
    """Where a condition holds: as one mask, or as a mask for each group of rows, with where it holds for those.

    A comparison such as y[i] == y[k] needs no table of all pairs: the rows i of one class have the same answers.
    """
    if isinstance(condition, Apply) and condition.function in COMPARISONS and size_of(*at.values()) > MANY_PAIRS:
        left, right = condition.arguments
        own, others = list(free_indices(left)), free_indices(right)
        if len(own) == 1 and others and own[0] not in others and (values := data(left, at)).dtype.kind in "biuf":
            distinct, firsts = np.unique(values, return_index=True)
            if len(distinct) <= _FEW_GROUPS and values.shape == at[own[0]].shape and not np.isnan(distinct).any():
                places = (at[own[0]].flat[first].reshape([1] * values.ndim) for first in firsts)
                holds = (data(condition, {**at, own[0]: place}).astype(bool) for place in places)
                return [(values == value, own_holds) for value, own_holds in zip(distinct, holds, strict=True)]
    return [(None, data(condition, at).astype(bool))]
