"""SVC and NuSVC: scikit-learn classifiers over any formulation and solver, with Platt's probabilities."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from svmopt import formulations
from svmopt._util import checks, inputs
from svmopt._util.arrays import Array, ratio
from svmopt.errors import InputError, SvmoptError
from svmopt.estimators.arguments import Arguments, checked_row_data, rows_of
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.calibration import fitted_sigmoids, held_out_rows
from svmopt.estimators.family import Family
from svmopt.estimators.fitting import fit
from svmopt.estimators.parameters import unset
from svmopt.modelling.dataset import dataset_of
from svmopt.results.decision.multiclass import Scheme, class_scores, pairs, predictions, probabilities
from svmopt.results.result import Result, fit_of
from svmopt.symbolic.kernelization import Formulation


def _gives_probabilities(svm: Any) -> bool:
    if not svm._calibrates:
        raise AttributeError("predict_proba needs probability=True.")
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class BaseClassifier(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """Class weights, many classes and probabilities."""

    class_weight: dict[Any, float] | str | None = None
    multiclass: str = "ovo"
    n_jobs: int | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool | None = None
    probability: bool | str = False
    random_state: Any = None

    _task = "classification"
    _sigmoids = None

    @property
    def _calibrates(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"  # scikit-learn's default since 1.9

    def _final_weights(self, y: Array, weight: Array) -> Array:
        """Set classes_ and class_weight_, and multiply each row's weight by that of its class."""
        labels, numbers = inputs.checked_labels(y, np.ones(len(y)))
        check_classification_targets(y)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(numbers, weight)  # a weight counts as that many rows
            factors = ratio(totals.sum() * (totals > 0), np.count_nonzero(totals) * totals)
        else:
            factors = compute_class_weight(self.class_weight, classes=labels, y=y)
        for label, factor in zip(labels.tolist(), factors.tolist(), strict=True):
            checks.non_negative(f"The class_weight of class {label!r}", factor)
        weight = weight * factors[numbers]
        present = np.bincount(numbers, weight) > 0
        if present.sum() < 2:
            raise InputError("Every row of all but one class has weight zero. Classification needs two classes.")
        self.classes_, self.class_weight_ = labels[present], factors[present]
        return np.asarray(weight)

    def _scheme(self, unsplit: Family) -> Scheme:
        scheme: Scheme = checks.choice("multiclass", self.multiclass, ("ovo", "ovr"))
        checks.choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        checks.choice("break_ties", self.break_ties, (None, True, False))
        checks.choice("probability", self.probability, (True, False, "deprecated"))
        if len(self.classes_) == 2:
            return "single"
        if self.formulation is not None:  # it may take all the classes at once, as crammer_singer does
            with suppress(SvmoptError):  # one for two classes refuses; the solve reports any other fault
                model = unsplit.problem(0).as_written(self._argument("C"))
                dataset = fit_of(model).dataset if isinstance(model, Result) else dataset_of(model)
                if dataset is not None and dataset.task == "multiclass":
                    return "single"
        return scheme

    @property
    def _voting(self) -> Scheme:
        """How the problems' decision values become a prediction."""
        return "ovo_votes" if self.scheme_ == "ovo" and self.break_ties in (False,) else self.scheme_

    def _predicted(self, values: Array) -> Array:
        return predictions(self._predictor, class_scores(values, self.scheme_), self._voting)

    def predict(self, X: Any, **row_data: Any) -> Array:
        """The predicted label of each row.

        Parameters
        ----------
        X, **row_data
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError('break_ties must be False or None when decision_function_shape is "ovo".')
        return super().predict(X, **row_data)

    def decision_function(self, X: Any, **row_data: Any) -> Array:
        """The decision values of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            For kernel="precomputed", the kernel between these rows and every training row.
        **row_data : array-like
            That of these rows, if the decision function reads any.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_classes) or (n_rows, n_pairs)
            For two classes, f(x), which is positive for classes_[1]. For more, a score per class or, with
            decision_function_shape="ovo", each pair's f(x), which is positive for its first class.

        Raises
        ------
        InputError
            If X is not finite, its columns are not the training columns, or row data is missing.
        """
        values = self._values(X, row_data)
        if self.decision_function_shape == "ovr" or len(self.classes_) == 2:
            return class_scores(values, self.scheme_)
        if self.scheme_ != "ovo":
            raise InputError('decision_function_shape="ovo" needs pairs of classes, and this model has none.')
        return -values

    def score(self, X: Any, y: Any, sample_weight: Any = None, **row_data: Any) -> float:
        """The accuracy on these rows.

        Parameters
        ----------
        X, y, sample_weight, **row_data
            As for `fit`.

        Returns
        -------
        float
        """
        return float(accuracy_score(y, self.predict(X, **row_data), sample_weight=sample_weight))

    def _after_fit(self, X: Any, sample_weight: Any, row_data: Arguments) -> None:
        """Calibrate on decision values from fits that did not see the row."""
        self._sigmoids = None
        if not self._calibrates:
            return
        weight, row_data = inputs.checked_weights(sample_weight, len(self._y)), checked_row_data(row_data, len(self._y))
        scores = class_scores(self._values(X, row_data), self.scheme_)
        used = np.unique(np.concatenate(self._rows))
        twin = clone(self).set_params(probability=False, decision_function_shape="ovr")
        if self._objects is not None:
            twin.set_params(kernel="precomputed")
        for held in held_out_rows(self._y[used], self.random_state):
            rows, others = used[held], np.delete(used, held)
            fit(twin, self._part(others, others), self._y[others], weight[others], rows_of(row_data, others))
            scores[rows] = twin.decision_function(self._part(rows, others), **rows_of(row_data, rows))
        self._sigmoids = fitted_sigmoids(scores[used], self._y[used], weight[used])

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, **row_data: Any) -> Array:
        """Each class's probability. It needs probability=True, and may disagree with `predict` near a boundary.

        Parameters
        ----------
        X, **row_data
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        check_is_fitted(self)
        if self._sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False.")
        return probabilities(class_scores(self._values(X, row_data), self.scheme_), self._sigmoids)

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any, **row_data: Any) -> Array:
        """The logarithm of `predict_proba`.

        Parameters
        ----------
        X, **row_data
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X, **row_data)))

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

    def _laid_out(self, coefficients: list[Array]) -> Array:
        if self.scheme_ != "ovo":
            return super()._laid_out(coefficients)
        table = np.zeros((len(self.classes_) - 1, len(self._y)))
        for (low, high), rows, own in zip(pairs(len(self.classes_)), self._rows, coefficients, strict=True):
            table[np.where(self._y[rows] == self.classes_[low], high - 1, low), rows] = -own
        return table


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(BaseClassifier):
    """A support vector classifier with scikit-learn's interface, whose fits are certified.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of slack. Infinity gives the hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, Kernel, callable or dict, default="rbf"
        A callable takes two tables of points and returns their block of kernel values. A dict gives each of
        the formulation's tables a kernel, as in `svmopt.kernelize`.
    degree : int, default=3
        The degree of "poly".
    gamma : float, "scale" or "auto", default="scale"
        For "rbf", "poly" and "sigmoid". "scale" is 1 / (n_features * X.var()), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    formulation : callable, optional
        A function from X and y to a model, kernelised if need be, or to the Result of its own solves. The default
        is the soft margin. Its own defaults for C and the kernel hold unless those are set here.
    solver, tol, time_limit
        As in `svmopt.solve`, for each problem. tol is the certified relative gap, 1e-6 by default.
    max_iter : int, default=-1
        The most iterations of the solver, or -1 for no limit.
    verbose : bool, default=False
        Print the solver's log.
    cache_size : float, optional
        The most megabytes of kernel values to keep. If it is not set, an eighth of the free memory, up to 1,200.
    shrinking : bool, default=True
        Taken so that scikit-learn's scripts run. It cannot change the answer.
    class_weight : dict or "balanced", optional
        Multiplies the loss class by class. "balanced" gives every class the same total weight.
    multiclass : {"ovo", "ovr"}, default="ovo"
        One-vs-one or one-vs-rest, for more than two classes.
    n_jobs : int, optional
        How many binary problems joblib solves at once.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, optional
        By default, and if True, a tied vote goes to the highest score. If False, to the first class, as in LIBSVM.
    probability : bool, default=False
        Calibrate `predict_proba` on five folds, as CalibratedClassifierCV(ensemble=False) does.
    random_state : int or RandomState, optional
        Shuffles those folds. Nothing else is random.

    Attributes
    ----------
    results_ : list of Result
        The certified result of each binary problem.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, apart from any whose rows all have weight zero.
    class_weight_ : ndarray of shape (n_classes,)
        Each class's factor on the loss.
    scheme_ : {"single", "ovo", "ovr"}
        How the classes were split into problems.
    """

    __module__ = "svmopt"  # the path that pickles name

    C: float = unset(1.0)

    _passed = ("kernel", "C")


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(BaseClassifier):
    """The nu-classifier with scikit-learn's interface. As in LIBSVM, the margins lie at decision values of +-1.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows are margin errors, and at least this share are support vectors.
    kernel, degree, gamma, coef0, solver, tol, time_limit, max_iter, verbose, cache_size, shrinking
        As in `SVC`.
    formulation : callable, optional
        A function from X and y to a model, kernelised if need be. The default is `nu_svc`.
    class_weight : dict or "balanced", optional
        As in `SVC`, but only beside `formulation`: scikit-learn's NuSVC leaves it out of the fit.
    multiclass, n_jobs, decision_function_shape, break_ties, probability, random_state
        As in `SVC`.

    Attributes
    ----------
    results_ : list of Result
        The certified result of each binary problem, whose margins lie at +-rho.
    """

    __module__ = "svmopt"  # the path that pickles name

    nu: float = unset(0.5)

    _passed = ("kernel", "nu")

    def _formulation(self) -> Formulation:
        return self.formulation or formulations.nu_svc

    def _final_weights(self, y: Array, weight: Array) -> Array:
        if self.class_weight is not None and self.formulation is None:
            raise InputError(
                "scikit-learn's NuSVC takes class_weight but leaves it out of the fit. Drop it for the same answer, or "
                "pass formulation=svmopt.formulations.nu_svc too, to weight the classes."
            )
        return super()._final_weights(y, weight)

    def _factor(self, result: Any) -> float:
        rho = result.value("rho") if self._formulation() is formulations.nu_svc else 1.0
        return float(1 / rho) if rho > 0 else 1.0
