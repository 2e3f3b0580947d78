"""A lower bound on the optimum f*, by weak duality: the minimum of the Lagrangian over the columns' bounds.

Each nonzero reduced cost needs a finite bound or curvature to limit its effect. Where a column has neither, the
multipliers are corrected until its reduced cost is exactly 0, or has the sign that makes a move unprofitable.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from svmopt._util.arrays import EPS, Array, finite_part
from svmopt.program.entries import Entries, joined
from svmopt.program.kernel_error import product_error
from svmopt.program.matrix import Listed
from svmopt.program.rounding import SAFETY, Enclosed, gamma
from svmopt.proof.enclosure.correction import enclose
from svmopt.proof.enclosure.kernel_steps import steered, stretch, with_steps
from svmopt.proof.enclosure.system import Allowance, Correction, Effort, System, Written, with_cones
from svmopt.proof.exact.rational import joined_terms, written_rows, written_terms
from svmopt.proof.residuals import Residuals

_WORTH_A_PRODUCT = 1e-14  # of the objective: a crude bound on e'Ke above this is replaced by its value


def below(point: Residuals, lower: Array, upper: Array, effort: Effort, curvature: Array | None = None) -> float:
    """A bound on f(x) - f*, given that an optimum lies between `lower` and `upper`. It may be negative or infinite.

    `curvature` is a diagonal that can be taken out of the Hessian and leave it semidefinite. By default it is that
    of the columns without cross terms. With any other, a correction may change only the multipliers.
    """
    moves_x, curvature = curvature is None, point.parts.own_curvature if curvature is None else curvature
    program, parts, reduced = point.program, point.parts, point.reduced_costs
    if not math.isfinite(point.activity.error.sum() + reduced.error.sum()):
        return math.inf
    if point.radii:
        lower = np.where(lower == program.lower, program.reals(program.lower).ends()[0], lower)
        upper = np.where(upper == program.upper, program.reals(program.upper).ends()[1], upper)
    can_fall, can_rise = np.maximum(point.x - lower, 0), np.maximum(upper - point.x, 0)
    if parts.R is not None and parts.P is not None:  # `_representer_gain` accounts for these columns
        can_fall[parts.P.col] = can_rise[parts.P.col] = 0.0
    is_flat = curvature == 0
    falls_freely, rises_freely = is_flat & np.isinf(can_fall), is_flat & np.isinf(can_rise)
    total, spread, y_change, z_reach = 0.0, reduced.radius, Correction(0 * point.y, 0 * point.y), 0 * point.z
    if falls_freely.any() or rises_freely.any():
        for error in (allowance := Allowance(spread, point.radii is not None)).in_turn():
            system, effects = dual_system(point, falls_freely, rises_freely, moves_x, effort, error)
            if (correction := enclose(system, effort)) is None:
                return math.inf
            changes, drifts, total = effects(correction.reach)
            if allowance.covers(drifts * (falls_freely | rises_freely)):
                break
        else:
            return math.inf
        can_fall[falls_freely], can_rise[rises_freely] = 0.0, 0.0
        y_change = Correction(correction.step[: program.rows], correction.radius[: program.rows])
        z_reach = correction.reach[program.rows : program.rows + len(point.z)]
        spread = spread + changes + drifts
    for slopes, distances in ((reduced.value + spread, can_fall), (spread - reduced.value, can_rise)):
        total += _gain(np.maximum(slopes, 0), distances, curvature)
    if parts.R is not None:
        total += _representer_gain(point, y_change.reach)
    slack = _row_slack(point, y_change)
    if point.cones is not None:
        s = point.cone_points
        slack = np.append(slack, point.z * s.value)
        total += float((np.abs(point.z) + z_reach) @ (s.radius + point.cone_radius) + z_reach @ np.abs(s.value))
    bound = slack.sum() + gamma(len(slack)) * np.abs(slack).sum() + SAFETY * total
    return float(np.fmin(bound, math.inf))  # NaN becomes infinite


def _gain(slopes: Array, distances: Array, curvature: Array) -> float:
    """The sum of max(slope * t - curvature * t^2 / 2) over 0 <= t <= distance."""
    steps = np.fmin(distances, slopes / curvature)
    return float(steps @ (slopes - 0.5 * curvature * steps))


def _row_slack(point: Residuals, change: Correction) -> Array:
    """The most that y * (activity - bound) can be for each row. It is convex in y, so an end of y's range gives it."""
    low, high, error = point.row_room
    from_low, from_high = finite_part(error - low), finite_part(error + high)
    centre = point.y + change.step
    ends = (centre - change.radius, centre + change.radius) if change.radius.any() else (centre,)
    terms = [np.where(y > 0, y * from_low, -y * from_high) for y in ends]
    return np.asarray(np.maximum(terms[0], terms[-1]))


