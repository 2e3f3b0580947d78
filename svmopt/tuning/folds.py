"""Which rows are held out for the test, and how the others are split into folds."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection as selection

from svmopt._util import checks
from svmopt._util.arrays import Array
from svmopt.errors import InputError

Fold = tuple[Array, Array]  # training rows and validation rows


def held_out(y: Array, groups: Array | None, stratify: bool, cv: Any, test_size: float, seed: Any) -> Fold:
    """The rows to tune on and the test rows, each in ascending order."""
    rows = np.arange(len(y))
    if not test_size:
        return rows, rows[:0]
    if isinstance(cv, selection.PredefinedSplit) or not (hasattr(cv, "split") or isinstance(cv, Integral)):
        raise InputError(
            "cv must be a number of folds or a splitter. If it names rows, none can be held out: pass test_size=0."
        )
    if isinstance(cv, selection.TimeSeriesSplit):
        parts = selection.train_test_split(rows, test_size=test_size, shuffle=False)
    elif groups is not None:
        splitter = selection.GroupShuffleSplit(1, test_size=test_size, random_state=seed)
        parts = next(splitter.split(rows, y, groups))
    else:
        if stratify:
            _check_class_sizes(y)
        parts = selection.train_test_split(
            rows, test_size=test_size, stratify=y if stratify else None, random_state=seed
        )
    return np.sort(parts[0]), np.sort(parts[1])


def folds(X: Any, y: Array, groups: Array | None, stratify: bool, cv: Any, seed: Any) -> list[Fold]:
    """The folds that `cv` asks for: a number of them, a splitter, or pairs of row numbers."""
    if isinstance(cv, Integral):
        if groups is None:
            kind = selection.StratifiedKFold if stratify else selection.KFold
        else:
            kind = selection.StratifiedGroupKFold if stratify else selection.GroupKFold
        cv = kind(checks.count("cv", cv), shuffle=True, random_state=seed)  # files are often sorted
    if stratify:
        _check_class_sizes(y)
    rows = np.arange(len(y))
    splits = selection.check_cv(cv, y, classifier=stratify).split(X, y, groups)
    if not (found := [(rows[train], rows[valid]) for train, valid in splits]):
        raise InputError("cv gave no folds. If it is a generator, it has been used up: pass a list.")
    return found


def _check_class_sizes(y: Array) -> None:
    labels, counts = np.unique(y, return_counts=True)
    if alone := labels[counts == 1].tolist():
        raise InputError(
            f"Class {alone[0]!r} has one row to tune on, too few to both train and validate. Drop or merge the "
            "class, or if y is a quantity, pass estimator=svmopt.SVR()."
        )
