"""Arrays with named axes, and the products and sums of them that lowering needs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, dense, require_memory
from svmopt.kernels.gram import Gram


@dataclass(frozen=True, eq=False)
class Axis:
    """One use of a symbolic index."""

    members: Sequence[Any]
    is_samples: bool

    def __len__(self) -> int:
        return len(self.members)

    def values(self) -> Array:
        members = self.members
        if isinstance(members, range):
            return np.arange(members.start, members.stop, members.step)
        numeric = all(isinstance(member, Real) for member in members)
        return np.array(members, dtype=None if numeric else object)


Axes = tuple[Axis, ...]


@dataclass(frozen=True, eq=False)
class Addends:
    """A sum of arrays that broadcast together, left unformed because sparse data reads little of it."""

    parts: Sequence[Array]

    def dense(self) -> Array:
        return np.asarray(sum(self.parts))

    def at(self, where: tuple[Array, ...]) -> Array:
        shape = np.broadcast_shapes(*(part.shape for part in self.parts))
        return np.asarray(sum(np.broadcast_to(part, shape)[where] for part in self.parts))


class Tensor(NamedTuple):
    values: Any  # a NumPy array; with several axes, also a sparse array, a Gram or Addends
    axes: Axes

    def over(self, axes: Axes) -> Array:
        """Dense, and shaped to broadcast over `axes`."""
        values = self.values.dense() if isinstance(self.values, Gram | Addends) else dense(self.values)
        order = [self.axes.index(axis) for axis in axes if axis in self.axes]
        return values.transpose(order).reshape([len(axis) if axis in self.axes else 1 for axis in axes])

    def flat(self, axes: Axes) -> Array:
        return np.broadcast_to(self.over(axes), shape_of(axes)).ravel()

    def at(self, places: dict[Axis, Array]) -> Array:
        where = tuple(places[axis] for axis in self.axes)
        if isinstance(self.values, Addends):
            return self.values.at(where)
        return dense(self.values[where] if sp.issparse(self.values) else self.over(self.axes)[where])


def scalar(value: Any) -> Tensor:
    return Tensor(np.asarray(value), ())


def shape_of(axes: Axes) -> tuple[int, ...]:
    return tuple(map(len, axes))


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(map(len, axes))


def joined(*groups: Axes) -> Axes:
    return tuple(dict.fromkeys(axis for group in groups for axis in group))


def axes_of(tensors: Iterable[Tensor]) -> Axes:
    return joined(*(tensor.axes for tensor in tensors))


def require_room(axes: Axes) -> None:
    require_memory(
        3 * size_of(axes),
        f"A term over {' x '.join(f'{length:,}' for length in shape_of(axes))} indices",
        "Use fewer rows, or write the sums so that they factor.",
    )


def numbering(axes: Axes) -> Tensor:
    return Tensor(np.arange(size_of(axes)).reshape(shape_of(axes)), axes)


def contract(factors: Sequence[Tensor], summed: Axes, keep: Axes) -> Tensor:
    """The product of the factors, summed over the axes in `summed` that are not in `keep`."""
    present = axes_of(factors)
    repeats = size_of(axis for axis in summed if axis not in present and axis not in keep)
    out = tuple(axis for axis in keep if axis in present)
    require_room(out)
    if len(out) == len(present):
        product: Array = np.asarray(float(repeats))
        for factor in sorted(factors, key=lambda factor: size_of(factor.axes)):  # one pass over the big one
            product = product * factor.over(out)
        return Tensor(np.asarray(product), out)
    if (sparse := sparse_product(factors, (), out)) is not None:
        places, values = sparse
        targets = np.broadcast_to(numbering(out).at(places), values.shape)
        return Tensor(repeats * np.bincount(targets, values, size_of(out)).reshape(shape_of(out)), out)
    operands = [part for f in factors for part in (f.over(f.axes), [present.index(axis) for axis in f.axes])]
    total = np.einsum(*operands, [present.index(axis) for axis in out], optimize="greedy")
    return Tensor(np.asarray(repeats * total, dtype=float), out)


def sparse_product(factors: Sequence[Tensor], summed: Axes, keep: Axes) -> tuple[dict[Axis, Array], Array] | None:
    """The product's entries, if a sparse factor makes most of them 0: each entry's place and its value."""
    first = next((k for k, factor in enumerate(factors) if sp.issparse(factor.values)), None)
    if first is None:
        return None
    sparse = factors[first]
    extra = tuple(axis for axis in joined(axes_of(factors), keep) if axis not in sparse.axes)
    if extra and not {*extra, *sparse.axes} <= set(keep):
        return None
    entries = sparse.values.tocoo()
    places = dict(zip(sparse.axes, (entries.row, entries.col), strict=True))
    values = entries.data * size_of(axis for axis in summed if axis not in sparse.axes + extra)
    if extra:  # the entries repeat along the other axes
        copies = size_of(extra)
        require_room((Axis(range(len(values)), False), *extra))
        places = {axis: np.tile(place, copies) for axis, place in places.items()}
        places |= zip(extra, np.indices(shape_of(extra)).reshape(-1, copies).repeat(len(values), axis=1), strict=True)
        values = np.tile(values, copies)
    for factor in (*factors[:first], *factors[first + 1 :]):
        values = values * factor.at(places)
    return places, values
