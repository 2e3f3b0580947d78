"""Read the SVM out of a solution: the same quantities from a primal, a representer form or a dual.

Only the variables' names are conventional. A row's part in the model is read from its coefficients, so it
does not matter how a constraint is named or spelled.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt.arrays import Array, dense, frozen, largest, ratio, row_dots
from svmopt.compiler.columns import Variable
from svmopt.compiler.compiled import Compiled
from svmopt.compiler.program import Solution
from svmopt.modelling.data import Dataset
from svmopt.results.certificate import NOISE, term_sizes
from svmopt.results.intercept import Interval, centred_column, centred_multiplier
from svmopt.results.predictor import Predictor


class Rows(NamedTuple):
    """One entry per row of X."""

    dual_coef: Array
    supports: Array
    slacks: Array
    on_margin: Array
    capped: Array  # whether the multiplier is at its upper bound


@dataclass(frozen=True, eq=False)
class Fit:
    dataset: Dataset
    predictor: Predictor
    b_interval: Interval | None
    rows: Rows | None  # None if no constraint is indexed by I
    scale: float  # the objective is `scale` times one that starts with 1/2 w.w
    norm: float
    w_unique: bool
    # Whether only the margins bind w, so that the data decides if the multipliers are unique;
    # True if the slacks are squared, which makes them so; None if other constraints share the load.
    strictly_convex_dual: bool | None


def _balance_row(compiled: Compiled, columns: Array, signs: Array) -> tuple[int, float] | None:
    """The equality that says the dual coefficients add up to a constant, and its factor."""
    program = compiled.program
    for block in compiled.row_blocks:
        for row in block.rows if block.component is not None and len(block.rows) <= 2 else ():
            factors = dense(program.A.rows(np.array([row])).take(columns))[0] * signs
            if (
                program.row_lower[row] == program.row_upper[row]
                and factors[0]
                and (factors == factors[0]).all()
            ):
                return int(row), float(factors[0])
    return None


def _dual_columns(compiled: Compiled) -> tuple[Array, Array, Array] | None:
    """For a dual: its multipliers' columns, their rows of X, and their signs in dual_coef."""
    dataset = compiled.dataset
    alpha, starred = compiled.conventional("alpha")[0], compiled.conventional("alpha_star")[0]
    if dataset is None or alpha is None or alpha.shape != dataset.y.shape or _weights(compiled) is not None:
        return None
    rows = np.arange(len(dataset.y))
    if dataset.task != "regression":
        return alpha.columns, rows, dataset.y
    if starred is None:
        return alpha.columns, rows, np.ones(len(rows))
    return np.r_[alpha.columns, starred.columns], np.r_[rows, rows], np.repeat([1.0, -1.0], len(rows))


def _weights(compiled: Compiled) -> Variable | None:
    """w, or else a representer's coefficients."""
    if compiled.dataset is None:
        return None
    (rows, features), w, a = (
        compiled.dataset.X.shape,
        compiled.conventional("w")[0],
        compiled.conventional("a")[0],
    )
    if w is not None and w.shape[-1:] == (features,):
        return w
    return a if a is not None and a.shape[-1:] == (rows,) and compiled.dataset.gram is not None else None


def centred(compiled: Compiled, solution: Solution) -> tuple[Solution, Interval | None]:
    """The solution with b in the middle of its optimal interval, and that interval."""
    if compiled.program.integer.any() and not solution.exact_support:
        return solution, None
    if (dual := _dual_columns(compiled)) is not None:
        if (balance := _balance_row(compiled, dual[0], dual[2])) is None:
            return solution, None
        solution, interval = centred_multiplier(compiled.program, solution, balance[0])
        factor = -balance[1] / _kernel_scale(compiled, dual[0], dual[1], dual[2])
    else:
        b, factor = compiled.conventional("b")
        if b is None or b.shape or compiled.dataset is None:
            return solution, None
        solution, interval = centred_column(compiled.program, solution, b.start)
    low, high = sorted(factor * end + 0.0 for end in interval)
    return solution, (low, high)


def _kernel_scale(compiled: Compiled, columns: Array, rows: Array, signs: Array) -> float:
    """q in the objective's q/2 v'Kv."""
    dataset, term = compiled.dataset, compiled.kernel
    assert dataset is not None
    if term is not None and term.P[:, columns].nnz:
        return term.weight * largest(term.P[:, columns].data) ** 2
    diagonal = (row_dots(dataset.X, dataset.X) if dataset.gram is None else dataset.gram.diagonal)[rows]
    scales = ratio(compiled.program.curvature[columns], diagonal)
    return float(np.median(scales[scales > 0])) if (scales > 0).any() else 1.0


