"""Guesses at a short step that takes a system's tight inequalities strictly inside. correction.py checks them."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import EPS, Array, finite_part, largest, ratio, rescaled
from svmopt.program.matrix import selection
from svmopt.proof.enclosure.system import Effort, System

_STRETCHES = (4.0, 2000.0)  # multiples of the least relative change that could correct the rows

_LARGEST_LP = 2_000_000  # entries
_LP_SECONDS = 5.0
_LP_MARGIN = 32  # the LP's unit over the largest violation, for each equation that must fit in the margins
_LP_ACCURACY = 1e-6  # in its units
_LP_REACH = 1e4  # the longest step of the LP, in its units


def trial_steps(
    system: System, core: Array, start: Array, shortfalls: Array, effort: Effort
) -> Iterator[tuple[Array, bool]]:
    """Steps to try, cheapest first, and whether tight inequalities may be pinned after each."""
    yield start, False
    if not core.any():
        return
    # Stretching or shrinking the whole point corrects a hard margin, and takes a dual off its upper bounds.
    slopes = np.where(system.low == system.high, system.sizes, system.M @ system.point)
    failing = core & (shortfalls > 0)
    least = largest(ratio(shortfalls[failing], slopes[failing]))
    for stretch in _STRETCHES:
        for share in (stretch * least, -stretch * least) if 0 < stretch * least < 1 else ():
            yield np.clip(start + share * system.point, system.down, system.up), False
    # An equation such as u - v = r, with u and v both at 0, has room once both are raised.
    if (equations := core & (system.low == system.high)).sum() > 1 and 0 < (share := _STRETCHES[-1] * least) < 1:
        units = share * system.units(system.M.rows(equations), system.sizes[equations])
        inward = (start - system.down < units).astype(float) - (system.up - start < units)
        yield np.clip(start + inward * units, system.down, system.up), False
    if effort.pins:
        yield start, True
    if effort.deadline is not None and (step := _inward_step(system, core, shortfalls, effort.deadline)) is not None:
        yield step, True


def _inward_step(system: System, core: Array, shortfalls: Array, deadline: float) -> Array | None:
    """A short step that leaves as many as possible of the tight inequalities and bounds strictly satisfied.

    An LP finds it, in units far above the largest violation. Each tight side earns a reward for a margin of
    up to 1, and the step pays a little for its length.
    """
    violation = max(largest(finite_part(ratio(np.maximum(shortfalls, system.error), system.sizes))[core]), EPS**1.25)
    sizes = np.where(system.sizes > 0, system.sizes, system.sizes.max() or 1.0)
    unit = _LP_MARGIN * math.sqrt(1 + np.count_nonzero(core & (system.low == system.high))) * violation * sizes
    near = core & (shortfalls > -_LP_REACH * unit)
    rows, seconds = system.M.rows(near), min(deadline - time.monotonic(), _LP_SECONDS)
    if len(rows.data) > _LARGEST_LP or seconds <= 0:
        return None
    scales = system.units(rows, unit[near])
    used = np.flatnonzero((scales > 0) & (system.down < system.up))
    if not len(used):
        return None
    M = sp.csr_array((rows.data, (rows.row, rows.col)), shape=(int(near.sum()), len(scales)))
    A = sp.vstack([rescaled(M[:, used], 1 / unit[near], scales[used]), sp.eye_array(len(used))], format="csr")
    slack = (system.error / unit)[near]
    low = np.r_[(system.low / unit)[near] - slack, system.down[used] / scales[used]]
    high = np.r_[(system.high / unit)[near] + slack, system.up[used] / scales[used]]
    rewards = np.r_[(system.low < system.high)[near], np.ones(len(used))]
    above, below = np.flatnonzero(low > -_LP_REACH), np.flatnonzero(high < _LP_REACH)
    sides = sp.vstack([-A[above], A[below]], format="csr")
    rewarded = np.flatnonzero(np.r_[rewards[above], rewards[below]])
    matrix: Any = sp.hstack([sides, -sides, selection(rewarded, sides.shape[0]).T], format="csr")
    cost = np.r_[np.full(2 * len(used), 1 / _LP_REACH), -np.ones(len(rewarded))]
    bounds = np.c_[np.zeros(len(cost)), np.r_[np.full(2 * len(used), _LP_REACH), np.ones(len(rewarded))]]
    limits = np.r_[-low[above], high[below]]
    if not (np.isfinite(limits).all() and np.isfinite(matrix.data).all()):
        return None
    found = linprog(cost, matrix, limits, bounds=bounds, options={"time_limit": seconds})
    if found.x is None:
        return None
    step = np.zeros(len(scales))
    step[used] = scales[used] * (found.x[: len(used)] - found.x[len(used) : 2 * len(used)])
    for bound in (system.down, system.up):  # a variable that cannot leave its bound must be exactly on it
        step = np.where(np.abs(step - bound) < _LP_ACCURACY * scales, bound, step)
    return np.asarray(np.clip(step, system.down, system.up))
