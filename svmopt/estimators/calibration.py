"""Platt's sigmoids, fitted to decision values that were computed on held-out rows."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from svmopt._util.arrays import Array

_FOLDS = 5  # as in LIBSVM and CalibratedClassifierCV


class _Scores(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose rows are already its decision values."""

    def fit(self, X: Array, y: Array, sample_weight: Any = None) -> Self:
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: Array) -> Array:
        return X[:, 0] if X.shape[1] == 1 else X


def held_out_rows(y: Array, random_state: Any) -> list[Array]:
    """The rows that each fold holds out. A class's only row is in none, so that every fit knows every class."""
    from sklearn.model_selection import StratifiedKFold

    _, numbers, counts = np.unique(y, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[numbers] > 1)
    if not len(rows):
        return []
    folds = min(_FOLDS, counts[counts > 1].min())
    splitter = StratifiedKFold(folds, shuffle=random_state is not None, random_state=random_state)
    return [rows[held] for _, held in splitter.split(rows, numbers[rows])]


def fitted_sigmoids(scores: Array, y: Array, weight: Array) -> Array:
    """The slope and the offset of each column's sigmoid, of shape (2, n_columns)."""
    from sklearn.calibration import CalibratedClassifierCV  # slow to import, and most fits do not need it

    rows = np.arange(len(y))
    calibration = CalibratedClassifierCV(_Scores(), cv=[(rows, rows)], ensemble=True)
    calibration.fit(scores.reshape(len(y), -1), y, sample_weight=weight)
    return np.array([(one.a_, one.b_) for one in calibration.calibrated_classifiers_[0].calibrators]).T
