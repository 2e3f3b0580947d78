"""The set of optimal solutions, as the moves away from one that keep complementary slackness."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import Array, Sparse, finite_part, largest, ratio, rescaled
from svmopt.program.program import Program, Solution
from svmopt.proof.enclosure.equations import symmetric_lu
from svmopt.proof.residuals import term_sizes

LP_SECONDS = 2.0  # for any linear program on a result. Ctrl-C waits for it, so it is short
_ZERO = 1e-9  # a multiplier or a distance to a bound this small, relative to its terms, is 0
_MOST_RANKED = 4_000_000  # entries of the equalities whose null space is computed
_MOST_IDLE = 200  # free entries among which moves that change nothing are looked for
_LP_RESOLUTION = 1e-7  # HiGHS's feasibility tolerance


@dataclass(frozen=True, eq=False)
class Face:
    """The moves d with low <= A d <= high and lower <= d <= upper. They include d = 0.

    `exact` is False if the active set is only estimated. The face can then show that nothing moves, but not how far.
    """

    A: Sparse
    low: Array
    high: Array
    lower: Array
    upper: Array
    exact: bool

    @cached_property
    def pinned(self) -> Array:
        """The entries that the equalities alone keep from moving."""
        pinned, equalities = self.lower == self.upper, self.A[self.low == self.high]
        pattern, live = sp.csr_array(1.0 * (equalities != 0)), np.ones(equalities.shape[0], dtype=bool)
        while True:  # an equality on one entry pins it, and one with an entry to itself limits no other
            alone = live & (pattern @ ~pinned == 1)
            newly = ~pinned & (pattern.T @ alone > 0)
            loose = live & (pattern @ (~pinned & ~newly & (pattern.T @ live == 1)) > 0)
            if not newly.any() and not loose.any():
                break
            pinned, live = pinned | newly, live & ~loose
        columns = np.flatnonzero(~pinned & (pattern.T @ live > 0))
        if 0 < len(columns) * live.sum() <= _MOST_RANKED:
            table = equalities[live][:, columns].toarray()
            table = ratio(table, np.abs(table).max(axis=0))
            free = scipy.linalg.null_space(scipy.linalg.qr(table, mode="r")[0][: len(columns)], rcond=_ZERO)
            pinned = pinned.copy()
            pinned[columns] = np.abs(free).max(axis=1, initial=0) <= _ZERO
        return np.asarray(pinned)

    @cached_property
    def _idle_moves(self) -> Array:
        """A basis of moves that change no row at all, such as adding one number to every class's intercept."""
        columns = np.flatnonzero(np.isinf(self.lower) & np.isinf(self.upper) & ~self.pinned)
        A = self.A[:, columns]
        basis = _null_basis(sp.csr_array(A.T @ A))
        basis = basis[:, np.abs(A @ basis).max(axis=0, initial=0) <= _ZERO**1.5]
        moves = np.zeros((len(self.lower), basis.shape[1]))
        moves[columns] = basis
        return moves

    def extent(self, direction: Array, deadline: float = np.inf) -> tuple[float, float]:
        """The least and greatest direction.d, or NaN if that is not decided in time."""
        if self.pinned[direction != 0].all():
            return 0.0, 0.0
        if largest(direction @ self._idle_moves) > _ZERO * largest(direction):
            return -np.inf, np.inf
        if not self.exact:
            return np.nan, np.nan
        low, high = (sign * self._least(sign * direction, deadline)[0] for sign in (1.0, -1.0))
        return (0.0, 0.0) if high - low <= _LP_RESOLUTION * self._unit * largest(direction) else (low, high)

    def shifted(self, entry: int, step: float, deadline: float) -> tuple["Face", Array] | None:
        """A move with this step in one entry, and the face around its end with that entry held."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[entry] = upper[entry] = step
        move: Array | None = np.zeros(len(lower))
        if largest(idle := self._idle_moves[entry]) > _ZERO:
            move = self._idle_moves @ idle * (step / (idle @ idle))
        elif step:
            move = replace(self, lower=lower, upper=upper)._least(np.zeros(len(lower)), deadline, self.pinned)[1]
        if move is None:
            return None
        move[entry] = step
        change, equal = self.A @ move, self.low == self.high
        low, high = (np.where(equal, 0, side - change) for side in (self.low, self.high))
        around = (np.minimum(low, 0), np.maximum(high, 0), np.minimum(lower - move, 0), np.maximum(upper - move, 0))
        return Face(self.A, *around, self.exact), move

    @cached_property
    def _unit(self) -> float:
        """A typical distance to a bound, in which the linear programs are posed."""
        distances = np.abs(finite_part(np.r_[self.low, self.high, self.lower, self.upper]))
        distances = distances[distances > _ZERO * largest(distances)]
        return float(np.median(distances)) if len(distances) else 1.0

    def _least(self, cost: Array, deadline: float, pinned: Array | None = None) -> tuple[float, Array | None]:
        columns = np.flatnonzero(~(self.pinned if pinned is None else pinned))
        A, seconds = self.A[:, columns], min(LP_SECONDS, deadline - time.monotonic())
        if seconds <= 0:
            return np.nan, None
        used, equal = np.diff(A.indptr) > 0, self.low == self.high
        above, below = used & ~equal & (self.low > -np.inf), used & ~equal & (self.high < np.inf)
        found = linprog(
            cost[columns],
            sp.vstack([-A[above], A[below]]),
            np.r_[-self.low[above], self.high[below]] / self._unit,
            A[used & equal],
            np.zeros(np.count_nonzero(used & equal)),
            np.column_stack([self.lower[columns], self.upper[columns]]) / self._unit,
            options={"time_limit": seconds, "maxiter": 100 * sum(A.shape)},
        )
        if found.status != 0 or found.x is None:
            return (-np.inf if found.status == 3 else np.nan), None  # 3 is unbounded
        move = np.zeros(len(cost))
        move[columns] = found.x * self._unit
        return float(cost @ move), move


def _null_basis(N: Sparse) -> Array:
    """Orthonormal vectors that a semidefinite matrix seems to map to 0. The caller checks them.

    Of a large matrix, the short columns, such as each row's own log-sum, are first eliminated by a Schur complement.
    """
    size = N.shape[0]
    kept = np.diff(N.indptr) > _MOST_IDLE if size > _MOST_IDLE else np.ones(size, dtype=bool)
    if not 0 < kept.sum() <= _MOST_IDLE or size * kept.sum() > _MOST_RANKED:
        return np.zeros((size, 0))
    if kept.all():
        return np.asarray(scipy.linalg.null_space(N.toarray(), rcond=_ZERO**1.5))
    if (lu := symmetric_lu(N[~kept][:, ~kept])) is None:
        return np.zeros((size, 0))
    moves = np.zeros((size, kept.sum()))
    moves[kept], moves[~kept] = np.eye(kept.sum()), -lu.solve(N[~kept][:, kept].toarray())
    values, vectors = np.linalg.eigh(N[kept] @ moves)
    return np.asarray(np.linalg.qr(moves @ vectors[:, values <= _ZERO * N.diagonal().max()])[0])


def _pressed(prices: Array, price_sizes: Array, gaps: Array, gap_sizes: Array, exact: bool) -> Array:
    """Of each complementary pair, whether it is the price that is not 0."""
    prices = np.abs(ratio(prices, price_sizes))
    return np.asarray(prices > (_ZERO if exact else np.maximum(_ZERO, np.abs(ratio(gaps, gap_sizes)))))


def _gaps(values: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    return np.minimum(lower - values, 0), np.maximum(upper - values, 0)


def primal_face(program: Program, solution: Solution, columns: Array) -> Face:
    """The optimal moves of these columns, in which the objective must be linear."""
    x, y, exact = solution.x, solution.y, solution.exact_support
    row_sizes, column_sizes = term_sizes(program, solution)
    low, high = _gaps(program.activity(x), program.row_lower, program.row_upper)
    tight = _pressed(y, np.array(largest(y)), np.minimum(-low, high), row_sizes, exact)
    tight |= program.row_lower == program.row_upper
    lower, upper = _gaps(x[columns], program.lower[columns], program.upper[columns])
    reduced, gaps = program.reduced_costs(solution)[columns], np.minimum(-lower, upper)
    held = _pressed(reduced, column_sizes[columns], gaps, np.array(largest(row_sizes)), exact) & np.isfinite(gaps)
    for side in (low, high):
        side[tight] = 0
    lower[held] = upper[held] = 0
    return Face(_with_unit_rows(sp.csr_array(program.A.take(columns)), low, high), low, high, lower, upper, exact)


def _at_bound(values: Array, bound: Array, sizes: Array, prices: Array, price_sizes: Array, exact: bool) -> Array:
    return np.isfinite(bound) & ~_pressed(finite_part(values - bound), sizes, prices, price_sizes, exact)


def dual_face(program: Program, solution: Solution, rows: Array) -> Face:
    """The optimal moves of these rows' multipliers.

    A column's reduced cost may be positive only at its lower bound, and negative only at its upper one. The same
    goes for a row's multiplier.
    """
    x, y, exact = solution.x, solution.y[rows], solution.exact_support
    row_sizes, column_sizes = term_sizes(program, solution)
    reduced, activity = program.reduced_costs(solution), program.activity(x)[rows]
    at_lower, at_upper = (
        _at_bound(x, bound, np.array(largest(x)), reduced, column_sizes, exact)
        for bound in (program.lower, program.upper)
    )
    low = np.where(at_lower, -np.inf, at_upper * np.minimum(reduced, 0))
    high = np.where(at_upper, np.inf, at_lower * np.maximum(reduced, 0))
    equal = (program.row_lower == program.row_upper)[rows]
    on_lower, on_upper = (
        equal | _at_bound(activity, bound[rows], row_sizes[rows], y, np.array(largest(y)), exact)
        for bound in (program.row_lower, program.row_upper)
    )
    lower = np.where(on_upper, -np.inf, on_lower * np.minimum(-y, 0))
    upper = np.where(on_lower, np.inf, on_upper * np.maximum(-y, 0))
    A = _with_unit_rows(sp.csr_array(program.A.rows(rows).tocsr().T), low, high)
    return Face(A, low, high, lower, upper, exact)


def _with_unit_rows(A: Sparse, low: Array, high: Array) -> Sparse:
    """Scale each row to a largest entry of 1, and its bounds with it, in place."""
    sizes, entries = np.zeros(A.shape[0]), A.tocoo()
    np.maximum.at(sizes, entries.row, np.abs(entries.data))
    sizes[sizes == 0] = 1
    low /= sizes
    high /= sizes
    return rescaled(A, 1 / sizes, None)
