"""Changes of variable that make a program with no kernel term easier on floating point.

Centring removes offsets from the data, scaling by powers of two evens out the magnitudes, and orthogonalising
separates nearly collinear columns.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, dense, finite_part, largest, rescaled
from svmopt.program.matrix import Matrix, selection
from svmopt.program.program import Program, Solution
from svmopt.reductions.chain import Reduction

_SMALL_PEAK = 1e-3  # a row whose sparse entries are all below this takes its scale from the panel too
_LARGE_TERM = 1e3
_COLLINEAR = 1e-4  # a unit column this near the span of the others; normal equations then lose half their digits
_MOST_WORK = 3e8  # rows times columns squared
_FEWEST_ENTRIES = 2  # a column in fewer rows is a slack


class CentreColumns(Reduction):
    """Let a primal's intercept absorb the mean of the data: b' = b + mean.w."""

    def accepts(self) -> bool:
        program, A = self.source, self.source.A
        candidates = program.unpenalised & (program.cost == 0)
        candidates[A.columns] = False
        counts = np.where(candidates, A.column_counts, 0)
        if not A.panel.size or 2 * counts.max() < program.rows:
            return False
        self.intercept = int(counts.argmax())
        self.column = A.column(self.intercept)
        norm = self.column @ self.column
        self.mean = self.column @ A.panel / norm
        # Centring copies the data, which pays only if some column's offset exceeds its spread.
        return not (2 * self.mean**2 * norm <= np.einsum("ij,ij->j", A.panel, A.panel)).all()

    def apply(self) -> Program:
        A = self.source.A
        panel = np.multiply.outer(self.column, -self.mean)
        panel += A.panel
        return replace(self.source, A=replace(A, panel=panel))

    def invert(self, solution: Solution) -> Solution:
        x = solution.x.copy()
        x[self.intercept] -= self.mean @ x[self.source.A.columns]
        return replace(solution, x=x)


class CentreRows(Reduction):
    """The same in a dual: subtract from the other rows a multiple of the equality that the intercept became."""

    def accepts(self) -> bool:
        program = self.source
        if not program.A.panel.size or program.rows > len(program.A.columns):
            return False
        self.A = _with_full_panel(program.A)
        candidates = (program.row_lower == 0) & (program.row_upper == 0) & (np.diff(self.A.sparse.indptr) == 0)
        counts = np.where(candidates, np.count_nonzero(self.A.panel, axis=1), 0)
        self.balance = int(counts.argmax())
        return bool(2 * counts.max() >= len(self.A.columns))

    def apply(self) -> Program:
        row = self.A.panel[self.balance]
        self.mean = self.A.panel @ row / (row @ row)
        self.mean[self.balance] = 0
        return replace(self.source, A=replace(self.A, panel=self.A.panel - np.outer(self.mean, row)))

    def invert(self, solution: Solution) -> Solution:
        y = solution.y.copy()
        y[self.balance] -= self.mean @ y
        return replace(solution, y=y)


def _with_full_panel(A: Matrix) -> Matrix:
    """A with the sparse entries of the panel's columns moved into the panel."""
    outside = np.ones(A.shape[1])
    outside[A.columns] = 0
    if outside[A.sparse.indices].all():
        return A
    rest = rescaled(A.sparse, None, outside)
    rest.eliminate_zeros()
    return Matrix(rest, dense(A.take(A.columns)), A.columns)


