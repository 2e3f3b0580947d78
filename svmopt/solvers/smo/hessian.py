"""The Hessian of a box dual, P'KP + Q, as an operator: small blocks of it, and products."""

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, dense
from svmopt.kernels.gram import Gram, product
from svmopt.kernels.stack import parts_of
from svmopt.reductions.box_dual import BoxDual, Terms
from svmopt.solvers.smo import loops

_LONG = 16  # points in a variable, for each output, beyond which its column of the Hessian is computed once and kept
_MOST_KEPT = 5e6  # entries in all such columns
_BLOCK_ROWS = 256  # of K at a time, when a block is made from combinations of points
_FEW_FEATURES = 100  # up to here, computing a kernel value is quicker than a scattered read of a stored one


class KernelPart:
    """One kernel's share of the Hessian: the sum over `outputs` of B K B'.

    `terms` holds B, with point i of output c numbered c * gram.size + i. `fused` is the kernel's compiled form, if
    it has one that beats reading stored values.
    """

    def __init__(self, gram: Gram, outputs: int, terms: Terms) -> None:
        self.gram, self.outputs, self.terms = gram, outputs, terms
        self.lengths = np.diff(terms.pointers)
        self.is_plain = outputs == 1 and bool((self.lengths == 1).all())  # each variable has one point
        self.is_unscaled = self.is_plain and bool((terms.coefficients == 1).all())
        is_stored = gram.matrix is not None and gram.X.shape[1] > _FEW_FEATURES
        self.fused = None if is_stored else gram.fused

    def entries(self, variables: Array) -> tuple[Array, Array, Array]:
        """The terms of these variables: each one's position in `variables`, its point and its coefficient."""
        pointers, points, coefficients = self.terms
        if self.is_plain:
            return np.arange(len(variables)), points[variables], coefficients[variables]
        lengths = self.lengths[variables]
        owners = np.repeat(np.arange(len(variables)), lengths)
        places = np.arange(len(owners)) + (pointers[variables] - np.cumsum(lengths) + lengths)[owners]
        return owners, points[places], coefficients[places]

    def _kernel_block(self, rows: Array, columns: Array, float32: bool) -> Array:
        if self.fused is None:
            return np.ascontiguousarray(self.gram.block(rows, columns))
        block = self.fused.restricted(rows, columns, np.float32 if float32 else float)
        return block.write_rows(np.arange(len(rows)), np.empty((len(rows), len(columns))))

    def block(self, variables: Array, float32: bool) -> Array:
        """As Hessian.block."""
        owners, numbers, coefficients = self.entries(variables)
        if self.is_plain:
            block = self._kernel_block(numbers, numbers, float32)
            if not self.is_unscaled:
                block *= coefficients
                block *= coefficients[:, None]
            return block
        block = np.zeros((len(variables), len(variables)))
        outputs, points = np.divmod(numbers, self.gram.size)
        for output in np.unique(outputs):
            terms = np.flatnonzero(outputs == output)
            distinct, places = np.unique(points[terms], return_inverse=True)
            for top in range(0, len(distinct), _BLOCK_ROWS):
                K = self._kernel_block(distinct[top : top + _BLOCK_ROWS], distinct, float32)
                loops.add_combinations(block, K, top, owners[terms], places, coefficients[terms])
        return block

    def times(self, u: Array, variables: Array | None = None) -> Array:
        """As Hessian.times."""
        owners, numbers, coefficients = self.entries(np.arange(len(u)))
        v = np.bincount(numbers, coefficients * u[owners], self.outputs * self.gram.size)
        if variables is not None:
            return self._some_of_product(v.reshape(self.outputs, -1), variables)
        if not v.any():
            return np.zeros(len(u))
        scores = (self.gram @ (v if self.outputs == 1 else v.reshape(self.outputs, -1).T)).T.ravel()
        return np.bincount(owners, coefficients * scores[numbers], len(u))

    def _some_of_product(self, weights: Array, variables: Array) -> Array:
        owners, numbers, coefficients = self.entries(variables)
        outputs, points = np.divmod(numbers, self.gram.size)
        points, places = np.unique(points, return_inverse=True)
        support = np.flatnonzero(weights.any(axis=0))
        if self.gram.is_linear or self.gram.matrix is not None:
            scores = (self.gram @ weights.T)[points]
        elif self.fused is not None:
            scores = (
                self.fused.restricted(support, points).weighted_rows(np.arange(len(support)), weights[:, support]).T
            )
        else:
            scores = product(lambda rows, k: self.gram.block(points[rows], k), len(points), support, weights.T[support])
        return np.bincount(owners, coefficients * scores[places, outputs], len(variables))


class Hessian:
    """The sum of the kernels' `parts`, a diagonal `ridge` and the sparse matrix `cross`.

    A variable with very many points, such as the multiplier of a constraint on a mean, would need all of K each time
    it moved. Its row and column are computed once and put in `cross` instead.
    """

    def __init__(self, dual: BoxDual) -> None:
        self.ridge, self.cross = dual.ridge, dual.cross
        self.has_ridge = bool(dual.ridge.any())
        self.parts: list[KernelPart] = []
        for gram, M, start in parts_of(dual.gram):
            terms = dual.terms
            if gram is not dual.gram:  # with M = L L', the kernel M (x) K is I (x) K on the points mixed by L
                mixing = sp.kron(np.linalg.cholesky(M), sp.eye_array(gram.size), format="csr")
                terms = _terms(dual.P[:, start : start + len(M) * gram.size] @ mixing)
            self.parts.append(self._without_long_variables(KernelPart(gram, len(M), terms)))

    def _without_long_variables(self, part: KernelPart) -> KernelPart:
        is_long = part.lengths > _LONG * part.outputs
        long, size = np.flatnonzero(is_long), len(is_long)
        if not 0 < len(long) * size <= _MOST_KEPT:
            return part
        pointers, points, coefficients = part.terms
        B = sp.csr_array((coefficients, points, pointers), shape=(size, part.outputs * part.gram.size))
        by_point = dense(B[long]).reshape(-1, part.gram.size).T
        columns = B @ (part.gram @ by_point).T.reshape(len(long), -1).T
        columns[long] /= 2  # the columns and their transpose overlap there
        half = sp.csr_array(columns) @ sp.eye_array(size, format="csr")[long]
        self.cross = sp.csr_array(half + half.T if self.cross is None else self.cross + half + half.T)
        return KernelPart(part.gram, part.outputs, _terms(sp.diags_array(1.0 - is_long) @ B))

    def block(self, variables: Array, float32: bool = False) -> Array:
        """The square block of these variables. `float32` allows that precision in the kernel's values."""
        block = self.parts[0].block(variables, float32)
        for part in self.parts[1:]:
            block += part.block(variables, float32)
        if self.has_ridge:
            block.reshape(-1)[:: len(variables) + 1] += self.ridge[variables]
        if self.cross is not None:
            entries = self.cross[variables][:, variables].tocoo()
            block[entries.row, entries.col] += entries.data
        return block

    def times(self, u: Array, variables: Array | None = None) -> Array:
        """The product with u in float64, or only its entries for `variables`."""
        total: Array = self.ridge * u if self.cross is None else self.ridge * u + self.cross @ u
        total = total if variables is None else total[variables]
        for part in self.parts:
            total += part.times(u, variables)
        return total


def _terms(B: Sparse) -> Terms:
    B = sp.csr_array(B)
    B.eliminate_zeros()
    return Terms(B.indptr.astype(int), B.indices.astype(int), B.data)
