"""The inner loops of the SMO solver, compiled by Numba and cached on disk.

They are written without branches, so that the compiler turns them into vector instructions. To find an
argmax in such a loop, each score's bits are read as an integer (which keeps the order of positive floats)
with the index stored in the lowest bits: the integer maximum then carries its own position.
"""

import numpy as np

from svmopt._util.arrays import Array
from svmopt._util.jit import compiled, reinterpret

Arrays = tuple[Array, ...]

_INDEX_MASK = 4095  # so a working set has at most 4,096 variables
_BLOCKED = 1e150  # added to the score of a variable whose bound blocks a direction, so that it is never selected
LONGEST_MOVE = 100  # times the largest |u|: stands for the distance to an infinite bound when the gap is estimated


@compiled
def _positive(curvature: float, diagonal: float) -> float:
    """A pair's curvature, raised to the rounding error of K's diagonal and above 0: duplicate points have none."""
    return max(curvature, 1e-14 * diagonal + 1e-100)


@compiled
def _first_of_pair(gradient: Array, no_rise: Array, level: float) -> int:
    """The variable that can rise and has the lowest gradient below `level`, or -1."""
    best = 0
    for t in range(len(gradient)):
        best = max(best, (reinterpret(level - gradient[t] - no_rise[t]) & ~_INDEX_MASK) | t)
    return best & _INDEX_MASK if best > _INDEX_MASK else -1


@compiled
def _second_of_pair(gradient: Array, no_fall: Array, diagonal: Array, row: Array, i: int) -> int:
    """Second-order selection: the variable whose fall, as i rises, lowers the objective most; or -1."""
    best, gradient_i, diagonal_i = 0, gradient[i], diagonal[i]
    for t in range(len(gradient)):
        slope = gradient[t] - no_fall[t] - gradient_i
        curvature = _positive(diagonal_i + diagonal[t] - 2 * row[t], diagonal_i)
        best = max(best, (reinterpret(slope * abs(slope) / curvature) & ~_INDEX_MASK) | t)
    return best & _INDEX_MASK if best > _INDEX_MASK else -1


@compiled
def smo_steps(
    K: Array, u: Array, gradient: Array, lower: Array, upper: Array, edges: Array, tolerance: float, most: int
) -> tuple[int, float]:
    """SMO on a working set whose groups lie between `edges`. Returns the steps and the objective's decrease.

    A step raises one variable and lowers another of the same group by as much, to the best point on that
    line. A group is done when no such pair's gradients differ by more than `tolerance`. The groups take
    turns, and u and the gradient are updated in place.
    """
    diagonal = np.diag(K).copy()
    no_rise, no_fall = np.where(u < upper, 0.0, _BLOCKED), np.where(u > lower, 0.0, _BLOCKED)
    levels = np.full(len(edges) - 1, gradient.max())  # per group, the gradient of the last variable to fall
    steps, decrease = 0, 0.0
    group, groups_done = 0, 0
    while steps < most and groups_done < len(levels):
        group = (group + 1) % len(levels)
        start, part = edges[group], slice(edges[group], edges[group + 1])
        groups_done += 1
        i = _first_of_pair(gradient[part], no_rise[part], levels[group])
        if i < 0:
            i = _first_of_pair(gradient[part], no_rise[part], gradient.max())
        j = _second_of_pair(gradient[part], no_fall[part], diagonal[part], K[start + i, part], i) if i >= 0 else -1
        if j < 0:
            continue
        i, j = start + i, start + j
        slope = gradient[j] - gradient[i]
        levels[group] = gradient[j]
        if slope < tolerance and (gradient[part] - no_fall[part]).max() - gradient[i] < tolerance:
            continue
        curvature = diagonal[i] + diagonal[j] - 2 * K[i, j]
        to_upper, to_lower = upper[i] - u[i], u[j] - lower[j]
        step = min(slope / _positive(curvature, diagonal[i]), to_upper, to_lower)
        u[i] = upper[i] if step == to_upper else u[i] + step
        u[j] = lower[j] if step == to_lower else u[j] - step
        for t in (i, j):
            no_rise[t] = 0.0 if u[t] < upper[t] else _BLOCKED
            no_fall[t] = 0.0 if u[t] > lower[t] else _BLOCKED
        row_i, row_j = K[i], K[j]
        for t in range(len(gradient)):
            gradient[t] += step * (row_i[t] - row_j[t])
        decrease += step * (slope - 0.5 * step * curvature)
        steps, groups_done = steps + 1, 0
    return steps, decrease


