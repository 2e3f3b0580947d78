"""The steps of a fit, which tuning takes one by one: `pose`, solve, `adopt` and `calibrate`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from svmopt._util import checks, inputs
from svmopt._util.arrays import Array, Table
from svmopt._util.memory import refusing_when_full
from svmopt.errors import InputError, SvmoptError, SvmoptWarning, TooLargeError
from svmopt.estimators.arguments import (
    Arguments,
    bound_arguments,
    bound_per_row,
    checked_row_data,
    per_row_error,
    shape_of,
)
from svmopt.estimators.attributes import FittedSVM
from svmopt.estimators.family import Family, GramStore, Problem
from svmopt.estimators.inputs import as_input_errors, gram_between, holds_objects, plain_labels, quickest_form
from svmopt.estimators.members import Certified, FamilySolver, Solved, joint_predictor
from svmopt.kernels import Linear, Precomputed
from svmopt.kernels.arguments import resolved_kernel
from svmopt.results.decision import multiclass
from svmopt.results.decision.predictor import Predictor
from svmopt.results.result import Result, constant_warning, fit_of
from svmopt.solving.solve import shortfall

MOST_FEATURES = 100_000_000  # w is stored dense, and takes 800 MB at this size
_ESTIMATORS = {"classification": "SVC", "regression": "SVR", "one_class": "OneClassSVM"}


class _StoppedEarly(SvmoptWarning, ConvergenceWarning):  # type: ignore[misc]
    """max_iter was reached. Filters written for svmopt and for scikit-learn both catch it."""


@refusing_when_full()
def fit(svm: FittedSVM, X: Any, y: Any, sample_weight: Any, row_data: Arguments) -> None:
    """Take all the steps, and warn of any answer that is not optimal or that is a constant function."""
    solver = FamilySolver(pose(svm, X, y, sample_weight, row_data), [penalty_of(svm)])
    results, svm._reuse = _solve_all(solver, getattr(svm, "n_jobs", None))
    adopt(svm, results)
    if short := [result for result in results if isinstance(result, Result) and result.status != "optimal"]:
        count = f"{len(short)} of {len(results)} binary problems fell short. " if len(results) > 1 else ""
        if 0 <= svm.max_iter <= np.max(svm.n_iter_):
            stop = f"Solver terminated early (max_iter={svm.max_iter}). Raise max_iter, or scale the data."
            warnings.warn(count + stop, _StoppedEarly, stacklevel=4)
        else:
            warnings.warn(count + shortfall(short[0], svm.tol), SvmoptWarning, stacklevel=4)
    if constant := [text for one in results if isinstance(one, Result) and (text := constant_warning(one))]:
        count = f"In {len(constant)} of {len(results)} binary problems: " if len(results) > 1 else ""
        warnings.warn(count + constant[0], SvmoptWarning, stacklevel=4)
    calibrate(svm, X, sample_weight, row_data)


def pose(svm: FittedSVM, X: Any, y: Any, sample_weight: Any, row_data: Mapping[str, Any]) -> Family:
    """Check the input, set every fitted attribute that needs no solve, and return the problems to solve."""
    for name in ("_solved", "_objects", "_scored"):  # a fit that fails must not leave half of the last one
        svm.__dict__.pop(name, None)
    settings = _solve_settings(svm)
    if holds_objects(svm.kernel, X):
        svm._objects, X = X, gram_between(svm.kernel, X, X)
    X, y = _checked(svm, X, y)
    with as_input_errors():
        weight = svm._final_weights(y, inputs.checked_weights(sample_weight, len(y)))
    row_data, formulation = checked_row_data(row_data, len(y)), svm._formulation()
    if row_data and svm.formulation is None:
        raise InputError(f"fit got {min(row_data)}, which is row data for a formulation, but there is no formulation.")
    svm.shape_fit_, svm._X, svm._y, svm._row_data_names = X.shape, X, y, tuple(row_data)
    row_data |= svm._own_row_data(y)
    if svm.formulation is None and isinstance(svm.kernel, str):
        X = quickest_form(X)
    kernel = _kernel(svm, X)
    if isinstance(kernel, Linear) and X.shape[1] > MOST_FEATURES:
        raise TooLargeError(
            f"A linear model has a weight for each of X's {X.shape[1]:,} columns ({8e-9 * X.shape[1]:.1f} GB), and the "
            f"limit is {MOST_FEATURES:,}. Drop the empty columns."
        )
    precomputed = isinstance(kernel, Precomputed)
    if precomputed and X.shape[0] != X.shape[1]:
        raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")
    # A bound table of X's own shape may be further points, which belong to no row.
    bound = bound_arguments(formulation)
    tied = [name for name in bound_per_row(formulation, len(y)) if shape_of(bound[name]) != X.shape]
    kept = np.arange(len(y)) if tied else np.flatnonzero(weight)
    arguments = {name: svm._argument(name) for name in svm._passed if name not in ("kernel", "C")}
    whole = Problem(X, y, svm._task, formulation, kernel, arguments, settings, default_kernel=svm._kernel_is_unset)
    columns = getattr(svm, "feature_names_in_", None)
    family = Family(whole, weight, row_data, kept, getattr(svm, "classes_", y[:0]), "single", columns)
    svm.scheme_ = svm._scheme(family)
    if tied and svm.scheme_ == "ovo":
        raise per_row_error(formulation, tied[0], "pairs of classes", f"fit(X, y, {tied[0]}=...)")
    family = replace(family, scheme=svm.scheme_)
    svm._rows = [rows for rows, _ in family.parts]
    return family


def penalty_of(svm: FittedSVM) -> float | None:
    """The C to pass to the formulation, or None for none."""
    return svm._argument("C")


def _solve_all(solver: FamilySolver, n_jobs: int | None) -> tuple[list[Solved], str]:
    """Each member's answer, and what the members shared. Raises the first refusal."""
    family = solver.family
    workers = effective_n_jobs(n_jobs) if len(family) > 1 else 1
    if workers == 1:
        return _solve_some(solver, range(len(family)))
    shares = np.array_split(np.arange(len(family)), min(len(family), 4 * workers))  # several each, to even the load
    parts = Parallel(n_jobs)(delayed(_solve_some)(solver, share.tolist()) for share in shares)
    # Each worker returns its own copy of the family.
    solved = [replace(one, family=family) if isinstance(one, Certified) else one for part, _ in parts for one in part]
    return solved, parts[0][1]


