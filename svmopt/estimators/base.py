"""What every estimator shares: its parameters, and a fit in three steps that tuning takes one by one."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from svmopt import _legacy
from svmopt._util import checks, inputs
from svmopt._util.arrays import Array, Table, equal_tables
from svmopt._util.inputs import Task
from svmopt._util.pickling import CopiedByAttribute, State, read_state, versioned
from svmopt.errors import InputError, SvmoptWarning
from svmopt.estimators import features
from svmopt.estimators.arguments import (
    Arguments,
    accepts,
    bound_arguments,
    bound_per_row,
    checked_row_data,
    per_row_error,
    rows_of,
    shape_of,
)
from svmopt.estimators.attributes import LibsvmAttributes
from svmopt.estimators.labels import as_input_errors, plain_labels
from svmopt.estimators.routing import FormulationEstimator
from svmopt.estimators.saving import from_estimator, save_estimator
from svmopt.estimators.training import Problem
from svmopt.kernels import KernelLike, Precomputed
from svmopt.kernels.by_name import resolved_kernel
from svmopt.results import multiclass
from svmopt.results.prediction import Predictor
from svmopt.results.result import Result, fit_of
from svmopt.results.state import predictor_state, restored_predictor
from svmopt.solving.solve import shortfall
from svmopt.symbolic.kernelization import Formulation

_MANY_PROBLEMS = 20  # over this many binary problems, SMO saves more time than loading Numba costs
_ESTIMATORS = {"classification": "SVC", "regression": "SVR", "one_class": "OneClassSVM"}


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVM(CopiedByAttribute, LibsvmAttributes, FormulationEstimator):
    """The parameters, fitting and prediction of every estimator."""

    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    formulation: Formulation | None = None
    solver: str = "auto"
    tol: float = 1e-6
    time_limit: float | None = None
    max_iter: int = -1
    verbose: bool | int = False
    cache_size: float = 200
    shrinking: bool = True

    _task: ClassVar[Task]
    _objects = None  # the training X, if only the kernel function can read it
    _scored = None  # see `know_values`

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **row_data: Any) -> Self:
        """Solve and certify each problem. An SvmoptWarning says if one is not proved optimal.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            For kernel="precomputed", the Gram matrix. A kernel function may take any sequence, such as strings.
        y : array-like of shape (n_samples,)
            The labels, or the targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's loss. Rows of weight zero are left out.
        **row_data : array-like of shape (n_samples,) or (n_samples, n_columns)
            The formulation's arguments that have a value for each row. Each problem gets those of its own rows.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the data or a parameter is not valid, or the formulation would ignore a parameter.
        NotSeparableError
            If C is infinite and no hard margin or tube exists.
        """
        problems, C = pose(self, X, y, sample_weight, row_data), getattr(self, "C", None)
        if len(problems) == 1:
            results = [problems[0].solve(C)]
        else:
            results = Parallel(self.n_jobs)(delayed(problem.solve)(C) for problem in problems)
        adopt(self, results)
        if short := [result for result in results if result.status != "optimal"]:
            count = f"{len(short)} of {len(results)} binary problems fell short. " if len(results) > 1 else ""
            if 0 <= self.max_iter <= np.max(self.n_iter_):
                stop = f"Solver terminated early (max_iter={self.max_iter}). Raise max_iter, or scale the data."
                warnings.warn(count + stop, _StoppedEarly, stacklevel=2)
            else:
                warnings.warn(count + shortfall(short[0], self.tol), SvmoptWarning, stacklevel=2)
        self._after_fit(X, sample_weight, row_data)
        return self

    def _after_fit(self, X: Any, sample_weight: Any, row_data: Arguments) -> None:
        """Fit whatever builds on the solved problems."""

    def _part(self, rows: Array, training: Array) -> Any:
        """These rows of the training X, as a fit on the rows `training` takes them."""
        if self._takes_gram:
            return self._X[np.ix_(rows, training)]
        names = getattr(self, "feature_names_in_", None)
        return self._X[rows] if names is None else pd.DataFrame(self._X[rows], columns=names)

    @property
    def _takes_gram(self) -> bool:
        return self._objects is not None or self.kernel in ("precomputed", Precomputed())

    @property
    def _voting(self) -> multiclass.Scheme:
        """How the problems' decision values become a prediction."""
        return self.scheme_

    def _final_weights(self, y: Array, weight: Array) -> Array:
        return weight

    def _formulation(self) -> Formulation | None:
        """The formulation to fit. None is the soft margin or epsilon-SVR, in the form that suits the kernel."""
        return self.formulation

    def _formulation_arguments(self) -> Arguments:
        return {}

    def _nu_argument(self) -> Arguments:
        """nu for the formulation, unless it was left alone and the formulation has none or has it bound."""
        formulation = self._formulation()
        is_open = formulation is not None and accepts(formulation, "nu") and "nu" not in bound_arguments(formulation)
        return {"nu": self.nu} if is_open or self.nu != type(self).nu else {}

    def _scheme(self, y: Array, kept: Array, problem_on: Callable[[Array, Array], Problem]) -> multiclass.Scheme:
        return "single"

    def _values(self, X: Any, row_data: Arguments) -> Array:
        """The decision values, with a column for each problem if there are several."""
        check_is_fitted(self)
        if self._scored is not None:
            table, values, own = self._scored
            same_row_data = all(value is own.get(name) for name, value in row_data.items())
            if same_row_data and equal_tables(inputs.checked_table(X), table):
                return np.array(values)
        if self._objects is not None:
            X = features.gram_between(self.kernel, X, self._objects)
        with as_input_errors():
            X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        if absent := [name for name in self._predictor.needs if name not in row_data]:
            raise InputError(
                f"The model predicts from {absent[0]} as well as X: pass {absent[0]}=... with a value for each row. "
                "scikit-learn's searches pass it to the estimator's own score, and to no other scorer, after "
                "sklearn.set_config(enable_metadata_routing=True). svmopt.tune(row_data=...) serves any scorer."
            )
        # What only the formulation's own code read in training is no part of the decision function.
        unread = set(self._row_data_names) - set(self._predictor.row_data)
        return self._predictor.decision_function(X, **{k: v for k, v in row_data.items() if k not in unread})

    def _predicted(self, values: Array) -> Array:
        return np.asarray(self._predictor.decide(values))

    def predict(self, X: Any, **row_data: Any) -> Array:
        """The predicted label or target of each row. For one class, +1 inside the boundary and -1 for an outlier.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            For kernel="precomputed", the kernel between these rows and every training row.
        **row_data : array-like
            That of these rows, if the decision function reads any.

        Returns
        -------
        ndarray of shape (n_rows,) or, for a regression with several outputs, (n_rows, n_outputs)

        Raises
        ------
        InputError
            If X is not finite, its columns are not the training columns, or row data is missing.
        """
        return self._predicted(self._values(X, row_data))

    def save(self, path: str | PathLike[str]) -> None:
        """Write what it takes to predict, with the certificates. `svmopt.load` reads it back.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace. To keep a Pipeline's scaler too, use `svmopt.save(pipeline, path)`.

        Raises
        ------
        InputError
            If the labels are not text, numbers or booleans.
        """
        check_is_fitted(self)
        save_estimator(self, path)

    def expression(self, z: Any, **row_data: Any) -> Any:
        """The decision value at the Pyomo variables z, for use in another model.

        To include a Pipeline's scaler, save the Pipeline with `svmopt.save` and use the loaded model's.

        Parameters
        ----------
        z : indexed Pyomo variable, sequence or mapping
            A variable, expression or number for each feature, in their order or under their names.
        **row_data
            The point's row data, if the decision function reads any.

        Returns
        -------
        Pyomo expression, list or dict
            As for a loaded model: a list for several outputs, and a dict by pair of labels for one-vs-one.
        """
        check_is_fitted(self)
        return from_estimator(self).expression(z, **row_data)

    def to_libsvm(self, path: str | PathLike[str]) -> None:
        """Write a model file that LIBSVM's svm-predict reads.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Raises
        ------
        ModelError
            If that format cannot hold the model.
        """
        check_is_fitted(self)
        from_estimator(self).to_libsvm(path)

    def __getstate__(self) -> State:
        state = dict(vars(self))
        if "_predictor" in state:
            state["_predictor"] = predictor_state(self._predictor)
        return versioned(state)

    def __setstate__(self, state: State) -> None:
        state = read_state(state, _legacy.estimator_state)
        if "_predictor" in state:
            state["_predictor"] = restored_predictor(state["_predictor"])
            state.setdefault("_row_data_names", ())
        self.__dict__.update(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel in ("precomputed", Precomputed())
        tags.input_tags.sparse = True
        return tags


class _StoppedEarly(SvmoptWarning, ConvergenceWarning):  # type: ignore[misc]
    """max_iter was reached. Filters written for svmopt and for scikit-learn both catch it."""


def pose(svm: BaseSVM, X: Any, y: Any, sample_weight: Any, row_data: Mapping[str, Any]) -> list[Problem]:
    """Check the input, set every fitted attribute that needs no solve, and return the problems to solve."""
    for name in ("results_", "_objects", "_scored"):  # a fit that fails must not leave half of the last one
        vars(svm).pop(name, None)
    settings = _solve_settings(svm)
    if features.holds_objects(svm.kernel, X):
        svm._objects, X = X, features.gram_between(svm.kernel, X, X)
    X, y = _checked(svm, X, y)
    with as_input_errors():
        weight = svm._final_weights(y, inputs.checked_weights(sample_weight, len(y)))
    row_data, formulation = checked_row_data(row_data, len(y)), svm._formulation()
    if row_data and svm.formulation is None:
        raise InputError(f"fit got {min(row_data)}, which is row data for a formulation, but there is no formulation.")
    svm.shape_fit_, svm._X, svm._y, svm._row_data_names = X.shape, X, y, tuple(row_data)
    if svm.formulation is None and isinstance(svm.kernel, str):
        X = features.quickest_form(X)
    kernel = _kernel(svm, X)
    precomputed = isinstance(kernel, Precomputed)
    if precomputed and X.shape[0] != X.shape[1]:
        raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")
    # A bound table of X's own shape may be further points, which belong to no row.
    bound = bound_arguments(formulation)
    tied = [name for name in bound_per_row(formulation, len(y)) if shape_of(bound[name]) != X.shape]
    kept = np.arange(len(y)) if tied else np.flatnonzero(weight)
    default_kernel = (svm.kernel, svm.gamma) == (BaseSVM.kernel, BaseSVM.gamma)
    own_arguments = svm._formulation_arguments()

    def problem_on(rows: Array, targets: Array) -> Problem:
        points = X
        if len(rows) < len(y):
            points = X[np.ix_(rows, rows)] if precomputed else X[rows]
        if svm.formulation is not None and hasattr(svm, "feature_names_in_") and not precomputed:
            points = pd.DataFrame(points, columns=svm.feature_names_in_)  # for the formulation's m.feature(name)
        weights = {"sample_weight": None if (weight[kept] == 1).all() else weight[rows]}
        arguments = weights | own_arguments | rows_of(row_data, rows)
        return Problem(
            points, targets, svm._task, formulation, kernel, arguments, settings, default_kernel=default_kernel
        )

    svm.scheme_ = svm._scheme(y, kept, problem_on)
    if tied and svm.scheme_ == "ovo":
        raise per_row_error(tied[0], "pairs of classes", f"fit(X, y, {tied[0]}=...)")
    parts = multiclass.split(y[kept], getattr(svm, "classes_", y[:0]), svm.scheme_)
    svm._rows = [kept[rows] for rows, _ in parts]
    problems = [problem_on(rows, targets) for rows, (_, targets) in zip(svm._rows, parts, strict=True)]
    if svm.scheme_ == "single":
        return problems
    names = multiclass.names(svm.classes_.tolist(), svm.scheme_)
    many = len(problems) >= _MANY_PROBLEMS
    return [replace(problem, name=name, one_of_many=many) for problem, name in zip(problems, names, strict=True)]


def _solve_settings(svm: BaseSVM) -> dict[str, Any]:
    """Check the parameters that no formulation checks, and return those that `solve` takes."""
    if hasattr(svm, "C"):
        checks.positive("C", svm.C, infinite=True)
    checks.positive("cache_size", svm.cache_size)
    checks.choice("shrinking", svm.shrinking, (True, False))
    settings = {"solver": svm.solver, "tol": svm.tol, "time_limit": svm.time_limit, "log": bool(svm.verbose)}
    return settings if svm.max_iter == -1 else settings | {"max_iter": checks.count("max_iter", svm.max_iter)}


def _checked(svm: BaseSVM, X: Any, y: Any) -> tuple[Table, Array]:
    """X and y as arrays. For one class, y is all ones."""
    if isinstance(X, pd.DataFrame):
        inputs.checked_table(X)  # unlike scikit-learn's errors, its errors name the column
    if svm._task == "classification" and isinstance(y, list | tuple | pd.Series):
        y = plain_labels(y, np.ones(len(y)))
    with as_input_errors():
        if svm._task == "one_class":
            X = validate_data(svm, X, accept_sparse="csr", dtype=[np.float64, np.float32])
            y = np.ones(X.shape[0])
        else:
            X, y = validate_data(svm, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
    table = inputs.checked_table(X)
    # The builder judges a Gram matrix at the precision that it came in.
    return (table.astype(np.float32) if svm._takes_gram and X.dtype == np.float32 else table), y


def _kernel(svm: BaseSVM, X: Table) -> Any:
    if isinstance(svm.kernel, Mapping):
        return {name: resolved_kernel(one, svm.gamma, svm.degree, svm.coef0, X) for name, one in svm.kernel.items()}
    kernel = resolved_kernel(svm.kernel, svm.gamma, svm.degree, svm.coef0, X)
    return kernel if svm._objects is None else Precomputed()


def _predictors(svm: BaseSVM, results: list[Result]) -> list[Predictor]:
    """Each problem's decision function, on LIBSVM's scale."""
    pairs = ((fit_of(result).predictor, svm._factor(result)) for result in results)
    return [predictor if factor == 1 else predictor.scaled(factor) for predictor, factor in pairs]


def adopt(svm: BaseSVM, results: list[Result]) -> None:
    """Finish a fit with the result of each problem that `pose` returned."""
    predictors = _predictors(svm, results)
    if (task := predictors[0].task.replace("multiclass", "classification")) != svm._task:
        raise InputError(
            f"The formulation is for {task.replace('_', ' ')}, which {type(svm).__name__} does not do. "
            f"Use {_ESTIMATORS[task]}."
        )
    single = svm.scheme_ == "single"
    names = getattr(svm, "feature_names_in_", None)
    svm._predictor = replace(
        multiclass.single(predictors[0], svm._rows[0]) if single else multiclass.merged(predictors, svm._rows),
        labels=getattr(svm, "classes_", None),
        feature_names=None if names is None else tuple(names),
        n_features=svm.n_features_in_,
    )
    svm.results_ = results


def know_values(path: list[BaseSVM], X: Any, row_data: Arguments) -> None:
    """Have fits along C remember their decision values on X, since a scorer would not pass its row data.

    Kernel expansions are evaluated together in one pass over the kernel, as they share most support vectors.
    """
    if not path or path[0]._objects is not None:
        return
    table, first = inputs.checked_table(X), path[0]._predictor
    parts = [predictor for svm in path for predictor in _predictors(svm, svm.results_)]
    if len(path) > 1 and first.kernel is not None and parts[0].outputs is None and not path[0]._takes_gram:
        together = multiclass.merged(parts, rows=[]).decision_function(table)
        values = [own[:, 0] if path[0].scheme_ == "single" else own for own in np.hsplit(together, len(path))]
    else:
        values = [svm._values(X, row_data) for svm in path]
    for svm, own in zip(path, values, strict=True):
        svm._scored = (table, own, row_data)


def calibrate(svm: BaseSVM, X: Any, sample_weight: Any, row_data: Arguments) -> None:
    """The last step of a fit: that of the probabilities, if they were asked for."""
    svm._after_fit(X, sample_weight, row_data)
