"""A duality gap computed from the textbook formulas in extended precision, sharing no code with svmopt."""

import numpy as np
from scipy.spatial.distance import cdist

Wide = np.longdouble


def rbf(X, gamma):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean").astype(Wide))


def loss(y, scores, epsilon):
    """Hinge losses for labels of -1 and +1, or with an epsilon, the epsilon-insensitive ones."""
    return np.maximum(0, 1 - y * scores if epsilon is None else np.abs(y - scores) - epsilon).sum()


def primal_value(y, square, scores, C, epsilon=None):
    """An upper bound on the optimum. At large C, stretching f a little removes losses that are only rounding."""
    stretches = [Wide(1), *(1 + Wide(10) ** -k for k in range(3, 16))]
    return min(t * t * square / 2 + C * loss(y, t * scores, epsilon) for t in stretches)


def feasible(y, dual_coef, C, epsilon=None):
    """The coefficients clipped to their box, with the heavier side shrunk until they add up to 0."""
    v = np.clip(dual_coef.astype(Wide), -C, C)
    if epsilon is None:
        v = y * np.maximum(y * v, 0)
    up, down = v[v > 0].sum(), -v[v < 0].sum()
    return np.where(v > 0, v * min(up, down) / (up or 1), v * min(up, down) / (down or 1))


def dual_value(y, v, square, epsilon=None):
    """A lower bound on the optimum, for feasible coefficients v with v'Kv = square."""
    return y @ v - (epsilon or 0) * np.abs(v).sum() - square / 2


def relative_gap(X, y, C, *, w, b, dual_coef, K=None, epsilon=None):
    v = feasible(y, dual_coef, C, epsilon)
    if K is None:
        X, w = X.astype(Wide), w.astype(Wide)
        upper = primal_value(y, w @ w, X @ w + b, C, epsilon)
        lower = dual_value(y, v, np.sum((v @ (X - X.mean(axis=0))) ** 2), epsilon)
    else:
        scores = K @ dual_coef
        upper = primal_value(y, dual_coef @ scores, scores + b, C, epsilon)
        lower = dual_value(y, v, v @ K @ v, epsilon)
    return float((upper - lower) / upper)