def read_fit(compiled: Compiled, solution: Solution, interval: Interval | None) -> Fit | None:
    """None if the model does not use the conventional names."""
    if (dual := _dual_columns(compiled)) is not None:
        return _from_dual(compiled, solution, interval, *dual)
    weights = _weights(compiled)
    return None if weights is None else _from_primal(compiled, solution, interval, weights)


def _from_dual(
    compiled: Compiled,
    solution: Solution,
    interval: Interval | None,
    columns: Array,
    samples: Array,
    signs: Array,
) -> Fit:
    program, dataset, term = compiled.program, compiled.dataset, compiled.kernel
    assert dataset is not None
    count, alpha = len(dataset.y), solution.x[columns]
    scale = _kernel_scale(compiled, columns, samples, signs)
    dual_coef = np.bincount(samples, signs * alpha, count)
    balance = _balance_row(compiled, columns, signs)
    b = 0.0 if balance is None else -balance[1] * solution.y[balance[0]] / scale
    ridge = program.curvature[columns] if term is not None else np.zeros(len(columns))
    excess = (program.reduced_costs(solution)[columns] - ridge * alpha) / scale
    noise = NOISE * term_sizes(program, solution)[1][columns] / scale
    room = np.where(ridge > 0, 0, np.minimum(ratio(program.upper[columns] - alpha, alpha), 1))
    w = None
    if dataset.gram is None or dataset.gram.is_linear:
        w = dataset.X.T @ dual_coef
        if term is not None and compiled.features is not None:
            # The rows that define the features have w as their multiplier, and that is the w certified.
            links = next(b.rows for b in compiled.row_blocks if b.component is None and b.name == "features")
            w = solution.y[links] / (term.weight * term.P[:, columns[:1]].sum() * signs[0])
    rows = _per_sample(solution, dual_coef, samples, excess, noise, room)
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
        scale, w = _kernel_scale(compiled, weights.columns[:count], np.arange(count), np.ones(count)), None
        if dataset.gram is not None and dataset.gram.is_linear:
            w = (dataset.X.T @ values.T).T if compiled.features is None else x[compiled.features]
    curved = (~program.flat | (program.lower == program.upper))[weights.columns].all()
    w_unique = bool(curved and not program.integer.any())
    blocks = [block for block in compiled.row_blocks if block.samples is not None]
    if not blocks:
        return _fit(dataset, w, values.T, b, interval, None, scale, w_unique, None)

    rows, samples = (
        np.concatenate([getattr(block, part) for block in blocks]) for part in ("rows", "samples")
    )
    slopes = _score_coefficients(compiled, weights, explicit, rows, samples)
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
    slack = program.A.sparse[rows].tocoo()
    keep = (own & (program.lower < program.upper))[slack.col]
    room = np.ones(len(rows))
    room[slack.row[keep]] = np.abs(ratio(program.reduced_costs(solution), column_sizes))[slack.col[keep]]
    read = _per_sample(solution, dual_coef, samples, excess, NOISE * row_sizes[rows] / steepness, room)
    others = np.ones(program.rows, dtype=bool)
    others[rows] = False
    at_bounds = ((x == program.lower) | (x == program.upper))[weights.columns].any() and explicit
    shared = solution.y[others].any() or at_bounds or program.cones or not w_unique
    squared = bool(keep.any() and program.curvature[slack.col[keep]].all())
    return _fit(dataset, w, dual_coef, b, interval, read, scale, w_unique, None if shared else squared)


def _same_function(dataset: Dataset, first: Array, second: Array) -> bool:
    assert dataset.gram is not None
    if np.array_equal(first, second):
        return True
    scores = dataset.gram @ first
    return largest(scores - dataset.gram @ second) <= 1e-9 * largest(scores)


def _score_coefficients(
    compiled: Compiled, weights: Variable, explicit: bool, rows: Array, samples: Array
) -> Array:
    """The coefficient of its sample's score f(x_i) in each row, with a column per class."""
    program, dataset, term = compiled.program, compiled.dataset, compiled.kernel
    assert dataset is not None
    if term is not None and term.R is not None:
        return np.asarray(term.R[rows].sum(axis=1))[:, None]
    intercept, sign = compiled.conventional("b")
    if intercept is not None and len(intercept.shape) == len(weights.shape) - 1:
        return sign * dense(program.A.take(intercept.columns))[rows]
    points = (dataset.X if explicit or dataset.gram is None else dataset.gram.dense())[samples]
    A, sizes = program.A.rows(rows), row_dots(points, points)
    classes = weights.columns.reshape(-1, weights.shape[-1])
    return np.column_stack([ratio(row_dots(A.take(columns), points), sizes) for columns in classes])


