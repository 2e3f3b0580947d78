"""The KKT residuals of a smooth model, from its derivatives at a point. They show a stationary point, and no more."""

import numpy as np

from svmopt._util.arrays import finite_part, largest, ratio
from svmopt.proof.certificate import Certificate
from svmopt.solvers.smooth import Limits, SmoothPoint


@np.errstate(all="ignore")
def local_certificate(point: SmoothPoint, limits: Limits) -> Certificate:
    """Each residual is measured against what a move of the variables by their own size, or by 1, would change."""
    x, lengths = point.x, np.maximum(np.abs(point.x), 1.0)
    y = np.where(np.isfinite(np.where(point.y > 0, limits.row_lower, limits.row_upper)), point.y, 0.0)
    J, curving = abs(point.jacobian), finite_part(abs(point.hessian) @ lengths)
    sizes = np.abs(point.gradient) + J.T @ np.abs(y) + curving
    scale = max(abs(point.objective), float(lengths @ sizes) / len(x))

    nearest = np.clip(point.activity, limits.row_lower, limits.row_upper)
    primal = largest(ratio(point.activity - nearest, J @ lengths + np.abs(nearest)))
    dual = float(ratio(largest(point.y - y), max(largest(point.y), largest(sizes))))
    slopes = point.gradient - point.jacobian.T @ y
    to_bound = np.where(slopes > 0, x - limits.lower, limits.upper - x)
    is_stopped = to_bound * sizes < np.abs(slopes) * lengths  # the bound is relatively nearer than the slope is to 0
    stationarity = largest(ratio(slopes, sizes)[~is_stopped])
    slack = np.abs(finite_part(point.activity - np.where(y > 0, limits.row_lower, limits.row_upper)))
    complementarity = float(ratio(np.abs(y) @ slack + np.abs(slopes[is_stopped]) @ to_bound[is_stopped], scale))
    return Certificate(complementarity, primal, dual, stationarity, complementarity, 0.0, "local")
