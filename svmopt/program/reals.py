"""Arrays of real numbers: their float64 values, a bound on the rounding error, and on request their exact values.

This is midpoint-radius interval arithmetic. Where an operation was exact no radius is stored, so that models with
plain data pay almost nothing. An inexact result remembers how it was computed, and `exact` repeats that in rationals.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from svmopt._util.arrays import EPS, Array, finite_part
from svmopt.program.rounding import SAFETY, accurate_totals, exact_products, gamma

ZERO = fmpq(0)
TIGHT = 2.0**-40  # a radius above this share of its value means that a sum has cancelled
_MOST_CHECKED = 200_000  # products; for more, the error is bounded and not computed
_MOST_SHARPENED = 500_000  # rational operations, which take about a second

Operand: TypeAlias = "Reals | Array | float"


class Reals:
    """Numbers that lie within `radius` of `value`. The radius is None if they all equal it. Never changed in place.

    Arithmetic and indexing work as in NumPy, and a plain array or number counts as exact. An infinite value, such as
    an absent bound, has a radius of 0.
    """

    __slots__ = ("_exact", "_function", "_operands", "radius", "value", "work")
    __array_ufunc__ = None  # so that `array * reals` comes to __rmul__

    def __init__(self, value: Any, radius: Any = None) -> None:
        self.value: Array = np.asarray(value, dtype=float)
        self.radius: Array | None = np.asarray(radius) if radius is not None and np.count_nonzero(radius) else None
        # The rational operations that `exact` takes. Infinite if it cannot be had, as for a square root.
        self.work: float = self.value.size if self.radius is None else math.inf
        self._exact: Array | None = None
        self._function: Callable[..., Any] | None = None
        self._operands: Sequence[Reals] = ()

    @staticmethod
    def of(numbers: Operand) -> Reals:
        """The same numbers as Reals."""
        return numbers if isinstance(numbers, Reals) else Reals(numbers)

    @staticmethod
    def nearest(exact: Array) -> Reals:
        """Rationals, in an object array, with their nearest floats for values."""
        value = as_floats(exact.ravel()).reshape(exact.shape)
        found = Reals(value, SAFETY * np.abs(as_floats(np.ravel(exact - rationals(value)))).reshape(exact.shape))
        found._exact, found.work = exact, value.size
        return found

    def from_operands(self, function: Callable[..., Any], operands: Sequence[Reals], work: float = 0) -> Reals:
        """Record that these new numbers are exactly `function` of the operands' exact values. Returns them."""
        if self.radius is not None:
            self._function, self._operands = function, operands
            self.work = work + self.value.size + sum(operand.work for operand in operands)
        return self

    def exact(self) -> Array:
        """The numbers as an object array of rationals. An irrational one is its float, and an infinite one is unset."""
        pending = [self]
        while pending:  # not by recursion, since a long sum makes a long chain of operands
            last = pending[-1]
            if missing := [operand for operand in last._operands if operand._exact is None]:
                pending += missing
                continue
            if last._exact is None and last._function is None:
                last._exact = rationals(finite_part(last.value))
            elif last._exact is None and last._function is not None:
                found = last._function(*(operand._exact for operand in last._operands))
                last._exact = np.asarray(ZERO + np.asarray(found, dtype=object), dtype=object)
            pending.pop()
        assert self._exact is not None
        return self._exact

    def __reduce__(self) -> tuple[Any, ...]:
        return Reals, (self.value, self.radius)

    def __len__(self) -> int:
        return len(self.value)

    @property
    def error(self) -> Array:
        """The radius, with zeros in place of None."""
        return np.zeros(self.value.shape) if self.radius is None else self.radius

    @property
    def nonzero(self) -> Array:
        """A mask of the numbers that may differ from 0."""
        return np.asarray(self.value != 0 if self.radius is None else (self.value != 0) | (self.radius != 0))

    @property
    def relative_error(self) -> float:
        """The largest radius over the magnitude of its value."""
        if self.radius is None:
            return 0.0
        with np.errstate(divide="ignore"):
            return float((self.radius[self.radius != 0] / np.abs(self.value[self.radius != 0])).max())

    def ends(self) -> tuple[Array, Array]:
        """Floats at or below, and at or above, the numbers."""
        if self.radius is None:
            return self.value, self.value
        low, high = np.nextafter(self.value - self.radius, -np.inf), np.nextafter(self.value + self.radius, np.inf)
        return np.where(self.radius == 0, self.value, low), np.where(self.radius == 0, self.value, high)

    def sharpened(self, most_work: float = _MOST_SHARPENED) -> Reals:
        """The numbers computed again exactly and then rounded, if digits have cancelled and that is quick."""
        if self.work > most_work or self.relative_error <= TIGHT:
            return self
        return where(np.isfinite(self.value), Reals.nearest(self.exact()), self.value)

    def equals(self, other: Operand) -> Array:
        """A mask of the numbers that are shown to equal the other's exactly."""
        difference = self - other
        is_open = difference.nonzero & (np.abs(difference.value) <= difference.error)
        return ~(difference.sharpened() if is_open.any() else difference).nonzero

    def arranged(self, function: Callable[[Array], Any]) -> Reals:
        """`function` of the numbers, which may select, repeat and reorder them, but computes nothing."""
        if self.radius is None:
            return Reals(function(self.value))
        return Reals(function(self.value), function(self.radius)).from_operands(function, [self])

    def __getitem__(self, places: Any) -> Reals:
        return self.arranged(lambda array: array[places])

    def replaced(self, places: Any, numbers: Operand) -> Reals:
        """A copy with other numbers at some places."""

        def assign(array: Array, new: Array) -> Array:
            array = array.copy()
            array[places] = new
            return array

        return combined(assign, self, numbers)

    def ravel(self) -> Reals:
        """In one dimension."""
        return self.arranged(np.ravel)

    def reshape(self, *shape: int) -> Reals:
        """As in NumPy."""
        return self.arranged(lambda array: array.reshape(shape))

    @property
    def T(self) -> Reals:
        """The transpose."""
        return self.arranged(np.transpose)

    def __neg__(self) -> Reals:
        return Reals(-self.value, self.radius).from_operands(np.negative, [self])

    def __add__(self, other: Operand) -> Reals:
        other = Reals.of(other)
        a, b = self.value, other.value
        if self.radius is None and other.radius is None and not (np.count_nonzero(a) and np.count_nonzero(b)):
            return Reals(a + b)
        with np.errstate(invalid="ignore"):
            total = a + b
            share = total - a
            error = np.abs((a - (total - share)) + (b - share))  # Knuth's two-sum
        for radius in (self.radius, other.radius):
            error = error if radius is None else error + radius
        return _rounded(total, error).from_operands(np.add, [self, other])

    def __mul__(self, other: Operand) -> Reals:
        other = Reals.of(other)
        small, large = (self, other) if self.value.size <= other.value.size else (other, self)
        a, b = small.value, large.value
        product = a * b
        if _are_powers_of_two(a) or (b.size <= _MOST_CHECKED and _are_powers_of_two(b)):
            if self.radius is None and other.radius is None:
                return Reals(product)
            error: Any = 0.0
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                is_checked = product.size <= _MOST_CHECKED
                error = np.abs(exact_products(a, b)[1]) if is_checked else EPS / 2 * np.abs(product)
        if small.radius is not None:
            error = error + small.radius * (np.abs(finite_part(b)) + large.error)
        if large.radius is not None:
            error = error + large.radius * np.abs(a)
        return _rounded(product, error).from_operands(np.multiply, [self, other])

    def __truediv__(self, other: Operand) -> Reals:
        other = Reals.of(other).sharpened()
        if (vanishes := np.isinf(other.value) & np.isfinite(self.value)).any():
            return where(vanishes, 0.0, self / where(vanishes, 1.0, other))
        quotient = self.value / other.value
        if self.radius is None and other.radius is None and _are_powers_of_two(other.value):
            return Reals(quotient)
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            product, tail = exact_products(quotient, other.value)
            error = np.abs((self.value - product) - tail) + self.error + np.abs(quotient) * other.error
            error = error / np.maximum(np.abs(other.value) - other.error, 0)
        return _rounded(quotient, error).from_operands(np.divide, [self, other])

    def __sub__(self, other: Operand) -> Reals:
        return self + -other

    def __rsub__(self, other: Operand) -> Reals:
        return -self + other

    def __rtruediv__(self, other: Operand) -> Reals:
        return Reals.of(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def sqrt(self) -> Reals:
        """The square roots of numbers that are not negative."""
        root = np.sqrt(np.maximum(self.value, 0))
        square, tail = exact_products(root, root)
        error = np.abs((self.value - square) - tail) + self.error
        with np.errstate(divide="ignore", invalid="ignore"):
            return _rounded(root, np.fmin(error / root, np.sqrt(error)))

    def totals(self, groups: Array, size: int) -> Reals:
        """The sum of the numbers in each of `size` groups."""
        value = np.bincount(groups, self.value, size)
        counts = np.bincount(groups, self.value != 0, size)
        error = None if self.radius is None else np.bincount(groups, self.radius, size)
        if counts.max(initial=0) > 1 and np.isfinite(value).all():
            added = counts[groups] > 1
            accurate = accurate_totals(self.value[added], groups[added], size)
            value = np.where(counts > 1, accurate.value, value)
            error = accurate.radius if error is None else error + accurate.radius

        def exactly(terms: Array) -> Array:
            sums = np.full(size, ZERO, dtype=object)
            np.add.at(sums, groups, terms)
            return sums

        return Reals(value) if error is None else _rounded(value, error).from_operands(exactly, [self])

    def maxima(self, groups: Array, size: int) -> Reals:
        """The largest of the numbers in each of `size` groups, or -inf where there is none."""
        value, radius = np.full(size, -np.inf), np.zeros(size)
        np.maximum.at(value, groups, self.value)
        if self.radius is None:
            return Reals(value)
        finite = np.flatnonzero(np.isfinite(self.value))
        np.maximum.at(radius, groups[finite], self.radius[finite] - (value[groups[finite]] - self.value[finite]) / 2)

        def exactly(numbers: Array) -> Array:
            largest = np.full(size, ZERO, dtype=object)
            largest[groups[finite]] = numbers[finite]
            np.maximum.at(largest, groups[finite], numbers[finite])
            return largest

        return _rounded(value, radius).from_operands(exactly, [self])

    def sum(self) -> Reals:
        """The sum of a vector's entries."""
        return self[0] if len(self) == 1 else self.totals(np.zeros(len(self), dtype=int), 1)[0]


def _rounded(value: Array, error: Array) -> Reals:
    """The error was itself rounded, and is NaN where the arithmetic that measures it has overflowed."""
    if not np.count_nonzero(error):
        return Reals(value)
    if not (np.isfinite(error).all() and np.isfinite(value).all()):
        error = np.where(np.isfinite(value), np.where(np.isnan(error), np.inf, error), 0.0)
    return Reals(value, SAFETY * error)


def _are_powers_of_two(values: Array) -> bool:
    """Whether every value is 0 or, but for its sign, a power of two. Multiplying by those rounds nothing."""
    return not np.count_nonzero(values.view(np.int64) << 12)  # the shift leaves the mantissa's bits


def combined(function: Callable[..., Any], *operands: Operand) -> Reals:
    """`function` of several arrays of numbers, which may select, repeat and reorder them, but computes nothing."""
    parts = list(map(Reals.of, operands))
    value = function(*(part.value for part in parts))
    if all(part.radius is None for part in parts):
        return Reals(value)
    return Reals(value, function(*(part.error for part in parts))).from_operands(function, parts)


def concatenate(parts: Sequence[Operand]) -> Reals:
    """As in NumPy."""
    return Reals.of(parts[0]) if len(parts) == 1 else combined(lambda *arrays: np.concatenate(arrays), *parts)


def where(mask: Array, chosen: Operand, otherwise: Operand) -> Reals:
    """As in NumPy."""
    return combined(lambda first, second: np.where(mask, first, second), chosen, otherwise)


def sum_of_products(function: Callable[..., Any], operands: Sequence[Operand], terms: int) -> Reals:
    """`function` of the operands, for one such as `matmul` or `einsum`.

    Each number in its result must add up at most `terms` products, with one factor from each operand, in any order.
    """
    parts = list(map(Reals.of, operands))
    value = np.asarray(function(*(part.value for part in parts)))
    magnitudes = [np.abs(part.value) for part in parts]
    sizes = np.asarray(function(*magnitudes))
    are_whole = sizes.max(initial=0) < 2.0**53 and all((part == np.rint(part)).all() for part in magnitudes)
    error = (0.0 if are_whole else gamma(terms + len(parts))) * sizes
    for place, part in enumerate(parts):
        if part.radius is not None:
            error = error + function(*magnitudes[:place], part.radius, *magnitudes[place + 1 :])
            magnitudes[place] = magnitudes[place] + part.radius
    return _rounded(value, error).from_operands(function, parts, terms * value.size)


def inverse(matrix: Array) -> Reals:
    """The inverse of a small regular matrix."""
    exact = fmpq_mat(*matrix.shape, rationals(matrix).ravel().tolist()).inv()
    return Reals.nearest(objects(exact.entries()).reshape(matrix.shape))


def objects(items: Any) -> Array:
    """A one-dimensional object array."""
    return np.fromiter(items, dtype=object)


def rationals(values: Array) -> Array:
    """Finite floats as an object array of rationals."""
    values = np.asarray(values, dtype=float)
    return objects(fmpq(*value.as_integer_ratio()) for value in values.ravel().tolist()).reshape(values.shape)


def as_floats(values: Array) -> Array:
    """The floats nearest to a vector of rationals."""
    return np.array([int(value.p) / int(value.q) for value in values], dtype=float)
