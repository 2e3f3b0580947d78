"""The candidates that tuning tries: the user's values, or powers of ten that suit the data."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from svmopt._util import checks
from svmopt._util.arrays import Array, Table
from svmopt.errors import InputError
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.svm import SVR
from svmopt.estimators.training import takes
from svmopt.kernels import as_kernel
from svmopt.kernels.by_name import KERNELS_WITH_GAMMA, resolved_gamma
from svmopt.tuning.search import Grid


def listed(name: str, values: Any) -> list[Any]:
    """One value or many, as a list of plain values without repeats."""
    many = isinstance(values, Iterable) and not isinstance(values, str)
    plain = [value.item() if isinstance(value, np.generic) else value for value in values] if many else [values]
    if not plain:
        raise InputError(f"{name} is empty. Give at least one value.")
    return [value for place, value in enumerate(plain) if value not in plain[:place]]


def ascending_Cs(values: Any) -> list[float]:
    """The checked values of C, in the order of a path."""
    return sorted(checks.positive("C", C, infinite=True) for C in listed("C", values))


def _asked(estimator: BaseSVM, name: str, values: Any, default: list[Any]) -> list[Any]:
    """The values given to tune, else one that was set on the estimator, else the default grid."""
    if values is not None:
        return listed(name, values)
    own = getattr(estimator, name)
    return default if own == getattr(type(estimator)(), name) else [own]


def _powers(first: int, last: int) -> list[float]:
    return [float(f"1e{exponent}") for exponent in range(first, last + 1)]


def kernels_to_try(estimator: BaseSVM, kernel: Any) -> list[Any]:
    """The checked kernels of the grid."""
    kernels = _asked(estimator, "kernel", kernel, ["linear", "rbf"])
    for one in kernels:
        as_kernel(one)
    return kernels


def grid_for(estimator: BaseSVM, X: Table, y: Array, kernels: list[Any], C: Any, gamma: Any, epsilon: Any) -> Grid:
    """Every candidate. X is as the estimator sees it. For regression, C and epsilon are in the units of y."""
    regression = isinstance(estimator, SVR)
    if epsilon is not None and not regression:
        raise InputError("epsilon belongs to regression. Pass estimator=svmopt.SVR(), or drop epsilon.")
    if gamma is not None and not any(kernel in KERNELS_WITH_GAMMA for kernel in kernels):
        raise InputError(f"gamma applies to the kernels {', '.join(KERNELS_WITH_GAMMA)}. Add one, or drop gamma.")

    centre = round(math.log10(resolved_gamma("scale", X)))
    gammas = _asked(estimator, "gamma", gamma, _powers(centre - 2, centre + 1))
    gammas.sort(key=lambda value: resolved_gamma(value, X))
    settings = []
    for kernel in kernels:
        own = [{"gamma": value} for value in gammas] if kernel in KERNELS_WITH_GAMMA else [{}]
        settings += [{"kernel": kernel, **one} for one in own]

    unit = math.floor(math.log10(y.std() or 1)) if regression else 0
    Cs = _powers(unit - 2, unit + 3) if takes(estimator.formulation, "C") else [estimator.C]
    epsilons: list[dict[str, Any]] = [{}]
    if regression and (epsilon is not None or takes(estimator.formulation, "epsilon")):
        widths = _asked(estimator, "epsilon", epsilon, _powers(unit - 2, unit))
        epsilons = [{"epsilon": width} for width in sorted(checks.non_negative("epsilon", w) for w in widths)]
    return Grid(settings, epsilons, ascending_Cs(_asked(estimator, "C", C, Cs)))
