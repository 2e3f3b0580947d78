"""The start of every formulation: a model that holds the data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt._util import checks, inputs
from svmopt._util.arrays import frozen
from svmopt._util.inputs import Basis, Task
from svmopt.errors import InputError
from svmopt.kernels import KernelLike, as_kernel
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import Dataset
from svmopt.modelling.lazy import Model
from svmopt.modelling.params import ArrayParam

CONVENTIONAL_NAMES = ("w", "b", "a", "alpha", "alpha_star")


def classification_model(X: Any, y: Any, **options: Any) -> Model:
    """A model with rows I, features J, and params x[i, j], y[i] (-1 or +1) and weight[i].

    The larger label in sorted order is +1. The options, shared by all the builders:

    sample_weight: one weight per row.
    phi: basis functions, from a table of points to a table of features. x holds phi(X).
    kernel: adds the param K[i, k].
    names: your names for the variables that results read, such as {"w": "beta", "b": "-rho"}.
    """
    return _model("classification", X, y, **options)


def regression_model(X: Any, y: Any, **options: Any) -> Model:
    """As classification_model, with real targets in y[i]."""
    return _model("regression", X, y, **options)


def one_class_model(X: Any, **options: Any) -> Model:
    """As classification_model, with every y[i] = +1."""
    return _model("one_class", X, None, **options)


def multiclass_model(X: Any, y: Any, **options: Any) -> Model:
    """As classification_model, with the set L of class numbers and y[i] in L."""
    return _model("multiclass", X, y, **options)


def _model(
    task: Task,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    phi: Basis | None = None,
    kernel: KernelLike | None = None,
    names: Mapping[str, str] | None = None,
) -> Model:
    if unknown := set(names or ()) - set(CONVENTIONAL_NAMES):
        raise InputError(f"names can rename {', '.join(CONVENTIONAL_NAMES)}, but not {', '.join(unknown)}.")
    for name, actual in (names or {}).items():
        if not isinstance(actual, str) or (actual.startswith("-") and name != "b"):
            raise InputError(f"names[{name!r}] must be a variable's name, and only b's may start with a minus.")
    table = inputs.checked_table(X)
    features = inputs.expanded(table, phi)
    rows, columns = features.shape
    weight = inputs.checked_weights(sample_weight, rows)
    labels = None
    if task == "regression":
        targets = inputs.checked_numbers(y, rows, "y")
    elif task == "one_class":
        targets = np.ones(rows)
    else:
        labels, numbers = inputs.checked_labels(y, weight)
        if task == "classification" and len(labels) > 2:
            shown = ", ".join(map(repr, labels[:5].tolist())) + ", ..." * (len(labels) > 5)
            raise InputError(
                f"y has {len(labels)} classes ({shown}), but this formulation takes two. "
                "Use svmopt.SVC or crammer_singer for more classes, or svr for a numeric target."
            )
        targets = 2.0 * numbers - 1 if task == "classification" else numbers.astype(float)
    gram = None if kernel is None else Gram(as_kernel(kernel), features)

    m = Model()
    m.dataset = Dataset(
        task, features, frozen(targets), weight, labels, inputs.feature_names(X), table.shape[1], phi, gram,
        dict(names or {}),
    )  # fmt: skip
    m.I = pyo.RangeSet(0, rows - 1)
    m.J = pyo.RangeSet(0, columns - 1)
    if labels is not None and task == "multiclass":
        m.L = pyo.RangeSet(0, len(labels) - 1)
    m.x = ArrayParam(m.I, m.J, values=features)
    m.y = ArrayParam(m.I, values=targets)
    m.weight = ArrayParam(m.I, values=weight)
    if gram is not None:
        gram.check()
        m.K = ArrayParam(m.I, m.I, values=gram)
    return m


def positive_param(name: str, value: Any) -> Any:
    """A mutable param that is above 0 now and after any change."""
    return _checked_param(lambda new: checks.positive(name, new), value)


def non_negative_param(name: str, value: Any) -> Any:
    """A mutable param that is 0 or more now and after any change."""
    return _checked_param(lambda new: checks.non_negative(name, new), value)


def fraction_param(name: str, value: Any) -> Any:
    """A mutable param that is in (0, 1] now and after any change."""
    return _checked_param(lambda new: checks.fraction(name, new), value)


def count_param(name: str, value: Any) -> Any:
    """A mutable param that is a whole number of 1 or more, now and after any change."""
    return _checked_param(lambda new: checks.count(name, new), value)


def bound_param(m: Model, name: str, value: Any) -> Any:
    """As positive_param, for a price that may be math.inf: a hard margin or tube."""

    def check(new: Any) -> float:
        price = checks.positive(name, new, infinite=True)
        if price == math.inf and (m.dataset.weight != 1).any():
            raise InputError(f"sample_weight has no effect when {name} is infinite. Drop it, or lower {name}.")
        return price

    return _checked_param(check, value)


def _checked_param(check: Any, value: Any) -> Any:
    def validate(model: Any, new: Any) -> bool:
        check(new)
        return True

    return pyo.Param(initialize=check(value), mutable=True, within=pyo.Any, validate=validate)


def penalty(m: Model, C: float | None, lam: float | None) -> None:
    """Give the model the param `lam` if that is given, else `C` (1 by default)."""
    if isinstance(C, float) and math.isinf(C) and C > 0:
        raise InputError("C must be finite here. For the hard margin use hard_margin, or kernel_dual(C=math.inf).")
    if lam is None:
        m.C = positive_param("C", 1.0 if C is None else C)
    elif C is None:
        m.lam = positive_param("lam", lam)
    else:
        raise InputError("Give C or lam, not both: they are one trade-off, with C = 1 / (2 lam m) for m rows.")
