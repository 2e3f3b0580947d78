"""The state of a fitted estimator, and scikit-learn's fitted attributes, which are read from the results."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted, validate_data

from svmopt._util import inputs
from svmopt._util.arrays import Array, Table, equal_tables, frozen
from svmopt.errors import InputError, ModelError
from svmopt.estimators.arguments import Arguments
from svmopt.estimators.family import Family
from svmopt.estimators.inputs import as_input_errors, gram_between
from svmopt.estimators.members import Certified, Solved
from svmopt.estimators.parameters import FormulationEstimator
from svmopt.kernels import Precomputed
from svmopt.kernels.arguments import resolved_gamma
from svmopt.results.decision.multiclass import Scheme
from svmopt.results.decision.predictor import Predictor
from svmopt.results.result import Result, solution_of


class FittedSVM(FormulationEstimator):
    """The state that a fit leaves, and the hooks by which each estimator adapts the fit.

    An attribute that the formulation does not define raises AttributeError, with the reason.
    """

    scheme_: Scheme
    _reuse: str  # for svmopt.explain
    _predictor: Predictor
    _solved: list[Solved]
    _rows: list[Array]  # of each problem
    _X: Table
    _y: Array
    _objects = None  # the training X, if only the kernel function can read it
    _scored: tuple[Table, Array, Arguments] | None = None  # see `know_values`

    def _after_fit(self, X: Any, sample_weight: Any, row_data: Arguments) -> None:
        """Fit whatever builds on the solved problems."""

    def _part(self, rows: Array, training: Array) -> Any:
        """These rows of the training X, as a fit on the rows `training` takes them."""
        if self._takes_gram:
            return self._X[rows][:, training]
        names = getattr(self, "feature_names_in_", None)
        return self._X[rows] if names is None else pd.DataFrame(self._X[rows], columns=names)

    @property
    def _takes_gram(self) -> bool:
        return self._objects is not None or self._chosen_kernel in ("precomputed", Precomputed())

    @property
    def _voting(self) -> Scheme:
        """How the problems' decision values become a prediction."""
        return self.scheme_

    def _final_weights(self, y: Array, weight: Array) -> Array:
        return weight

    def _own_row_data(self, y: Array) -> Arguments:
        """Row data that the estimator itself gives its formulation."""
        return {}

    def _scheme(self, unsplit: Family) -> Scheme:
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
            X = gram_between(self.kernel, X, self._objects)
        with as_input_errors():
            X = validate_data(self, inputs.as_pandas(X), accept_sparse="csr", dtype=float, reset=False)
        if absent := [name for name in self._predictor.needs if name not in row_data]:
            raise InputError(
                f"The model predicts from {absent[0]} as well as X: pass {absent[0]}=... with a value for each row. "
                "scikit-learn's searches pass it to the estimator's own score, and to no other scorer, after "
                "sklearn.set_config(enable_metadata_routing=True). svmopt.tune(row_data=...) serves any scorer."
            )
        # What only the formulation's own code read in training is no part of the decision function.
        unread = set(self._row_data_names) - set(self._predictor.row_data)
        return self._predictor.decision_function(X, **{k: v for k, v in row_data.items() if k not in unread})

    @property
    def results_(self) -> list[Result]:
        """The certified result of each problem. These are the answers that the estimator predicts with."""
        check_is_fitted(self)
        return [one.result if isinstance(one, Certified) else one for one in self._solved]

    def _factor(self, result: Any) -> float:
        """What turns this result's decision values into LIBSVM's."""
        return 1.0

    @property
    def _sign(self) -> float:
        """scikit-learn's one-vs-one attributes take the first class of a pair as the positive one."""
        return -1.0 if self.scheme_ == "ovo" else 1.0

    def _of_each_result(self, name: str) -> list[Array]:
        check_is_fitted(self)
        try:
            return [getattr(result, name) for result in self._solved]
        except ModelError as error:
            raise AttributeError(str(error)) from error

    def _like_X(self, table: Array) -> Any:
        """The table, sparse if the training data was."""
        return sp.csr_array(table) if sp.issparse(self._X) else table

    @property
    def support_(self) -> Array:
        """The row numbers of the support vectors, of shape (n_support,)."""
        supports = self._of_each_result("support")
        return np.unique(np.concatenate([rows[own] for rows, own in zip(self._rows, supports, strict=True)]))

    @property
    def support_vectors_(self) -> Table:
        """The support vectors, of shape (n_support, n_features). Empty for a precomputed kernel."""
        support = self.support_
        return np.empty((0, 0)) if self._predictor.is_precomputed else self._X[support]

    @property
    def n_support_(self) -> Array:
        """The number of support vectors, of shape (1,)."""
        return np.array([len(self.support_)])

    @property
    def dual_coef_(self) -> Any:
        """The support vectors' coefficients, of shape (n_problems, n_support). Sparse after a sparse fit.

        One-vs-one has LIBSVM's layout, (n_classes - 1, n_support), with a row for each opposing class.
        """
        found = self._of_each_result("dual_coef")
        scaled = [self._factor(result) * own for result, own in zip(self._solved, found, strict=True)]
        return self._like_X(self._laid_out(scaled)[:, self.support_])

    def _laid_out(self, coefficients: list[Array]) -> Array:
        """Each problem's coefficients in one table, with a column for each training row."""
        tables = []
        for rows, own in zip(self._rows, coefficients, strict=True):
            tables.append(np.zeros((len(self._y), *own.shape[1:])))
            tables[-1][rows] = own
        return np.vstack([table.T for table in tables])

    @property
    def coef_(self) -> Any:
        """The weights, of shape (n_problems, n_features). Only if f is linear. Sparse after a sparse fit."""
        check_is_fitted(self)
        if self._predictor.w is None:
            raise AttributeError('coef_ exists only for kernel="linear", and a decision function that is w.x + b.')
        return self._like_X(frozen(self._sign * np.atleast_2d(self._predictor.w)))

    @property
    def intercept_(self) -> Array:
        """The intercepts, of shape (n_problems,)."""
        check_is_fitted(self)
        if self._predictor.b is None:
            raise AttributeError("This formulation's decision function has no intercept. See results_[0].value.")
        return np.asarray(self._sign * np.atleast_1d(self._predictor.b))

    @property
    def n_iter_(self) -> Any:
        """The solver's number of iterations, or 0 if it reports none. A classifier has one for each problem."""
        check_is_fitted(self)
        counts = np.array(
            [(one if isinstance(one, Certified) else solution_of(one)).iterations for one in self._solved]
        )
        return counts if hasattr(self, "classes_") else int(counts[0])

    @property
    def _gamma(self) -> float:
        """The number that gamma stood for. scikit-learn has no public name for it, so scripts read this one."""
        check_is_fitted(self)
        return resolved_gamma(self.gamma, self._X)

    @property
    def fit_status_(self) -> int:
        """0 if every problem is certified optimal, else 1."""
        check_is_fitted(self)
        return int(any(result.status != "optimal" for result in self._solved))
