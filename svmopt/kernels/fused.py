"""Products with an RBF kernel, in which each value is computed and used while it is in the processor's cache.

BLAS gives a tile of exponents (see RBF._exponent_factors). A vectorised polynomial then takes their exponentials,
several times faster than the C library, and the weighted sums are taken at once.
"""

import math
from typing import Any

import numpy as np

from svmopt._util.arrays import Array, Table
from svmopt._util.jit import compiled, compiled_in_order, reinterpret
from svmopt._util.threads import in_parts
from svmopt.kernels import RBF, Kernel

_HEIGHT, _WIDTH = 64, 512  # of a tile
_ENTRIES_PER_THREAD = 600_000  # fewer kernel values than this do not repay a thread's overhead

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.693359375  # ln 2 in few bits, so that its product with a whole exponent is exact
_LN2_HIGH_64, _LN2_LOW_64 = 0.6931471803691238, 1.9082149292705877e-10
_LN2_LOW = math.log(2) - _LN2_HIGH
_TAYLOR_64 = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_TAYLOR_32 = tuple(np.float32(1 / math.factorial(k)) for k in range(7, -1, -1))


@compiled_in_order
def exp64(values: Array) -> None:
    """Replace each float64 x <= 700 by exp(x), to within 2 units in the last place. Below -495 it gives exp(-495).

    With x = k ln 2 + r and |r| <= ln(2) / 2, exp(x) is 2^k times Taylor's series in r. Adding 1.5 * 2^52 rounds k
    to a whole number and leaves it in the low bits. The floor keeps later products from being subnormal, which is slow.
    """
    for t in range(len(values)):
        x = max(values[t], -495.0)
        shifted = x * _LOG2_E + 1.5 * 2.0**52
        k = shifted - 1.5 * 2.0**52
        r = (x - k * _LN2_HIGH_64) - k * _LN2_LOW_64
        series = _TAYLOR_64[0]
        for power in range(1, len(_TAYLOR_64)):
            series = series * r + _TAYLOR_64[power]
        values[t] = reinterpret(reinterpret(series) + (reinterpret(shifted) << 52))


@compiled_in_order
def exp32(values: Array) -> None:
    """As `exp64`, in float32 and with the floor at -60."""
    rounder = np.float32(1.5 * 2.0**23)
    for t in range(len(values)):
        x = max(values[t], np.float32(-60))
        shifted = x * np.float32(_LOG2_E) + rounder
        k = shifted - rounder
        r = (x - k * np.float32(_LN2_HIGH)) - k * np.float32(_LN2_LOW)
        series = _TAYLOR_32[0]
        for power in range(1, len(_TAYLOR_32)):
            series = series * r + _TAYLOR_32[power]
        values[t] = reinterpret(np.int32(reinterpret(series) + (reinterpret(shifted) << 23)))


@compiled
def _exponentiate(values: Array) -> None:
    if values.itemsize == 4:
        exp32(values.view(np.float32))
    else:
        exp64(values.view(np.float64))


@compiled
def _add_tiles(
    total: Array, left: Array, right: Array, weights: Array, starts: Array, mirror: bool, kept: Array
) -> None:
    """total += weights @ exp(left @ right.T), on the tiles of columns that begin at `starts`.

    The first rows of the kernel are copied to `kept`, as many as it has. `mirror` says that the first points on the
    right are those on the left, so that each value above the diagonal also serves for the one below it.
    """
    buffer = np.empty(_HEIGHT * _WIDTH, left.dtype)
    for first in starts:
        last = min(first + _WIDTH, len(right))
        for top in range(0, min(last, len(left)) if mirror else len(left), _HEIGHT):
            height = min(_HEIGHT, len(left) - top)
            values = buffer[: height * (last - first)]
            tile = values.reshape(height, last - first)
            np.dot(left[top : top + height], right[first:last].T, tile)
            _exponentiate(values)
            for output in range(len(weights)):
                sums, part = np.zeros(last - first, left.dtype), total[output, first:last]
                across = weights[output, first:last]
                for i in range(height):
                    row, weight = tile[i], weights[output, top + i]
                    for k in range(len(row) if weight else 0):
                        sums[k] += weight * row[k]
                    if mirror and top < first:
                        dot = 0.0
                        for k in range(len(across)):
                            dot += across[k] * row[k]
                        total[output, top + i] += dot
                for k in range(len(part)):
                    part[k] += sums[k]
            for i in range(min(height, len(kept) - top)):
                row, copy = tile[i], kept[top + i, first:last]
                for k in range(len(row)):
                    copy[k] = row[k]


