"""The compiled loops of members.py. `dual` is (points, cost, lower, upper), and `scores` is K times u by point."""

import numpy as np

from svmopt._util.arrays import Array
from svmopt._util.jit import compiled
from svmopt.solvers.smo.pairs import smo_steps

Arrays = tuple[Array, ...]

_AT_BOUND = 1e-12  # a variable within this share of its box from a bound does not fix the multiplier


@compiled
def measure(dual: Arrays, u: Array, scores: Array, reduced: Array) -> tuple[float, float, float, float, int]:
    """The KKT violation, the equality's multiplier, the duality gap, the objective and the number of free variables.

    The multiplier is the mean gradient of the free variables or, with none, the middle of its optimal interval.
    The reduced costs are written to `reduced`.
    """
    points, cost, lower, upper = dual
    lowest, highest, free_sum, free, objective = np.inf, -np.inf, 0.0, 0, 0.0
    for t in range(len(u)):
        reduced[t] = gradient = scores[points[t]] + cost[t]
        near = _AT_BOUND * (upper[t] - lower[t])
        can_rise, can_fall = u[t] < upper[t] - near * (u[t] != 0), u[t] > lower[t] + near * (u[t] != 0)
        lowest = min(lowest, gradient if can_rise else np.inf)
        highest = max(highest, gradient if can_fall else -np.inf)
        free_sum += gradient * (can_rise and can_fall)
        free += can_rise and can_fall
        objective += 0.5 * u[t] * (gradient + cost[t])
    multiplier, gap = free_sum / free if free else (lowest + highest) / 2, 0.0
    for t in range(len(u)):
        reduced[t] -= multiplier
        gap += max(reduced[t] * (u[t] - lower[t]), reduced[t] * (u[t] - upper[t]))
    return highest - lowest, multiplier, gap, objective, free


@compiled
def _largest(values: Array, count: int) -> Array:
    """The places of about `count` of the largest positive values, the very largest among them."""
    top, first = 0.0, -1
    for t in range(len(values)):
        if values[t] > top:
            top, first = values[t], t
    low, high = 0.0, top
    for _ in range(10):  # bisect for the threshold, which vectorises and so is quicker than a partition
        middle, above = (low + high) / 2, 0
        for t in range(len(values)):
            above += values[t] > middle
        low, high = (middle, high) if above > count else (low, middle)
    places, found = np.empty(count + 1, np.int64), int(first >= 0)
    places[0] = first
    for least, most in ((high, top), (low if low > top / 1000 else 0.0, high)):
        for t in range(len(values)):
            if least < values[t] <= most and found <= count and t != first:
                places[found] = t
                found += 1
    return places[:found]


@compiled
def working_set(dual: Arrays, u: Array, reduced: Array, count: int, with_free: bool) -> Array:
    """The `count` worst violators in each direction and, if asked, every free variable. In ascending order."""
    _, _, lower, upper = dual
    chosen, rises, falls = np.empty(len(u), np.bool_), np.empty(len(u)), np.empty(len(u))
    lowest, highest, riser, faller = np.inf, -np.inf, 0, 0
    for t in range(len(u)):
        chosen[t] = with_free and lower[t] < u[t] < upper[t]
        rises[t] = -reduced[t] if u[t] < upper[t] and not chosen[t] else 0.0
        falls[t] = reduced[t] if u[t] > lower[t] and not chosen[t] else 0.0
        if u[t] < upper[t] and reduced[t] < lowest:
            lowest, riser = reduced[t], t
        if u[t] > lower[t] and reduced[t] > highest:
            highest, faller = reduced[t], t
    chosen[riser] = chosen[faller] = True  # the worst pair, which makes sure of a step
    for violations in (rises, falls):
        for t in _largest(violations, count):
            chosen[t] = True
    return np.nonzero(chosen)[0]


@compiled
def assign_slots(slots: Array, points: Array, chosen: Array, used: int) -> Array:
    """Give the next slots to the chosen variables' points that have no kernel row yet. Returns those points."""
    new, count = np.empty(len(chosen), np.int64), 0
    for t in chosen:
        if slots[points[t]] < 0:
            slots[points[t]], new[count] = used + count, points[t]
            count += 1
    return new[:count]


@compiled
def gathered(rows: Array, slots: Array, points: Array, chosen: Array) -> Array:
    """The block of K on the chosen variables."""
    block, own = np.empty((len(chosen), len(chosen))), np.empty(len(chosen), np.uint64)
    for a in range(len(chosen)):
        own[a] = points[chosen[a]]
    for a in range(len(chosen)):
        row, target = rows[slots[own[a]]], block[a]
        for b in range(len(chosen)):
            target[b] = row[own[b]]
    return block


