"""Prove that a system which a point nearly satisfies has an exact solution nearby.

1. A row with a variable of its own, such as a slack, is set aside. The rows that remain are the *core*.
2. A few steps are tried that should take the core's inequalities strictly inside (steps.py).
3. The core's equalities, and the inequalities that stay tight, are shown to have a solution within a radius of the step
   (equations.py). Those that follow from the others are dropped first (dependence.py).
4. Each row that was set aside is corrected by its own variable, and every inequality is checked over the whole radius.

With `Effort.is_exact`, a step in rational arithmetic (refinement.py) takes the place of 2 and 3.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import EPS, Array, ratio
from svmopt._util.clock import is_over
from svmopt.program import reals
from svmopt.program.matrix import Listed
from svmopt.program.reals import Reals, as_floats
from svmopt.program.rounding import SAFETY
from svmopt.proof.enclosure.dependence import likely_dependencies, spanning_rows
from svmopt.proof.enclosure.equations import solution_radius
from svmopt.proof.enclosure.refinement import exact_step
from svmopt.proof.enclosure.steps import trial_steps
from svmopt.proof.enclosure.system import Correction, Effort, System

_MANY_ENTRIES = 100_000
_MOST_ROUNDS = 4  # of setting rows aside, and of adding tight inequalities to the equalities
_AMPLE = 16  # a variable can correct a row if its bounds leave this many times the room that the row needs now
_LONG_COLUMN = 200  # entries; with several, a column would fill in the normal equations
_MANY_EQUATIONS = 50
_LONG_ROW = 50  # entries
_LITTLE_ROOM = 1e-3  # of the move that changes a row by its own size


class _Round(NamedTuple):
    """Rows that are set aside together, and for each the variable that corrects it."""

    rows: Array
    columns: Array
    coefficients: Array
    directions: Array  # +1 or -1 if the variable helps all its rows by moving that way; 0 if it has only this row


def enclose(system: System, effort: Effort) -> Correction | None:
    """A correction that provably holds an exact solution, or None if none was found."""
    if effort.is_exact:
        return _enclose_exactly(system, effort)
    if not (system.down <= system.up).all():
        return None
    start = Correction(np.minimum(np.maximum(0.0, system.down), system.up), np.zeros(len(system.point)))
    shortfalls = system.shortfalls(*system.rows_at(start))
    if (shortfalls <= 0).all():
        return start
    if not np.isfinite(np.maximum(shortfalls, 0)).all():
        return None
    needs = np.maximum(shortfalls, system.error)
    rounds, core = _set_aside(system, needs, effort.allowance)
    # A long row that has room, such as a budget on the slacks, should not keep those from correcting their own rows.
    if (roomy := core & (shortfalls < 0) & (system.M.counts > _LONG_ROW)).any():
        more_rounds, rest = _set_aside(system, needs, effort.allowance, ignored=roomy)
        if (shortfalls[rest] <= 0).all() and (correction := _correct(system, more_rounds, *start, np.zeros_like(rest))):
            return correction
    for step, pins in trial_steps(system, core, start.step, shortfalls, effort):
        if len(system.M.row) + system.M.block.size > _MANY_ENTRIES and is_over():
            break
        solved = _solve_core(system, core, step, pins) if core.any() else (step, start.radius, core)
        if solved is not None and (correction := _correct(system, rounds, *solved)) is not None:
            return correction
    return None


def _enclose_exactly(system: System, effort: Effort) -> Correction | None:
    """`enclose` with an exact step for the core, or for all rows if those set aside then cannot be corrected."""
    assert effort.deadline is not None
    shortfalls = system.shortfalls(0 * system.error, SAFETY * system.error)
    rounds, core = _set_aside(system, np.maximum(shortfalls, system.error), effort.allowance)
    for aside, rows in [(rounds, core)] + ([([], np.isfinite(shortfalls))] if rounds else []):
        if (found := exact_step(system, rows, effort.deadline)) is None:
            return None
        step = as_floats(found.step)
        if correction := _correct(system, aside, step, EPS * np.abs(step), found.solved, within_bounds=True):
            return correction
    return None


def core_rows(system: System, effort: Effort) -> Array:
    """A mask of the rows that have no variable of their own to correct them."""
    shortfalls = system.shortfalls(0 * system.error, SAFETY * system.error)
    return _set_aside(system, np.maximum(shortfalls, system.error), effort.allowance)[1]


def _set_aside(system: System, needs: Array, allowance: float, ignored: Any = False) -> tuple[list[_Round], Array]:
    """The rounds of rows that have a variable of their own, and a mask of the rows that remain."""
    M = system.M
    if len(M.row) > _MANY_ENTRIES:  # a slack in every row is usual, and takes a look at only a few of the entries
        own = np.flatnonzero((M.T.counts == 1)[M.col])
        rounds, remaining = _rounds(system, Listed(M.row[own], M.col[own], M.data[own]), needs, allowance, ignored)
        if not remaining.any():
            return rounds, remaining
    return _rounds(system, Listed(M.row, M.col, M.data), needs, allowance, ignored)


def _rounds(
    system: System, entries: Listed, needs: Array, allowance: float, ignored: Any
) -> tuple[list[_Round], Array]:
    """`_set_aside`, among the variables of these entries."""
    M, size = system.M, len(system.point)
    no_low, no_high = system.low == -np.inf, system.high == np.inf
    remaining, rounds = ~((no_low & no_high) | ignored), []
    (row, col, data), prices = entries, system.prices
    for _ in range(_MOST_ROUNDS):
        if not (live := remaining[row]).all():
            row, col, data = row[live], col[live], data[live]
        move = needs[row] / np.abs(data)
        rises, falls = system.up[col] > _AMPLE * move, system.down[col] < -_AMPLE * move
        if allowance < math.inf:
            affordable = prices[col] * move <= allowance
            rises, falls = rises & affordable, falls & affordable
        positive = data > 0
        may_gain, may_lose = no_high[row], no_low[row]
        can_rise = np.bincount(col, ~(rises & np.where(positive, may_gain, may_lose)), size) == 0
        can_fall = np.bincount(col, ~(falls & np.where(positive, may_lose, may_gain)), size) == 0
        counts = np.bincount(col, minlength=size)
        directions = can_rise.astype(int) - can_fall
        usable = (directions[col] != 0) | ((counts[col] == 1) & rises & falls)
        usable &= system.sizes[row] <= system.furthest * np.abs(data)
        if system.is_curved is not None:
            usable &= (directions[col] != 0) | ~system.is_curved[row]
        if M.block.size and remaining[M.block_rows].any():
            counts[M.block_columns] = -1
        if system.first_rounded is not None:
            counts[system.first_rounded :] = -1
        if not len(usable := np.flatnonzero(usable & (counts[col] > 0))):
            break
        chosen = np.full(len(remaining), -1)
        usable = usable[np.argsort(-counts[col[usable]], kind="stable")]
        chosen[row[usable]] = usable  # of several, the last stands: the variable with the fewest rows
        chosen = chosen[chosen >= 0]
        rounds.append(_Round(row[chosen], col[chosen], data[chosen], directions[col[chosen]]))
        remaining[row[chosen]] = False
        if not remaining.any():
            break
        if allowance < math.inf:  # a variable that moves these rows is also priced for correcting them
            row_prices = np.zeros(len(remaining))
            row_prices[row[chosen]] = prices[col[chosen]] / np.abs(data[chosen])
            prices = prices + M.T.sizes(row_prices)
    return rounds, remaining


def _correct(
    system: System, rounds: list[_Round], step: Array, radius: Array, solved: Array, within_bounds: bool = False
) -> Correction | None:
    """Correct the rows that were set aside, last round first, and check the result.

    The rows in `solved` are known to hold, and so are the variables' bounds if `within_bounds`.
    """
    step, radius, solved = step.copy(), radius.copy(), solved.copy()
    is_within = np.full(len(step), within_bounds)
    for rows, columns, coefficients, directions in reversed(rounds):
        shift, spread = system.rows_at(Correction(step, radius))
        needs, alone = system.shortfalls(shift, spread)[rows], directions == 0
        needs = np.where(needs > 0, SAFETY * needs + spread[rows] * ~alone, 0.0) / np.abs(coefficients)
        moves = np.zeros(len(step))
        np.maximum.at(moves, columns, needs)
        radius[columns[alone]] += moves[columns[alone]]
        step[columns] += directions * moves[columns]
        solved[rows[alone]] = True
        is_within &= moves == 0
    correction = Correction(step, radius)
    if not (is_within | (np.minimum(step - system.down, system.up - step) >= SAFETY * radius)).all():
        return None
    if system.remainder is not None and system.is_curved is not None:
        aimed_inside = SAFETY * system.remainder(correction.reach) <= system.error  # as `_solve_core` aims them
        if not aimed_inside[solved & system.is_curved].all():
            return None
    return (
        correction if solved.all() or (solved | (system.shortfalls(*system.rows_at(correction)) <= 0)).all() else None
    )


def _solve_core(system: System, core: Array, step: Array, pins: bool) -> tuple[Array, Array, Array] | None:
    """The step, a radius within which the core's equalities have a solution, and the rows that this settles."""
    radius = np.zeros(len(step))
    shift, spread = system.rows_at(Correction(step, radius))
    at_low = shift - system.low <= system.high - shift
    target = np.where(at_low, system.low, system.high)
    if system.is_curved is not None:
        target = target + system.error * system.is_curved
    errors = np.abs(shift - target) + spread
    failing = core & (system.shortfalls(shift, spread) > 0)
    pinned = core & (system.low == system.high)
    if not failing.any():
        return step, radius, np.zeros(len(core), dtype=bool)
    if (failing & ~pinned).any() and not pins:
        return None
    for _ in range(_MOST_ROUNDS):
        pinned |= failing
        if (found := _radius(system, pinned, errors[pinned], step, at_low)) is None:
            return None
        if not (others := core & ~pinned).any():
            return step, found, pinned
        failing = others & (system.shortfalls(*system.rows_at(Correction(step, found))) > 0)
        if not failing.any():
            return step, found, pinned
        if not pins:
            break
    return None