class FusedRBF:
    """K = exp(left @ right.T), with dense factors of one float type."""

    def __init__(self, left: Array, right: Array) -> None:
        self.left, self.right = left, right

    @staticmethod
    def of(kernel: Kernel, X: Table) -> "FusedRBF | None":
        """None unless the kernel is RBF, on dense points whose exponents a matrix product gives accurately."""
        if not isinstance(kernel, RBF) or not isinstance(X, np.ndarray):
            return None
        factors = kernel._exponent_factors(X, X)
        return None if factors is None else FusedRBF(*map(np.ascontiguousarray, factors))

    def restricted(self, points: Array, dtype: Any) -> "FusedRBF":
        """K[points][:, points], computed in `dtype`."""
        return FusedRBF(*(factor[points].astype(dtype, copy=False) for factor in (self.left, self.right)))

    def block(self, rows: Array, columns: Array, dtype: Any = float) -> Array:
        """K[rows][:, columns] in float64, computed in `dtype`."""
        left, right = self.left[rows].astype(dtype, copy=False), self.right[columns].astype(dtype, copy=False)
        values = np.empty((len(left), len(right)))

        def work(part: slice) -> None:
            for top in range(part.start, part.stop, 4 * _HEIGHT):
                chunk = slice(top, min(top + 4 * _HEIGHT, part.stop))
                tile = np.matmul(left[chunk], right.T, out=values[chunk] if dtype is float else None)
                _exponentiate(tile.reshape(-1))
                values[chunk] = tile

        in_parts(work, len(left), smallest=_ENTRIES_PER_THREAD // 4 // max(len(right), 1) + 1)
        return values

    def weighted_rows(self, rows: Array, weights: Array, kept: Array | None = None) -> Array:
        """weights @ K[rows]. The first of those rows of K are written to `kept`, as many as it has."""
        return _sum_tiles(self.left[rows], self.right, weights, False, kept)

    def times(self, v: Array) -> Array:
        """K @ v, for a vector or a table of columns. Each pair of points in v's support costs one kernel value."""
        table = v.reshape(len(v), -1)
        used = table.any(axis=1)
        order = np.argsort(~used, kind="stable")
        support = order[: np.count_nonzero(used)]
        product = np.empty(table.shape)
        product[order] = _sum_tiles(self.left[support], self.right[order], table[support].T, True, None).T
        return product.reshape(v.shape)


def _sum_tiles(left: Array, right: Array, weights: Array, mirror: bool, kept: Array | None) -> Array:
    weights = np.ascontiguousarray(weights, dtype=left.dtype)
    kept = np.empty((0, 0), left.dtype) if kept is None else kept
    starts = np.arange(0, len(right), _WIDTH)
    if mirror:  # later tiles are taller, so each thread gets a mixture
        starts = starts[np.argsort(np.arange(len(starts)) * (math.sqrt(5) - 1) / 2 % 1)]

    def work(part: slice) -> Array:
        total = np.zeros((len(weights), len(right)))
        _add_tiles(total, left, right, weights, starts[part], mirror, kept)
        return total

    first, *others = in_parts(work, len(starts), smallest=_ENTRIES_PER_THREAD // (_WIDTH * max(len(left), 1)) + 1)
    return sum(others, first)
