"""Exact steps on the free variables, for where SMO's pairs would zigzag for millions of steps."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from svmopt._util.arrays import Array

_ARITHMETIC = 3e8  # what one call may spend on factorisations after its first
_MOST_STEPS = 40


def _direction(K: Array, gradient: Array, groups: Array) -> Array | None:
    """To the minimum on the face where only these variables move and each group keeps its sum."""
    K[np.diag_indices_from(K)] += 1e-12 * K.diagonal().mean() or 1.0  # where K is singular, this gives a long ray
    try:
        factor = scipy.linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
    except scipy.linalg.LinAlgError:
        return None
    E = (groups[:, None] == np.unique(groups)).astype(float)

    def centred(values: Array) -> Array:
        return np.asarray(values - E @ (values @ E / E.sum(axis=0)))

    solved = scipy.linalg.cho_solve(factor, np.column_stack([centred(gradient), E]), check_finite=False)
    return centred(solved[:, 1:] @ np.linalg.lstsq(E.T @ solved[:, 1:], E.T @ solved[:, 0])[0] - solved[:, 0])


def descend(K: Array, u: Array, gradient: Array, lower: Array, upper: Array, groups: Array) -> float:
    """Newton steps, each cut short where a variable meets its bound. Updates u and the gradient; returns the fall."""
    fall, spent = 0.0, 0.0
    for _ in range(_MOST_STEPS):
        free = np.flatnonzero((lower < u) & (u < upper))
        rows = K[free]
        if (
            len(free) < 2
            or spent > _ARITHMETIC
            or (step := _direction(rows[:, free], gradient[free], groups[free])) is None
        ):
            break
        spent += len(free) ** 3 / 3
        ends = np.where(step > 0, upper[free], lower[free])
        with np.errstate(divide="ignore"):
            shares = np.abs((ends - u[free]) / step)
        share = min(shares.min(), 1.0)
        change = share * (step @ rows)
        gain = -share * float(step @ (gradient[free] - gradient[free].mean() + 0.5 * change[free]))
        if not gain > 0:
            break
        u[free] = np.where(shares <= share, ends, np.clip(u[free] + share * step, lower[free], upper[free]))
        gradient += change
        fall += gain
        if share == 1:
            break
    return fall
