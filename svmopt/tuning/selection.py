"""svmopt.tune: choose settings by cross-validation."""

import copy
import itertools
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import LeaveOneOut

from svmopt._util import inputs
from svmopt._util.arrays import Array
from svmopt.errors import InputError, SvmoptError, SvmoptWarning
from svmopt.estimators import SVC, SVR, OneClassSVM
from svmopt.estimators.arguments import PAIR_DATA
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.fitting import fit, know_values
from svmopt.estimators.inputs import as_input_errors
from svmopt.estimators.left_out import needed_row_data
from svmopt.kernels import Precomputed
from svmopt.tuning import folds, grids
from svmopt.tuning.grids import Grid, Params
from svmopt.tuning.leave_out import left_out_trials, pooled_r2
from svmopt.tuning.outcome import Tuning
from svmopt.tuning.search import Scorer, Search, Trial, named_scorings
from svmopt.tuning.steps import Rows, Steps, checked_data, inspect_formulation

_FIRST_CHECKED = 20  # rows of a class, which nearly always show that it is predicted
_MOST_GUESSED_CLASSES = 30  # more distinct whole numbers than this may as well be a quantity


def tune(
    X: Any,
    y: Any = None,
    estimator: Any = None,
    *,
    kernel: Any = None,
    C: Any = None,
    gamma: Any = None,
    epsilon: Any = None,
    formulation: Any = None,
    grid: Mapping[str, Any] | None = None,
    scale: bool | None = None,
    cv: Any = 5,
    scoring: Any = None,
    test_size: float = 0.2,
    groups: Any = None,
    sample_weight: Any = None,
    row_data: Mapping[str, Any] | None = None,
    pair_data: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Tuning:
    """Choose the kernel, C and any other setting by cross-validation, refit, and score once on held-out rows.

    Parameters
    ----------
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The rows, including those to hold out.
    y : array-like of shape (n_samples,), optional
        The labels, or the targets. For one class it is optional and used only for scoring: +1 for a normal row
        and -1 for an outlier.
    estimator : an svmopt estimator, or a Pipeline that ends in one, optional
        Carries every other setting. By default SVR if y has fractions, else SVC.
    kernel, C, gamma, epsilon : a value or a list, optional
        The candidates. By default linear and rbf, and powers of ten that suit the data.
    formulation : list or dict, optional
        Formulations to compare on the same folds: functions or the names of built-in ones, or a dict of them by
        the names to show. Each gets those of the grid's entries and the row data that are its own arguments.
    grid : mapping of name to list, optional
        The candidates for any argument of the formulation, such as {"nu": [0.1, 0.3]}; for any other parameter
        of the estimator; and for an earlier step's, such as "pca__n_components".
    scale : bool, optional
        Standardise the features, and any further points, on each fold's training rows alone, after a Pipeline's own
        steps. By default that is done unless the estimator is a Pipeline.
    cv : int, "loo", splitter or iterable of (train, validation), default=5
        As in scikit-learn, except that a number of folds shuffles the rows. "loo" leaves out one row at a time, which
        is quick with scale=False, as for `svmopt.leave_one_out`.
    scoring : str, callable, list or dict, optional
        A scikit-learn scorer, or several, of which the first ranks the candidates. By default accuracy, or R^2.
        A function gets the row data that it names.
    test_size : float or int, default=0.2
        The share, or number, of rows to hold out; 0 for none.
    groups : array-like of shape (n_samples,), optional
        Rows of one group stay on one side of every split.
    sample_weight : array-like of shape (n_samples,), optional
        Weights each row in fitting and in scoring.
    row_data : mapping or DataFrame, optional
        The formulation's arguments that have a value for each row, by name. They follow their rows into the folds.
    pair_data : mapping, optional
        Those that have a value for each two rows, such as a graph. A fold gets its rows and its columns.
    n_jobs : int, optional
        The number of joblib workers.
    random_state : int, RandomState or None, default=0
        Seeds the test rows and the folds.
    progress : bool, optional
        Count the fits on stderr. By default only in a terminal or notebook.

    Returns
    -------
    Tuning

    Raises
    ------
    InputError
        If the data, the grid or the folds are not valid. If every candidate fails, the first one's error is raised.
    """
    if not isinstance(grid, Mapping | None):
        raise InputError(f'grid must map names to lists of values, such as {{"nu": [0.1, 0.3]}}, not {grid!r}.')
    steps, template = Steps.split_from(_estimator_for(y) if estimator is None else estimator, scale)
    data = checked_data(X, y, sample_weight, row_data, pair_data, template, is_table=not steps.transformers)
    count = data.X.shape[0]
    if groups is not None and (groups := np.asarray(groups)).shape != (count,):
        raise InputError(f"groups must have one value for each of the {count} rows, not shape {groups.shape}.")
    own, grid = {"kernel": kernel, "C": C, "gamma": gamma, "epsilon": epsilon}, dict(grid or {})
    asked = [grid.pop(name) for name in ("formulation", f"{steps.last_name}__formulation") if name in grid]
    if len(asked := asked if formulation is None else [formulation, *asked]) > 1:
        raise InputError("formulation is given twice. Give it once, in grid or beside it.")
    named = grids.formulations_to_try(asked[0]) if asked else [("", None, template.formulation)]

    cv = LeaveOneOut() if isinstance(cv, str) and cv.lower() == "loo" else cv
    if (leaves_one_out := isinstance(cv, LeaveOneOut)) and groups is not None:
        raise InputError("Leaving out one row would split its group. Pass cv=LeaveOneGroupOut(), or drop groups.")
    with as_input_errors():
        scorings = named_scorings(scoring)
        scorers = {name: Scorer.of(one, template, data.row_data, data.y is not None) for name, one in scorings.items()}
        labels = np.zeros(count) if data.y is None else data.y
        stratify = is_classifier(template) or _has_outlier_labels(template, data.y, scorings)
        rows, test_rows = folds.held_out(labels, groups, stratify, cv, test_size, random_state)
        shared = Search(data, template, steps, scorers, pairwise=False)
        own_groups = None if groups is None else groups[rows]
        splits = folds.folds(shared.part(rows, rows).X, labels[rows], own_groups, stratify, cv, random_state)
        splits = [(rows[train], rows[valid]) for train, valid in splits]
        if stratify:
            folds.warn_of_single_rows(labels[rows])
        candidates, rivals = [], [function for _, _, function in named]
        for name, value, function in named:
            search = _with_formulation(shared, function, rivals, formulation is not None)
            search, settings = _planned(search, rows, own, grids.entries_for(grid, function, rivals))
            scored = search
            if leaves_one_out and scoring is None and is_regressor(template):
                pooled = pooled_r2(labels[rows], None if data.weight is None else data.weight[rows])
                scored = replace(search, scorers={"score": Scorer(pooled, (), False)})
            is_quick = leaves_one_out and not any(map(callable, scorings.values()))  # a function may read the model
            trials = (left_out_trials if is_quick else Search.run)(scored, settings, splits, n_jobs, progress)
            for _, group in itertools.groupby(trials, lambda trial: trial.candidate):
                candidates.append(_Candidate(name, value, search, settings, list(group)))

    table = _table_of(candidates)
    best = int(table["mean_score"].idxmax())
    search = candidates[best].search
    fitted_steps, svm = _refitted(candidates[best], search.part(rows, rows))
    if is_classifier(svm):
        _warn_of_unpredicted(search, fitted_steps, svm, rows)
    test_scores = {}
    if len(test_rows):
        test, tested = search.part(test_rows, rows), svm
        if test.row_data:  # a copy holds it, so that the returned model does not
            know_values([tested := copy.copy(svm)], fitted_steps.transform(test.X), test.row_data)
        test_scores = search.scores(tested, fitted_steps, test)
    best_score, test_score = float(table["mean_score"][best]), next(iter(test_scores.values()), None)
    model = fitted_steps.before(svm)
    notes = (f"{one.name}: " * bool(one.name) + trial.reuse for one in candidates for trial in one.trials)
    reuse = "\n".join(dict.fromkeys(notes))
    return Tuning(table, candidates[best].params, best_score, test_score, test_rows, model, test_scores, reuse)


class _Candidate(NamedTuple):
    """One line of the table: a formulation, a place in its grid, and the trial on each fold."""

    name: str  # the formulation's, if several are compared
    formulation: Any  # as best_params shows it
    search: Search
    grid: Grid
    trials: list[Trial]

    @property
    def params(self) -> Params:
        """The settings, by the names that the user gave."""
        kernel, other, place = self.trials[0].candidate
        params = ({"formulation": self.formulation} if self.name else {}) | self.grid.kernels[kernel]
        return params | ({} if (C := self.grid.Cs[place]) is None else {"C": C}) | self.grid.others[other].shown


def _has_outlier_labels(svm: BaseSVM, y: Array | None, scorings: Params) -> bool:
    """Whether y marks a one-class model's outliers. Other labels are refused, unless only functions read them."""
    if y is None or not isinstance(svm, OneClassSVM):
        return False
    is_signs = bool(np.isin(y, (-1, 1)).all())
    if not is_signs and not all(map(callable, scorings.values())):
        raise InputError(
            "A one-class model predicts +1 for a normal row and -1 for an outlier, so y must hold those. "
            "Pass np.where(is_outlier, -1, 1)."
        )
    return is_signs


def _with_formulation(search: Search, formulation: Any, rivals: list[Any], is_compared: bool) -> Search:
    """The search for one of the formulations, without the row data and pair data that only its rivals take."""
    row_data = grids.entries_for(search.data.row_data, formulation, rivals)
    if pair_data := grids.entries_for(row_data.pop(PAIR_DATA, {}), formulation, rivals):
        row_data[PAIR_DATA] = pair_data
    estimator = clone(search.estimator)
    if is_compared:
        estimator.set_params(formulation=formulation)
    steps = replace(search.steps, keep_names=formulation is not None)
    return replace(search, data=search.data._replace(row_data=row_data), estimator=estimator, steps=steps)


def _planned(search: Search, rows: Array, own: Params, grid: Params) -> tuple[Search, Grid]:
    """The search, completed by a look at its formulation on the `rows` to tune on; and its candidates."""
    template, steps, X = search.estimator, search.steps, search.data.X
    own, axes = grids.sorted_out(grid, own, template, [*dict(steps.transformers), steps.last_name])
    kernels = grids.kernels_to_try(template, own["kernel"], ["linear", "rbf"])
    pairwise = any(one in ("precomputed", Precomputed()) for one in kernels)
    if pairwise and (steps.scale or len(kernels) > 1 or not (steps.transformers or X.shape[0] == X.shape[1])):
        raise InputError("A precomputed kernel needs a square X, scale=False and no other kernel.")
    search = replace(search, pairwise=pairwise and not steps.transformers)
    training = search.part(rows, rows)
    fitted_steps, features = steps.fitted(training.X, training.y, {})
    first = {axis.parameter: axis.values[0] for axis in axes if not axis.of_steps}
    first_candidate = clone(template).set_params(**first, kernel=kernels[0])
    points, own_kernels = inspect_formulation(first_candidate, fitted_steps, training, features, X.shape[0])
    kernels = grids.kernels_to_try(template, own["kernel"], ["linear"]) if own_kernels else kernels
    candidates = grids.grid_for(template, features, training.y, kernels, own, axes)
    return replace(search, steps=replace(steps, points=points)), candidates


def _refitted(candidate: _Candidate, rows: Rows) -> tuple[Steps, BaseSVM]:
    """The steps and the estimator of one candidate, fitted on these rows."""
    search, grid, place = candidate.search, candidate.grid, candidate.trials[0].candidate
    kernel, setting, C = grid.kernels[place[0]], grid.others[place[1]], grid.Cs[place[2]]
    steps, X = search.steps.fitted(rows.X, rows.y, setting.of_steps)
    svm = search.candidate(kernel | setting.of_estimator | ({} if C is None else {"C": C}), steps)
    fit(svm, X, rows.y, rows.weight, rows.row_data)
    return steps, svm


def _warn_of_unpredicted(search: Search, steps: Steps, svm: BaseSVM, rows: Array) -> None:
    """Warn of each class that the winner predicts for none of its own training rows."""
    never, y = [], np.asarray(search.data.y)[rows]
    for label in svm.classes_.tolist():
        own = rows[y == label]
        parts = (search.part(some, rows) for some in np.split(own, [_FIRST_CHECKED]) if len(some))
        predicted = (svm.predict(steps.transform(part.X), **needed_row_data(svm, part.row_data)) for part in parts)
        never += [] if any(label in labels for labels in predicted) else [label]
    if never:
        warnings.warn(
            f"The best candidate never predicts {', '.join(map(repr, never[:8]))} for a row of that class. Try "
            "balanced class weights, or the scoring balanced_accuracy.",
            SvmoptWarning,
            stacklevel=3,
        )


def _estimator_for(y: Any) -> SVC | SVR:
    if y is None:
        raise InputError("tune needs y. For rows without labels, pass estimator=svmopt.OneClassSVM() and scoring=.")
    values = pd.Series(np.ravel(y)).dropna().infer_objects()
    if values.dtype.kind not in "iuf":
        return SVC()
    # scikit-learn takes no fraction for a class label.
    task = inputs.guessed_task(values.to_numpy(float), most_classes=_MOST_GUESSED_CLASSES, most_fractions=0)
    if task is None and not isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        raise InputError(
            f"y holds {values.nunique()} different whole numbers, which may be classes or a quantity. "
            "Say which: pass estimator=svmopt.SVC() or estimator=svmopt.SVR()."
        )
    return SVR() if task == "regression" else SVC()


def _table_of(candidates: list[_Candidate]) -> pd.DataFrame:
    """A line for each candidate. Warns of any that fell short, and raises if all failed."""
    settings, outcomes, troubles = [], [], []
    for candidate in candidates:
        own, name = candidate.trials, {"formulation": candidate.name} if candidate.name else {}
        worst = max(own, key=lambda trial: (trial.status == "failed", trial.status != "optimal"))
        if worst.problem is not None:
            troubles.append((candidate.params | name, worst.problem))
        settings.append(name | {"kernel": None, "C": np.nan, "gamma": np.nan} | candidate.params | name)
        scores = {key: np.array([trial.scores[key] for trial in own]) for key in own[0].scores}
        first = next(iter(scores.values()))
        line = {"mean_score": first.mean(), "std_score": first.std(), "rank": 0}
        line |= {"status": worst.status, "seconds": sum(trial.seconds for trial in own)}
        for scorer, values in ({"score": first} | scores).items():
            line |= {f"mean_{scorer}": values.mean(), f"std_{scorer}": values.std()}
            line |= {f"split{fold}_{scorer}": value for fold, value in enumerate(values)}
        outcomes.append(line)
    table = pd.concat([pd.DataFrame(settings), pd.DataFrame(outcomes)], axis=1)
    if table["mean_score"].isna().all():
        raise next(
            (problem for _, problem in troubles if isinstance(problem, SvmoptError)),
            InputError("The score is NaN for every candidate. Use larger folds, or another scoring."),
        )
    if troubles:
        warnings.warn(
            f"{len(troubles)} of {len(table)} candidates were not solved to optimality; see the table's "
            f"status column. The first, {troubles[0][0]}: {troubles[0][1]}",
            SvmoptWarning,
            stacklevel=3,
        )
    table["rank"] = table["mean_score"].rank(method="min", ascending=False, na_option="bottom").astype(int)
    return table
