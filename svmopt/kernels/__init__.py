"""Kernels: small values that give blocks of K.

`gamma=None` means 1 / (number of features). Any function `f(X, Z)` that returns the block of kernel
values also serves, and so does "precomputed".
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt._util import checks
from svmopt._util.arrays import Array, Table, dense, largest, row_dots
from svmopt.errors import InputError

__all__ = ["RBF", "Kernel", "Linear", "Polynomial", "Precomputed", "Sigmoid"]

Selector = Array | slice
Blocks = Callable[[Selector, Selector], Array]

# |x|^2 + |z|^2 - 2 x.z loses about gamma |x|^2 units of rounding. Past this, subtract the points instead.
_LARGEST_EXPANDED_EXPONENT = 1e3


class Kernel:
    """The base of all kernels. `kernel(X, Z)` is the block of K(x, z)."""

    def __call__(self, X: Table, Z: Table) -> Array:
        X, Z = (T if sp.issparse(T) else np.asarray(T, dtype=float) for T in (X, Z))
        return self._blocks(X, Z)(slice(None), slice(None))

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        """A function from rows of X and rows of Z to their block, with the shared work done once."""
        raise NotImplementedError

    def _diagonal(self, X: Table) -> Array:
        blocks = self._blocks(X, X)
        chunks = (slice(start, start + 64) for start in range(0, X.shape[0], 64))
        return np.concatenate([np.diag(blocks(chunk, chunk)) for chunk in chunks])

    @property
    def _semidefinite(self) -> bool:
        """Whether every Gram matrix of this kernel is known to be positive semidefinite."""
        return False


class _DotProductKernel(Kernel):
    def _of_dots(self, dots: Array, features: int) -> Array:
        raise NotImplementedError

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        return lambda rows, columns: self._of_dots(dense(X[rows] @ Z[columns].T), X.shape[1])

    def _diagonal(self, X: Table) -> Array:
        return self._of_dots(row_dots(X, X), X.shape[1])


def _check_gamma(gamma: float | None) -> None:
    if gamma is not None:
        checks.positive("gamma", gamma)


@dataclass(frozen=True)
class Linear(_DotProductKernel):
    """K(x, z) = x.z"""

    def _of_dots(self, dots: Array, features: int) -> Array:
        return dots

    @property
    def _semidefinite(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Polynomial(_DotProductKernel):
    """K(x, z) = (gamma x.z + coef0) ^ degree"""

    degree: int = 3
    gamma: float | None = None
    coef0: float = 0.0

    def __post_init__(self) -> None:
        checks.count("degree", self.degree)
        checks.number("coef0", self.coef0)
        _check_gamma(self.gamma)

    def _of_dots(self, dots: Array, features: int) -> Array:
        base = (self.gamma or 1 / features) * dots + self.coef0
        power = base.copy()
        with np.errstate(over="ignore"):  # reported, with its cause, by Gram
            for bit in f"{int(self.degree):b}"[1:]:  # squaring is many times faster than np.power
                power *= power
                if bit == "1":
                    power *= base
        return power

    @property
    def _semidefinite(self) -> bool:
        return self.coef0 >= 0


@dataclass(frozen=True, kw_only=True)
class Sigmoid(_DotProductKernel):
    """K(x, z) = tanh(gamma x.z + coef0), which is often indefinite."""

    gamma: float | None = None
    coef0: float = 0.0

    def __post_init__(self) -> None:
        checks.number("coef0", self.coef0)
        _check_gamma(self.gamma)

    def _of_dots(self, dots: Array, features: int) -> Array:
        return np.asarray(np.tanh((self.gamma or 1 / features) * dots + self.coef0))


@dataclass(frozen=True)
class RBF(Kernel):
    """K(x, z) = exp(-gamma |x - z|^2)"""

    gamma: float | None = None

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)

    def _exponent_factors(self, X: Table, Z: Table) -> tuple[Table, Table] | None:
        """L and R with K = exp(L R'), or None where that product would lose too much to rounding."""
        gamma = self.gamma or 1 / X.shape[1]
        sparse = sp.issparse(X) or sp.issparse(Z)
        if sparse:
            X, Z = sp.csr_array(X), sp.csr_array(Z)
        elif len(Z):
            centre = Z.mean(axis=0)
            X, Z = X - centre, Z - centre
        x_norms, z_norms = (gamma * row_dots(T, T)[:, None] for T in (X, Z))
        # A far point of X against near points of Z has a kernel value of 0 whatever the rounding.
        if z_norms.max(initial=0) > _LARGEST_EXPANDED_EXPONENT:
            return None
        left = [2 * gamma * X, -x_norms, np.ones_like(x_norms)]
        right = [Z, np.ones_like(z_norms), -z_norms]
        if sparse:
            return sp.hstack(left, format="csr"), sp.hstack(right, format="csr")
        return np.hstack(left), np.hstack(right)

    def _blocks(self, X: Table, Z: Table, dtype: Any = float) -> Blocks:
        exact = self._exponent_factors(X, Z)
        factors = exact and [factor.astype(dtype, copy=False) for factor in exact]
        # Kernel values that are as good as 0 stop short of the subnormal range, where arithmetic crawls.
        floor = 0.7 * np.log(np.finfo(dtype).tiny)
        reach = np.inf if exact is None else sum(largest(dense(T[:, -2:])) ** 0.5 for T in exact)

        def block(rows: Selector, columns: Selector) -> Array:
            if not factors:
                exponent = -(self.gamma or 1 / X.shape[1]) * _squared_distances(X[rows], Z[columns])
            else:
                exponent = dense(factors[0][rows] @ factors[1][columns].T)
            if reach**2 > -floor:
                np.maximum(exponent, floor, out=exponent)
            return np.asarray(np.exp(exponent, out=exponent))

        return block

    def _diagonal(self, X: Table) -> Array:
        return np.ones(X.shape[0])

    @property
    def _semidefinite(self) -> bool:
        return True


def _squared_distances(X: Table, Z: Table) -> Array:
    """By subtraction wherever the expanded form would cancel."""
    if not sp.issparse(X) and not sp.issparse(Z):
        from scipy.spatial.distance import cdist

        return np.asarray(cdist(X, Z, "sqeuclidean"))
    X, Z = sp.csr_array(X), sp.csr_array(Z)
    norms = row_dots(X, X)[:, None] + row_dots(Z, Z)
    distances = norms - 2 * dense(X @ Z.T)
    rows, columns = np.nonzero(distances < 0.01 * norms)
    differences = X[rows] - Z[columns]
    distances[rows, columns] = row_dots(differences, differences)
    return np.asarray(distances)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X is the Gram matrix. To predict, pass the kernel between the new rows and every training row."""

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        def block(rows: Selector, columns: Selector) -> Array:
            if isinstance(rows, slice) or isinstance(columns, slice):
                return dense(X[rows, columns]).copy()
            return dense(X[np.ix_(rows, columns)])

        return block


@dataclass(frozen=True)
class Function(Kernel):
    """A user's function from two tables of points to their block of kernel values."""

    function: Callable[[Table, Table], Any]

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        def block(rows: Selector, columns: Selector) -> Array:
            left, right = X[rows], Z[columns]
            values = np.array(dense(self.function(left, right)), dtype=float)
            if values.shape != (left.shape[0], right.shape[0]):
                raise InputError(
                    f"The kernel function returned shape {values.shape} for {left.shape[0]} and "
                    f"{right.shape[0]} points. It must take two tables and return one value per pair of rows."
                )
            return values

        return block


_BY_NAME: dict[str, Kernel] = {
    "linear": Linear(),
    "poly": Polynomial(),
    "rbf": RBF(),
    "sigmoid": Sigmoid(),
    "precomputed": Precomputed(),
}

KernelLike = Kernel | str | Callable[[Table, Table], Any]


def as_kernel(kernel: KernelLike) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in _BY_NAME:
        return _BY_NAME[kernel]
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise InputError(
        f"kernel must be a kernel such as RBF(gamma=0.1), a function of two tables, or one of "
        f"{', '.join(map(repr, _BY_NAME))} (for a Gram matrix, passed as X); got {str(kernel)[:60]}."
    )
