"""The inner loops of the SMO solver, compiled by Numba and cached on disk.

They are written without branches, so that the compiler turns them into vector instructions. To find an
argmax in such a loop, each score's bits are read as an integer (which keeps the order of positive floats)
with the index stored in the lowest bits: the integer maximum then carries its own position.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from svmopt._util.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])

_INDEX_MASK = 4095  # so a working set has at most 4,096 variables
_FAR = 1e150  # added to hide a variable that cannot move in some direction


def _compiled(function: F) -> F:
    fast = {"contract", "reassoc", "nsz", "arcp"}
    return cast(F, numba.njit(cache=True, nogil=True, fastmath=fast, error_model="numpy")(function))


def _bits_of(context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.int64))

    return numba.int64(numba.float64), generate


_bits = intrinsic(_bits_of)


@_compiled
def _steepest(gradient: Array, no_rise: Array, start: int, stop: int, level: float) -> int:
    """The variable that can rise and has the lowest gradient below `level`, or -1."""
    gradient, no_rise = gradient[start:stop], no_rise[start:stop]
    best = 0
    for t in range(len(gradient)):
        best = max(best, (_bits(level - gradient[t] - no_rise[t]) & ~_INDEX_MASK) | t)
    return start + (best & _INDEX_MASK) if best > _INDEX_MASK else -1


@_compiled
def _partner(gradient: Array, no_fall: Array, diagonal: Array, row: Array, own: float, level: float) -> int:
    """Second-order selection: the variable whose fall, paired with the chosen rise, gains the most; or -1."""
    best = 0
    for t in range(len(gradient)):
        slope = gradient[t] - no_fall[t] - level
        curvature = max(own + diagonal[t] - 2 * row[t], 1e-14 * own + 1e-100)
        best = max(best, (_bits(slope * abs(slope) / curvature) & ~_INDEX_MASK) | t)
    return best & _INDEX_MASK if best > _INDEX_MASK else -1


@_compiled
def optimise(
    K: Array, u: Array, gradient: Array, lower: Array, upper: Array, edges: Array, tolerance: float, most: int
) -> tuple[int, float]:
    """SMO on a working set whose groups lie between `edges`. Returns the steps taken and the objective's fall.

    A step raises one variable and lowers another of the same group by as much, to the best point on that
    line. A group is done when no such pair's gradients differ by more than `tolerance`.
    """
    diagonal = np.diag(K).copy()
    no_rise, no_fall = np.where(u < upper, 0.0, _FAR), np.where(u > lower, 0.0, _FAR)
    levels = np.empty(len(edges) - 1)
    levels[:] = gradient.max()
    steps, fall, idle = 0, 0.0, 0
    group = 0
    while steps < most and idle < len(levels):
        group = (group + 1) % len(levels)
        start, stop = edges[group], edges[group + 1]
        idle += 1
        i = _steepest(gradient, no_rise, start, stop, levels[group])
        if i < 0:
            i = _steepest(gradient, no_rise, start, stop, gradient.max())
            if i < 0:
                continue
        part = slice(start, stop)
        j = start + _partner(gradient[part], no_fall[part], diagonal[part], K[i, part], diagonal[i], gradient[i])
        if j < start:
            continue
        slope = gradient[j] - gradient[i]
        levels[group] = gradient[j]
        if slope < tolerance and (gradient[part] - no_fall[part]).max() - gradient[i] < tolerance:
            continue
        curvature = diagonal[i] + diagonal[j] - 2 * K[i, j]
        rise, drop = upper[i] - u[i], u[j] - lower[j]
        step = min(slope / max(curvature, 1e-14 * diagonal[i] + 1e-100), rise, drop)
        u[i] = upper[i] if step == rise else u[i] + step
        u[j] = lower[j] if step == drop else u[j] - step
        for t in (i, j):
            no_rise[t] = 0.0 if u[t] < upper[t] else _FAR
            no_fall[t] = 0.0 if u[t] > lower[t] else _FAR
        first, second = K[i], K[j]
        for t in range(len(gradient)):
            gradient[t] += step * (first[t] - second[t])
        fall += step * (slope - 0.5 * step * curvature)
        steps, idle = steps + 1, 0
    return steps, fall


@_compiled
def add_rows(total: Array, rows: Array, slots: Array, weights: Array, start: int) -> None:
    """total += weights @ rows[slots, start:start + len(total)], without copying the rows."""
    stop = start + len(total)
    whole = len(slots) - len(slots) % 4
    for k in range(0, whole, 4):
        a, b = rows[slots[k], start:stop], rows[slots[k + 1], start:stop]
        c, d = rows[slots[k + 2], start:stop], rows[slots[k + 3], start:stop]
        wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for t in range(len(total)):
            total[t] += wa * a[t] + wb * b[t] + wc * c[t] + wd * d[t]
    for k in range(whole, len(slots)):
        a, wa = rows[slots[k], start:stop], weights[k]
        for t in range(len(total)):
            total[t] += wa * a[t]


@_compiled
def survey(
    u: Array, gradient: Array, lower: Array, upper: Array, groups: Array, count: int
) -> tuple[Array, Array, Array, float]:
    """Per group, the lowest gradient that can rise, the highest that can fall, and a multiplier; and the gap.

    The gap is what the objective could still lose if each variable ran to its bound at its present slope.
    """
    lowest, highest = np.full(count, np.inf), np.full(count, -np.inf)
    sums, inside = np.zeros(count), np.zeros(count)
    reach = 0.0
    for t in range(len(u)):
        g, group = gradient[t], groups[t]
        rises, falls = u[t] < upper[t], u[t] > lower[t]
        lowest[group] = min(lowest[group], g if rises else np.inf)
        highest[group] = max(highest[group], g if falls else -np.inf)
        sums[group] += g * (rises and falls)
        inside[group] += rises and falls
        reach = max(reach, abs(u[t]))
    multipliers = np.zeros(count)
    for group in range(count):
        ends = [end for end in (lowest[group], highest[group]) if np.isfinite(end)]
        multipliers[group] = sums[group] / inside[group] if inside[group] else sum(ends) / max(len(ends), 1)
    gap = 0.0
    for t in range(len(u)):
        slope = gradient[t] - multipliers[groups[t]]
        room = u[t] - lower[t] if slope > 0 else upper[t] - u[t]
        gap += abs(slope) * (room if room < np.inf else 100 * reach + (reach == 0))
    return lowest, highest, multipliers, gap


@_compiled
def sweep(
    order: Array, pointers: Array, columns: Array, values: Array, points: Array, groups: Array, cost: Array,
    ridge: Array, lower: Array, upper: Array, diagonal: Array, stiffness: float, multipliers: Array, excess: Array,
    w: Array, u: Array, slopes: Array,
) -> tuple[int, float]:  # fmt: skip
    """Move each variable in turn to its best point, for smo_sweeps.py. Updates the last four arrays.

    Returns how many moved, and the steepest slope that any of them met.
    """
    steps, violation = 0, 0.0
    for t in order:
        row, group = slice(pointers[points[t]], pointers[points[t] + 1]), groups[t]
        features, entries = columns[row], values[row]
        slope = cost[t] + ridge[t] * u[t] + stiffness * excess[group] - multipliers[group]
        for k in range(len(features)):
            slope += entries[k] * w[np.uint64(features[k])]  # unsigned, so Numba skips its test for negative indices
        slopes[t] = slope
        best = min(max(u[t] - slope / (diagonal[t] + stiffness), lower[t]), upper[t])
        if best != u[t]:
            step = best - u[t]
            for k in range(len(features)):
                w[np.uint64(features[k])] += step * entries[k]
            u[t] = best
            excess[group] += step
            steps, violation = steps + 1, max(violation, abs(slope))
    return steps, violation
