"""SVC and SVR: scikit-learn estimators over any formulation and solver."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from svmopt._util import checks, inputs
from svmopt._util.arrays import Array, Table
from svmopt.errors import InputError, ModelError, SvmoptError, SvmoptWarning
from svmopt.estimators.labels import as_input_errors, plain_labels
from svmopt.estimators.saving import save_estimator
from svmopt.estimators.training import Problem, takes
from svmopt.kernels import KernelLike, Precomputed
from svmopt.kernels.by_name import resolved_kernel
from svmopt.results import multiclass
from svmopt.results.multiclass import Scheme
from svmopt.results.result import Result, fit_of
from svmopt.solving.solve import shortfall
from svmopt.symbolic.kernelization import Formulation

_MANY = 20  # binary problems, over which SMO saves more than loading Numba costs


class _SVM(BaseEstimator):  # type: ignore[misc]
    C: float
    kernel: KernelLike
    degree: int
    gamma: float | str
    coef0: float
    formulation: Formulation | None
    solver: str
    tol: float
    time_limit: float | None
    scheme_: Scheme

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve and certify each problem. `sample_weight` multiplies C row by row."""
        problems = self._pose(X, y, sample_weight)
        if len(problems) == 1:
            results = [problems[0].solve(self.C)]
        else:
            results = Parallel(self.n_jobs)(delayed(problem.solve)(self.C) for problem in problems)
        if short := [result for result in results if result.status != "optimal"]:
            count = f"{len(short)} of {len(results)} binary problems fell short. " * (len(results) > 1)
            warnings.warn(count + shortfall(short[0], self.tol), SvmoptWarning, stacklevel=2)
        return self._adopt(results)

    def _pose(self, X: Any, y: Any, sample_weight: Any) -> list[Problem]:
        """Check the input, and set every fitted attribute that needs no solve."""
        self.__dict__.pop("results_", None)  # a fit that fails must not leave half of the last one
        checks.positive("C", self.C, infinite=True)
        if isinstance(X, pd.DataFrame):
            inputs.checked_table(X)  # its refusals name the column
        if isinstance(self, SVC) and isinstance(y, list | tuple | pd.Series):
            y = plain_labels(y, np.ones(len(y)))
        with as_input_errors():
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float)
            X = inputs.checked_table(X)
            weight = self._read_targets(y, inputs.checked_weights(sample_weight, len(y)))
        kernel = resolved_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)
        precomputed = isinstance(kernel, Precomputed)
        if precomputed and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")

        def problem(rows: Array, targets: Array) -> Problem:
            points = X if len(rows) == len(y) else X[np.ix_(rows, rows)] if precomputed else X[rows]
            if self.formulation is not None and hasattr(self, "feature_names_in_") and not precomputed:
                points = pd.DataFrame(points, columns=self.feature_names_in_)  # for the formulation's m.feature(name)
            arguments: dict[str, Any] = {"sample_weight": None if (weight == 1).all() else weight[rows]}
            regression = isinstance(self, SVR)
            if regression and (self.epsilon != 0.1 or takes(self.formulation, "epsilon")):
                arguments["epsilon"] = checks.non_negative("epsilon", self.epsilon)
            return Problem(
                points, targets, regression, self.formulation, kernel, arguments,
                self.solver, self.tol, self.time_limit,
            )  # fmt: skip

        self.scheme_ = self._scheme(y, problem)
        parts = multiclass.split(y, getattr(self, "classes_", y[:0]), self.scheme_)
        self.shape_fit_, self._X, self._y, self._rows = X.shape, X, y, [rows for rows, _ in parts]
        problems = [problem(*part) for part in parts]
        if self.scheme_ == "single":
            return problems
        names = multiclass.names(self.classes_.tolist(), self.scheme_)
        return [
            replace(one, name=name, one_of_many=len(names) >= _MANY) for one, name in zip(problems, names, strict=True)
        ]

    def _read_targets(self, y: Array, weight: Array) -> Array:
        """The rows' final weights."""
        return weight

    def _scheme(self, y: Array, problem: Callable[[Array, Array], Problem]) -> Scheme:
        return "single"

    def _adopt(self, results: list[Result]) -> Self:
        predictors = [fit_of(result).predictor for result in results]
        if (predictors[0].task == "regression") != isinstance(self, SVR):
            raise InputError(
                f"The formulation is for {predictors[0].task}, which {type(self).__name__} does not do. "
                "Use SVC for classes and SVR for a numeric target."
            )
        names = getattr(self, "feature_names_in_", None)
        self._predictor = replace(
            predictors[0] if self.scheme_ == "single" else multiclass.merged(predictors, self._rows),
            labels=getattr(self, "classes_", None),
            feature_names=None if names is None else tuple(names),
            n_features=self.n_features_in_,
        )
        self.results_ = results
        return self

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        with as_input_errors():
            X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        return multiclass.class_scores(self._predictor.decision_function(X), self.scheme_)

    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        return self._predictor.decide(scores)

    def save(self, path: str | PathLike[str]) -> None:
        """Write what it takes to predict, with the certificates. svmopt.load reads it back."""
        check_is_fitted(self)
        save_estimator(self, path)

    def _supports(self) -> list[Array]:
        """Each problem's support vectors, as rows of the whole X."""
        check_is_fitted(self)
        try:
            return [rows[result.support] for rows, result in zip(self._rows, self.results_, strict=True)]
        except ModelError as error:
            raise AttributeError(str(error)) from error

    @property
    def _sign(self) -> float:
        """scikit-learn's one-vs-one attributes take the first class of a pair as the positive one."""
        return -1.0 if self.scheme_ == "ovo" else 1.0

    @property
    def support_(self) -> Array:
        return np.unique(np.concatenate(self._supports()))

    @property
    def support_vectors_(self) -> Table:
        support = self.support_
        return np.empty((0, 0)) if isinstance(self._predictor.kernel, Precomputed) else self._X[support]

    @property
    def n_support_(self) -> Array:
        return np.array([len(self.support_)])

    @property
    def dual_coef_(self) -> Array:
        support = self.support_
        return np.vstack([result.dual_coef[support].T for result in self.results_])

    @property
    def coef_(self) -> Array:
        check_is_fitted(self)
        if self._predictor.w is None:
            raise AttributeError('coef_ exists only for kernel="linear".')
        return np.asarray(self._sign * np.atleast_2d(self._predictor.w))

    @property
    def intercept_(self) -> Array:
        check_is_fitted(self)
        return np.asarray(self._sign * np.atleast_1d(self._predictor.b))

    @property
    def fit_status_(self) -> int:
        """0 if every problem is certified optimal, else 1."""
        check_is_fitted(self)
        return int(any(result.status != "optimal" for result in self.results_))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel in ("precomputed", Precomputed())
        tags.input_tags.sparse = True
        return tags


