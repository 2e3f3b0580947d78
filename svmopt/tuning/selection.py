"""svmopt.tune and svmopt.path_over_C: choose settings by cross-validation, and solve along C."""

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.utils.multiclass import check_classification_targets

from svmopt import _legacy
from svmopt._util import inputs
from svmopt._util.arrays import Array
from svmopt._util.pickling import CopiedByAttribute, State, fields_of, read_state, versioned
from svmopt.errors import InputError, SvmoptError, SvmoptWarning
from svmopt.estimators.gram_store import GramStore
from svmopt.estimators.labels import as_input_errors, plain_labels
from svmopt.estimators.saving import save_estimator
from svmopt.estimators.svm import SVC, SVR
from svmopt.estimators.training import Problem, takes
from svmopt.kernels import KernelLike, Precomputed, as_kernel
from svmopt.results.result import Result
from svmopt.solving.solve import shortfall
from svmopt.symbolic.kernelization import Formulation
from svmopt.tuning import folds, grids
from svmopt.tuning.search import Grid, Params, Search, Trial, with_scaler

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GUESSED_CLASSES = 30  # more distinct whole numbers than this may as well be a quantity


def path_over_C(
    X: Any,
    y: Any,
    Cs: Iterable[float],
    *,
    kernel: KernelLike = "linear",
    epsilon: float | None = None,
    formulation: Formulation | None = None,
    sample_weight: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> dict[float, Result]:
    """The certified result at each C, in ascending order. The solves share K, and each starts from the last.

    Parameters
    ----------
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        The labels, or the targets.
    Cs : iterable of float
        The values of C, each above 0. Infinity gives the hard margin.
    kernel : str, Kernel or callable, default="linear"
        As in `svmopt.kernels`.
    epsilon : float, optional
        The half-width of the tube. If given, the model is epsilon-SVR instead of the soft margin.
    formulation : callable, optional
        A function from X, y and C to another model.
    sample_weight : array-like of shape (n_samples,), optional
        Multiplies C row by row.
    solver, tol, time_limit
        As in `svmopt.solve`, for each C.

    Returns
    -------
    dict of float to Result

    Raises
    ------
    SvmoptError
        The first error that a solve raises, such as InputError or NotSeparableError.
    """
    arguments = {"sample_weight": sample_weight, "epsilon": epsilon}
    problem = Problem(X, y, epsilon is not None, formulation, as_kernel(kernel), arguments, solver, tol, time_limit)
    ascending, results = grids.ascending_Cs(Cs), {}
    with GramStore() as store:
        for C, outcome in zip(ascending, problem.path(ascending, store), strict=True):
            if isinstance(outcome, SvmoptError):
                raise outcome
            if outcome.status != "optimal":
                warnings.warn(f"At C={C:g}: {shortfall(outcome, tol)}", SvmoptWarning, stacklevel=2)
            results[C] = outcome
    return results


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(CopiedByAttribute):
    """What `svmopt.tune` returns: every candidate's score, and the best one, fitted.

    Attributes
    ----------
    table : DataFrame
        One line per candidate: its settings, mean_score, std_score, rank, status and seconds.
    best_params : dict
        The settings of the best candidate.
    best_score : float
        Its mean score over the folds.
    test_score : float or None
        Its score on the test rows. None if no rows were held out.
    test_rows : ndarray of shape (n_test_rows,)
        The numbers of the held-out rows.
    model : SVC, SVR or Pipeline
        The best candidate, after its scaler if there is one, fitted on every row but the test rows.
    """

    __module__ = "svmopt"  # the path that pickles name

    table: pd.DataFrame
    best_params: Params
    best_score: float
    test_score: float | None
    test_rows: Array
    model: Any

    def heatmap(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the mean score over C and gamma, at the best kernel that has a gamma and its best epsilon.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from svmopt.display.heatmap import draw

        return draw(self.table, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model with its scaling. `svmopt.load` reads it back.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Raises
        ------
        InputError
            If the labels are not text, numbers or booleans.
        """
        save_estimator(self.model, path)

    def __getstate__(self) -> State:
        # A pickled DataFrame would tie the file to one version of pandas.
        return versioned(fields_of(self) | {"table": self.table.to_dict("split")})

    def __setstate__(self, state: State) -> None:
        state = read_state(state, _legacy.tuning_state)
        vars(self).update(state, table=pd.DataFrame(**state["table"]))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.best_params.items())
        lines = [
            f"best        {settings}",
            f"cv score    {self.best_score:.4g}, the best of {len(self.table)} candidates",
        ]
        if self.test_score is not None:
            lines.append(f"test score  {self.test_score:.4g} on {len(self.test_rows):,} held-out rows")
        return "\n".join(lines)


def tune(
    X: Any,
    y: Any,
    estimator: SVC | SVR | None = None,
    *,
    kernel: Any = None,
    C: Any = None,
    gamma: Any = None,
    epsilon: Any = None,
    scale: bool = True,
    cv: Any = 5,
    scoring: Any = None,
    test_size: float = 0.2,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Tuning:
    """Choose the kernel, C, gamma and epsilon by cross-validation, refit, and score once on held-out rows.

    Parameters
    ----------
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        The rows, including those to hold out.
    y : array-like of shape (n_samples,)
        The labels, or the targets.
    estimator : SVC or SVR, optional
        Carries every other setting. By default SVR if y has fractions, else SVC.
    kernel, C, gamma, epsilon : a value or a list, optional
        The candidates. By default linear and rbf, and powers of ten that suit the data.
    scale : bool, default=True
        Standardise the features, on each fold's training rows alone.
    cv : int, splitter or iterable of (train, validation), default=5
        As in scikit-learn, except that a number of folds shuffles the rows.
    scoring : str or callable, optional
        One scikit-learn scorer. By default accuracy, or R^2.
    test_size : float or int, default=0.2
        The share, or number, of rows to hold out; 0 for none.
    groups : array-like of shape (n_samples,), optional
        Rows of one group stay on one side of every split.
    sample_weight : array-like of shape (n_samples,), optional
        Weights each row in fitting and in scoring.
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
    table = inputs.checked_table(X)
    weight = inputs.checked_weights(sample_weight, table.shape[0])
    template = _estimator_for(y) if estimator is None else estimator
    if not isinstance(template, SVC | SVR):
        raise InputError(f"estimator must be an svmopt.SVC() or svmopt.SVR(), not {estimator!r}.")
    if classification := isinstance(template, SVC):
        y = plain_labels(y, weight)
        with as_input_errors():
            check_classification_targets(y)
    else:
        y = inputs.checked_numbers(y, len(weight), "y")
    if groups is not None and (groups := np.asarray(groups)).shape != y.shape:
        raise InputError(f"groups must have one value for each of the {len(y)} rows, not shape {groups.shape}.")
    if isinstance(scoring, list | tuple | set | dict):
        raise InputError("scoring must be one scorer, since it picks the best candidate.")
    kernels = grids.kernels_to_try(template, kernel)
    if Precomputed() in map(as_kernel, kernels) and (scale or len(kernels) > 1 or len(y) != table.shape[1]):
        raise InputError("A precomputed kernel needs a square X, scale=False and no other kernel.")

    with as_input_errors():
        data = X if isinstance(X, pd.DataFrame) else table
        given_weight = None if sample_weight is None else weight
        scorer = check_scoring(template, scoring)
        search = Search(data, y, given_weight, clone(template).set_params(kernel=kernels[0]), scale, scorer)
        rows, test_rows = folds.held_out(y, groups, classification, cv, test_size, random_state)
        own_groups = None if groups is None else groups[rows]
        splits = folds.folds(search.features(rows, rows), y[rows], own_groups, classification, cv, random_state)
        scaler, features = search.scaled(rows)
        grid = grids.grid_for(template, inputs.checked_table(features), y[rows], kernels, C, gamma, epsilon)
        trials = search.run(grid, [(rows[train], rows[valid]) for train, valid in splits], n_jobs, progress)

    candidates, summary = _summarised(grid, trials, takes(template.formulation, "C"))
    best = int(summary["mean_score"].idxmax())
    fitted = clone(template).set_params(**candidates[best]).fit(features, y[rows], **search.weights(rows))
    model = with_scaler(scaler, fitted)
    test_score = search.score(model, test_rows, rows) if len(test_rows) else None
    return Tuning(summary, candidates[best], float(summary["mean_score"][best]), test_score, test_rows, model)


def _estimator_for(y: Any) -> SVC | SVR:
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


def _summarised(grid: Grid, trials: list[Trial], has_C: bool) -> tuple[list[Params], pd.DataFrame]:
    """The candidates' settings and their table. Warns of any that fell short, and raises if all failed."""
    groups = [list(own) for _, own in itertools.groupby(trials, lambda trial: trial.candidate)]
    candidates, lines, troubles = [], [], []
    for own in groups:
        kernel, epsilon, place = own[0].candidate
        params = grid.kernels[kernel] | ({"C": grid.Cs[place]} if has_C else {}) | grid.epsilons[epsilon]
        worst = max(own, key=lambda trial: (trial.status == "failed", trial.status != "optimal"))
        if worst.problem is not None:
            troubles.append((params, worst.problem))
        scores = np.array([trial.score for trial in own])
        candidates.append(params)
        lines.append(
            {"kernel": None, "C": np.nan, "gamma": np.nan, **params}
            | {"mean_score": scores.mean(), "std_score": scores.std(), "rank": 0}
            | {"status": worst.status, "seconds": sum(trial.seconds for trial in own)}
        )
    table = pd.DataFrame(lines)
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
    return candidates, table