class Equilibrate(Reduction):
    """Multiply the rows, the columns and the objective by powers of two, which causes no rounding."""

    def accepts(self) -> bool:
        program = self.source
        unit = _unit_of_objective(program)
        rows, columns = _equilibrating_scales(program, unit)
        # Solvers' tolerances are absolute below 1, so a narrow box or a small cost is scaled up.
        width = (program.upper - program.lower) / columns
        boxed = np.isfinite(width) & (width > 0)
        if boxed.sum() > program.size / 2 and width[boxed].max() < 1 and not program.integer.any():
            widest = _power_of_two(width[boxed].max())
            rows, columns = rows / widest, columns * widest
        columns = np.where(program.in_epigraphs, 1.0, columns)
        peak = largest(program.cost * columns) or largest(program.curvature * columns**2)
        # An integer program's objective is scaled for its search, by solving/integers.py.
        self.objective = 1.0 if program.integer.any() else 1 / float(_power_of_two(min(peak, unit)))
        self.rows, self.columns = rows, columns
        return bool(self.objective != 1 or (columns != 1).any() or (rows != 1).any())

    def apply(self) -> Program:
        program, A, rows, columns = self.source, self.source.A, self.rows, self.columns
        panel = A.panel * columns[A.columns] if (columns[A.columns] != 1).any() else A.panel
        panel = rows[:, None] * panel if (rows != 1).any() else panel
        return replace(
            program,
            Q=rescaled(program.Q, self.objective * columns, columns),
            cost=self.objective * columns * program.cost,
            constant=self.objective * program.constant,
            A=Matrix(rescaled(A.sparse, rows, columns), panel, A.columns),
            row_lower=rows * program.row_lower,
            row_upper=rows * program.row_upper,
            lower=program.lower / columns,
            upper=program.upper / columns,
            cones=tuple(replace(cone, G=rescaled(cone.G, None, columns)) for cone in program.cones),
        )

    def invert(self, solution: Solution) -> Solution:
        return replace(
            solution,
            x=self.columns * solution.x,
            y=self.rows * solution.y / self.objective,
            z=tuple(z / self.objective for z in solution.z),
        )


def _unit_of_objective(program: Program) -> float:
    """The least of the objective's coefficients if all are large, and otherwise 1."""
    sizes = np.abs([program.cost, program.curvature])
    if program.integer.any():  # the objective's units must not decide the columns'
        return largest(sizes[0]) or largest(sizes[1]) or 1.0
    least = float(sizes[sizes > 0].min(initial=np.inf))
    return least if _LARGE_TERM < least < np.inf else 1.0


def _equilibrating_scales(program: Program, unit: float) -> tuple[Array, Array]:
    """Factors for the rows and for the columns that bring the largest entry of each near 1."""
    A, entries, diagonal = program.A, program.A.listed, np.abs(program.curvature) / unit
    if program.rows > len(A.columns) or not A.panel.size:  # a primal, whose columns are features in any units
        curvature = np.sqrt(diagonal) * (A.column_counts > 0)
        peaks = np.maximum(_peaks(entries.col, entries.data, program.size), curvature)
        if A.panel.size:
            root_mean_square = np.sqrt(np.einsum("ij,ij->j", A.panel, A.panel) / program.rows)
            peaks[A.columns] = np.maximum(peaks[A.columns], root_mean_square)
        columns = np.where(program.integer, 1.0, 1 / _power_of_two(peaks))
        if program.integer.any():
            units = column_units(program)
            columns = np.where(units == 1, columns, units)
        peaks = _peaks(entries.row, entries.data * columns[entries.col], program.rows)
        small = peaks < _SMALL_PEAK
        peaks[small] = np.maximum(peaks[small], np.abs(A.panel[small] * columns[A.columns]).max(axis=1, initial=0))
    else:  # a dual, whose rows are the features
        columns = np.ones(program.size)
        peaks = np.maximum(_peaks(entries.row, entries.data, program.rows), np.abs(A.panel).max(axis=1))
    if program.has_cross_terms.any():  # the columns of a dense Q share one scale, set by its median diagonal entry
        diagonal = diagonal[diagonal != 0]
        shared = 1 / _power_of_two(np.sqrt(np.median(diagonal))) if len(diagonal) else 1.0
        columns = np.where(program.has_cross_terms & ~program.integer, shared, columns)
    return 1 / _power_of_two(peaks), columns


def column_units(program: Program) -> Array:
    """For each continuous column, the size that its rows imply, as a power of two, if that is far from 1; else 1.

    A row's size is its largest integer coefficient, or else its bound, or else its largest coefficient. It implies that
    over the column's coefficient, so t <= 1e-9 * (3 x + 5 y), with x and y integer, gives t a unit near 5e-9. The row
    that implies most nearly 1 decides.
    """
    entries = program.A.tocsr().tocoo()
    sizes = _peaks(entries.row, entries.data * program.integer[entries.col], program.rows)
    limits = np.maximum(np.abs(finite_part(program.row_lower)), np.abs(finite_part(program.row_upper)))
    sizes = np.where(sizes > 0, sizes, limits)
    sizes = np.where(sizes > 0, sizes, _peaks(entries.row, entries.data, program.rows))[entries.row]
    used = (entries.data != 0) & (~program.integer & (program.lower < program.upper))[entries.col]
    ratios = sizes[used] / np.abs(entries.data[used])
    highest, inverse_of_lowest = (_peaks(entries.col[used], side, program.size) for side in (ratios, 1 / ratios))
    units = np.where(highest < _SMALL_PEAK, _power_of_two(highest), 1.0)
    return np.where(inverse_of_lowest < _SMALL_PEAK, units / _power_of_two(inverse_of_lowest), units)