def _solve_some(solver: FamilySolver, members: Sequence[int]) -> tuple[list[Solved], str]:
    solved = []
    with GramStore() as store:
        for ((outcome, _),) in solver.outcomes(members, store):
            if isinstance(outcome, SvmoptError):
                raise outcome
            solved.append(outcome)
    return solved, solver.explanation


def _solve_settings(svm: FittedSVM) -> dict[str, Any]:
    """Check the parameters that no formulation checks, and return those that `solve` takes."""
    if hasattr(svm, "C"):
        checks.positive("C", svm.C, infinite=True)
    if hasattr(svm, "epsilon"):
        checks.non_negative("epsilon", svm.epsilon)
    checks.positive("cache_size", svm.cache_size)
    checks.choice("shrinking", svm.shrinking, (True, False))
    settings = {"solver": svm.solver, "tol": svm.tol, "time_limit": svm.time_limit, "log": bool(svm.verbose)}
    if not svm._is_unset("cache_size"):
        settings["cache_size"] = svm.cache_size
    if svm.max_iter != -1:
        settings |= {"max_iter": checks.count("max_iter", svm.max_iter), "counts_passes": svm._counts_passes}
    return settings


def _checked(svm: FittedSVM, X: Any, y: Any) -> tuple[Table, Array]:
    """X and y as arrays. For one class, y is all ones."""
    if isinstance(X := inputs.as_pandas(X), pd.DataFrame):
        inputs.checked_table(X)  # unlike scikit-learn's errors, its errors name the column
    if svm._task == "classification" and isinstance(y, list | tuple | pd.Series):
        y = plain_labels(y, np.ones(len(y)))
    with as_input_errors():
        if svm._task == "one_class":
            X = validate_data(svm, X, accept_sparse="csr", dtype=[np.float64, np.float32])
            y = np.ones(X.shape[0])
        else:
            X, y = validate_data(svm, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
    table = inputs.checked_table(X)
    # The builder judges a Gram matrix at the precision that it came in.
    return (table.astype(np.float32) if svm._takes_gram and X.dtype == np.float32 else table), y


def _kernel(svm: FittedSVM, X: Table) -> Any:
    chosen = svm._chosen_kernel
    if isinstance(chosen, Mapping):
        return {name: resolved_kernel(one, svm.gamma, svm.degree, svm.coef0, X) for name, one in chosen.items()}
    kernel = resolved_kernel(chosen, svm.gamma, svm.degree, svm.coef0, X)
    return kernel if svm._objects is None else Precomputed()


def _joint(svm: FittedSVM, solved: list[Solved], rows: list[Array], as_columns: bool) -> Predictor:
    """The decision functions on LIBSVM's scale, as a column each or, for one alone, as it is."""
    factors = np.array([svm._factor(one) for one in solved])
    together = [one for one in solved if isinstance(one, Certified)]
    if len(together) == len(solved):
        return joint_predictor(together, factors, as_columns)
    predictors = []
    for one, factor in zip(solved, factors.tolist(), strict=True):
        predictor = joint_predictor([one], np.ones(1), False) if isinstance(one, Certified) else fit_of(one).predictor
        predictors.append(predictor if factor == 1 else predictor.scaled(factor))
    return multiclass.merged(predictors, rows) if as_columns else multiclass.single(predictors[0], rows[0])


def adopt(svm: FittedSVM, solved: list[Solved]) -> None:
    """Finish a fit with the answer of each member of the family that `pose` returned."""
    predictor = _joint(svm, solved, svm._rows, as_columns=svm.scheme_ != "single")
    if (task := predictor.task.replace("multiclass", "classification")) != svm._task:
        raise InputError(
            f"The formulation is for {task.replace('_', ' ')}, which {type(svm).__name__} does not do. "
            f"Use {_ESTIMATORS[task]}."
        )
    names = getattr(svm, "feature_names_in_", None)
    svm._predictor = replace(
        predictor,
        labels=getattr(svm, "classes_", None),
        feature_names=None if names is None else tuple(names),
        n_features=svm.n_features_in_,
    )
    svm._solved = solved


def know_values(path: list[FittedSVM], X: Any, row_data: Arguments) -> None:
    """Have fits along C remember their decision values on X, since a scorer would not pass its row data.

    Kernel expansions are evaluated together in one pass over the kernel, as they share most support vectors.
    """
    if not path or path[0]._objects is not None:
        return
    table, first = inputs.checked_table(X), path[0]._predictor
    if (
        len(path) > 1
        and first.kernel is not None
        and not path[0]._takes_gram
        and (first.outputs is None or path[0].scheme_ != "single")
    ):
        solved = [one for svm in path for one in svm._solved]
        together = _joint(path[0], solved, [], as_columns=True).decision_function(table)
        values = [own[:, 0] if path[0].scheme_ == "single" else own for own in np.hsplit(together, len(path))]
    else:
        values = [svm._values(X, row_data) for svm in path]
    for svm, own in zip(path, values, strict=True):
        svm._scored = (table, own, row_data)


def calibrate(svm: FittedSVM, X: Any, sample_weight: Any, row_data: Arguments) -> None:
    """The last step of a fit: that of the probabilities, if they were asked for."""
    svm._after_fit(X, sample_weight, row_data)
