"""Kernels: immutable objects that compute blocks of the matrix K.

Wherever a kernel is asked for, a function `f(X, Z)` that returns the block of kernel values also serves. So does
one of the names "linear", "poly", "rbf", "sigmoid" and "precomputed".
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt._util import checks
from svmopt._util.arrays import Array, Table, dense, largest, row_dots, without_empty_columns
from svmopt._util.inputs import checked_table
from svmopt.errors import InputError

__all__ = ["RBF", "Kernel", "Linear", "Polynomial", "Precomputed", "Sigmoid"]

Selector = Array | slice  # picks rows of a table
Blocks = Callable[[Selector, Selector], Array]  # from rows of X and rows of Z to their block of K(X, Z)

_LARGEST_EXPANDED_EXPONENT = 1e3  # of gamma |z|^2; see RBF._exponent_factors
_CANCELLATION = 0.01  # a difference below this share of its terms has lost two digits
_DIAGONAL_BLOCK = 64  # rows per call, when a diagonal is read from square blocks
_PROBED_ROWS = 8  # points on which a kernel function is tested for a change
_REPEATABLE = 1e-9  # the relative difference between two calls on the same points that is put down to rounding


class Kernel:
    """The base class of kernels. Call one on two tables to get their block of kernel values.

    Kernels add and multiply, with each other and with numbers of 0 or more, as in `RBF(0.1) + 0.5 * Linear()`.
    """

    _semidefinite = False  # whether every Gram matrix of this kernel is known to be positive semidefinite
    __array_ufunc__ = None  # so that a NumPy number times a kernel comes to __rmul__

    def __add__(self, other: Any) -> "Kernel":
        return _algebra().combined("+", self, other)  # type: ignore[no-any-return]

    def __radd__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else _algebra().combined("+", other, self)  # 0 starts sum

    def __mul__(self, other: Any) -> "Kernel":
        return _algebra().combined("*", self, other)  # type: ignore[no-any-return]

    def __rmul__(self, other: Any) -> "Kernel":
        return _algebra().combined("*", other, self)  # type: ignore[no-any-return]

    def centred(self, X: Table) -> "Kernel":
        """This kernel, with the origin of its feature space moved to the mean of some points.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The points, usually the training rows.

        Returns
        -------
        Kernel
            K(x, z) less the means of K(x, X) and K(X, z), plus the mean of K(X, X).

        Raises
        ------
        InputError
            If X is no table of finite numbers, or the kernel is precomputed.
        """
        return _algebra().Centred(_algebra().as_part(self), checked_table(X))  # type: ignore[no-any-return]

    def __call__(self, X: Table, Z: Table) -> Array:
        """Compute K(x, z) for each row x of X and each row z of Z.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The first points.
        Z : array-like or sparse matrix of shape (p, n)
            The second points.

        Returns
        -------
        ndarray of shape (m, p)
            The kernel values.
        """
        X, Z = (T if sp.issparse(T) else np.asarray(T, dtype=float) for T in (X, Z))
        return self._blocks(X, Z)(slice(None), slice(None))

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        """A function that returns K(X[rows], Z[columns]). Work that all blocks share is done once, here."""
        raise NotImplementedError

    def _diagonal(self, X: Table) -> Array:
        """K(x, x) for each row x of X."""
        blocks = self._blocks(X, X)
        chunks = (slice(start, start + _DIAGONAL_BLOCK) for start in range(0, X.shape[0], _DIAGONAL_BLOCK))
        return np.concatenate([np.diag(blocks(chunk, chunk)) for chunk in chunks])


def _algebra() -> Any:
    """The module of combined kernels, which imports this one."""
    return importlib.import_module("svmopt.kernels.algebra")


class _DotProductKernel(Kernel):
    """A kernel that is a function of x.z alone."""

    def _of_dots(self, dots: Array, features: int) -> Array:
        """The kernel's values, given the dot products and the number of features."""
        raise NotImplementedError

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        left, right = without_empty_columns(X, Z)
        return lambda rows, columns: self._of_dots(dense(left[rows] @ right[columns].T), X.shape[1])

    def _diagonal(self, X: Table) -> Array:
        return self._of_dots(row_dots(X, X), X.shape[1])


def gamma_of(kernel: Kernel, features: int) -> float:
    """The gamma that a kernel uses on data with this many features: its own, or by default 1 / features."""
    return float(getattr(kernel, "gamma", None) or 1 / features)


def _check_gamma(gamma: float | None) -> None:
    if gamma is not None:
        checks.positive("gamma", gamma)