def row_scales(program: Program, units: Array) -> Array:
    """Powers of two that bring each row's largest entry near 1, when the columns are in these units."""
    entries = program.A.tocsr().tocoo()
    return 1 / _power_of_two(_peaks(entries.row, entries.data * units[entries.col], program.rows))


def _power_of_two(values: Array | float) -> Array:
    """The nearest power of two, and 1 for 0."""
    return np.asarray(np.exp2(np.round(np.log2(np.where(values > 0, values, 1.0)))))


def _peaks(groups: Array, values: Array, count: int) -> Array:
    """The largest magnitude in each of `count` groups."""
    peaks = np.zeros(count)
    np.maximum.at(peaks, groups, np.abs(values))
    return peaks


CONDITIONING = (CentreColumns, CentreRows, Equilibrate)


class Orthogonalise(Reduction):
    """Replace nearly collinear free columns, such as start and end times, by orthogonal ones: x[columns] = T u.

    What matters is their small difference, which a solver's tolerances hide. T comes from a QR factorisation of the
    columns, with their curvature as further rows.
    """

    def accepts(self) -> bool:
        program = self.source
        candidates = program.free & ~program.integer & (program.A.column_counts >= _FEWEST_ENTRIES)
        if candidates.sum() > program.rows / 2:  # then keep those that fill much of the rows
            candidates &= 4 * program.A.column_counts >= program.rows
        columns = np.flatnonzero(candidates)
        if program.kernel or len(columns) < 2 or (program.rows + len(columns)) * len(columns) ** 2 > _MOST_WORK:
            return False
        self.table = dense(program.A.take(columns))
        stacked = np.vstack([self.table, np.diag(np.sqrt(np.abs(program.curvature[columns])))])
        lengths = np.linalg.norm(stacked, axis=0)
        lengths[lengths == 0] = 1.0
        R, order = scipy.linalg.qr(stacked / lengths, mode="r", pivoting=True)
        pivots = np.abs(R.diagonal())
        rank = int(np.count_nonzero(pivots > EPS / 4))
        if rank < 2 or pivots[:rank].min() > _COLLINEAR:
            return False
        order = order[:rank]
        self.columns, self.table = columns[order], self.table[:, order]
        self.T: Array = scipy.linalg.solve_triangular(R[:rank, :rank], np.eye(rank)) / lengths[order, None]
        self.T *= np.sqrt(program.rows)
        return True

    def apply(self) -> Program:
        program, columns = self.source, self.columns
        others = np.ones(program.size)
        others[columns] = 0.0
        pick, keep = selection(columns, program.size), sp.diags_array(others)
        T = sp.csr_array(keep + pick.T @ sp.csr_array(self.T) @ pick)
        # The product cancels by as much as the columns are collinear, so it takes the extra digits of long double.
        wide = self.T.astype(np.longdouble)
        panel = (self.table.astype(np.longdouble) @ wide).astype(float)
        cost = program.cost.copy()
        cost[columns] = cost[columns] @ wide
        rest, Q = sp.csr_array(program.A.tocsr() @ keep), T.T @ program.Q @ T
        rest.eliminate_zeros()
        cones = tuple(replace(cone, G=sp.csr_array(cone.G @ T)) for cone in program.cones)
        order = np.argsort(columns)
        A = Matrix(rest, panel[:, order], columns[order])
        return replace(program, Q=sp.csr_array((Q + Q.T) / 2), cost=cost, A=A, cones=cones)

    def invert(self, solution: Solution) -> Solution:
        x = solution.x.copy()
        x[self.columns] = self.T.astype(np.longdouble) @ x[self.columns]
        return replace(solution, x=x)