def _per_sample(
    solution: Solution, dual_coef: Array, samples: Array, excess: Array, noise: Array, room: Array
) -> Rows:
    """`excess` is how far a row clears its margin, and `room` how far its multiplier is below its cap.

    At an exact solution one of each complementary pair is 0. Otherwise the smaller one is taken to be.
    """
    count = len(dual_coef)
    slacks, clearance = np.zeros(count), np.full(count, np.inf)
    np.maximum.at(
        slacks, samples, np.where(-excess > np.maximum(noise, room * largest(excess) * 1e-3), -excess, 0)
    )
    np.minimum.at(clearance, samples, excess - noise)
    size = np.abs(dual_coef).reshape(count, -1).max(axis=1)
    supports = size > 0
    if not solution.exact_support:
        supports = size > np.maximum(largest(size) * ratio(clearance, np.asarray(largest(excess))), 0)
    capped = np.bincount(samples, room <= 1e-12, count) > 0
    return Rows(
        *map(
            frozen, (dual_coef + 0.0, supports, slacks, (slacks == 0) & (supports | (clearance <= 0)), capped)
        )
    )


def _fit(
    dataset: Dataset, w: Array | None, coefficients: Array, b: Any, interval: Interval | None, rows: Rows | None,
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
        frozen(vectors.data if sp.issparse(vectors) else vectors)
        predictor = Predictor(*basics, None, gram.kernel, vectors, frozen(coefficients[support]))
        square = float(np.sum(coefficients * (gram @ coefficients)))
    return Fit(
        dataset, predictor, interval, rows, scale, np.sqrt(max(square, 0.0)), w_unique, strictly_convex_dual
    )


class HardRows(NamedTuple):
    """signs * f(x[samples]) >= levels, with no slack."""

    samples: Array
    signs: Array
    levels: Array


def hard_rows(compiled: Compiled) -> HardRows | None:
    """The rows of a hard margin or tube, from a primal's constraints or a dual's unbounded multipliers."""
    program, dataset = compiled.program, compiled.dataset
    if dataset is None or dataset.task not in ("classification", "regression"):
        return None
    if (dual := _dual_columns(compiled)) is not None:
        columns, samples, signs = dual
        hard = np.isinf(program.upper[columns]) & (compiled.kernel is None or program.curvature[columns] == 0)
        own_rows = sum(len(block.rows) for block in compiled.row_blocks if block.component is not None)
        if not hard.any() or own_rows != 1 or _balance_row(compiled, columns, signs) is None:
            return None
        return HardRows(
            samples[hard], signs[hard], -program.cost[columns[hard]] / _kernel_scale(compiled, *dual)
        )
    weights, (intercept, _) = _weights(compiled), compiled.conventional("b")
    blocks = [block for block in compiled.row_blocks if block.samples is not None]
    if weights is None or intercept is None or not blocks:
        return None
    rows, samples = (
        np.concatenate([getattr(block, part) for block in blocks]) for part in ("rows", "samples")
    )
    fixed = program.lower == program.upper
    others = ~fixed
    others[
        np.r_[
            weights.columns, intercept.columns, [] if compiled.features is None else compiled.features
        ].astype(int)
    ] = False
    hard = (abs(program.A.sparse) @ others)[rows] == 0
    if not hard.any() or others[program.A.columns].any():
        return None
    rows, samples = rows[hard], samples[hard]
    slopes = _score_coefficients(compiled, weights, weights is compiled.conventional("w")[0], rows, samples)[
        :, 0
    ]
    fixed[np.r_[weights.columns, intercept.columns]] = False
    offset = (program.A @ np.where(fixed, program.lower, 0))[rows]
    bounds = np.r_[program.row_lower[rows] - offset, offset - program.row_upper[rows]]
    slopes, samples = np.r_[slopes, -slopes], np.r_[samples, samples]
    keep = np.isfinite(bounds) & (slopes != 0)
    return (
        HardRows(samples[keep], np.sign(slopes[keep]), bounds[keep] / np.abs(slopes[keep]))
        if keep.any()
        else None
    )