@dataclass(frozen=True)
class Linear(_DotProductKernel):
    """The linear kernel, K(x, z) = x.z."""

    _semidefinite = True

    def _of_dots(self, dots: Array, features: int) -> Array:
        return dots


@dataclass(frozen=True, kw_only=True)
class Polynomial(_DotProductKernel):
    """The polynomial kernel, K(x, z) = (gamma x.z + coef0) ^ degree.

    Parameters
    ----------
    degree : int, default 3
        The power, 1 or more.
    gamma : float, optional
        Above 0. By default 1 / (number of features).
    coef0 : float, default 0.0
        The constant term. If it is negative, the kernel may be indefinite.

    Raises
    ------
    InputError
        If an argument is out of range.
    """

    degree: int = 3
    gamma: float | None = None
    coef0: float = 0.0

    def __post_init__(self) -> None:
        checks.count("degree", self.degree)
        checks.number("coef0", self.coef0)
        _check_gamma(self.gamma)

    def _of_dots(self, dots: Array, features: int) -> Array:
        base = gamma_of(self, features) * dots + self.coef0
        power = base.copy()
        with np.errstate(over="ignore"):  # reported, with its cause, by Gram
            for bit in f"{int(self.degree):b}"[1:]:  # repeated squaring is many times faster than np.power
                power *= power
                if bit == "1":
                    power *= base
        return power

    @property
    def _semidefinite(self) -> bool:  # type: ignore[override]
        return self.coef0 >= 0


@dataclass(frozen=True, kw_only=True)
class Sigmoid(_DotProductKernel):
    """The sigmoid kernel, K(x, z) = tanh(gamma x.z + coef0). It is often indefinite.

    Parameters
    ----------
    gamma : float, optional
        Above 0. By default 1 / (number of features).
    coef0 : float, default 0.0
        The constant term.

    Raises
    ------
    InputError
        If an argument is out of range.
    """

    gamma: float | None = None
    coef0: float = 0.0

    def __post_init__(self) -> None:
        checks.number("coef0", self.coef0)
        _check_gamma(self.gamma)

    def _of_dots(self, dots: Array, features: int) -> Array:
        return np.asarray(np.tanh(gamma_of(self, features) * dots + self.coef0))


@dataclass(frozen=True)
class RBF(Kernel):
    """The Gaussian kernel, K(x, z) = exp(-gamma |x - z|^2).

    Parameters
    ----------
    gamma : float, optional
        Above 0. By default 1 / (number of features).

    Raises
    ------
    InputError
        If an argument is out of range.
    """

    gamma: float | None = None
    _semidefinite = True

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)

    def _exponent_factors(self, X: Table, Z: Table) -> tuple[Table, Table] | None:
        """L and R with K = exp(L R'), or None where that product would lose too much to rounding.

        The product expands |x - z|^2 as |x|^2 + |z|^2 - 2 x.z, with an error of about gamma |z|^2 units of rounding
        in the exponent. Only Z's norms matter: if x is far larger, the kernel value is 0 whatever the rounding.
        """
        gamma = gamma_of(self, X.shape[1])
        sparse = sp.issparse(X) or sp.issparse(Z)
        if sparse:
            X, Z = sp.csr_array(X), sp.csr_array(Z)
        elif Z.shape[0]:
            centre = Z.mean(axis=0)
            X, Z = X - centre, Z - centre
        x_norms, z_norms = (gamma * row_dots(T, T)[:, None] for T in (X, Z))
        if z_norms.max(initial=0) > _LARGEST_EXPANDED_EXPONENT:
            return None
        left: list[Any] = [2 * gamma * X, -x_norms, np.ones_like(x_norms)]
        right: list[Any] = [Z, np.ones_like(z_norms), -z_norms]
        if sparse:
            return sp.hstack(left, format="csr"), sp.hstack(right, format="csr")
        return np.hstack(left), np.hstack(right)

    def _blocks(self, X: Table, Z: Table, dtype: Any = float) -> Blocks:
        """As Kernel._blocks, in `dtype` where the exponent is a matrix product.

        Arithmetic on subnormal numbers is very slow, so exponents are clipped at 0.7 times that of the smallest
        normal number. Kernel values that small are negligible.
        """
        factors = self._exponent_factors(X, Z) or ()
        floor = 0.7 * np.log(np.finfo(dtype).tiny)
        # The last two columns hold gamma |x|^2 and gamma |z|^2, and |x - z| <= |x| + |z|.
        largest_exponent = sum(largest(dense(T[:, -2:])) ** 0.5 for T in factors) ** 2 if factors else np.inf
        rounded = [factor.astype(dtype, copy=False) for factor in (factors and without_empty_columns(*factors))]

        def block(rows: Selector, columns: Selector) -> Array:
            if not rounded:
                exponent = -gamma_of(self, X.shape[1]) * _squared_distances(X[rows], Z[columns])
            else:
                exponent = dense(rounded[0][rows] @ rounded[1][columns].T)
            if largest_exponent > -floor:
                np.maximum(exponent, floor, out=exponent)
            return np.asarray(np.exp(exponent, out=exponent))

        return block

    def _diagonal(self, X: Table) -> Array:
        return np.ones(X.shape[0])


