"""Whether the multipliers are the only ones that give this w and b."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from scipy.optimize import linprog

from svmopt._util.arrays import EPS, dense
from svmopt.kernels import Linear
from svmopt.kernels.gram import Gram
from svmopt.results.reading import Fit

_MOST_MARGIN_ROWS = 3000


def firmness(fit: Fit) -> float:
    """The least that w moves per unit of weight traded among the rows on the margin."""
    assert fit.rows is not None
    dataset, rows = fit.dataset, np.flatnonzero(fit.rows.on_margin)
    if fit.strictly_convex_dual or len(rows) < 2:
        return np.inf
    K = (dataset.gram or Gram(Linear(), dataset.X)).block(rows, rows)
    trades = scipy.linalg.null_space(np.ones((1, len(rows))))
    return float(np.sqrt(max(scipy.linalg.eigvalsh(trades.T @ K @ trades)[0] - len(rows) * EPS * K.max(), 0)))


def multipliers_unique(fit: Fit) -> bool | None:
    """None where that is not decided: other constraints bind, or too many rows are on the margin.

    Only rows on the margin can trade weight, and only along a dependence among their (phi(x), 1).
    """
    if fit.rows is None or fit.strictly_convex_dual is None or fit.rows.dual_coef.ndim > 1:
        return None
    dataset, rows = fit.dataset, np.flatnonzero(fit.rows.on_margin & (fit.dataset.weight > 0))
    if fit.strictly_convex_dual or len(rows) == 0:
        return True
    if len(rows) > _MOST_MARGIN_ROWS:
        return None
    if fit.predictor.w is None and dataset.gram is not None:
        K = dataset.gram.block(rows, rows)
    else:
        X = dense(dataset.X[rows][:, np.unique(dataset.X[rows].nonzero()[1])])
        X = X - X.mean(axis=0) * (fit.b_interval is not None)
        X = X / np.maximum(np.abs(X).max(axis=0, initial=0), 1e-300)
        K = X @ X.T
    values, vectors = scipy.linalg.eigh(K + (fit.b_interval is not None) * (np.diag(K).mean() or 1.0))
    trades = vectors[:, values <= 1e-11 * values[-1]]
    if trades.shape[1] == 0:
        return True
    # A multiplier at 0 can only grow, and one at its cap can only shrink.
    coefficients = fit.rows.dual_coef[rows]
    side = dataset.y[rows] - fit.predictor.scores(dataset.X[rows]) if dataset.task == "regression" else dataset.y[rows]
    inward = np.where(coefficients == 0, np.sign(side), -np.sign(coefficients) * fit.rows.capped[rows])
    limited = inward[inward != 0, None] * trades[inward != 0]
    if len(limited) == 0 or np.linalg.matrix_rank(limited, tol=1e-8) < trades.shape[1]:
        return False
    best = linprog(-limited.sum(axis=0), A_ub=-limited, b_ub=np.zeros(len(limited)), bounds=(-1, 1))
    return bool(best.fun > -1e-6)
