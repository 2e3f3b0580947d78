"""The algebra of second-order cones that an interior-point method needs, with Nesterov and Todd's scaling.

A vector holds all the cones' entries. Cones of one size lie together as a table with a column for each cone, so its
first line holds their *heads*. J is the diagonal matrix with +1 at a head and -1 elsewhere.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse
from svmopt.program.program import Program, cached_on_program


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def _reflected(a: Array) -> Array:
    """J a"""
    return np.concatenate([a[:1], -a[1:]])


def _tail_norms(a: Array) -> Array:
    return np.asarray(np.sqrt(_dots(a[1:], a[1:])))


def _determinants(a: Array) -> Array:
    """a'Ja, as the product of the two eigenvalues, which cancels less."""
    norms = _tail_norms(a)
    return np.asarray((a[0] - norms) * (a[0] + norms))


def _product(a: Array, b: Array) -> Array:
    result = a[0] * b + b[0] * a
    result[0] = _dots(a, b)
    return np.asarray(result)


def _quotient(b: Array, a: Array) -> Array:
    """The x whose product with a is b."""
    head = _dots(_reflected(a), b) / _determinants(a)
    result = (b - head * a) / a[0]
    result[0] = head
    return np.asarray(result)


class Cones:
    """A program's cones, as the rows G x + h.

    Attributes
    ----------
    count, size : int
        The number of cones, and of their entries.
    cone_of, sizes : ndarray
        For each entry, the number of its cone and that cone's size.
    heads : ndarray
        1 at the heads and 0 elsewhere: the identity of `product`.
    """

    def __init__(self, program: Program) -> None:
        self.ends = np.cumsum([len(cone.h) for cone in program.cones], dtype=int)
        self.size, self.count = int(self.ends.max(initial=0)), sum(cone.count for cone in program.cones)
        by_size: dict[int, list[Array]] = {}
        for cone, end in zip(program.cones, self.ends, strict=True):
            table = np.arange(end - len(cone.h), end).reshape(cone.count, -1).T
            by_size.setdefault(len(table), []).append(table)
        tables = [np.hstack(same) for same in by_size.values()]
        self.order = np.concatenate([np.zeros(0, dtype=int), *(table.ravel() for table in tables)])
        self.shapes = [table.shape for table in tables]
        self.cone_of = self.each(lambda rows: np.broadcast_to(rows[0], rows.shape), np.arange(self.size)).astype(int)
        self.sizes = np.bincount(self.cone_of)[self.cone_of]
        self.heads = 1.0 * (self.cone_of == np.arange(self.size))
        self.h = np.concatenate([np.zeros(0), *(cone.h for cone in program.cones)])[self.order]
        self.G: Sparse | None = None
        if self.count:
            self.G = sp.vstack([cone.G for cone in program.cones], format="csr")[self.order]

    def tables(self, vector: Array) -> list[Array]:
        """Views of the cones' part of a vector, one table for each size."""
        tables, start = [], 0
        for size, count in self.shapes:
            tables.append(vector[start : start + size * count].reshape(size, count))
            start += size * count
        return tables

    def each(self, function: Callable[..., Array], *vectors: Array) -> Array:
        """The vector made by applying a function to the vectors' tables."""
        parts = [function(*tables).ravel() for tables in zip(*map(self.tables, vectors), strict=True)]
        return np.concatenate(parts) if parts else np.zeros(0)

    def by_cone(self, z: Array) -> tuple[Array, ...]:
        """The multipliers in the program's order."""
        restored = np.empty(self.size)
        restored[self.order] = z[: self.size]
        return tuple(np.split(restored, self.ends)[:-1])

    def product(self, a: Array, b: Array) -> Array:
        """The Jordan product, which stands for the entrywise product of slacks and multipliers."""
        return self.each(_product, a, b)

    def inverse(self, a: Array) -> Array:
        """The vector whose product with a is `heads`."""
        return self.each(lambda table: _reflected(table) / _determinants(table), a)

    def pushed_inside(self, s: Array, distance: float) -> Array:
        """s with its heads raised until it is well inside each cone: by `distance` and the norm of the tail."""
        return self.each(
            lambda table: np.vstack([np.maximum(table[0], 2 * _tail_norms(table) + distance), table[1:]]), s
        )

    def on_eigenvalues(self, function: Callable[[Array], Array], a: Array) -> Array:
        """A function applied to each cone's two eigenvalues, which are its head plus and minus its tail's norm."""

        def apply(table: Array) -> Array:
            norms = _tail_norms(table)
            high, low = function(table[0] + norms), function(table[0] - norms)
            return np.vstack([(high + low) / 2, table[1:] * ((high - low) / (2 * np.maximum(norms, 1e-300)))])

        return self.each(apply, a)

    def fastest_fall(self, a: Array, step: Array) -> float:
        """1 / t, for the longest t that keeps a + t * step in the cones; at most 0 if every t does."""

        def falls(a: Array, step: Array) -> Array:
            root = np.sqrt(_determinants(a))
            unit = a / root
            head = _dots(_reflected(unit), step)
            tail = step[1:] - unit[1:] * ((head + step[0]) / (unit[0] + 1))
            return np.asarray((np.sqrt(_dots(tail, tail)) - head) / root)

        return float(self.each(falls, a, step).max(initial=0.0))


class Scaling:
    """The symmetric W with W z = inv(W) s, which is the `point` at which the Newton equations are linearised.

    In each cone, inv(W) = diag(`diagonal`) + `vector` `vector`'.
    """

    def __init__(self, cones: Cones, s: Array, z: Array) -> None:
        self.cones = cones

        def size(s: Array, z: Array) -> Array:
            return np.broadcast_to((_determinants(s) / _determinants(z)) ** 0.25, s.shape)

        def direction(s: Array, z: Array) -> Array:
            s, z = s / np.sqrt(_determinants(s)), z / np.sqrt(_determinants(z))
            middle = (_reflected(s) + z) / np.sqrt(2 + 2 * _dots(s, z))
            middle[0] += 1
            return np.asarray(middle / np.sqrt(middle[0]))

        sizes, signs = cones.each(size, s, z), 2 * cones.heads - 1
        self.diagonal, self.vector = -signs / sizes, cones.each(direction, s, z) / np.sqrt(sizes)
        self._forward = (-signs * sizes, signs * sizes * self.vector)
        self.point = self.times(z)

    def _apply(self, diagonal: Array, vector: Array, a: Array) -> Array:
        return self.cones.each(lambda d, v, a: d * a + v * _dots(v, a), diagonal, vector, a)

    def times(self, a: Array) -> Array:
        """W a"""
        return self._apply(*self._forward, a)

    def divide(self, a: Array) -> Array:
        """inv(W) a"""
        return self._apply(self.diagonal, self.vector, a)

    def slack_step(self, target: Array) -> Array:
        """The change in s that changes the product by `target`, to first order, with z held."""
        return self.times(self.cones.each(_quotient, target, self.point))


@cached_on_program
def cones_of(program: Program) -> Cones:
    """The program's cones."""
    return Cones(program)
