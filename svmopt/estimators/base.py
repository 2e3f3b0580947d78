"""What SVC and SVR share. A fit has three steps, which tuning takes one by one: `pose`, solve and `adopt`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from svmopt import _legacy
from svmopt._util import checks, inputs
from svmopt._util.arrays import Array, Table, equal_tables
from svmopt._util.pickling import CopiedByAttribute, State, read_state, versioned
from svmopt.errors import InputError, ModelError, SvmoptWarning
from svmopt.estimators.labels import as_input_errors, plain_labels
from svmopt.estimators.saving import save_estimator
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


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSVM(CopiedByAttribute, BaseEstimator):  # type: ignore[misc]
    """The parameters, fitting and fitted attributes of both estimators."""

    C: float = 1.0
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    formulation: Formulation | None = None
    solver: str = "auto"
    tol: float = 1e-6
    time_limit: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve and certify each problem. An SvmoptWarning says if one is not proved optimal.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            For kernel="precomputed", the Gram matrix, of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
            The labels, or the targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies C row by row.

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
        problems = pose(self, X, y, sample_weight)
        if len(problems) == 1:
            results = [problems[0].solve(self.C)]
        else:
            results = Parallel(self.n_jobs)(delayed(problem.solve)(self.C) for problem in problems)
        if short := [result for result in results if result.status != "optimal"]:
            count = f"{len(short)} of {len(results)} binary problems fell short. " if len(results) > 1 else ""
            warnings.warn(count + shortfall(short[0], self.tol), SvmoptWarning, stacklevel=2)
        adopt(self, results)
        return self

    def _final_weights(self, y: Array, weight: Array) -> Array:
        return weight

    def _formulation_arguments(self) -> dict[str, Any]:
        return {}

    def _scheme(self, y: Array, problem_on: Callable[[Array, Array], Problem]) -> multiclass.Scheme:
        return "single"

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        with as_input_errors():
            X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        return multiclass.class_scores(self._predictor.decision_function(X), self.scheme_)

    def predict(self, X: Any) -> Array:
        """The predicted label or target of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            For kernel="precomputed", the kernel between these rows and every training row.

        Returns
        -------
        ndarray of shape (n_rows,)

        Raises
        ------
        InputError
            If X is not finite, or its columns are not the training columns.
        """
        scores = self._scores(X)
        return np.asarray(self._predictor.decide(scores))

    def save(self, path: str | PathLike[str]) -> None:
        """Write what it takes to predict, with the certificates. `svmopt.load` reads it back.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Raises
        ------
        InputError
            If the labels are not text, numbers or booleans.
        """
        check_is_fitted(self)
        save_estimator(self, path)

    @property
    def _sign(self) -> float:
        """scikit-learn's one-vs-one attributes take the first class of a pair as the positive one."""
        return -1.0 if self.scheme_ == "ovo" else 1.0

    @property
    def support_(self) -> Array:
        """The row numbers of the support vectors, of shape (n_support,)."""
        check_is_fitted(self)
        try:
            supports = [rows[result.support] for rows, result in zip(self._rows, self.results_, strict=True)]
        except ModelError as error:
            raise AttributeError(str(error)) from error
        return np.unique(np.concatenate(supports))

    @property
    def support_vectors_(self) -> Table:
        """The support vectors, of shape (n_support, n_features). Empty for a precomputed kernel."""
        support = self.support_
        return np.empty((0, 0)) if isinstance(self._predictor.kernel, Precomputed) else self._X[support]

    @property
    def n_support_(self) -> Array:
        """The number of support vectors, of shape (1,)."""
        return np.array([len(self.support_)])

    @property
    def dual_coef_(self) -> Array:
        """The support vectors' coefficients in the decision function, of shape (n_problems, n_support)."""
        support = self.support_
        return np.vstack([result.dual_coef[support].T for result in self.results_])

    @property
    def coef_(self) -> Array:
        """The weights, of shape (n_problems, n_features). Only for kernel="linear"."""
        check_is_fitted(self)
        if self._predictor.w is None:
            raise AttributeError('coef_ exists only for kernel="linear".')
        return np.asarray(self._sign * np.atleast_2d(self._predictor.w))

    @property
    def intercept_(self) -> Array:
        """The intercepts, of shape (n_problems,)."""
        check_is_fitted(self)
        return np.asarray(self._sign * np.atleast_1d(self._predictor.b))

    @property
    def fit_status_(self) -> int:
        """0 if every problem is certified optimal, else 1."""
        check_is_fitted(self)
        return int(any(result.status != "optimal" for result in self.results_))

    def __getstate__(self) -> State:
        state = dict(vars(self))
        if "_predictor" in state:
            state["_predictor"] = predictor_state(self._predictor)
        return versioned(state)

    def __setstate__(self, state: State) -> None:
        state = read_state(state, _legacy.estimator_state)
        if "_predictor" in state:
            state["_predictor"] = restored_predictor(state["_predictor"])
        self.__dict__.update(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel in ("precomputed", Precomputed())
        tags.input_tags.sparse = True
        return tags


def pose(svm: BaseSVM, X: Any, y: Any, sample_weight: Any) -> list[Problem]:
    """Check the input, set every fitted attribute that needs no solve, and return the problems to solve."""
    svm.__dict__.pop("results_", None)  # a fit that fails must not leave half of the last one
    checks.positive("C", svm.C, infinite=True)
    if isinstance(X, pd.DataFrame):
        inputs.checked_table(X)  # unlike scikit-learn's errors, its errors name the column
    if isinstance(svm, ClassifierMixin) and isinstance(y, list | tuple | pd.Series):
        y = plain_labels(y, np.ones(len(y)))
    with as_input_errors():
        X, y = validate_data(svm, X, y, accept_sparse="csr", dtype=float)
        X = inputs.checked_table(X)
        weight = svm._final_weights(y, inputs.checked_weights(sample_weight, len(y)))
    kernel = resolved_kernel(svm.kernel, svm.gamma, svm.degree, svm.coef0, X)
    precomputed, regression = isinstance(kernel, Precomputed), isinstance(svm, RegressorMixin)
    if precomputed and X.shape[0] != X.shape[1]:
        raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")

    def problem_on(rows: Array, targets: Array) -> Problem:
        points = X
        if len(rows) < len(y):
            points = X[np.ix_(rows, rows)] if precomputed else X[rows]
        if svm.formulation is not None and hasattr(svm, "feature_names_in_") and not precomputed:
            points = pd.DataFrame(points, columns=svm.feature_names_in_)  # for the formulation's m.feature(name)
        arguments = {"sample_weight": None if (weight == 1).all() else weight[rows]} | svm._formulation_arguments()
        settings = (svm.solver, svm.tol, svm.time_limit)
        return Problem(points, targets, regression, svm.formulation, kernel, arguments, *settings)

    svm.scheme_ = svm._scheme(y, problem_on)
    parts = multiclass.split(y, getattr(svm, "classes_", y[:0]), svm.scheme_)
    svm.shape_fit_, svm._X, svm._y = X.shape, X, y
    svm._rows = [rows for rows, _ in parts]
    problems = [problem_on(rows, targets) for rows, targets in parts]
    if svm.scheme_ == "single":
        return problems
    names = multiclass.names(svm.classes_.tolist(), svm.scheme_)
    many = len(problems) >= _MANY_PROBLEMS
    return [replace(problem, name=name, one_of_many=many) for problem, name in zip(problems, names, strict=True)]


def adopt(svm: BaseSVM, results: list[Result]) -> None:
    """Finish a fit with the result of each problem that `pose` returned."""
    predictors = [fit_of(result).predictor for result in results]
    if (predictors[0].task == "regression") != isinstance(svm, RegressorMixin):
        raise InputError(
            f"The formulation is for {predictors[0].task}, which {type(svm).__name__} does not do. "
            "Use SVC for classes and SVR for a numeric target."
        )
    names = getattr(svm, "feature_names_in_", None)
    svm._predictor = replace(
        predictors[0] if svm.scheme_ == "single" else multiclass.merged(predictors, svm._rows),
        labels=getattr(svm, "classes_", None),
        feature_names=None if names is None else tuple(names),
        n_features=svm.n_features_in_,
    )
    svm.results_ = results


@dataclass(frozen=True, eq=False, kw_only=True)
class _CachedPredictor(Predictor):
    """A predictor that already knows its decision values on one table."""

    table: Table
    values: Array

    def decision_function(self, X: Any) -> Array:
        return self.values.copy() if equal_tables(X, self.table) else super().decision_function(X)


def cache_decision_values(path: list[BaseSVM], X: Any) -> None:
    """Evaluate fits along C on X in one pass over the kernel, since they share most support vectors."""
    parts = [fit_of(result).predictor for svm in path for result in svm.results_]
    if not parts or parts[0].task == "multiclass" or isinstance(parts[0].kernel, Precomputed | None):
        return
    table = inputs.checked_table(X)
    values = multiclass.merged(parts, rows=[]).decision_function(table)
    for svm, columns in zip(path, np.hsplit(values, len(path)), strict=True):
        own = columns[:, 0] if svm.scheme_ == "single" else columns
        svm._predictor = _CachedPredictor(**vars(svm._predictor), table=table, values=own)
