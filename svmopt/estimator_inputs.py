"""Labels, gamma and kernels as scikit-learn's users give them, turned into svmopt's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmopt import checks
from svmopt.arrays import Array, Table
from svmopt.errors import InputError
from svmopt.kernels import RBF, Kernel, KernelLike, Polynomial, Sigmoid, as_kernel
from svmopt.modelling import data

KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid")


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Make scikit-learn's refusals svmopt's own. They remain ValueErrors."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def plain_labels(y: Any, weight: Array) -> Array:
    """y as an array. scikit-learn would read a NaN among strings as a class, and Int64 as floats."""
    labels, numbers = data.checked_labels(y, weight)
    return np.asarray(pd.Series(labels).infer_objects() if labels.dtype == object else labels)[numbers]


def resolved_gamma(gamma: float | str, X: Table) -> float:
    if not isinstance(gamma, str):
        return checks.positive("gamma", gamma)
    if gamma not in ("scale", "auto"):
        raise InputError(f'gamma must be "scale", "auto" or a number above 0, not {gamma!r}.')
    if gamma == "auto":
        return float(1 / X.shape[1])
    variance = X.multiply(X).mean() - X.mean() ** 2 if sp.issparse(X) else X.var()
    return float(1 / (X.shape[1] * variance)) if variance > 0 else 1.0


def resolved_kernel(kernel: KernelLike, gamma: float | str, degree: int, coef0: float, X: Table) -> Kernel:
    if not isinstance(kernel, str):
        if (gamma, degree, coef0) != ("scale", 3, 0):
            raise InputError(
                'gamma, degree and coef0 apply to a kernel given by name, such as kernel="rbf". '
                "A kernel object or function carries its own."
            )
    elif kernel in KERNELS_WITH_GAMMA:
        gamma = resolved_gamma(gamma, X)
        if kernel == "poly":
            return Polynomial(degree=degree, gamma=gamma, coef0=coef0)
        return RBF(gamma) if kernel == "rbf" else Sigmoid(gamma=gamma, coef0=coef0)
    return as_kernel(kernel)
