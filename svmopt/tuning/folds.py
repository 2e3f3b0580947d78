"""Which rows are held out for the test, and how the others are split into folds."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection as selection
from sklearn.utils import check_random_state

from svmopt._util import checks
from svmopt._util.arrays import Array
from svmopt.errors import InputError, SvmoptWarning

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
        alone = _alone(y) if stratify else np.zeros(len(y), dtype=bool)
        classes = y[~alone] if stratify else None
        kept, test = selection.train_test_split(rows[~alone], test_size=test_size, stratify=classes, random_state=seed)
        parts = np.r_[kept, rows[alone]], test
    return np.sort(parts[0]), np.sort(parts[1])


def folds(X: Any, y: Array, groups: Array | None, stratify: bool, cv: Any, seed: Any) -> list[Fold]:
    """The folds that `cv` asks for: a number of them, a splitter, or pairs of row numbers."""
    rows = np.arange(len(y))
    alone = _alone(y) if stratify else np.zeros(len(y), dtype=bool)
    if isinstance(cv, Integral):
        count = checks.count("cv", cv)
        if stratify and groups is None and _sizes(y).max() < count <= np.count_nonzero(~alone):
            return _dealt(y, alone, count, seed)
        if groups is None:
            kind = selection.StratifiedKFold if stratify else selection.KFold
        else:
            kind = selection.StratifiedGroupKFold if stratify else selection.GroupKFold
        cv = kind(count, shuffle=True, random_state=seed)  # files are often sorted
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # such a class is missing from some scores only
        splits = list(selection.check_cv(cv, y, classifier=stratify).split(X, y, groups))
    if not splits:
        raise InputError("cv gave no folds. If it is a generator, it has been used up: pass a list.")
    found = [(rows[train], rows[valid]) for train, valid in splits]
    if alone.any() and groups is None and isinstance(cv, selection.StratifiedKFold):
        found = [(np.union1d(train, rows[alone]), valid[~alone[valid]]) for train, valid in found]
    return found


def _dealt(y: Array, alone: Array, count: int, seed: Any) -> list[Fold]:
    """Stratified folds when every class has fewer rows than there are folds, which scikit-learn refuses."""
    shuffled = check_random_state(seed).permutation(np.flatnonzero(~alone))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    held = [np.sort(by_class[first::count]) for first in range(count)]
    return [(np.delete(np.arange(len(y)), valid), valid) for valid in held]


def _sizes(y: Array) -> Array:
    """The size of each row's class."""
    _, numbers, counts = np.unique(y, return_inverse=True, return_counts=True)
    return np.asarray(counts[numbers])


def _alone(y: Array) -> Array:
    """A mask of the rows that are the only one of their class. They cannot both train and validate."""
    alone = np.asarray(_sizes(y) == 1)
    if 2 * np.count_nonzero(alone) > len(y):
        raise InputError(
            f"Class {y[alone].tolist()[0]!r} has one row to tune on, as do most classes: too few to both train and "
            "validate. If y is a quantity, pass estimator=svmopt.SVR()."
        )
    return alone


def warn_of_single_rows(y: Array) -> None:
    """Say which classes the scores of the folds cannot speak for."""
    if labels := y[_sizes(y) == 1].tolist():
        others = f", as do {len(labels) - 1} more classes" if len(labels) > 1 else ""
        warnings.warn(
            f"Class {labels[0]!r} has one row to tune on{others}. It is trained on, but the cross-validation "
            "cannot tell how well that class is predicted.",
            SvmoptWarning,
            stacklevel=3,
        )
