"""SMO's steps within a working set that has many small groups, such as one for each row of data.

A *direction* raises one variable of a group and lowers another. It moves the scores as a whole point does, so steps
along one at a time zigzag. Here each step is followed by one along two directions, which can nearly cancel.
A single variable counts as a group of its own, whose direction has -1 in place of the second variable.
"""

import numpy as np

from svmopt._util.arrays import Array
from svmopt._util.jit import compiled
from svmopt.solvers.smo.pairs import BLOCKED, Arrays, positive


@compiled
def _steepest_directions(state: Arrays, edges: Array, risers: Array, fallers: Array, slopes: Array) -> None:
    """For each group, the variables to raise and to lower, and how fast the objective then falls."""
    _, gradient, _, _, no_rise, no_fall = state
    count = len(edges) - 2
    for k in range(count):
        lowest, highest, i, j = np.inf, -np.inf, np.int64(0), np.int64(0)
        for t in range(np.uint64(edges[k]), np.uint64(edges[k + 1])):
            low, high = gradient[t] + no_rise[t], gradient[t] - no_fall[t]
            i, j = np.int64(t) if low < lowest else i, np.int64(t) if high > highest else j
            lowest, highest = min(lowest, low), max(highest, high)
        risers[k], fallers[k], slopes[k] = i, j, highest - lowest
    for k in range(count, len(slopes)):
        t = edges[count] + k - count
        if gradient[t] < 0:
            risers[k], fallers[k], slopes[k] = t, -1, -gradient[t] - no_rise[t]
        else:
            risers[k], fallers[k], slopes[k] = -1, t, gradient[t] - no_fall[t]


@compiled
def _column(K: Array, i: int, j: int, column: Array) -> float:
    """Write K times the direction into `column`, whose last entry stays 0. Returns the curvature along it."""
    first, second, a, b = K[i], K[j], 1.0 if i >= 0 else 0.0, 1.0 if j >= 0 else 0.0
    for t in range(len(K)):
        column[t] = a * first[t] - b * second[t]
    return positive(column[i] - column[j], a * first[i] + b * second[j])


@compiled
def _room(state: Arrays, i: int, j: int) -> float:
    u, _, lower, upper, _, _ = state
    return min(upper[i] - u[i] if i >= 0 else np.inf, u[j] - lower[j] if j >= 0 else np.inf)


@compiled
def _move(state: Arrays, i: int, j: int, length: float) -> None:
    """A variable that has just that much room lands exactly on its bound."""
    u, _, lower, upper, no_rise, no_fall = state
    for t, change in ((i, length), (j, -length)):
        if t >= 0:
            if change >= upper[t] - u[t]:
                u[t] = upper[t]
            elif -change >= u[t] - lower[t]:
                u[t] = lower[t]
            else:
                u[t] += change
            no_rise[t], no_fall[t] = 0.0 if u[t] < upper[t] else BLOCKED, 0.0 if u[t] > lower[t] else BLOCKED


@compiled
def smo_steps(
    K: Array, u: Array, gradient: Array, lower: Array, upper: Array, edges: Array, tolerance: float, most: int
) -> int:
    """As `pairs.smo_steps`, but the steepest group goes first."""
    size, count = len(u), len(edges) - 2 + edges[-1] - edges[-2]
    no_rise, no_fall = np.where(u < upper, 0.0, BLOCKED), np.where(u > lower, 0.0, BLOCKED)
    state = (u, gradient, lower, upper, no_rise, no_fall)
    risers, fallers, slopes = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count)
    first, second, diagonal = np.zeros(size + 1), np.zeros(size + 1), np.append(np.diag(K), 0.0)
    for steps in range(most):
        _steepest_directions(state, edges, risers, fallers, slopes)
        group = slopes.argmax()
        if slopes[group] < tolerance / 2 or not slopes[group] > 0:
            return steps
        i, j = risers[group], fallers[group]
        curvature, room = _column(K, i, j, first), _room(state, i, j)
        length = min(slopes[group] / curvature, room)
        _move(state, i, j, length)
        for t in range(size):
            gradient[t] += length * first[t]
        if length == room:
            continue

        # The partner is the direction that gains most while the first stays at its minimum.
        _steepest_directions(state, edges, risers, fallers, slopes)
        slopes[group], partner, best = 0.0, -1, 0.0
        for k in range(count):
            if slopes[k] > 0:
                p, q = risers[k], fallers[k]
                own = diagonal[p] + diagonal[q] - (2 * K[p, q] if min(p, q) >= 0 else 0.0)
                gain = slopes[k] ** 2 / positive(own - (first[p] - first[q]) ** 2 / curvature, own)
                if gain > best:
                    partner, best = k, gain
        if partner < 0:
            continue
        p, q = risers[partner], fallers[partner]
        share = (first[p] - first[q]) / curvature
        if share > 0:  # the first direction is then retraced
            i, j = j, i
        _column(K, p, q, second)
        room = _room(state, i, j)
        reach = room / abs(share) if share else np.inf
        length = min(best / slopes[partner], _room(state, p, q), reach)
        _move(state, p, q, length)
        _move(state, i, j, room if length == reach else length * abs(share))
        for t in range(size):
            gradient[t] += length * (second[t] - share * first[t])
    return most
