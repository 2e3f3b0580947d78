"""The start of every formulation: a model that holds the data."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt._util import checks, inputs
from svmopt._util.arrays import Table, frozen
from svmopt._util.inputs import Basis, Task
from svmopt.errors import InputError
from svmopt.kernels import KernelLike, as_kernel
from svmopt.modelling.dataset import Data, Dataset
from svmopt.modelling.lazy import Model
from svmopt.modelling.members import CountingSet
from svmopt.modelling.params import ArrayParam, row_param
from svmopt.modelling.points import KernelParam

CONVENTIONAL_NAMES = ("w", "b", "a", "alpha", "alpha_star")


def classification_model(X: Data, y: Data, **options: Any) -> Model:
    """Start a model for two classes: it holds the data, and no variables yet.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows. They are copied.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    **options
        Any of these:

        - `sample_weight`, of shape (m,): each row's weight, 0 or more. By default 1.
        - `phi`: basis functions, from a table of points to a table of features. x then holds phi(X).
        - `kernel`: a Kernel, its name or a function. It adds the param K[i, k].
        - `row_data`: a dict of named arrays, or a data frame of columns, with an entry for each row. A column
          of numbers, text or categories named "site" becomes the param site[i]. A table of numbers named "z"
          becomes z[i, j], and its columns the set J_z.
        - `names`: your names for the variables that results read, such as {"w": "beta", "b": "-rho"}.

    Returns
    -------
    Model
        The sets I (rows) and J (features), which count from 0, and the params x[i, j], weight[i] and
        y[i], which is -1 or +1.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an option cannot be used.
    """
    return _model("classification", X, y, **options)


def regression_model(X: Data, y: Data, **options: Any) -> Model:
    """Start a model for regression: it holds the data, and no variables yet.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows. They are copied.
    y : array-like of shape (m,)
        The real targets.
    **options
        `sample_weight`, `phi`, `kernel`, `row_data` and `names`, as for `classification_model`.

    Returns
    -------
    Model
        The sets I (rows) and J (features), which count from 0, and the params x[i, j], weight[i] and
        y[i], the target.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one finite number per row, or an option cannot be used.
    """
    return _model("regression", X, y, **options)


def one_class_model(X: Data, **options: Any) -> Model:
    """Start a model for rows without labels: it holds the data, and no variables yet.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows. They are copied.
    **options
        `sample_weight`, `phi`, `kernel`, `row_data` and `names`, as for `classification_model`.

    Returns
    -------
    Model
        The sets I (rows) and J (features), which count from 0, and the params x[i, j], weight[i] and
        y[i], which is always +1.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, or an option cannot be used.
    """
    return _model("one_class", X, None, **options)


def multiclass_model(X: Data, y: Data, **options: Any) -> Model:
    """Start a model for any number of classes: it holds the data, and no variables yet.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows. They are copied.
    y : array-like of shape (m,)
        Two or more distinct labels. Classes are numbered from 0 in sorted order.
    **options
        `sample_weight`, `phi`, `kernel`, `row_data` and `names`, as for `classification_model`.

    Returns
    -------
    Model
        The sets I (rows) and J (features), which count from 0, and the params x[i, j], weight[i] and
        y[i], a member of the set L of class numbers.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one label per row, or an option cannot be used.
    """
    return _model("multiclass", X, y, **options)


def _model(
    task: Task,
    X: Data,
    y: Data | None,
    *,
    sample_weight: Data | None = None,
    phi: Basis | None = None,
    kernel: KernelLike | None = None,
    row_data: Any = None,
    names: Mapping[str, str] | None = None,
) -> Model:
    names = dict(names or {})
    if unknown := set(names) - set(CONVENTIONAL_NAMES):
        raise InputError(f"names can rename {', '.join(CONVENTIONAL_NAMES)}, but not {', '.join(unknown)}.")
    for name, actual in names.items():
        if not isinstance(actual, str) or (actual.startswith("-") and name != "b"):
            raise InputError(f"names[{name!r}] must be a variable's name, and only b's may start with a minus.")
    table = inputs.checked_table(X)
    features = inputs.apply_basis(table, phi)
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
            shown = ", ".join(map(repr, labels[:5].tolist())) + (", ..." if len(labels) > 5 else "")
            raise InputError(
                f"y has {len(labels)} classes ({shown}), but this formulation takes two. "
                "Use svmopt.SVC or crammer_singer for more classes, or svr for a numeric target."
            )
        targets = 2.0 * numbers - 1 if task == "classification" else numbers
    tables = inputs.checked_row_data(row_data, rows)
    columns_of = {name: inputs.feature_names(row_data[name]) for name, values in tables.items() if values.ndim == 2}

    m = Model()
    m.I = CountingSet(rows)
    m.J = CountingSet(columns)
    if labels is not None and task == "multiclass":
        m.L = CountingSet(len(labels))
    m.x = ArrayParam(m.I, m.J, values=features)
    m.y = row_param(m.I, frozen(targets))
    m.weight = ArrayParam(m.I, values=weight)
    if kernel is not None:
        K = KernelParam(m.x, as_kernel(kernel))
        if phi is None and K.grams[0].is_precomputed and getattr(X, "dtype", None) == np.float32:
            K.grams[0].rounding = float(np.finfo(np.float32).eps)
        m.K = K
    m.dataset = Dataset(
        task=task,
        X=features,
        y=m.y.source.values,
        weight=weight,
        labels=labels,
        feature_names=inputs.feature_names(X),
        n_features=table.shape[1],
        phi=phi,
        gram=None if kernel is None else m.K.grams[0],
        names=names,
        row_data=tables,
        table_columns={name: own for name, own in columns_of.items() if own is not None},
    )
    for name, values in tables.items():
        _add_row_data(m, name, values)
    return m


def _add_row_data(m: Model, name: str, values: Table) -> None:
    if name.startswith("_") or hasattr(m, name) or (values.ndim == 2 and hasattr(m, f"J_{name}")):
        raise InputError(f"row_data cannot use the name {name!r}, which the model needs itself. Rename it.")
    if isinstance(values, np.ndarray) and values.ndim == 1:
        m.add_component(name, row_param(m.I, values))
    else:
        m.add_component(f"J_{name}", columns := CountingSet(values.shape[1]))
        m.add_component(name, ArrayParam(m.I, columns, values=values))


def positive_param(name: str, value: float) -> pyo.Param:
    """Make a mutable param that must be finite and above 0, now and after any change.

    Parameters
    ----------
    name : str
        The param's name, for error messages.
    value : float
        Its first value.

    Returns
    -------
    pyomo.environ.Param
        A scalar param, to assign to the model.

    Raises
    ------
    InputError
        If the value is out of range.
    """
    return _checked_param(partial(checks.positive, name), value)


def non_negative_param(name: str, value: float) -> pyo.Param:
    """Make a mutable param that must be finite and 0 or more, now and after any change.

    Parameters
    ----------
    name : str
        The param's name, for error messages.
    value : float
        Its first value.

    Returns
    -------
    pyomo.environ.Param
        A scalar param, to assign to the model.

    Raises
    ------
    InputError
        If the value is out of range.
    """
    return _checked_param(partial(checks.non_negative, name), value)


def fraction_param(name: str, value: float) -> pyo.Param:
    """Make a mutable param that must be in (0, 1], now and after any change.

    Parameters
    ----------
    name : str
        The param's name, for error messages.
    value : float
        Its first value.

    Returns
    -------
    pyomo.environ.Param
        A scalar param, to assign to the model.

    Raises
    ------
    InputError
        If the value is out of range.
    """
    return _checked_param(partial(checks.fraction, name), value)


def count_param(name: str, value: int) -> pyo.Param:
    """Make a mutable param that must be a whole number of 1 or more, now and after any change.

    Parameters
    ----------
    name : str
        The param's name, for error messages.
    value : int
        Its first value.

    Returns
    -------
    pyomo.environ.Param
        A scalar param, to assign to the model.

    Raises
    ------
    InputError
        If the value is out of range.
    """
    return _checked_param(partial(checks.count, name), value)


def bound_param(m: Model, name: str, value: float) -> pyo.Param:
    """Make a mutable param that must be above 0 or math.inf, now and after any change.

    It suits a penalty C whose infinite value means a hard margin or tube.

    Parameters
    ----------
    m : Model
        The model that the param is for.
    name : str
        The param's name, for error messages.
    value : float
        Its first value.

    Returns
    -------
    pyomo.environ.Param
        A scalar param, to assign to the model.

    Raises
    ------
    InputError
        If the value is out of range, or is infinite while the rows have sample weights, which would then be ignored.
    """
    return _checked_param(partial(_check_bound, name, bool((m.dataset.weight != 1).any())), value)


def _check_bound(name: str, weighted: bool, value: float) -> float:
    checked = checks.positive(name, value, infinite=True)
    if checked == math.inf and weighted:
        raise InputError(f"sample_weight has no effect when {name} is infinite. Drop it, or lower {name}.")
    return checked


def _validate(check: Callable[[float], float], model: Any, value: float, *index: Any) -> bool:
    check(value)
    return True


def _checked_param(check: Callable[[float], float], value: float) -> pyo.Param:
    """A param that runs `check` on each new value. It is made of partial functions, so that it pickles."""
    return pyo.Param(initialize=check(value), mutable=True, within=pyo.Any, validate=partial(_validate, check))


def penalty(m: Model, C: float | None, lam: float | None) -> None:
    """Add the mutable param `lam` to a model if that is given, and otherwise `C`.

    Parameters
    ----------
    m : Model
        The model to change.
    C : float or None
        The penalty on the loss. It is 1 if both are None.
    lam : float or None
        The penalty on w.w.

    Raises
    ------
    InputError
        If both are given, or the one given is not finite and above 0.
    """
    if isinstance(C, float) and math.inf == C:
        raise InputError("C must be finite here. For the hard margin use hard_margin, or kernel_dual(C=math.inf).")
    if lam is None:
        m.C = positive_param("C", 1.0 if C is None else C)
    elif C is None:
        m.lam = positive_param("lam", lam)
    else:
        raise InputError("Give C or lam, not both: they are one trade-off, with C = 1 / (2 lam m) for m rows.")
