"""Exact steps on the free variables, for where SMO's pairs would zigzag for millions of steps."""

import numpy as np
import scipy.linalg

from svmopt._util.arrays import Array

_MOST_FLOPS = 3e8  # what one call may spend on factorisations after its first
_MOST_STEPS = 40
_REGULARISATION = 1e-12  # of K's mean diagonal. Where K is singular, the step becomes a long ray to a bound.


def _direction(K: Array, gradient: Array, groups: Array) -> Array | None:
    """The step to the minimum over these variables that keeps each group's sum. None if K is indefinite.

    Overwrites K. The equalities E'step = 0 are eliminated through their Schur complement E'inv(K)E.
    """
    K[np.diag_indices_from(K)] += _REGULARISATION * K.diagonal().mean() or 1.0
    try:
        factor = scipy.linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
    except scipy.linalg.LinAlgError:
        return None
    E = (groups[:, None] == np.unique(groups)).astype(float)

    def centred(values: Array) -> Array:
        return np.asarray(values - E @ (values @ E / E.sum(axis=0)))

    solved = scipy.linalg.cho_solve(factor, np.column_stack([centred(gradient), E]), check_finite=False)
    multipliers = np.linalg.lstsq(E.T @ solved[:, 1:], E.T @ solved[:, 0])[0]
    return centred(solved[:, 1:] @ multipliers - solved[:, 0])


def newton_steps(K: Array, u: Array, gradient: Array, lower: Array, upper: Array, groups: Array) -> float:
    """Take Newton steps on the free variables, each cut short by a ratio test where a variable meets its bound.

    Updates u and the gradient in place, and returns the decrease in the objective.
    """
    total_decrease, flops = 0.0, 0.0
    for _ in range(_MOST_STEPS):
        free = np.flatnonzero((lower < u) & (u < upper))
        if len(free) < 2 or flops > _MOST_FLOPS:
            break
        rows = K[free]
        if (step := _direction(rows[:, free], gradient[free], groups[free])) is None:
            break
        flops += len(free) ** 3 / 3
        bounds = np.where(step > 0, upper[free], lower[free])
        with np.errstate(divide="ignore"):
            ratios = np.abs((bounds - u[free]) / step)
        length = min(ratios.min(), 1.0)
        change = length * (step @ rows)
        decrease = -length * float(step @ (gradient[free] - gradient[free].mean() + 0.5 * change[free]))
        if not decrease > 0:
            break
        u[free] = np.where(ratios <= length, bounds, np.clip(u[free] + length * step, lower[free], upper[free]))
        gradient += change
        total_decrease += decrease
        if length == 1:
            break
    return total_decrease
