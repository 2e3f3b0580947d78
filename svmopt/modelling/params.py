"""Pyomo params that read from an array or a kernel instead of holding an object per entry."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.core.base.param import IndexedParam

from svmopt._util.arrays import Array, Table, dense, frozen, sparse_copy
from svmopt.errors import InputError
from svmopt.kernels.gram import Gram
from svmopt.modelling.members import counts_from_zero as counts_from_zero


def range_shape(component: Any) -> tuple[int, ...] | None:
    """The lengths of a component's index sets, if each is a RangeSet that counts from 0."""
    sets = list(component.index_set().subsets(expand_all_set_operators=False))
    if all(counts_from_zero(one) for one in sets):
        return tuple(len(one) for one in sets)
    return None


class ArrayParam(IndexedParam):  # type: ignore[misc]
    """An immutable Pyomo param that reads its values from an array: `ArrayParam(m.I, values=array)`.

    Parameters
    ----------
    *sets : RangeSet
        One or two index sets that count from 0, such as m.I and m.J.
    values : array-like or sparse matrix
        The numbers, with one axis per set. Later changes to the array do not reach the param.
    doc : str, optional
        A description, as for any Pyomo component.

    Raises
    ------
    InputError
        If the values are not numbers, or their shape does not match the sets.
    """

    def __init__(self, *sets: Any, values: Any, doc: str | None = None) -> None:
        super().__init__(*sets, within=pyo.Reals, default=_unused_default, mutable=False, doc=doc)
        if not isinstance(values, Gram):
            try:
                values = _read_only(values)
            except (TypeError, ValueError) as error:
                raise InputError(f"ArrayParam needs an array of numbers: {error}") from error
        shape = (values.size, values.size) if isinstance(values, Gram) else values.shape
        if len(sets) > 2 or not all(map(counts_from_zero, sets)) or shape != tuple(map(len, sets)):
            raise InputError(f"ArrayParam needs one or two RangeSets from 0 that match the shape {shape}.")
        self.source = _Source(values)

    def __getitem__(self, index: Any) -> Any:
        # A short cut past Pyomo's slow validation, for x[i, j] with plain ints.
        pair = index.__class__ is tuple and len(index) == 2
        if pair and index[0].__class__ is index[1].__class__ is int and min(index) >= 0:
            try:
                return self.source.entry(index)
            except IndexError:
                pass  # Pyomo raises its own error below
        return super().__getitem__(index)

    def _getitem_when_not_present(self, index: Any) -> float:
        return self.source.entry(tuple(map(int, index)) if isinstance(index, tuple) else (int(index),))

    def sparse_items(self, *args: Any) -> Any:
        """Every (index, value) pair, as `items` gives, so that pprint shows the values.

        Parameters
        ----------
        *args
            Passed to `items`.
        """
        return self.items(*args)

    def extract_values(self) -> dict[Any, float]:
        """A dict from every index to its value."""
        return dict(self.items())


def _unused_default(*index: Any) -> float:
    """Pyomo treats a param with a default as defined everywhere. The default itself is never read."""
    raise NotImplementedError


def _read_only(values: Any) -> Table:
    """The values as a table that the user cannot change later. It is copied unless it is read-only already."""
    if isinstance(values, sp.csr_array | sp.csr_matrix) and not values.data.flags.writeable:
        return cast(Table, values)
    if sp.issparse(values):
        return sparse_copy(values)
    shared = isinstance(values, np.ndarray) and values.dtype == float and not values.flags.writeable
    owner = values.base if shared and isinstance(values.base, np.ndarray) else values
    return values if shared and not owner.flags.writeable else frozen(np.array(values, dtype=float))


class _Source:
    """The values behind an ArrayParam, shared between clones."""

    def __init__(self, values: Table | Gram) -> None:
        self.values = values
        self._row: tuple[int, Array] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> _Source:
        return self

    def entry(self, index: tuple[int, ...]) -> float:
        if isinstance(self.values, np.ndarray):
            return float(self.values[index])
        i, j = index
        row = self._row  # rules walk along a row, so keep the last one
        if row is None or row[0] != i:
            one = np.array([i])
            block = self.values.block(one, slice(None)) if isinstance(self.values, Gram) else self.values[one]
            row = self._row = (i, dense(block)[0])
        return float(row[1][j])
