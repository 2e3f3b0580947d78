"""Reductions of a kernel dual that remove differences of spelling between models."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, Sparse, dense, ratio
from svmopt.program.matrix import Matrix, resized, triplets
from svmopt.program.program import Program, Solution
from svmopt.reductions.chain import Reduction
from svmopt.reductions.kernel_dual import without_panel

_MOST_PIECES = 6  # variables in a row that MergePieces examines
_MOST_SEPARATED = 8  # rows that SeparateRows examines
_SAME = 64 * EPS  # numbers that agree to this share of their size differ only by rounding


class AddSlacks(Reduction):
    """Make every row an equality: an inequality gets a variable that equals its activity."""

    def accepts(self) -> bool:
        self.rows = np.flatnonzero(self.source.row_lower != self.source.row_upper)
        return len(self.rows) > 0

    def apply(self) -> Program:
        program, rows, term = self.source, self.rows, self.source.kernel
        assert term is not None
        count, size = len(rows), program.size + len(rows)
        slacks = triplets(rows, np.arange(program.size, size), -np.ones(count), (program.rows, size))
        rhs = program.row_lower.copy()
        rhs[rows] = 0.0
        return Program(
            Q=resized(program.Q, size, size),
            cost=np.r_[program.cost, np.zeros(count)],
            constant=program.constant,
            A=Matrix(resized(program.A.sparse, program.rows, size) + slacks, program.A.panel, program.A.columns),
            row_lower=rhs,
            row_upper=rhs,
            lower=np.r_[program.lower, program.row_lower[rows]],
            upper=np.r_[program.upper, program.row_upper[rows]],
            integer=np.zeros(size, dtype=bool),
            kernel=replace(term, P=resized(term.P, term.P.shape[0], size)),
        )

    def invert(self, solution: Solution) -> Solution:
        return replace(solution, x=solution.x[: self.source.size])

    def carry(self, solution: Solution) -> Solution:
        return Solution(np.r_[solution.x, (self.source.A @ solution.x)[self.rows]], solution.y)


class SeparateRows(Reduction):
    """Combine a few equalities so that no two share a variable, as a nu form's become one sum for each class.

    That is possible when the columns of A point in only as many directions as there are rows.
    """

    def accepts(self) -> bool:
        program = self.source
        if not 2 <= program.rows <= _MOST_SEPARATED:
            return False
        A = dense(program.A.tocsr())
        if np.count_nonzero(A, axis=0).max() <= 1:
            return False
        scales = A[(A != 0).argmax(axis=0), np.arange(program.size)]
        directions, left = ratio(A, scales), scales != 0
        self.basis, self.A = np.zeros((program.rows, program.rows)), np.zeros(A.shape)
        for row in range(program.rows):
            direction = directions[:, [left.argmax()]]
            members = left & (np.abs(directions - direction) <= _SAME * np.abs(direction)).all(axis=0)
            self.basis[:, [row]], self.A[row] = direction, members * scales
            left &= ~members
        return bool(not left.any() and self.A.any(axis=1).all() and np.linalg.matrix_rank(self.basis) == program.rows)

    def apply(self) -> Program:
        rhs = np.linalg.solve(self.basis, self.source.row_lower)
        return replace(self.source, A=without_panel(self.A), row_lower=rhs, row_upper=rhs)

    def invert(self, solution: Solution) -> Solution:
        return replace(solution, y=np.linalg.solve(self.basis.T, solution.y))

    def carry(self, solution: Solution) -> Solution:
        return Solution(solution.x, self.basis.T @ solution.y)


class MergePieces(Reduction):
    """Replace a short equality and its variables by a box, where they are the dual of a loss of one score.

    Pinball, Huber, an absolute value and a slack shared by two rows all give such a row. Its variables range over a
    simplex, and outside the row their columns are multiples of one *leading* column. So the rest of the program sees
    only one number, the `amount` of that column. The least cost of an amount is the lower convex hull of the simplex's
    vertices, drawn as points (amount, cost). Each segment of the hull becomes a variable with the leading column and
    the segment's slope as its cost.

    The arrays here have a line for each such row, padded to one width by repeating its last variable.
    """

    def accepts(self) -> bool:
        program = self.source
        if program.rows <= 2:
            return False
        A = program.A.tocsr()
        lengths = np.diff(A.indptr)
        rows = np.flatnonzero((lengths >= 2) & (lengths <= _MOST_PIECES))
        if not len(rows):
            return False
        slots = np.arange(lengths[rows].max())
        entries = A.indptr[rows, None] + np.minimum(slots, lengths[rows, None] - 1)
        self.rows, self.real = rows, slots < lengths[rows, None]
        self.columns, self.coefficients = A.indices[entries], A.data[entries]
        fits = self._find_vertices() & self._find_multiples(A)
        start = (self.multiples * self.base * self.real).sum(axis=1, keepdims=True)
        self.amounts = start + self.multiples * self.reach
        lowest, highest = self.amounts.min(axis=1), self.amounts.max(axis=1)
        fits &= (lowest <= 0) & (highest >= 0) & (lowest < highest)
        # Of rows that share a variable, only one is taken in this pass.
        claimed = np.zeros(program.size, dtype=int)
        claimed[self.columns[fits]] = rows[fits, None]
        fits &= (claimed[self.columns] == rows[:, None]).all(axis=1)
        for name in ("rows", "real", "columns", "coefficients", "base", "reach", "multiples", "leading", "amounts"):
            setattr(self, name, getattr(self, name)[fits])
        return bool(fits.any())

    def _find_vertices(self) -> Array:
        """Which rows are simplices. At vertex k all variables are at `base`, but the k-th, which moves by `reach`."""
        program, coefficients = self.source, self.coefficients
        lower, upper = program.lower[self.columns], program.upper[self.columns]
        self.base, self.reach, fits = np.zeros(lower.shape), np.zeros(lower.shape), np.zeros(len(lower), dtype=bool)
        for sign in (1, -1):
            base = np.where(sign * coefficients > 0, lower, upper)
            finite = np.isfinite(base).all(axis=1)
            base[~finite] = 0.0
            missing = program.row_lower[self.rows] - (coefficients * base * self.real).sum(axis=1)
            reach = missing[:, None] / coefficients
            found = finite & (sign * missing > 0) & (np.abs(reach) <= upper - lower).all(axis=1)
            self.base[found], self.reach[found] = base[found], reach[found]
            fits |= found
        return fits

    def _find_multiples(self, A: Sparse) -> Array:
        """Which rows have parallel columns. Columns are compared by their products with two random vectors."""
        program, term = self.source, self.source.kernel
        assert term is not None
        rng = np.random.default_rng(0)
        prints = []
        for _ in range(2):
            short, long = np.zeros(program.rows), rng.uniform(1, 2, program.rows)
            short[self.rows], long[self.rows] = long[self.rows], 0.0
            other_short_rows = (short @ A)[self.columns] - short[self.rows, None] * self.coefficients
            rest = long @ A + rng.uniform(1, 2, term.P.shape[0]) @ term.P + rng.uniform(1, 2, program.size) @ program.Q
            prints.append(rest[self.columns] + other_short_rows)
        leader = np.abs(prints[0]).argmax(axis=1)[:, None]
        self.leading = np.take_along_axis(self.columns, leader, axis=1)[:, 0]
        first, second = (ratio(values, np.take_along_axis(values, leader, axis=1)) for values in prints)
        self.multiples = first
        # The random sums may cancel, so that the ratios lose a few digits.
        return np.asarray((np.abs(first - second) <= 1e3 * _SAME * np.abs(first)).all(axis=1))

    def _hull(self, costs: Array) -> Array:
        """For each row, the vertices of its lower hull from left to right, padded by repeating the last."""
        lines = np.arange(len(costs))
        leftmost = self.amounts == self.amounts.min(axis=1, keepdims=True)
        hull = [np.where(leftmost, costs, np.inf).argmin(axis=1)]
        for _ in range(costs.shape[1] - 1):
            run = self.amounts - self.amounts[lines, hull[-1], None]
            slopes = np.where(run > 0, ratio(costs - costs[lines, hull[-1], None], run), np.inf)
            least = slopes.min(axis=1, keepdims=True)
            tied = (run > 0) & (slopes <= least + _SAME * np.abs(least))
            hull.append(np.where(tied.any(axis=1), np.where(tied, run, 0).argmax(axis=1), hull[-1]))
        return np.column_stack(hull)

    def apply(self) -> Program:
        program, term = self.source, self.source.kernel
        assert term is not None
        costs = program.cost[self.columns] * self.reach
        self.hull = self._hull(costs)
        self.knots, costs = (np.take_along_axis(values, self.hull, axis=1) for values in (self.amounts, costs))
        left, right = self.knots[:, :-1], self.knots[:, 1:]
        self.segments = left < right
        # A segment's variable is measured from its point nearest the amount 0, so that all are 0 there.
        self.anchors = np.clip(0.0, left, right)
        slopes = ratio(np.diff(costs, axis=1), right - left)
        self.lower, self.upper = left - self.anchors, right - self.anchors
        at_zero = (program.cost[self.columns] * self.base * self.real).sum() + costs[:, 0].sum()
        self.others = np.setdiff1d(np.arange(program.size), self.columns)
        self.kept = np.setdiff1d(np.arange(program.rows), self.rows)
        columns = np.r_[self.others, self.leading[np.nonzero(self.segments)[0]]]
        return Program(
            Q=program.Q[columns][:, columns],
            cost=np.r_[program.cost[self.others], slopes[self.segments]],
            constant=program.constant + float(at_zero - (slopes * self.lower).sum()),
            A=without_panel(program.A.tocsr()[self.kept][:, columns]),
            row_lower=program.row_lower[self.kept],
            row_upper=program.row_upper[self.kept],
            lower=np.r_[program.lower[self.others], self.lower[self.segments]],
            upper=np.r_[program.upper[self.others], self.upper[self.segments]],
            integer=np.zeros(len(columns), dtype=bool),
            kernel=replace(term, P=sp.csr_array(term.P[:, columns])),
        )

    def invert(self, solution: Solution) -> Solution:
        program, lines = self.source, np.arange(len(self.rows))[:, None]
        values = np.zeros(self.segments.shape)
        values[self.segments] = solution.x[len(self.others) :]
        # How far along each segment the point is gives its weights on the hull's vertices.
        passed = ratio(values - self.lower, self.upper - self.lower)
        if (np.diff(passed, axis=1) > 0).any():  # short of the optimum, segments may have filled out of order
            along = values.sum(axis=1, keepdims=True) - self.knots[:, :-1]
            in_order = np.clip(ratio(along * self.segments, self.upper - self.lower), 0, 1)
            passed = np.where((np.diff(passed, axis=1) > 0).any(axis=1, keepdims=True), in_order, passed)
        weights = np.zeros(self.columns.shape)
        np.add.at(weights, (lines, self.hull), -np.diff(passed, axis=1, prepend=1.0, append=0.0))
        x, y = np.zeros(program.size), np.zeros(program.rows)
        x[self.others], y[self.kept] = solution.x[: len(self.others)], solution.y
        x[self.columns[self.real]] = (self.base + weights * self.reach)[self.real]

        # On a simplex the multiplier is the price of the best vertex.
        prices = program.reduced_costs(Solution(x, y))[self.columns] / self.coefficients
        rising = (self.reach * self.coefficients)[:, 0] > 0
        y[self.rows] = np.where(rising, prices.min(axis=1), prices.max(axis=1))
        return replace(solution, x=x, y=y)

    def carry(self, solution: Solution) -> Solution:
        amounts = (self.multiples * solution.x[self.columns] * self.real).sum(axis=1, keepdims=True)
        values = np.clip(amounts - self.anchors, self.lower, self.upper)
        return Solution(np.r_[solution.x[self.others], values[self.segments]], solution.y[self.kept])