class SVC(ClassifierMixin, _SVM):  # type: ignore[misc]
    """A support vector classifier. C, kernel, degree, gamma, coef0 and class_weight are scikit-learn's.

    multiclass: "ovo" (one-vs-one) or "ovr" (one-vs-rest).
    formulation: a function from X and y to a model, kernelised if need be. The default is the soft margin.
    solver, tol, time_limit: as in svmopt.solve, for each binary problem.
    n_jobs: how many binary problems joblib solves at once.

    After `fit`, `results_` holds the certified Result of each binary problem.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        multiclass: str = "ovo",
        formulation: Formulation | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.class_weight = class_weight
        self.multiclass = multiclass
        self.formulation = formulation
        self.solver = solver
        self.tol = tol
        self.time_limit = time_limit
        self.n_jobs = n_jobs

    def _read_targets(self, y: Array, weight: Array) -> Array:
        self.classes_, numbers = inputs.checked_labels(y, weight)
        check_classification_targets(y)
        self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        for label, value in zip(self.classes_.tolist(), self.class_weight_.tolist(), strict=True):
            checks.positive(f"The class_weight of class {label!r}", value)
        return np.asarray(weight * self.class_weight_[numbers])

    def _scheme(self, y: Array, problem: Callable[[Array, Array], Problem]) -> Scheme:
        scheme: Scheme = checks.choice("multiclass", self.multiclass, ("ovo", "ovr"))
        if len(self.classes_) == 2:
            return "single"
        if self.formulation is not None:  # it may take all the classes at once, as crammer_singer does
            rows = np.flatnonzero(np.isin(y, self.classes_[:2]))
            with suppress(SvmoptError):  # the solve will report it
                dataset = getattr(problem(rows, y[rows]).build(self.C), "dataset", None)
                if dataset is not None and dataset.task == "multiclass":
                    return "single"
        return scheme

    def decision_function(self, X: Any) -> Array:
        """For two classes, f(x), which is positive for classes_[1]. For more, a score per class."""
        return self._scores(X)

    @property
    def support_(self) -> Array:
        """Grouped by class, as in scikit-learn."""
        rows = super().support_
        return rows[np.argsort(self._y[rows], kind="stable")]

    @property
    def n_support_(self) -> Array:
        support = self.support_
        return np.bincount(np.searchsorted(self.classes_, self._y[support]), minlength=len(self.classes_))

    @property
    def dual_coef_(self) -> Array:
        """A row per problem, or for one-vs-one LIBSVM's layout: a row per opposing class."""
        check_is_fitted(self)
        if self.scheme_ != "ovo":
            return super().dual_coef_
        table = np.zeros((len(self.classes_) - 1, len(self._y)))
        pairs = multiclass.pairs(len(self.classes_))
        for (low, high), rows, result in zip(pairs, self._rows, self.results_, strict=True):
            table[np.where(self._y[rows] == self.classes_[low], high - 1, low), rows] = -result.dual_coef
        return table[:, self.support_]


class SVR(RegressorMixin, _SVM):  # type: ignore[misc]
    """Support vector regression. C, epsilon, kernel, degree, gamma and coef0 are scikit-learn's.

    formulation: a function from X and y to a model, kernelised if need be. The default is epsilon-SVR.
    solver, tol, time_limit: as in svmopt.solve.

    After `fit`, `results_` holds the one certified Result.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        formulation: Formulation | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.formulation = formulation
        self.solver = solver
        self.tol = tol
        self.time_limit = time_limit
