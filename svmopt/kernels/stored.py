"""A Gram matrix that is computed once and kept while many solves use it."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg.blas import dsymv

from svmopt._util.arrays import EPS, Array
from svmopt.kernels import RBF, Polynomial, Selector
from svmopt.kernels.gram import Gram

_FEW_FEATURES = 100  # up to here, computing a kernel value is quicker than a scattered read from memory
_TILE = 256  # a tile of this side stays in the processor's cache while it is transposed


class StoredGram(Gram):
    """A Gram whose entries are held in `memory`, a flat array with room for all of them.

    Entries far below rounding are stored as 0, because their products would be subnormal numbers, which are slow.
    Once `matrix` is set to None it acts as a plain Gram, so a result does not keep the memory.
    """

    def __init__(self, gram: Gram, memory: Array) -> None:
        super().__init__(gram.kernel, gram.X)
        self.rounding = gram.rounding
        matrix = memory[: self.size**2].reshape(self.size, self.size)
        negligible = EPS**1.5 * np.abs(gram.diagonal).min()
        for top in range(0, self.size, _TILE):
            for left in range(top, self.size, _TILE):
                rows, columns = slice(top, top + _TILE), slice(left, left + _TILE)
                tile = gram.block(rows, columns)
                tile = tile * (np.abs(tile) >= negligible)
                matrix[rows, columns], matrix[columns, rows] = tile, tile.T
        self.matrix = matrix
        self._recompute_blocks = _cheaper_than_memory(gram)

    def block(self, rows: Selector, columns: Selector) -> Array:
        if self.matrix is None or self._recompute_blocks:
            return super().block(rows, columns)
        numbers = np.arange(self.size)
        return self.matrix.take(self.size * numbers[rows, None] + numbers[columns])

    def _times(self, v: Array) -> Array:
        if self.matrix is None:
            return super()._times(v)
        return dsymv(1.0, self.matrix.T, v) if v.ndim == 1 else self.matrix @ v


def _cheaper_than_memory(gram: Gram) -> bool:
    """Whether a scattered block is quicker to compute again than to collect from the matrix."""
    if sp.issparse(gram.X) or gram.X.shape[1] > _FEW_FEATURES:
        return False
    if isinstance(gram.kernel, RBF):
        return gram.kernel._exponent_factors(gram.X, gram.X) is not None
    return isinstance(gram.kernel, Polynomial)
