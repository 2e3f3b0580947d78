"""A Gram matrix that is computed once and kept while many solves use it."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import dsymv

from svmopt._util.arrays import EPS, Array, frozen
from svmopt.kernels import RBF, Polynomial, Selector
from svmopt.kernels.gram import Gram

_FEW_FEATURES = 100
_TILE = 256


class StoredGram(Gram):
    """Once `matrix` is set to None it is a plain Gram again, so a result does not keep the memory."""

    def __init__(self, gram: Gram, memory: Array) -> None:
        super().__init__(gram.kernel, gram.X)
        matrix = memory[: self.size**2].reshape(self.size, self.size)
        # Products of entries far below rounding are subnormal numbers, which are many times slower.
        negligible = EPS**1.5 * np.abs(gram.diagonal).min()
        for top in range(0, self.size, _TILE):
            for left in range(top, self.size, _TILE):
                rows, columns = slice(top, top + _TILE), slice(left, left + _TILE)
                tile = gram.block(rows, columns)
                tile = tile * (np.abs(tile) >= negligible)
                matrix[rows, columns], matrix[columns, rows] = tile, tile.T
        self.matrix = matrix
        self._cheap = _cheaper_than_memory(gram)

    def block(self, rows: Selector, columns: Selector) -> Array:
        if self.matrix is None or self._cheap:
            return super().block(rows, columns)
        numbers = np.arange(self.size)
        return self.matrix.take(self.size * numbers[rows, None] + numbers[columns])

    def __matmul__(self, v: Array) -> Array:
        if self.matrix is None:
            return super().__matmul__(v)
        last = self._last_product
        if last is None or not np.array_equal(last[0], v):
            values = dsymv(1.0, self.matrix.T, v) if v.ndim == 1 else self.matrix @ v
            last = self._last_product = (v.copy(), frozen(self._finite(values)))
        return last[1]


def _cheaper_than_memory(gram: Gram) -> bool:
    """Whether a scattered block is quicker to compute again than to collect from the matrix."""
    if sp.issparse(gram.X) or gram.X.shape[1] > _FEW_FEATURES:
        return False
    if isinstance(gram.kernel, RBF):
        return gram.kernel._exponent_factors(gram.X, gram.X) is not None
    return isinstance(gram.kernel, Polynomial)
