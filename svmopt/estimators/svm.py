"""SVC and SVR: scikit-learn estimators over any formulation and solver."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from svmopt._util import checks, inputs
from svmopt._util.arrays import Array
from svmopt.errors import SvmoptError
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.training import Problem, takes
from svmopt.results.multiclass import Scheme, pairs


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """A support vector classifier with scikit-learn's interface, whose fits are certified.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of slack. Infinity gives the hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, Kernel or callable, default="rbf"
        A callable takes two tables of points and returns their block of kernel values.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        For "rbf", "poly" and "sigmoid". "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    formulation : callable, optional
        A function from X and y to a model, kernelised if need be. The default is the soft margin.
    solver : str, default="auto"
        As in `svmopt.solve`.
    tol : float, default=1e-6
        The largest relative gap and residuals that count as optimal.
    time_limit : float, optional
        In seconds, for each binary problem.
    class_weight : dict or "balanced", optional
        Multiplies C class by class.
    multiclass : {"ovo", "ovr"}, default="ovo"
        One-vs-one or one-vs-rest, for more than two classes.
    n_jobs : int, optional
        How many binary problems joblib solves at once.

    Attributes
    ----------
    results_ : list of Result
        The certified result of each binary problem.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_weight_ : ndarray of shape (n_classes,)
        Each class's factor on C.
    scheme_ : {"single", "ovo", "ovr"}
        How the classes were split into problems.
    """

    __module__ = "svmopt"  # the path that pickles name

    class_weight: dict[Any, float] | str | None = None
    multiclass: str = "ovo"
    n_jobs: int | None = None

    def _final_weights(self, y: Array, weight: Array) -> Array:
        """Set classes_ and class_weight_, and multiply each row's weight by that of its class."""
        self.classes_, numbers = inputs.checked_labels(y, weight)
        check_classification_targets(y)
        self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        for label, value in zip(self.classes_.tolist(), self.class_weight_.tolist(), strict=True):
            checks.positive(f"The class_weight of class {label!r}", value)
        return np.asarray(weight * self.class_weight_[numbers])

    def _scheme(self, y: Array, problem_on: Callable[[Array, Array], Problem]) -> Scheme:
        scheme: Scheme = checks.choice("multiclass", self.multiclass, ("ovo", "ovr"))
        if len(self.classes_) == 2:
            return "single"
        if self.formulation is not None:  # it may take all the classes at once, as crammer_singer does
            rows = np.flatnonzero(np.isin(y, self.classes_[:2]))
            with suppress(SvmoptError):  # the solve will report it
                dataset = getattr(problem_on(rows, y[rows]).build(self.C), "dataset", None)
                if dataset is not None and dataset.task == "multiclass":
                    return "single"
        return scheme

    def decision_function(self, X: Any) -> Array:
        """The decision values of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            For kernel="precomputed", the kernel between these rows and every training row.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            For two classes, f(x), which is positive for classes_[1]. For more, a score per class.

        Raises
        ------
        InputError
            If X is not finite, or its columns are not the training columns.
        """
        return self._scores(X)

    @property
    def support_(self) -> Array:
        """The row numbers of the support vectors, of shape (n_support,), grouped by class as in scikit-learn."""
        rows = super().support_
        return rows[np.argsort(self._y[rows], kind="stable")]

    @property
    def n_support_(self) -> Array:
        """The number of support vectors in each class, of shape (n_classes,)."""
        support = self.support_
        return np.bincount(np.searchsorted(self.classes_, self._y[support]), minlength=len(self.classes_))

    @property
    def dual_coef_(self) -> Array:
        """The support vectors' coefficients, of shape (n_problems, n_support).

        One-vs-one has LIBSVM's layout, (n_classes - 1, n_support), with a row for each opposing class.
        """
        check_is_fitted(self)
        if self.scheme_ != "ovo":
            return super().dual_coef_
        table = np.zeros((len(self.classes_) - 1, len(self._y)))
        for (low, high), rows, result in zip(pairs(len(self.classes_)), self._rows, self.results_, strict=True):
            table[np.where(self._y[rows] == self.classes_[low], high - 1, low), rows] = -result.dual_coef
        return table[:, self.support_]


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(RegressorMixin, BaseSVM):  # type: ignore[misc]
    """Support vector regression with scikit-learn's interface, whose fits are certified.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of error beyond the tube. Infinity gives the hard tube.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, Kernel or callable, default="rbf"
        A callable takes two tables of points and returns their block of kernel values.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        For "rbf", "poly" and "sigmoid". "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    formulation : callable, optional
        A function from X and y to a model, kernelised if need be. The default is epsilon-SVR.
    solver : str, default="auto"
        As in `svmopt.solve`.
    tol : float, default=1e-6
        The largest relative gap and residuals that count as optimal.
    time_limit : float, optional
        In seconds.
    epsilon : float, default=0.1
        The half-width of the tube within which errors cost nothing, in the units of y.

    Attributes
    ----------
    results_ : list of Result
        The one certified result.
    """

    __module__ = "svmopt"  # the path that pickles name

    epsilon: float = 0.1

    def _formulation_arguments(self) -> dict[str, Any]:
        if self.epsilon == SVR.epsilon and not takes(self.formulation, "epsilon"):
            return {}  # the user did not set it, so nothing is being ignored
        return {"epsilon": checks.non_negative("epsilon", self.epsilon)}