def _radius(system: System, pinned: Array, errors: Array, step: Array, at_low: Array) -> Array | None:
    """How far each variable may have to move to put the pinned rows exactly on their bounds."""
    room = np.minimum(step - system.down, system.up - step) / SAFETY**2
    rows = system.M.rows(pinned, room > 0)
    units = system.units(rows, system.sizes[pinned])
    weights = np.minimum(room, units) * (units <= system.furthest)
    if system.first_rounded is not None:
        weights[system.first_rounded] = 0.0
    for scales in _scalings(rows, weights, units, len(errors)):
        moving = scales[rows.col] > 0
        B = Listed(rows.row[moving], rows.col[moving], rows.data[moving])
        needed = (errors > 0) | (np.bincount(B.row, minlength=len(errors)) > 0)
        # Many steps lead to the same equations, and finding that those have no provable solution is costly.
        sides, held = at_low[pinned & (system.low < system.high)], (system.point + step)[rows.col[~moving]]
        key = hash(tuple(part.tobytes() for part in (pinned, sides, moving, held)))
        if key in system.unsolved:
            continue
        length = _length(B, scales, errors, needed)
        if length == math.inf and (redundant := _redundant(system, pinned, B, at_low, step, scales == 0)).any():
            length = _length(B, scales, errors, needed & ~redundant)
        if length == math.inf and len(errors) >= _MANY_EQUATIONS:
            system.unsolved.add(key)
        if length <= 1:
            return np.asarray(length * scales)
    return None