@compiled
def move(points: Array, u: Array, scores: Array, rows: Array, slots: Array, chosen: Array, values: Array) -> None:
    """Set the chosen variables to `values`, and bring the scores up to date, four rows at a time."""
    moved, steps, count = np.zeros(len(chosen) + 3, np.int64), np.zeros(len(chosen) + 3), 0
    for k in range(len(chosen)):
        if values[k] != u[chosen[k]]:
            moved[count], steps[count] = slots[points[chosen[k]]], values[k] - u[chosen[k]]
            u[chosen[k]] = values[k]
            count += 1
    for k in range(0, count, 4):
        a, b, c, d = rows[moved[k]], rows[moved[k + 1]], rows[moved[k + 2]], rows[moved[k + 3]]
        wa, wb, wc, wd = steps[k], steps[k + 1], steps[k + 2], steps[k + 3]
        for t in range(len(scores)):
            scores[t] += wa * a[t] + wb * b[t] + wc * c[t] + wd * d[t]


@compiled
def improved(
    dual: Arrays, u: Array, reduced: Array, block: Array, chosen: Array, tolerance: float, most: int
) -> tuple[Array, int]:
    """The chosen variables after SMO on their block, with their reduced costs and bounds, and the number of steps."""
    state = np.empty((4, len(chosen)))
    for k, t in enumerate(chosen):
        state[0, k], state[1, k], state[2, k], state[3, k] = u[t], reduced[t], dual[2][t], dual[3][t]
    edges = np.array([0, len(chosen), len(chosen)])
    return state, smo_steps(block, state[0], state[1], state[2], state[3], edges, tolerance, most)


@compiled
def newton_system(block: Array, state: Array, ridge: float) -> Arrays:
    """The free variables of `state`, their block of K with a relative ridge, and the right sides (gradient, 1)."""
    free = np.nonzero((state[2] < state[0]) & (state[0] < state[3]))[0]
    matrix, sides = np.empty((len(free), len(free))), np.ones((2, len(free)))
    for a in range(len(free)):
        row, target = block[free[a]], matrix[a]
        for b in range(len(free)):
            target[b] = row[np.uint64(free[b])]
        target[a] *= 1 + ridge
        sides[0, a] = state[1, free[a]]
    return free, matrix, sides


@compiled
def newton_step(block: Array, state: Array, free: Array, solved: Array) -> bool:
    """Move the free variables towards their optimum, given K^-1 times the right sides. False if a bound stops them."""
    u, gradient, lower, upper = state[0], state[1], state[2], state[3]
    direction = solved[1] * (solved[0].sum() / solved[1].sum()) - solved[0]
    direction -= direction.mean()  # the sum of u must not drift
    length, blocked = 1.0, -1
    for a in range(len(free)):
        reach = ((upper[free[a]] if direction[a] > 0 else lower[free[a]]) - u[free[a]]) / direction[a]
        if direction[a] != 0 and reach < length:
            length, blocked = reach, a
    for a in range(len(free) if np.isfinite(direction.sum()) else 0):
        t = free[a]
        value = min(max(u[t] + length * direction[a], lower[t]), upper[t])
        if a == blocked:
            value = upper[t] if direction[a] > 0 else lower[t]
        step, row, u[t] = value - u[t], block[t], value
        for k in range(len(u)):
            gradient[k] += step * row[k]
    return blocked < 0


@compiled
def refreshed(points: Array, u: Array, rows: Array, slots: Array, scores: Array) -> Arrays:
    """Compute the scores afresh. Returns each point's coefficient, and for each score its terms' summed sizes."""
    coefficients, weights, sizes = np.zeros(len(scores)), np.zeros(len(scores)), np.zeros(len(scores))
    for t in range(len(u)):
        coefficients[points[t]] += u[t]
        weights[points[t]] += abs(u[t])
    scores[:] = 0.0
    support = np.nonzero(weights)[0]
    for k in range(0, len(support), 2):
        first, second = support[k], support[min(k + 1, len(support) - 1)]
        share = 1.0 if second != first else 0.0
        a, b, ca, cb = rows[slots[first]], rows[slots[second]], coefficients[first], share * coefficients[second]
        wa, wb = weights[first], share * weights[second]
        for t in range(len(scores)):
            scores[t] += ca * a[t] + cb * b[t]
            sizes[t] += wa * abs(a[t]) + wb * abs(b[t])
    return coefficients, weights, sizes