def _squared_distances(X: Table, Z: Table) -> Array:
    """|x - z|^2 for each pair of rows, by subtracting the points wherever the expanded form would cancel."""
    if not sp.issparse(X) and not sp.issparse(Z):
        from scipy.spatial.distance import cdist

        return np.asarray(cdist(X, Z, "sqeuclidean"))
    X, Z = without_empty_columns(sp.csr_array(X), sp.csr_array(Z))
    norms = row_dots(X, X)[:, None] + row_dots(Z, Z)
    distances = norms - 2 * dense(X @ Z.T)
    rows, columns = np.nonzero(distances < _CANCELLATION * norms)
    differences = X[rows] - Z[columns]
    distances[rows, columns] = row_dots(differences, differences)
    return np.asarray(distances)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """A kernel whose values are passed in place of X.

    To train, X is the Gram matrix, of shape (m, m). To predict p new rows, X is the kernel between them and every
    training row, of shape (p, m).
    """

    def _blocks(self, X: Any, Z: Table) -> Blocks:  # scipy-stubs lacks this indexing of a sparse X
        def block(rows: Selector, columns: Selector) -> Array:
            if isinstance(rows, slice) or isinstance(columns, slice):
                return dense(X[rows, columns]).copy()
            return dense(X[np.ix_(rows, columns)])

        return block


@dataclass(frozen=True)
class Function(Kernel):
    """A user's function from two tables of points to their block of kernel values."""

    function: Callable[[Table, Table], Any]
    _probe: list[Any] = field(default_factory=list, init=False, compare=False, repr=False)  # some points and their K

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_probe": []} | state)  # release 0.1.0 pickled the function alone

    def _call(self, left: Table, right: Table) -> Array:
        """The function's values. It gets copies, since compiled functions often refuse read-only arrays."""
        values = np.array(dense(self.function(left.copy(), right.copy())), dtype=float)
        if values.shape != (left.shape[0], right.shape[0]):
            raise InputError(
                f"The kernel function returned shape {values.shape} for {left.shape[0]} and "
                f"{right.shape[0]} points. It must take two tables and return one value per pair of rows."
            )
        return values

    def require_unchanged(self) -> None:
        """Raise InputError if the function no longer gives the values that it gave when it was first used."""
        if not self._probe:
            return
        points, values = self._probe
        if not np.allclose(self._call(points, points), values, rtol=_REPEATABLE, atol=0, equal_nan=True):
            raise InputError(
                "The kernel function's values have changed since the model was built. If it is a lambda made in a "
                "loop, bind the loop's variable, as in `lambda X, Z, gamma=gamma: ...`, or use functools.partial."
            )

    def _blocks(self, X: Table, Z: Table) -> Blocks:
        if self._probe:
            self.require_unchanged()
        elif Z.shape[0]:
            points = Z[np.unique(np.linspace(0, Z.shape[0] - 1, _PROBED_ROWS).astype(int))]
            self._probe[:] = points, self._call(points, points)
        return lambda rows, columns: self._call(X[rows], Z[columns])


BY_NAME: dict[str, Kernel] = {
    "linear": Linear(),
    "poly": Polynomial(),
    "rbf": RBF(),
    "sigmoid": Sigmoid(),
    "precomputed": Precomputed(),
}

KernelLike = Kernel | str | Callable[[Table, Table], Any]


def as_kernel(kernel: KernelLike) -> Kernel:
    """The Kernel for a name, a function or a Kernel."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str) and kernel in BY_NAME:
        return BY_NAME[kernel]
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise InputError(
        f"kernel must be a kernel such as RBF(gamma=0.1), a function of two tables, or one of "
        f"{', '.join(map(repr, BY_NAME))} (for a Gram matrix, passed as X); got {str(kernel)[:60]}."
    )