def _scalings(rows: Listed, weights: Array, units: Array, count: int) -> Iterator[Array]:
    """Limits on the variables' moves, for which the equations may be well conditioned."""
    if (is_long := np.bincount(rows.col, minlength=len(weights)) > _LONG_COLUMN).any():
        yield weights * ~is_long
    yield weights
    # A variable with ample room in many rows makes them look alike beside others that have little.
    is_short = np.bincount(rows.col, minlength=len(weights)) < max(count / 2, 2)
    own_room = np.zeros(count)
    np.maximum.at(own_room, rows.row, (ratio(weights, units) * is_short)[rows.col])
    if 0 < (least := own_room[own_room > 0].min(initial=1.0)) < _LITTLE_ROOM:
        yield np.minimum(weights, least * units) * (~is_long if is_long.any() else 1)


def _length(B: Listed, scales: Array, errors: Array, needed: Array) -> float:
    """A radius, in units of the `scales`, within which the `needed` equations have a solution."""
    row, col, data = (part[needed[B.row]] for part in B)
    scaled = Listed((np.cumsum(needed) - 1)[row], col, data * scales[col])
    return solution_radius(scaled, errors[needed]) if needed.any() else 0.0


def _redundant(system: System, pinned: Array, B: Listed, at_low: Array, step: Array, fixed: Array) -> Array:
    """A mask over the pinned rows of those that follow exactly from the others, once the `fixed` have their step.

    B is the pinned rows in the other variables.
    """
    numbers, values = np.flatnonzero(pinned), Reals(system.point) + step
    M, limits, is_complete, _ = system.written(pinned)
    complete = pinned & np.pad(is_complete, (0, len(pinned) - len(is_complete)))
    places = np.where(complete, np.arange(len(pinned)), 0)
    targets, redundant = reals.where(at_low, limits[0][places], limits[1][places]), np.zeros(len(pinned), dtype=bool)
    equalities = complete & (system.low == system.high)
    for rows in (equalities, complete) if (complete != equalities).any() else (complete,):
        is_many = rows.sum() >= _MANY_EQUATIONS
        if is_many and (basis := spanning_rows(M.within(rows), targets[rows], fixed, values)) is not None:
            redundant[rows] = ~basis
            return redundant[numbers]
    found = likely_dependencies(B, len(numbers))
    usable = abs(found.weights) @ ~complete[numbers] == 0
    if usable.any():
        found = found._replace(rows=found.rows[usable], weights=found.weights[usable])
        redundant[numbers[found.exact(M.within(pinned), targets[numbers], fixed, values).rows]] = True
    return redundant[numbers]
