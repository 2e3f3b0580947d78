"""Read the SVM out of a solution: the same quantities from a primal, a representer form or a dual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import Array, frozen, largest, ratio
from svmopt.compiler.columns import Variable
from svmopt.compiler.compiled import Compiled
from svmopt.modelling.dataset import Dataset
from svmopt.program.program import Solution
from svmopt.proof.certificate import NOISE, term_sizes
from svmopt.results.intercept import Interval, centred_column, centred_multiplier
from svmopt.results.parts import (
    balance_row,
    dual_columns,
    kernel_scale,
    sample_rows,
    score_coefficients,
    unnamed_intercept,
    weight_variable,
)
from svmopt.results.prediction import Predictor


class Samples(NamedTuple):
    """One entry per row of X."""

    dual_coef: Array
    supports: Array
    slacks: Array
    on_margin: Array
    capped: Array  # whether the multiplier is at its upper bound


@dataclass(frozen=True, eq=False)
class Fit:
    """The SVM that a solution describes. Its field names are also keys of a pickled Result.

    `strictly_convex_dual` is True if the slacks are squared, which makes the multipliers unique, and False if
    that depends on the data. It is None if a constraint other than a margin has a nonzero multiplier.
    """

    dataset: Dataset
    predictor: Predictor
    b_interval: Interval | None
    rows: Samples | None  # None if no constraint is indexed by I
    scale: float  # the objective is `scale` times one that starts with 1/2 w.w
    norm: float  # |w|
    w_unique: bool
    strictly_convex_dual: bool | None

    @cached_property
    def scores(self) -> Array:
        """The decision function at the training rows."""
        return frozen(self.predictor.scores(self.dataset.X))


def centred(compiled: Compiled, solution: Solution) -> tuple[Solution, Interval | None]:
    """The solution with b in the middle of its optimal interval, and that interval."""
    if compiled.program.integer.any() and not solution.exact_support:
        return solution, None
    if (dual := dual_columns(compiled)) is not None:
        if (balance := balance_row(compiled, dual[0], dual[2])) is None:
            return solution, None
        solution, interval = centred_multiplier(compiled.program, solution, balance[0])
        factor = -balance[1] / kernel_scale(compiled, dual[0], dual[1], dual[2])
    else:
        b, factor = compiled.conventional("b")
        if b is None or b.shape or compiled.dataset is None:
            return solution, None
        solution, interval = centred_column(compiled.program, solution, b.start)
    low, high = sorted(factor * end + 0.0 for end in interval)
    return solution, (low, high)


def read_fit(compiled: Compiled, solution: Solution, interval: Interval | None) -> Fit | None:
    """The SVM in a solution, or None if the model does not use the conventional names."""
    if (dual := dual_columns(compiled)) is not None:
        return _from_dual(compiled, solution, interval, *dual)
    weights = weight_variable(compiled)
    return None if weights is None else _from_primal(compiled, solution, interval, weights)


def _from_dual(
    compiled: Compiled, solution: Solution, interval: Interval | None, columns: Array, samples: Array, signs: Array
) -> Fit:
    program, dataset, term = compiled.program, compiled.dataset, compiled.kernel
    assert dataset is not None
    count, alpha = len(dataset.y), solution.x[columns]
    scale = kernel_scale(compiled, columns, samples, signs)
    dual_coef = np.bincount(samples, signs * alpha, count)
    balance = balance_row(compiled, columns, signs)
    b = 0.0 if balance is None else -balance[1] * solution.y[balance[0]] / scale
    ridge = program.curvature[columns] if term is not None else np.zeros(len(columns))
    excess = (program.reduced_costs(solution)[columns] - ridge * alpha) / scale
    noise = NOISE * term_sizes(program, solution)[1][columns] / scale
    distance_to_cap = np.where(ridge > 0, 0, np.minimum(ratio(program.upper[columns] - alpha, alpha), 1))
    w = None
    if dataset.gram is None or dataset.gram.is_linear:
        w = dataset.X.T @ dual_coef
        if term is not None and compiled.features is not None:
            # The rows that define the features have w as their multiplier, and that is the w certified.
            links = next(b.rows for b in compiled.row_blocks if b.component is None and b.name == "features")
            w = solution.y[links] / (term.weight * term.P[:, columns[:1]].sum() * signs[0])
    rows = _per_sample(solution, dual_coef, samples, excess, noise, distance_to_cap)
    extra = program.rows - (0 if compiled.features is None else len(compiled.features)) > 2
    return _fit(dataset, w, dual_coef, b, interval, rows, scale, True, None if extra else bool(ridge.all()))


def _from_primal(compiled: Compiled, solution: Solution, interval: Interval | None, weights: Variable) -> Fit:
    program, dataset, x = compiled.program, compiled.dataset, solution.x
    assert dataset is not None
    count, explicit = len(dataset.y), weights is compiled.conventional("w")[0]
    intercept, sign = compiled.conventional("b")
    b = 0.0 if intercept is None else sign * x[intercept.columns].reshape(intercept.shape)
    values = compiled.model_values(solution)[weights.columns].reshape(weights.shape)
    if explicit:
        scale, w = largest(program.curvature[weights.columns]) or 1.0, compiled.conventional("w")[1] * values
    else:
        scale, w = kernel_scale(compiled, weights.columns[:count], np.arange(count), np.ones(count)), None
        if dataset.gram is not None and dataset.gram.is_linear:
            w = (dataset.X.T @ values.T).T if compiled.features is None else x[compiled.features]
    curved = (~program.is_linear | (program.lower == program.upper))[weights.columns].all()
    w_unique = bool(curved and not program.integer.any())
    rows, samples = sample_rows(compiled)
    if not len(rows):
        return _fit(dataset, w, values.T, b, interval, None, scale, w_unique, None)

    slopes = score_coefficients(compiled, weights, explicit, rows, samples)
    if intercept is None and slopes.shape[1] == 1:
        b = unnamed_intercept(compiled, x, rows, slopes[:, 0])
    dual_coef = np.column_stack([np.bincount(samples, s * solution.y[rows] / scale, count) for s in slopes.T])
    dual_coef = dual_coef if len(weights.shape) == 2 else dual_coef[:, 0]
    if not explicit and w is None and not _same_function(dataset, values.T, dual_coef):
        dual_coef = values.T
    steepness = np.abs(slopes).max(axis=1)
    scored = (steepness > 0) | ~np.isin(samples, samples[steepness > 0])
    rows, samples, steepness = rows[scored], samples[scored], np.where(steepness > 0, steepness, 1)[scored]

    own = np.zeros(program.size, dtype=bool)  # the columns that belong to one sample: its slacks
    for variable in compiled.variables:
        own[variable.columns] = variable.per_sample and variable is not weights
    activity = program.activity(np.where(own, 0, x))[rows]
    excess = np.minimum(activity - program.row_lower[rows], program.row_upper[rows] - activity) / steepness
    row_sizes, column_sizes = term_sizes(program, solution)
    # A slack whose reduced cost is 0 has its row's multiplier at the cap.
    slack, distance_to_cap = program.A.listed, np.ones(program.rows)
    keep = (own & (program.lower < program.upper))[slack.col]
    distance_to_cap[slack.row[keep]] = np.abs(ratio(program.reduced_costs(solution), column_sizes))[slack.col[keep]]
    read = _per_sample(solution, dual_coef, samples, excess, NOISE * row_sizes[rows] / steepness, distance_to_cap[rows])
    others = np.ones(program.rows, dtype=bool)
    others[rows] = False
    at_bounds = ((x == program.lower) | (x == program.upper))[weights.columns].any() and explicit
    others_bind = solution.y[others].any() or at_bounds or program.cones or not w_unique
    squared = bool(keep.any() and program.curvature[slack.col[keep]].all())
    return _fit(dataset, w, dual_coef, b, interval, read, scale, w_unique, None if others_bind else squared)


def _same_function(dataset: Dataset, first: Array, second: Array) -> bool:
    assert dataset.gram is not None
    if np.array_equal(first, second):
        return True
    scores = dataset.gram @ first
    return largest(scores - dataset.gram @ second) <= 1e-9 * largest(scores)


def _per_sample(
    solution: Solution, dual_coef: Array, samples: Array, excess: Array, noise: Array, distance_to_cap: Array
) -> Samples:
    """`excess` is how far a row clears its margin, and `distance_to_cap` how far its multiplier is below its cap.

    At an exact solution one of each complementary pair is 0. Otherwise the smaller one is taken to be.
    """
    count = len(dual_coef)
    slacks, clearance = np.zeros(count), np.full(count, np.inf)
    np.maximum.at(
        slacks, samples, np.where(-excess > np.maximum(noise, distance_to_cap * largest(excess) * 1e-3), -excess, 0)
    )
    np.minimum.at(clearance, samples, excess - noise)
    size = np.abs(dual_coef).reshape(count, -1).max(axis=1)
    supports = size > 0
    if not solution.exact_support:
        supports = size > np.maximum(largest(size) * ratio(clearance, largest(excess)), 0)
    capped = np.bincount(samples, distance_to_cap <= 1e-12, count) > 0
    return Samples(
        *map(frozen, (dual_coef + 0.0, supports, slacks, (slacks == 0) & (supports | (clearance <= 0)), capped))
    )


def _fit(
    dataset: Dataset, w: Array | None, coefficients: Array, b: Any, interval: Interval | None, rows: Samples | None,
    scale: float, w_unique: bool, strictly_convex_dual: bool | None,
) -> Fit:  # fmt: skip
    b = frozen(np.array(b)) if np.ndim(b) else float(b) + 0.0
    basics = (dataset.task, dataset.labels, dataset.feature_names, dataset.n_features, dataset.phi, b)
    if w is not None:
        predictor, square = Predictor(*basics, w=frozen(np.array(w))), float(np.sum(w**2))
    else:
        gram = dataset.gram
        assert gram is not None
        support = np.flatnonzero(coefficients.reshape(gram.size, -1).any(axis=1))
        vectors = support if gram.is_precomputed else gram.X[support]
        frozen(vectors)
        predictor = Predictor(*basics, None, gram.kernel, vectors, frozen(coefficients[support]))
        square = float(np.sum(coefficients * (gram @ coefficients)))
    return Fit(dataset, predictor, interval, rows, scale, np.sqrt(max(square, 0.0)), w_unique, strictly_convex_dual)
