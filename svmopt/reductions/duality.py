"""The Lagrangian dual of a convex program, with as many primal variables eliminated as can be.

Each finite side of a row gets a multiplier m, and becomes a row of `G x >= h` (or `==`). The columns are of
three kinds:

- *squared*: x_j has the curvature q_j and no cross terms, so it is eliminated by x_j = (G'm - cost)_j / q_j.
- *linear*: x_j leaves the constraint (G'm)_j <= cost_j, and is that constraint's multiplier.
- *crossed*: x_j multiplies another column in the objective, and stays in the dual.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svmopt._util.arrays import EPS, Array, Sparse, Table, finite_part, scale_rows
from svmopt.program.matrix import Matrix, selection, triplets
from svmopt.program.program import Program, Solution


@dataclass(frozen=True, eq=False)
class Dual:
    """The arrays of the dual, and the columns of each kind."""

    program: Program
    origin: Array  # x is measured from here, so that fixed columns vanish and linear ones start at 0
    cost: Array  # the gradient at the origin
    constant: float
    A: Matrix  # the rows, then one row for each column in `bounded`
    bounded: Array
    rows: Array  # of A, for each multiplier
    signs: Array  # +1 for a lower side or an equality, -1 for an upper side
    h: Array
    equality: Array  # which multipliers are free of sign
    squared: Array
    linear: Array
    directions: Array  # for each linear column: +1 if it rises from the origin, -1 if it falls, 0 if free
    crossed: Array

    def G(self, columns: Array) -> Table:
        """These columns of G."""
        table = self.A.take(columns)
        plain = len(self.rows) == table.shape[0] and (self.rows == np.arange(len(self.rows))).all()
        return scale_rows(self.signs, table if plain else table[self.rows])

    @cached_property
    def to_rows(self) -> Sparse:
        """From the multipliers to the primal program's y."""
        real = np.flatnonzero(self.rows < self.program.rows)
        return triplets(self.rows[real], real, self.signs[real], (self.program.rows, len(self.rows)))

    def primal(self, multipliers: Array, linear_values: Array, crossed_values: Array | float = 0.0) -> Solution:
        """The primal's solution, from the multipliers and the values of the columns that were not eliminated."""
        combination = self.A.adjoint(np.bincount(self.rows, self.signs * multipliers, self.A.shape[0]))
        x = self.origin.copy()
        x[self.squared] += (combination - self.cost)[self.squared] / self.program.curvature[self.squared]
        x[self.linear] += linear_values
        x[self.crossed] += crossed_values
        return self.program.with_coefficients(Solution(x, self.to_rows @ multipliers))


def dual_of(program: Program) -> Dual:
    """For a continuous program without cones. A kernel term must be in representer form."""
    lower, upper = program.lower, program.upper
    fixed = lower == upper
    linear = program.is_linear & ~fixed
    has_lower = np.isfinite(lower)
    origin = np.where(linear | fixed, np.where(has_lower, lower, finite_part(upper)), 0.0)
    # The bound that a linear column starts from sets the sense of its constraint. Other bounds become rows.
    extra_lower = np.where(linear | fixed, -np.inf, lower)
    extra_upper = np.where(fixed | (linear & ~has_lower), np.inf, upper)
    bounded = np.flatnonzero(np.isfinite(extra_lower) | np.isfinite(extra_upper))
    A = program.A.with_rows(selection(bounded, program.size)) if len(bounded) else program.A
    shift = A @ origin
    row_lower = np.r_[program.row_lower, extra_lower[bounded]] - shift
    row_upper = np.r_[program.row_upper, extra_upper[bounded]] - shift
    # Rounding must not turn a row that the origin meets exactly into one that nothing can meet.
    noise = 4 * EPS * A.term_sizes(origin, np.zeros(A.shape[0]))[0] if origin.any() else 0.0
    row_lower, row_upper = (np.where(np.abs(side) <= noise, 0.0, side) for side in (row_lower, row_upper))
    equal = row_lower == row_upper
    rows, is_upper = np.nonzero(np.column_stack([np.isfinite(row_lower), np.isfinite(row_upper) & ~equal]))
    gradient = program.cost + program.Q @ origin  # the kernel term is 0 there
    return Dual(
        program=program,
        origin=origin,
        cost=gradient,
        constant=program.constant + 0.5 * float(origin @ (program.cost + gradient)),
        A=A,
        bounded=bounded,
        rows=rows,
        signs=1.0 - 2.0 * is_upper,
        h=np.where(is_upper, -row_upper[rows], row_lower[rows]),
        equality=equal[rows],
        squared=np.flatnonzero(~program.is_linear & ~program.has_cross_terms & ~fixed),
        linear=np.flatnonzero(linear),
        directions=np.where(has_lower, 1, np.where(np.isfinite(upper), -1, 0))[linear],
        crossed=np.flatnonzero(program.has_cross_terms & ~fixed),
    )
