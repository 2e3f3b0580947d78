"""The entries of a solved model's variables, multipliers, params and arrays, for whole tensors of indices at once.

An entry that does not exist is NaN, since a condition may mask it out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array
from svmopt.errors import ModelError
from svmopt.modelling.members import Members, as_array, places_of
from svmopt.modelling.params import ArrayParam, LabelParam, range_shape
from svmopt.results.decision.tree import Tensor, combine


def places_in(members: Sequence[Any], keys: Sequence[Tensor]) -> Tensor:
    """The position of each key among the members, or -1."""
    return combine(lambda *parts: places_of(members, parts), *keys)


def entries(array: Array, places: Sequence[Tensor]) -> Tensor:
    """array[places], with NaN where a place is -1."""

    def taken(*at: Array) -> Array:
        missing = np.logical_or.reduce(np.broadcast_arrays(*(place < 0 for place in at)))
        found = array[at] if array.size else np.full(missing.shape, np.nan)
        found = np.asarray(found, dtype=int if array.dtype == bool else array.dtype if array.size else float)
        return np.where(missing, np.nan, found) if missing.any() else found

    return combine(taken, *places) if places else Tensor((), array.reshape(()))


def array_entries(array: Array, keys: Sequence[Tensor], *, from_end: bool = False) -> Tensor:
    """Entries by position. `from_end` lets a negative one count from the end, as in NumPy."""
    places = []
    for length, key in zip(array.shape, keys, strict=True):
        wrapped = Tensor(key.axes, np.where(key.values < 0, key.values + length, key.values)) if from_end else key
        places.append(places_in(range(length), [wrapped]))
    return entries(array, places)


def solved_entries(component: Any, solved: Mapping[str, Array], keys: Sequence[Tensor]) -> Tensor:
    """Entries of a variable, or multipliers of a constraint, from arrays in the order of their indices."""
    if component.name not in solved:
        kind = "variable" if component.ctype is pyo.Var else "active constraint"
        raise ModelError(f"decision uses {component.name}, but the solved model has no such {kind}. Add it back.")
    values = np.asarray(solved[component.name])
    if not keys:
        return entries(values, [])
    grid = getattr(component, "grid", None)
    if grid is not None and len(grid) == values.size:
        return entries(values.reshape(grid.shape), _grid_places(grid.places, keys))
    shape = range_shape(component)
    if shape is not None and math.prod(shape) == values.size:
        return array_entries(values.reshape(shape), keys)
    return entries(values.ravel(), [places_in(Members(component.keys()), keys)])


def _grid_places(places: Callable[[list[Array]], list[Array]], keys: Sequence[Tensor]) -> list[Tensor]:
    axes = tuple(sorted({axis for key in keys for axis in key.axes}))
    found = np.broadcast_arrays(*places([key.along(axes) for key in keys]))
    return [Tensor(axes, place) for place in found]


def param_entries(param: Any, keys: Sequence[Tensor]) -> Tensor:
    """The present values of a param that is not a sparse table or a kernel."""
    if isinstance(param, LabelParam):
        return array_entries(param.labels, keys)
    if isinstance(param, ArrayParam):
        return array_entries(param.source.values, keys)

    def value(key: tuple[Any, ...]) -> Any:
        try:
            entry = param[key if len(key) > 1 else key[0] if key else None]
            return entry.value if hasattr(entry, "value") else entry
        except (KeyError, ValueError):
            return math.nan

    def values(*parts: Array) -> Array:
        spread = np.broadcast_arrays(*parts)
        listed = zip(*(part.ravel().tolist() for part in spread), strict=True)
        return as_array([value(key) for key in listed]).reshape(spread[0].shape)

    return combine(values, *keys) if keys else Tensor((), as_array([value(())]).reshape(()))
