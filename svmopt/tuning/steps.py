"""The steps before the SVM: those of the user's Pipeline, or tune's own scaler."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import scipy.sparse as sp
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svmopt._util.arrays import dense
from svmopt._util.inputs import checked_table
from svmopt.errors import InputError
from svmopt.estimators.arguments import named_arguments, with_arguments
from svmopt.estimators.base import BaseSVM
from svmopt.tuning.grids import Params


@dataclass(frozen=True, eq=False)
class Steps:
    """Transformers in order, fitted or not."""

    transformers: list[tuple[str, Any]]  # each with its name in a Pipeline
    last_name: str  # the SVM's
    scale: bool  # whether `fitted` adds a scaler
    keep_names: bool  # whether that scaler passes on the names of the columns
    points: tuple[str, ...] = ()  # the formulation's arguments that are further points in X's space
    columns: Any = None  # those of the X that the steps were fitted on, if it had names

    @classmethod
    def split_from(cls, estimator: Any, scale: bool) -> tuple[Self, BaseSVM]:
        """The steps and the SVM of tune's `estimator`. Only a bare SVM gets a scaler."""
        is_pipeline = isinstance(estimator, Pipeline) and bool(estimator.steps)
        *before, (name, svm) = estimator.steps if is_pipeline else [(type(estimator).__name__.lower(), estimator)]
        if not isinstance(svm, BaseSVM):
            raise InputError(
                "estimator must be one of svmopt's, such as svmopt.SVC() or svmopt.SVR(), alone or at the end of a "
                f"Pipeline, not {estimator!r}."
            )
        return cls(before, name, scale and not is_pipeline, svm.formulation is not None), svm

    def fitted(self, X: Any, y: Any, settings: Params) -> tuple[Self, Any]:
        """The steps, with these settings, fitted on these rows alone; and the rows as the SVM sees them."""
        transformers, columns = [], getattr(X, "columns", None)
        if self.transformers:
            pipeline = clone(Pipeline([*self.transformers, (self.last_name, "passthrough")])).set_params(**settings)
            with config_context(enable_metadata_routing=False):
                X = pipeline.fit_transform(X, y)
            transformers = pipeline.steps[:-1]
        if self.scale:
            scaler = StandardScaler(with_mean=not sp.issparse(X))
            if isinstance(X, pd.DataFrame) and self.keep_names:
                scaler.set_output(transform="pandas")  # a formulation may pick features by name
            X = scaler.fit_transform(X)
            transformers = [("standardscaler", scaler)]
        return replace(self, transformers=transformers, scale=False, columns=columns), X

    def transform(self, X: Any) -> Any:
        """New rows as the SVM sees them."""
        for _, step in self.transformers:
            X = X if step in (None, "passthrough") else step.transform(X)
        return X

    def transform_points(self, points: Any) -> Any:
        """`transform` for further points, which need not have X's column names."""
        if self.columns is not None and not isinstance(points, pd.DataFrame):
            points = pd.DataFrame(dense(checked_table(points)), columns=self.columns)
        return self.transform(points)

    def with_points_prepared(self, svm: BaseSVM) -> BaseSVM:
        """The estimator, changed so that its further points have been through the steps."""
        if self.points:
            given = named_arguments(svm.formulation, 1)
            svm.formulation = with_arguments(svm.formulation, {n: self.transform_points(given[n]) for n in self.points})
        return svm

    def before(self, svm: BaseSVM) -> Any:
        """A Pipeline of the steps and the SVM, or the SVM alone if there are none."""
        return Pipeline([*self.transformers, (self.last_name, svm)]) if self.transformers else svm
