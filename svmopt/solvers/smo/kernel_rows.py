"""The kernel rows that the SMO solver needs, over the variables that are still active."""

import numpy as np

from svmopt._util.arrays import Array
from svmopt._util.threads import in_parts
from svmopt.kernels.gram import tiles
from svmopt.solvers.smo import loops
from svmopt.solvers.smo.hessian import Hessian, KernelPart

_CHEAP_FEATURES = 20  # up to here, a fused kernel value costs less than writing it to memory and reading it again
_SMALL_CACHE = 32e6  # bytes: rows that all fit in this much are worth keeping in any case
_FUSED_WAITS = 3  # times that a row of a fused kernel is computed before it is kept; any other waits once
_ENTRIES_PER_THREAD = 300_000  # computed kernel entries that repay a thread; a cached one costs a quarter as much


class _ActiveKernel:
    """A kernel restricted to the points of the active `variables`, with as many rows cached as fit in `cache`.

    A row is kept once it has been needed a few times: most variables move only once or twice, and writing to new
    memory costs more than computing a value again. Rows are never evicted: the solver's working sets sweep through
    the active points, so the least recently used row is the next one wanted. Shrinking makes the rows shorter and
    fewer until they all fit. A cache with space for under a fifth of the rows would seldom be hit, and is not used.
    """

    def __init__(self, part: KernelPart, variables: Array, cache: Array) -> None:
        self.gram, self.outputs = gram, _ = part.gram, part.outputs
        self.owners, numbers, self.coefficients = part.entries(variables)
        outputs, points = np.divmod(numbers, gram.size)
        is_used = np.bincount(points, minlength=gram.size) > 0
        self.points = np.flatnonzero(is_used)
        size = len(self.points)
        self.places = outputs * size + (np.cumsum(is_used) - 1)[points]
        self.X = gram.X[self.points] if gram.is_linear else None
        if gram.matrix is None and not gram.is_linear:
            self.fused = part.fused and part.fused.restricted(self.points, self.points, cache.dtype)
            self.blocks = None if self.fused else gram.restricted(self.points, cache.dtype)
        count = min(size, len(cache) // max(size, 1))
        self.rows = cache[: count * size].reshape(count, size)
        is_small = size**2 * cache.itemsize <= _SMALL_CACHE
        is_cheap = part.fused is not None and gram.X.shape[1] <= _CHEAP_FEATURES
        self.capacity = count if 5 * count >= size and (is_small or not is_cheap) else 0
        self.waits = np.full(size, 0 if is_small else _FUSED_WAITS if part.fused else 1)
        self.slots, self.used = np.full(size, -1), 0  # each point's row in the cache, or -1

    def add_product(self, steps: Array, gradient: Array) -> None:
        """Add the change in the gradient when the active variables move by `steps`, which are mostly 0."""
        weights = np.zeros((self.outputs, len(self.points)))
        loops.add_gathered(weights.reshape(-1), self.places, self.coefficients, steps, self.owners)
        moved = np.flatnonzero(weights.any(axis=0))
        if len(moved):
            scores = np.ascontiguousarray(self._weighted_rows(moved, weights.take(moved, axis=1)))
            loops.add_gathered(gradient, self.owners, self.coefficients, scores.reshape(-1), self.places)

    def _weighted_rows(self, moved: Array, weights: Array) -> Array:
        """weights @ K[moved]"""
        if self.X is not None:
            return np.asarray(self.X @ (weights @ self.X[moved]).T).T
        if (matrix := self.gram.matrix) is not None:
            total = np.zeros((self.outputs, len(matrix)))
            loops.add_rows(total, matrix, self.points[moved], weights, 0, len(matrix))
            return total[:, self.points]
        slots, weights = self.slots[moved], weights.astype(self.rows.dtype)
        cached = slots >= 0
        order = np.flatnonzero(~cached)
        order = order[np.argsort(self.waits[moved[order]] > 0, kind="stable")]
        missing = moved[order]
        kept = self.rows[self.used : min(self.used + np.count_nonzero(self.waits[missing] <= 0), self.capacity)]
        self.waits[missing] -= 1
        self.slots[missing[: len(kept)]] = self.used + np.arange(len(kept))
        self.used += len(kept)
        total = self._compute(missing, weights[:, order], kept)
        slots, weights = slots[cached], weights.compress(cached, axis=1)

        def add_columns(part: slice) -> None:
            loops.add_rows(total, self.rows, slots, weights, part.start, part.stop)

        in_parts(add_columns, len(self.points), smallest=4 * _ENTRIES_PER_THREAD // max(len(slots), 1) + 1)
        return total

    def _compute(self, rows: Array, weights: Array, kept: Array) -> Array:
        """weights @ K[rows], with the first of those rows written to `kept`."""
        if self.fused:
            return self.fused.weighted_rows(rows, weights, kept)
        total = np.zeros((self.outputs, len(self.points)))

        def add_columns(part: slice) -> None:
            assert self.blocks is not None
            for chunk, span in tiles(len(rows), part):
                block = self.blocks(rows[chunk], span)
                total[:, span] += weights[:, chunk] @ block
                kept[chunk, span] = block[: len(kept[chunk])]

        in_parts(add_columns, len(self.points), smallest=_ENTRIES_PER_THREAD // max(len(rows), 1) + 1)
        return total


class ActiveHessian:
    """The Hessian restricted to the active `variables`. Its kernels share the memory in `cache`."""

    def __init__(self, hessian: Hessian, variables: Array, cache: Array, float32: bool) -> None:
        self.variables, self.float32 = variables, float32
        self.kernels = [
            _ActiveKernel(part, variables, share.view(np.float32) if float32 and part.gram.suits_float32 else share)
            for part, share in zip(hessian.parts, np.array_split(cache, len(hessian.parts)), strict=True)
        ]
        self.ridge = hessian.ridge[variables]
        self.cross = None if hessian.cross is None else hessian.cross[variables][:, variables]

    def times(self, steps: Array) -> Array:
        """The product with a vector. Its cost is in proportion to the entries that are not 0."""
        product = self.ridge * steps
        for kernel in self.kernels:
            kernel.add_product(steps, product)
        return np.asarray(product if self.cross is None else product + self.cross @ steps)
