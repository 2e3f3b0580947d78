"""Corrections to the kernel term's vector v = P x.

K is too large and too ill-conditioned for each entry of v to be a variable of the system. So v moves along a few
directions, and each of those is one variable.
"""

from dataclasses import replace
from operator import methodcaller
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmopt._util.arrays import Array, largest, ratio
from svmopt.kernels.gram import Gram
from svmopt.kernels.stack import parts_of
from svmopt.program import reals
from svmopt.program.entries import Entries, joined
from svmopt.program.kernel_error import product_error, roots
from svmopt.program.matrix import Listed
from svmopt.program.reals import Reals
from svmopt.program.rounding import gamma
from svmopt.proof.enclosure.correction import core_rows
from svmopt.proof.enclosure.dependence import likely_dependencies
from svmopt.proof.enclosure.system import Effort, System
from svmopt.proof.exact.rational import Terms, joined_terms, written_terms
from svmopt.proof.residuals import Residuals

_TIGHT = 1e-7  # of a row's size
_MOST_TIGHT = 2000  # rows, for which a dense system is solved
_MOST_ENTRIES = 4_000_000  # of a table with a row for each point and a column for each direction or tight row
_GRID_BITS = 46  # few enough that rounding to the grid removes the error of a small linear solve
_RANGE = 1e4  # the longest step, in units of the largest relative violation


class KernelSteps(NamedTuple):
    """Directions for v, what a whole step along each adds to some quantities, and the error in that: a column each.

    The first direction moves the tight inequalities inside their limits. Each of the others corrects one equation.
    """

    directions: Array
    effects: Array
    errors: Array
    length: float = 1.0  # the step along the first that goes with doubling the rest of the point


def stretch(v: Array, quantities: Array, errors: Array) -> KernelSteps:
    """v itself as the only direction. That suits a hard margin, whose rows all gain by it, but not a hard tube."""
    return KernelSteps(v[:, None], quantities[:, None], errors[:, None])


def _tight_rows(system: System, effort: Effort) -> tuple[Array, Array]:
    """Each row's possible violation, and a mask of the rows near a limit that have no variable of their own."""
    shortfalls = np.maximum(system.low, -system.high) + system.error
    return shortfalls, (shortfalls > -_TIGHT * system.sizes) & core_rows(system, effort)


def without_dependent_rows(system: System, R: Terms, effort: Effort) -> System:
    """The system with the tight rows that depend on each other made equations, and the redundant ones dropped.

    This is a step of facial reduction: f >= y and f <= y become f = y. The scores K v count as unknowns, with the
    coefficients R.
    """
    tight = _tight_rows(system, effort)[1]
    written, size = system.written(tight), len(system.point)
    tight = tight[: len(written.is_complete)]
    numbers = np.flatnonzero(tight)
    if len(numbers) > 2 * _MOST_TIGHT:
        return system
    B = joined_terms([written.M, R._replace(col=size + R.col)]).within(tight)
    at_low, none = (system.low > -system.high)[numbers], np.zeros(B.col.max(initial=0) + 1, dtype=bool)
    limits = reals.where(at_low, *(side[numbers] for side in written.limits))
    found = likely_dependencies(Listed(B.row, B.col, B.data.value), len(numbers)).exact(B, limits, none, Reals(none))
    low, high, used = system.low.copy(), system.high.copy(), np.unique(found.weights.indices)
    low[numbers[used]] = high[numbers[used]] = np.where(at_low, low[numbers], high[numbers])[used]
    low[numbers[found.rows]], high[numbers[found.rows]] = -np.inf, np.inf
    # Rows that became equations no longer have the limits that were written.
    is_complete = written.is_complete & (low == system.low)[: len(tight)] & (high == system.high)[: len(tight)]
    return replace(
        system, low=low, high=high, written=lambda rows: system.written(rows)._replace(is_complete=is_complete)
    )


def cancelled(point: Residuals) -> tuple[Array, Array] | None:
    """An x near the point's at which the kernel term of some equalities is exactly 0, and a mask of those.

    With several functions f[c] = K a[c] on one kernel, sum of t[c] f[c] is 0 at every point if sum of t[c] a[c] is 0.
    That holds whatever K is, so these equalities need no proof that K is regular. None if there is no such x.
    """
    program, scores, x = point.program, point.kernel_terms[1], point.x.copy()
    term = program.kernel
    if term is None or term.R is None or scores is None or program.reals(term.P).radius is not None:
        return None
    rows = (program.row_lower == program.row_upper) & (np.abs(scores.value) <= _TIGHT * point.row_sizes)
    R = written_terms(program, term.R).within(rows)
    for part in parts_of(term.gram):
        row, col, data = R.at((R.col >= part.start) & (R.col < part.span.stop))
        copies, (copy, place) = len(part.M), np.divmod(col - part.start, part.gram.size)
        if not len(row):
            continue
        if (part.M[0, 0] * np.eye(copies) != part.M).any():
            return None
        pairs, pair = np.unique(row * part.gram.size + place, return_inverse=True)
        every = data.totals(pair * copies + copy, len(pairs) * copies).arranged(methodcaller("reshape", -1, copies))
        _, first, same = np.unique(every.value, axis=0, return_index=True, return_inverse=True)
        columns = term.P.indices[part.span].reshape(copies, -1)
        if not every.equals(every[first[same]]).all() or (a := _in_null_space(every[first], x[columns])) is None:
            return None
        x[columns] = a
    return (x, rows) if len(R.row) else None


