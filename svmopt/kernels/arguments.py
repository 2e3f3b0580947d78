"""From scikit-learn's arguments kernel, gamma, degree and coef0 to a Kernel."""

import scipy.sparse as sp

from svmopt._util import checks
from svmopt._util.arrays import Table
from svmopt.errors import InputError
from svmopt.kernels import RBF, Kernel, KernelLike, Polynomial, Sigmoid, as_kernel

KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid")


def resolved_gamma(gamma: float | str, X: Table) -> float:
    """gamma as a number. "scale" and "auto" mean what they do in scikit-learn."""
    if not isinstance(gamma, str):
        return checks.positive("gamma", gamma)
    if gamma not in ("scale", "auto"):
        raise InputError(f'gamma must be "scale", "auto" or a number above 0, not {gamma!r}.')
    if gamma == "auto":
        return float(1 / X.shape[1])
    cells = float(X.shape[0]) * X.shape[1]
    variance = X.data @ X.data / cells - (X.data.sum() / cells) ** 2 if sp.issparse(X) else X.var()
    return float(1 / (X.shape[1] * variance)) if variance > 0 else 1.0


def resolved_kernel(kernel: KernelLike, gamma: float | str, degree: int, coef0: float, X: Table) -> Kernel:
    """The Kernel that an estimator's arguments describe, on the training data X."""
    if not isinstance(kernel, str):
        if (gamma, degree, coef0) != ("scale", 3, 0):
            raise InputError(
                'gamma, degree and coef0 apply to a kernel given by name, such as kernel="rbf". '
                "A kernel object or function carries its own."
            )
    elif kernel in KERNELS_WITH_GAMMA:
        gamma = resolved_gamma(gamma, X)
        if kernel == "poly" and degree == 0:
            raise InputError("degree=0 makes the kernel 1 for all rows, so the model would be a constant. Raise it.")
        if kernel == "poly":
            return Polynomial(degree=degree, gamma=gamma, coef0=coef0)
        return RBF(gamma) if kernel == "rbf" else Sigmoid(gamma=gamma, coef0=coef0)
    return as_kernel(kernel)
