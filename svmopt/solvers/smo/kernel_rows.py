"""The kernel rows that the SMO solver needs, over the variables that are still active."""

from __future__ import annotations

import numpy as np

from svmopt._util.arrays import Array
from svmopt._util.threads import in_parts
from svmopt.kernels.gram import Gram, tiles
from svmopt.solvers.smo import loops


class ActiveKernel:
    """K restricted to `points`, with as many rows cached as fit in `cache`.

    A row is computed when a variable at its point first moves. Rows are never evicted: the solver's
    working sets sweep through the active points, so the least recently used row is the next one wanted.
    Shrinking makes the rows shorter and fewer until they all fit.
    """

    def __init__(self, gram: Gram, points: Array, cache: Array) -> None:
        self.gram = gram
        self.points, self.places = np.unique(points, return_inverse=True)
        size = len(self.points)
        self.X = gram.X[self.points] if gram.is_linear else None
        self.blocks = None if gram.is_linear or gram.matrix is not None else gram.restricted(self.points, cache.dtype)
        count = min(size, len(cache) // size)
        self.rows = cache[: count * size].reshape(count, size)
        self.slots, self.used = np.full(size, -1), 0
        self.caching = 3 * count >= size  # a cache that holds less would seldom be hit

    def times(self, variables: Array, steps: Array) -> Array:
        """The change in every active variable's gradient when `variables` move by `steps`."""
        size = len(self.points)
        weights = np.bincount(self.places[variables], steps, size)
        moved = np.flatnonzero(weights)
        if self.X is not None:
            return np.asarray(self.X @ (weights[moved] @ self.X[moved]))[self.places]
        if (matrix := self.gram.matrix) is not None:
            total = np.zeros(len(matrix))
            loops.add_rows(total, matrix, self.points[moved], weights[moved], 0)
            return np.asarray(total[self.points[self.places]])
        cached, missing = moved[self.slots[moved] >= 0], moved[self.slots[moved] < 0]
        first, stored = self.used, min(len(missing), len(self.rows) - self.used) * self.caching
        self.slots[missing[:stored]] = first + np.arange(stored)
        self.used += stored
        total, narrow = np.zeros(size), weights.astype(self.rows.dtype)
        blocks = self.blocks
        assert blocks is not None

        def work(part: slice) -> None:
            loops.add_rows(total[part], self.rows, self.slots[cached], narrow[cached], part.start)
            for chunk, span in tiles(len(missing), part):
                block = blocks(missing[chunk], span)
                total[span] += narrow[missing[chunk]] @ block
                if (room := min(stored, chunk.stop) - chunk.start) > 0:
                    self.rows[first + chunk.start : first + chunk.start + room, span] = block[:room]

        in_parts(work, size, smallest=300_000 // max(len(missing) + len(cached) // 4, 1) + 1)
        return total[self.places]
