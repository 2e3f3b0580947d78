"""A Gram matrix that is computed once and kept while many solves use it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from scipy.linalg.blas import dsymv

from svmopt.arrays import EPS, Array, Table, frozen
from svmopt.gram import Gram
from svmopt.kernels import RBF, Polynomial, Rows
from svmopt.modelling.params import ArrayParam

MOST_ROWS = 8000  # 512 MB in each worker; beyond it, blocks are computed when they are needed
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

    def block(self, rows: Rows, columns: Rows) -> Array:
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


class GramStore:
    """Holds one Gram matrix at a time, until the end of a `with` block."""

    def __init__(self) -> None:
        self._stored: StoredGram | None = None
        self._memory = np.empty(0)  # reused, since touching new memory costs more than filling it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._release()
        self._memory = np.empty(0)

    def _release(self) -> None:
        if self._stored is not None:
            self._stored.matrix, self._stored = None, None

    def serve(self, model: Any) -> None:
        """Make a new model read its K from the store, which is refilled if the kernel or the rows differ."""
        gram = getattr(getattr(model, "dataset", None), "gram", None)
        if gram is None or gram.is_linear or gram.is_precomputed or gram.size > MOST_ROWS:
            return
        if self._stored is None or self._stored.kernel != gram.kernel or not equal_tables(self._stored.X, gram.X):
            self._release()
            if len(self._memory) < gram.size**2:
                self._memory = np.empty(gram.size**2)
            self._stored = StoredGram(gram, self._memory)
        model.dataset = replace(model.dataset, gram=self._stored)
        for param in model.component_objects(pyo.Param):
            if isinstance(param, ArrayParam) and param.source.values is gram:
                param.source.values = self._stored


def equal_tables(first: Table, second: Table) -> bool:
    if sp.issparse(first) or sp.issparse(second):
        return bool(first.shape == second.shape and (sp.csr_array(first) != sp.csr_array(second)).nnz == 0)
    return np.array_equal(first, second)
