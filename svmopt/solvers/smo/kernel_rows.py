"""The kernel rows that the SMO solver needs, over the variables that are still active."""

import numpy as np

from svmopt._util.arrays import Array
from svmopt._util.threads import in_parts
from svmopt.kernels.gram import Gram, tiles
from svmopt.solvers.smo import loops

_ENTRIES_PER_THREAD = 300_000  # computed kernel entries that repay a thread; a cached one costs a quarter as much


class ActiveKernel:
    """K restricted to `points`, with as many rows cached as fit in `cache`.

    A row is computed when a variable at its point first moves. Rows are never evicted: the solver's
    working sets sweep through the active points, so the least recently used row is the next one wanted.
    Shrinking makes the rows shorter and fewer until they all fit. A cache with space for under a third of
    the rows would seldom be hit, and is not used.
    """

    def __init__(self, gram: Gram, points: Array, cache: Array) -> None:
        self.gram = gram
        self.points, self.positions = np.unique(points, return_inverse=True)
        size = len(self.points)
        self.X = gram.X[self.points] if gram.is_linear else None
        self.blocks = None if gram.is_linear or gram.matrix is not None else gram.restricted(self.points, cache.dtype)
        count = min(size, len(cache) // size)
        self.rows = cache[: count * size].reshape(count, size)
        self.capacity = count if 3 * count >= size else 0
        self.slots, self.used = np.full(size, -1), 0  # each point's row in the cache, or -1

    def times(self, variables: Array, steps: Array) -> Array:
        """The change in every active variable's gradient when `variables` move by `steps`."""
        size = len(self.points)
        weights = np.bincount(self.positions[variables], steps, size)
        moved = np.flatnonzero(weights)
        if self.X is not None:
            return np.asarray(self.X @ (weights[moved] @ self.X[moved]))[self.positions]
        if (matrix := self.gram.matrix) is not None:
            total = np.zeros(len(matrix))
            loops.add_rows(total, matrix, self.points[moved], weights[moved], 0)
            return np.asarray(total[self.points[self.positions]])
        cached, missing = moved[self.slots[moved] >= 0], moved[self.slots[moved] < 0]
        first, stored = self.used, min(len(missing), self.capacity - self.used)
        self.slots[missing[:stored]] = first + np.arange(stored)
        self.used += stored
        total, cast_weights = np.zeros(size), weights.astype(self.rows.dtype)

        def add_columns(part: slice) -> None:
            assert self.blocks is not None
            loops.add_rows(total[part], self.rows, self.slots[cached], cast_weights[cached], part.start)
            for chunk, span in tiles(len(missing), part):
                block = self.blocks(missing[chunk], span)
                total[span] += cast_weights[missing[chunk]] @ block
                if (count := min(stored, chunk.stop) - chunk.start) > 0:
                    self.rows[first + chunk.start : first + chunk.start + count, span] = block[:count]

        in_parts(add_columns, size, smallest=_ENTRIES_PER_THREAD // max(len(missing) + len(cached) // 4, 1) + 1)
        return total[self.positions]