@compiled
def add_rows(total: Array, rows: Array, slots: Array, weights: Array, start: int) -> None:
    """total += weights @ rows[slots, start:start + len(total)], without copying the rows, four at a time."""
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


@compiled
def optimality(
    u: Array, gradient: Array, lower: Array, upper: Array, groups: Array, count: int
) -> tuple[float, Array, float]:
    """The KKT violation, the multiplier of each of the `count` groups, and the duality gap.

    A multiplier is the mean gradient of the group's free variables. With none, it is midway between the lowest
    gradient of a variable that can rise and the highest of one that can fall. The gap is what the objective
    would lose if each variable ran to its bound at its present reduced cost.
    """
    lowest, highest = np.full(count, np.inf), np.full(count, -np.inf)
    free_sums, free_counts = np.zeros(count), np.zeros(count)
    largest_u = 0.0
    for t in range(len(u)):
        g, group = gradient[t], groups[t]
        can_rise, can_fall = u[t] < upper[t], u[t] > lower[t]
        lowest[group] = min(lowest[group], g if can_rise else np.inf)
        highest[group] = max(highest[group], g if can_fall else -np.inf)
        free_sums[group] += g * (can_rise and can_fall)
        free_counts[group] += can_rise and can_fall
        largest_u = max(largest_u, abs(u[t]))
    multipliers = np.zeros(count)
    for k in range(count):
        ends = [end for end in (lowest[k], highest[k]) if np.isfinite(end)]
        multipliers[k] = free_sums[k] / free_counts[k] if free_counts[k] else sum(ends) / max(len(ends), 1)
    gap, longest_move = 0.0, LONGEST_MOVE * largest_u if largest_u else 1.0
    for t in range(len(u)):
        reduced_cost = gradient[t] - multipliers[groups[t]]
        distance_to_bound = u[t] - lower[t] if reduced_cost > 0 else upper[t] - u[t]
        gap += abs(reduced_cost) * (distance_to_bound if distance_to_bound < np.inf else longest_move)
    return (highest - lowest).max(), multipliers, gap


@compiled
def sweep(order: Array, X: Arrays, dual: Arrays, state: Arrays, penalty: float, y: Array) -> tuple[int, float]:
    """One pass of coordinate descent on the augmented Lagrangian of sweeps.py. Updates the arrays in `state`.

    X is in CSR form. `y` holds the multipliers of the groups' sums, and `residuals` their errors.
    Returns how many variables moved, and the largest reduced cost among them.
    """
    pointers, columns, values = X
    points, groups, cost, ridge, lower, upper, diagonal = dual
    u, w, residuals, reduced_costs = state
    steps, violation = 0, 0.0
    for t in order:
        row, group = slice(pointers[points[t]], pointers[points[t] + 1]), groups[t]
        features, entries = columns[row], values[row]
        slope = cost[t] + ridge[t] * u[t] + penalty * residuals[group] - y[group]
        for k in range(len(features)):
            slope += entries[k] * w[np.uint64(features[k])]  # unsigned, so Numba skips its test for negative indices
        reduced_costs[t] = slope
        best = min(max(u[t] - slope / (diagonal[t] + penalty), lower[t]), upper[t])
        if best != u[t]:
            step = best - u[t]
            for k in range(len(features)):
                w[np.uint64(features[k])] += step * entries[k]
            u[t] = best
            residuals[group] += step
            steps, violation = steps + 1, max(violation, abs(slope))
    return steps, violation
