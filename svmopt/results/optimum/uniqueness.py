"""Whether the multipliers are the only ones that give this w and b."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import EPS, dense, largest, ratio, rescaled, without_empty_columns
from svmopt.kernels import Linear
from svmopt.kernels.gram import Gram
from svmopt.results.fitted import Fit
from svmopt.results.margins.samples import UNDECIDED
from svmopt.results.optimum.optimal_face import LP_SECONDS

_MOST_MARGIN_ROWS = 3000  # the test takes an eigendecomposition of this order
_ZERO_EIGENVALUE = 1e-11  # relative to the largest
_RANK_TOLERANCE = 1e-8  # for rows of an orthonormal basis
_ZERO_WIDTH = 1e-12  # of a tube, relative to the targets
_ZERO_STEP = 1e-6  # a feasible step this small is the linear program's own error


def least_w_change(fit: Fit) -> float:
    """The least that w moves when the multipliers on the margin change by a unit vector that keeps their sum."""
    assert fit.rows is not None
    dataset, rows = fit.dataset, np.flatnonzero(fit.rows.on_margin)
    if fit.optional("strictly_convex_dual") or len(rows) < 2:
        return np.inf
    K = (dataset.gram or Gram(Linear(), dataset.X)).block(rows, rows)
    directions = scipy.linalg.null_space(np.ones((1, len(rows))))
    lowest = scipy.linalg.eigvalsh(directions.T @ K @ directions)[0]
    return float(np.sqrt(max(lowest - len(rows) * EPS * K.max(), 0)))


def multipliers_unique(fit: Fit) -> bool | None:
    """Whether the multipliers are unique. None if other constraints bind, or the margin's rows are many or in doubt.

    Only the multipliers of rows on the margin can change, and only along a linear dependence among those rows'
    (phi(x), 1). They are unique if no such direction keeps them within their bounds.
    """
    strictly_convex = fit.optional("strictly_convex_dual")
    if fit.rows is None or strictly_convex is None or fit.rows.dual_coef.ndim > 1:
        return None
    dataset, rows = fit.dataset, np.flatnonzero(fit.rows.on_margin & (fit.dataset.weight > 0))
    if not strictly_convex and (fit.rows.special == UNDECIDED).any():
        return None
    if strictly_convex or len(rows) == 0:
        return True
    if len(rows) > _MOST_MARGIN_ROWS:
        return None
    points, (has_intercept, has_level) = dataset.X[rows], fit.part("balances")
    side = dataset.y[rows]
    if dataset.task == "regression":  # a tube of width 0 has no sides
        residuals = side - fit.scores[rows]
        side = np.sign(residuals) * (np.abs(residuals) > _ZERO_WIDTH * largest(dataset.y))
    if fit.predictor.w is None and dataset.gram is not None:
        K = dataset.gram.block(rows, rows)
    elif isinstance(points, np.ndarray):
        X = points - points.mean(axis=0) if has_intercept else points
        X = ratio(X, np.abs(X).max(axis=0, initial=0))
        K = X @ X.T
    else:  # centring would fill in sparse rows, and those have no large offset
        used: Any = sp.csr_array(without_empty_columns(points)[0])
        scaled = rescaled(used, None, ratio(1.0, dense(abs(used).max(axis=0)).ravel()))
        K = dense(scaled @ scaled.T)
    sums = has_intercept + has_level * np.outer(side, side)
    values, vectors = scipy.linalg.eigh(K + (np.diag(K).mean() or 1.0) * sums)
    directions = vectors[:, values <= _ZERO_EIGENVALUE * values[-1]]
    if directions.shape[1] == 0:
        return True
    # A multiplier at 0 can only grow, and one at its upper bound can only shrink.
    coefficients = fit.rows.dual_coef[rows]
    inward = np.where(fit.rows.supports[rows], -np.sign(coefficients) * fit.rows.capped[rows], side)
    limited = inward[inward != 0, None] * directions[inward != 0]
    if len(limited) == 0 or np.linalg.matrix_rank(limited, tol=_RANK_TOLERANCE) < directions.shape[1]:
        return False
    best = linprog(
        -limited.sum(axis=0),
        A_ub=-limited,
        b_ub=np.zeros(len(limited)),
        bounds=(-1, 1),
        options={"time_limit": LP_SECONDS},
    )
    return None if not best.success or best.fun is None else bool(best.fun > -_ZERO_STEP)
