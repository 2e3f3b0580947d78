"""Score a grid of settings on folds, sharing the work between settings with the same kernel."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from svmopt._util.arrays import Array
from svmopt._util.progress import Progress
from svmopt.errors import InputError, SvmoptError
from svmopt.estimators.base import BaseSVM, adopt, cache_decision_values, pose
from svmopt.estimators.gram_store import GramStore
from svmopt.results.result import Result
from svmopt.solving.solve import shortfall
from svmopt.tuning.folds import Fold

Params = dict[str, Any]


class Grid(NamedTuple):
    """The candidates are every combination of one entry from each."""

    kernels: list[Params]  # kernel, and gamma if it has one
    epsilons: list[Params]  # epsilon, or nothing
    Cs: list[float]  # ascending


class Trial(NamedTuple):
    """One candidate on one fold."""

    fold: int
    candidate: tuple[int, int, int]  # its place in each list of the grid
    score: float
    seconds: float
    status: str
    problem: SvmoptError | str | None  # the refusal, or why the status is not optimal


@dataclass(frozen=True, eq=False)
class Search:
    """The data, the estimator and the scorer that every trial shares."""

    X: Any
    y: Array
    weight: Array | None
    estimator: BaseSVM
    scale: bool
    scorer: Any

    def features(self, rows: Array, training: Array) -> Any:
        """These rows of X. For a precomputed kernel, only their columns for the training rows."""
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        if not get_tags(self.estimator).input_tags.pairwise:
            return X
        return X.iloc[:, training] if isinstance(X, pd.DataFrame) else X[:, training]

    def weights(self, rows: Array) -> Params:
        """The sample_weight argument for these rows, if the user gave one."""
        return {} if self.weight is None else {"sample_weight": self.weight[rows]}

    def scaled(self, rows: Array) -> tuple[Any, Any]:
        """A scaler fitted on these rows alone, or None, and the rows as the estimator sees them."""
        X = self.features(rows, rows)
        if not self.scale:
            return None, X
        scaler = StandardScaler(with_mean=not sp.issparse(X))
        if isinstance(X, pd.DataFrame) and self.estimator.formulation is not None:
            scaler.set_output(transform="pandas")  # a formulation may pick features by name
        return scaler, scaler.fit_transform(X)

    def score(self, model: Any, rows: Array, training: Array) -> float:
        """The score on `rows` of a model that was fitted on `training`."""
        try:
            return float(self.scorer(model, self.features(rows, training), self.y[rows], **self.weights(rows)))
        except AttributeError as error:
            if "predict_proba" not in str(error):
                raise
            raise InputError(
                'This scoring needs probabilities, which an SVM does not give. Use one such as "f1_macro".'
            ) from error

    def run(self, grid: Grid, folds: Sequence[Fold], n_jobs: int | None, progress: bool | None) -> list[Trial]:
        """Try every candidate on every fold. The trials are sorted by candidate, then by fold."""
        work = [(number, kernel) for number in range(len(folds)) for kernel in range(len(grid.kernels))]
        total = len(work) * len(grid.epsilons) * len(grid.Cs)
        trials: list[Trial] = []
        if (workers := effective_n_jobs(n_jobs)) == 1:
            batches = _Job(self, grid, folds, work).batches()
        else:
            # Several jobs for each worker even out the load; several kernels for each job share its memory.
            count = min(len(work), 4 * workers)
            jobs = (_Job(self, grid, folds, work[first::count]) for first in range(count))
            # The data travels inside the job. Dask would scatter an argument, and lose it with a worker.
            parallel = Parallel(n_jobs, batch_size=1, return_as="generator_unordered")
            batches = parallel(delayed(job.trials)() for job in jobs)

        with Progress("tuning", shown=progress) as reporter:
            reporter.show(f"0 of {total:,} fits")
            for batch in batches:
                trials += batch
                reporter.show(f"{len(trials):,} of {total:,} fits")
        return sorted(trials, key=lambda trial: (trial.candidate, trial.fold))


def with_scaler(scaler: Any, estimator: Any) -> Any:
    """A Pipeline of the two, or the estimator alone if there is no scaler."""
    return estimator if scaler is None else make_pipeline(scaler, estimator)


@dataclass(frozen=True, eq=False)
class _Job:
    """A share of the search that one worker runs, with one store for its Gram matrices."""

    search: Search
    grid: Grid
    folds: Sequence[Fold]
    work: list[tuple[int, int]]  # the numbers of a fold and a kernel

    def trials(self) -> list[Trial]:
        return [trial for batch in self.batches() for trial in batch]

    def batches(self) -> Iterator[list[Trial]]:
        with GramStore() as store:
            for fold, kernel in self.work:
                for epsilon in range(len(self.grid.epsilons)):
                    yield list(self._along_C(fold, kernel, epsilon, store))

    def _along_C(self, fold: int, kernel: int, epsilon: int, store: GramStore) -> Iterator[Trial]:
        search, grid = self.search, self.grid
        training, validation = self.folds[fold]
        scaler, X = search.scaled(training)
        posed = clone(search.estimator).set_params(**grid.kernels[kernel], **grid.epsilons[epsilon], C=grid.Cs[0])
        problems = pose(posed, X, search.y[training], search.weights(training).get("sample_weight"))
        seconds = np.zeros(len(grid.Cs))
        outcomes: list[list[Result | SvmoptError]] = [[] for _ in grid.Cs]
        for binary in problems:
            clock = time.monotonic()
            for place, outcome in enumerate(binary.path(grid.Cs, store)):
                outcomes[place].append(outcome)
                seconds[place] += time.monotonic() - clock
                clock = time.monotonic()
        solved = {}
        for place, results in enumerate(outcomes):
            if errors := [error.with_traceback(None) for error in results if isinstance(error, SvmoptError)]:
                yield Trial(fold, (kernel, epsilon, place), math.nan, seconds[place], "failed", errors[0])
            else:
                solved[place] = copy.copy(posed)
                solved[place].C = grid.Cs[place]
                adopt(solved[place], [result for result in results if isinstance(result, Result)])
        unseen = search.features(validation, training)
        cache_decision_values(list(solved.values()), unseen if scaler is None else scaler.transform(unseen))
        for place, fitted in solved.items():
            score = search.score(with_scaler(scaler, fitted), validation, training)
            worst = max(fitted.results_, key=lambda result: result.status != "optimal")
            problem = None if worst.status == "optimal" else shortfall(worst, fitted.tol)
            yield Trial(fold, (kernel, epsilon, place), score, seconds[place], worst.status, problem)