def _representer_gain(point: Residuals, y_reach: Array) -> float:
    """How far a representer's coefficients can lower the Lagrangian: weight e'Ke / 2, with e = P x - R'y / weight."""
    term, P, R = point.program.kernel, point.parts.P, point.parts.R
    assert term is not None and P is not None and R is not None
    uncertain = R.T.sizes(y_reach + (gamma(R.T.counts.max()) + point.kernel_radius) * np.abs(point.y)) / term.weight
    e = P @ point.x - R.T @ point.y / term.weight
    length = float(point.roots @ np.abs(e))
    if term.weight * length**2 > _WORTH_A_PRODUCT * abs(point.objective[0]):
        error = product_error(term.gram, np.abs(e)) @ np.abs(e) + gamma(len(e)) * length**2
        length = math.sqrt(max(e @ (term.gram @ e), 0) + error)
    return float(0.5 * term.weight * (length + point.roots @ uncertain) ** 2)


def dual_system(
    point: Residuals, falls_freely: Array, rises_freely: Array, moves_x: bool, effort: Effort, errors: Array
) -> tuple[System, Callable[[Array], tuple[Array, Array, float]]]:
    """The constraints on a correction to the multipliers, and a function that bounds the correction's effects.

    A reduced cost must be <= 0 if its column is in `falls_freely`, and >= 0 if it is in `rises_freely`. `errors` are
    those of the reduced costs. The variables are y and z and, if `moves_x`, the point at which the cross terms of Q and
    of the kernel are linearised.

    The function takes bounds on the variables' changes. It returns bounds on the changes in the reduced costs, on what
    the coefficients' radii add to those, and on what moving the point of linearisation costs the lower bound.
    """
    program, parts, reduced = point.program, point.parts, point.reduced_costs
    A, cones, crossed = parts.A, point.cones, np.flatnonzero(parts.is_crossed & moves_x)
    rows, duals = program.rows, program.rows + len(point.z)
    entries = [Listed(A.col, A.row, -A.data)]
    if cones is not None:
        entries.append(Listed(cones.G.col, rows + cones.G.row, -cones.G.data))
    if len(crossed):
        Q, keep = parts.Q, parts.is_crossed[parts.Q.row]
        entries.append(Listed(Q.row[keep], duals + np.searchsorted(crossed, Q.col[keep]), Q.data[keep]))
    whole = Entries(*joined(entries), (program.size, duals + len(crossed)), A.block.T, A.block_columns, A.block_rows)
    kernel = point.kernel_terms[0] if parts.R is None and moves_x else None

    low, high, _ = point.row_room
    down = np.concatenate([np.where(high == np.inf, -point.y, -np.inf), np.full(whole.shape[1] - rows, -np.inf)])
    up = np.concatenate([np.where(low == -np.inf, -point.y, np.inf), np.full(whole.shape[1] - rows, np.inf)])
    if cones is not None:
        unused = rows + np.flatnonzero(cones.largest(point.z)[cones.owner] == 0)
        down[unused] = up[unused] = 0.0
    chosen = falls_freely | rises_freely
    # A one-sided constraint on a single multiplier, such as a slack's y <= C, is a bound on it.
    simple = (falls_freely != rises_freely) & (whole.counts == 1) & ~program.has_cross_terms & (not effort.is_exact)
    simple[whole.block_rows] = False
    if (lone := simple[whole.row]).any():
        column, variable, data = whole.row[lone], whole.col[lone], whole.data[lone]
        signs = np.where(rises_freely[column], 1.0, -1.0)
        ends = (signs * (SAFETY * errors + 4 * EPS * np.abs(reduced.value))[column] - reduced.value[column]) / data
        is_lower = signs * data > 0
        np.maximum.at(down, variable[is_lower], ends[is_lower])
        np.minimum.at(up, variable[~is_lower], ends[~is_lower])
        chosen &= ~simple

    number, keep = np.cumsum(chosen) - 1, chosen[whole.row]
    M = Entries(number[whole.row[keep]], whole.col[keep], whole.data[keep], (int(chosen.sum()), whole.shape[1]))
    if whole.block.size and (inside := chosen[whole.block_rows]).any():
        M.block, M.block_rows, M.block_columns = -whole.block[inside], number[whole.block_rows[inside]], A.block_rows
    target = -reduced.value[chosen]
    system = System(
        M,
        np.concatenate([point.y, point.z, point.x[crossed]]),
        down,
        up,
        np.where(rises_freely[chosen], target, -np.inf),
        np.where(falls_freely[chosen], target, np.inf),
        errors[chosen],
        point.column_sizes[chosen],
        np.concatenate([finite_part(np.minimum(np.abs(low), np.abs(high))), np.zeros(whole.shape[1] - rows)]),
        partial(_written_columns, point, chosen, crossed),
    )
    if cones is not None:
        each = np.arange(len(point.z))
        own = Entries(each, rows + each, np.ones(len(each)), (len(each), duals))
        system = with_cones(system, cones.dual, Enclosed(point.z, 0.0, 0 * point.z), own, np.abs(point.z))
    steps, term, P = None, program.kernel, parts.P
    if kernel is not None and term is not None and P is not None:
        numbers, L = np.flatnonzero(chosen), replace(P.T, data=term.weight * P.data)
        steps = steered(system, term.gram, L, numbers, effort, point.kernel_radius) if effort.steers_kernel else None
        steps = steps or stretch(P.sizes(point.magnitudes), kernel.value, kernel.radius)
        system = with_steps(system, steps, numbers)

    def effects(reach: Array) -> tuple[Array, Array, float]:
        changes, rise = whole.sizes(reach[: whole.shape[1]]), 0.0
        moves, drifts = np.zeros((2, program.size))
        if len(crossed):
            moves[crossed] = reach[duals : whole.shape[1]]
            rise += 0.5 * float(moves @ parts.Q.sizes(moves))
        if point.radii:
            drifts = point.radii.of_prices(reach[:rows], reach[rows:duals]) + point.radii.of_gradient(moves)
            rise += 0.5 * float(moves @ drifts)
        if steps is not None and term is not None:
            t_reach = reach[whole.shape[1] :]
            changes += (np.abs(steps.effects) + steps.errors) @ t_reach
            rise += 0.5 * term.weight * (point.roots @ np.abs(steps.directions) @ t_reach) ** 2
        return SAFETY * changes, drifts, rise

    return system, effects


def _written_columns(point: Residuals, chosen: Array, crossed: Array, _: Array) -> Written:
    """The reduced costs of the `chosen` columns in the model's own numbers, for the variables of `dual_system`."""
    program, parts = point.program, point.parts
    A, Q = written_rows(program, chosen[program.A.columns]).T, written_terms(program, program.Q)
    Q = Q.at(np.isin(Q.col, crossed))
    first = program.rows + len(point.z)
    M = joined_terms([A._replace(data=-A.data), Q._replace(col=first + np.searchsorted(crossed, Q.col))])
    is_complete = ~program.in_cones & (parts.Q.counts == np.bincount(Q.row, minlength=program.size))
    if parts.P is not None:
        is_complete[parts.P.col] = False
    limit = -program.reals(program.cost)[chosen]
    return Written(M.within(chosen), (limit, limit), is_complete[chosen], None)
