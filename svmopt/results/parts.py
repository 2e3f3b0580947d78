"""Find an SVM's parts in a compiled model.

Only the variables' names are conventional. A row's part in the model is read from its coefficients, so it
does not matter how a constraint is named or spelled.
"""

import numpy as np

from svmopt._util.arrays import Array, dense, largest, ratio, row_dots
from svmopt.compiler.columns import Variable
from svmopt.compiler.compiled import Compiled
from svmopt.proof.separability import HardRows


def sample_rows(compiled: Compiled) -> tuple[Array, Array]:
    """The program's rows that belong to one row of X each, and those rows of X."""
    blocks = [(block.rows, block.samples) for block in compiled.row_blocks if block.samples is not None]
    rows, samples = np.hstack([np.zeros((2, 0), dtype=int), *map(np.array, blocks)]).astype(int)
    return rows, samples


def weight_variable(compiled: Compiled) -> Variable | None:
    """w, or else a representer's coefficients."""
    if compiled.dataset is None:
        return None
    rows, features = compiled.dataset.X.shape
    w, a = compiled.conventional("w")[0], compiled.conventional("a")[0]
    if w is not None and w.shape[-1:] == (features,):
        return w
    return a if a is not None and a.shape[-1:] == (rows,) and compiled.dataset.gram is not None else None


def dual_columns(compiled: Compiled) -> tuple[Array, Array, Array] | None:
    """For a dual: its multipliers' columns, their rows of X, and their signs in dual_coef."""
    dataset = compiled.dataset
    alpha, starred = compiled.conventional("alpha")[0], compiled.conventional("alpha_star")[0]
    if dataset is None or alpha is None or alpha.shape != dataset.y.shape or weight_variable(compiled) is not None:
        return None
    rows = np.arange(len(dataset.y))
    if dataset.task != "regression":
        return alpha.columns, rows, dataset.y
    if starred is None:
        return alpha.columns, rows, np.ones(len(rows))
    return np.r_[alpha.columns, starred.columns], np.r_[rows, rows], np.repeat([1.0, -1.0], len(rows))


def balance_row(compiled: Compiled, columns: Array, signs: Array) -> tuple[int, float] | None:
    """The equality that says the dual coefficients add up to a constant, and its factor."""
    program = compiled.program
    for block in compiled.row_blocks:
        for row in block.rows if block.component is not None and len(block.rows) <= 2 else ():
            factors = dense(program.A.rows(np.array([row])).take(columns))[0] * signs
            if program.row_lower[row] == program.row_upper[row] and factors[0] and (factors == factors[0]).all():
                return int(row), float(factors[0])
    return None


def kernel_scale(compiled: Compiled, columns: Array, rows: Array, signs: Array) -> float:
    """q in the objective's q/2 v'Kv."""
    dataset, term = compiled.dataset, compiled.kernel
    assert dataset is not None
    if term is not None and term.P[:, columns].nnz:
        return term.weight * largest(term.P[:, columns].data) ** 2
    diagonal = (row_dots(dataset.X, dataset.X) if dataset.gram is None else dataset.gram.diagonal)[rows]
    scales = ratio(compiled.program.curvature[columns], diagonal)
    return float(np.median(scales[scales > 0])) if (scales > 0).any() else 1.0


def score_coefficients(compiled: Compiled, weights: Variable, explicit: bool, rows: Array, samples: Array) -> Array:
    """The coefficient of its sample's score f(x_i) in each row, with a column per class."""
    program, dataset, term = compiled.program, compiled.dataset, compiled.kernel
    assert dataset is not None
    if term is not None and term.R is not None:
        return np.asarray(term.R[rows].sum(axis=1))[:, None]
    intercept, sign = compiled.conventional("b")
    if intercept is not None and len(intercept.shape) == len(weights.shape) - 1:
        return np.column_stack([sign * program.A.column(column)[rows] for column in intercept.columns])
    points = (dataset.X if explicit or dataset.gram is None else dataset.gram.dense())[samples]
    A, sizes = program.A.rows(rows), row_dots(points, points)
    classes = weights.columns.reshape(-1, weights.shape[-1])
    return np.column_stack([ratio(row_dots(A.take(columns), points), sizes) for columns in classes])


def unnamed_intercept(compiled: Compiled, x: Array, rows: Array, slopes: Array) -> float:
    """What free scalar variables add to every score alike, in a model that calls none of them b."""
    total, program = 0.0, compiled.program
    for variable in compiled.variables:
        if not variable.shape and program.free[variable.start] and slopes.any():
            column = program.A.column(variable.start)[rows]
            factor = column @ slopes / (slopes @ slopes)
            if largest((column - factor * slopes)[slopes != 0]) <= 1e-9 * largest(column):
                total += factor * x[variable.start]
    return total


def hard_rows(compiled: Compiled) -> HardRows | None:
    """The rows of a hard margin or tube, from a primal's constraints or a dual's unbounded multipliers."""
    program, dataset = compiled.program, compiled.dataset
    if dataset is None or dataset.task not in ("classification", "regression"):
        return None
    if (dual := dual_columns(compiled)) is not None:
        columns, samples, signs = dual
        hard = np.isinf(program.upper[columns]) & (compiled.kernel is None or program.curvature[columns] == 0)
        own_rows = sum(len(block.rows) for block in compiled.row_blocks if block.component is not None)
        if not hard.any() or own_rows != 1 or balance_row(compiled, columns, signs) is None:
            return None
        return HardRows(samples[hard], signs[hard], -program.cost[columns[hard]] / kernel_scale(compiled, *dual))
    weights, (intercept, _) = weight_variable(compiled), compiled.conventional("b")
    rows, samples = sample_rows(compiled)
    if weights is None or intercept is None or not len(rows):
        return None
    fixed = program.lower == program.upper
    others = ~fixed
    others[weights.columns] = others[intercept.columns] = False
    if compiled.features is not None:
        others[compiled.features] = False
    entries = program.A.listed
    hard = np.bincount(entries.row, np.abs(entries.data) * others[entries.col], program.rows)[rows] == 0
    if not hard.any() or others[program.A.columns].any():
        return None
    rows, samples = rows[hard], samples[hard]
    slopes = score_coefficients(compiled, weights, weights is compiled.conventional("w")[0], rows, samples)[:, 0]
    fixed[np.r_[weights.columns, intercept.columns]] = False
    offset = (program.A @ np.where(fixed, program.lower, 0))[rows]
    bounds = np.r_[program.row_lower[rows] - offset, offset - program.row_upper[rows]]
    slopes, samples = np.r_[slopes, -slopes], np.r_[samples, samples]
    keep = np.isfinite(bounds) & (slopes != 0)
    return HardRows(samples[keep], np.sign(slopes[keep]), bounds[keep] / np.abs(slopes[keep])) if keep.any() else None