def _in_null_space(T: Reals, a: Array) -> Array | None:
    """A table of floats near a with T a = 0 exactly, or None. It lies on a grid, so that its sums are exact."""
    basis = scipy.linalg.null_space(T.value)
    if not basis.size or len(T) * a.size > _MOST_ENTRIES:
        return None
    free = scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
    a = basis @ (basis.T @ a)
    grid = np.exp2(np.frexp(np.abs(a).sum(axis=0))[1] - _GRID_BITS)
    a = np.round(basis @ np.linalg.solve(basis[free], 12 * np.round(a[free] / grid / 12))) * grid
    sums = sum((T[:, [c]] * a[c] for c in range(len(a))), Reals(0.0))
    return a if sums.equals(0.0).all() else None


def steered(system: System, gram: Gram, L: Entries, rows: Array, effort: Effort, radius: float) -> KernelSteps | None:
    """Directions for the tight rows that no other variable can correct. None if there are no such rows, or too many.

    The quantities are L K v, and the system's first rows are those numbered in `rows`. `radius` is the kernel term's
    relative error.
    """
    shortfalls, is_tight = _tight_rows(system, effort)
    tight = np.flatnonzero(is_tight[: len(rows)] & (L.counts[rows] > 0))
    reach = _RANGE * largest(ratio(np.maximum(shortfalls, system.error), system.sizes)[is_tight])
    if not (0 < len(tight) <= _MOST_TIGHT and 0 < reach < 1):
        return None
    B = sp.csr_array(L.tocsr()[rows[tight]])
    equations = np.flatnonzero((system.low == system.high)[tight])
    if len(equations) * gram.size > _MOST_ENTRIES or (inner := _inner_products(B, gram)) is None:
        return None
    wanted = np.zeros((len(tight), 1 + len(equations)))
    wanted[:, 0] = np.where(system.low > -system.high, 1.0, -1.0)[tight]
    wanted[equations] = np.eye(len(equations), 1 + len(equations), 1)
    wanted *= 4 * reach * system.sizes[tight, None]
    directions = B.T @ scipy.linalg.lstsq(inner, wanted, lapack_driver="gelsy")[0]
    if not np.isfinite(directions).all():
        return None
    scores = gram @ directions
    effects, errors = np.zeros((2, L.shape[0], wanted.shape[1]))
    for k, (direction, score) in enumerate(zip(directions.T, scores.T, strict=True)):
        effects[:, k] = L @ score
        error = product_error(gram, np.abs(direction)) + radius * roots(gram) * (roots(gram) @ np.abs(direction))
        errors[:, k] = L.sizes(error + gamma(L.counts.max()) * np.abs(score))
    # What an equation's direction does to the other tight rows counts as error, so that it is that equation's own.
    stray = effects[rows[tight], 1:] * (wanted[:, 1:] == 0)
    effects[rows[tight], 1:] -= stray
    errors[rows[tight], 1:] += np.abs(stray)
    return KernelSteps(directions, effects, errors, 1 / reach)


def _inner_products(B: sp.csr_array, gram: Gram) -> Array | None:
    """B K B', if B has few rows or touches few points."""
    points = np.unique(B.indices)
    if B.shape[0] * gram.size <= min(_MOST_ENTRIES, len(points) ** 2):
        return np.asarray(B @ (gram @ B.T.toarray()))
    if len(points) > 2 * _MOST_TIGHT:
        return None
    return np.asarray(B[:, points] @ (B[:, points] @ gram.block(points, points)).T)


def with_steps(system: System, steps: KernelSteps, rows: Array) -> System:
    """The system with one more variable t in [-1, 1] for each direction, which adds t times that direction to v."""
    M, effects, count = system.M, steps.effects[rows], steps.effects.shape[1]
    error = np.zeros(M.shape[0])
    error[: len(rows)] = steps.errors[rows].sum(axis=1)
    down, across = np.nonzero(effects)
    entries = joined([Listed(M.row, M.col, M.data), Listed(down, M.shape[1] + across, effects[down, across])])
    return replace(
        system,
        M=Entries(*entries, (M.shape[0], M.shape[1] + count), M.block, M.block_rows, M.block_columns),
        point=np.concatenate([system.point, [steps.length], np.zeros(count - 1)]),
        down=np.append(system.down, np.full(count, -1.0)),
        up=np.append(system.up, np.ones(count)),
        prices=np.append(system.prices, np.zeros(count)),
        error=system.error + error,
        first_rounded=M.shape[1],
    )
