"""Exact changes of variable that make a program easier on floating point.

Centring removes offsets from the data, and scaling by powers of two evens out the magnitudes. Neither
changes the optimum, and `back` returns a solution to the user's units.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from svmopt._util.arrays import Array, dense, largest, rescaled
from svmopt.program.matrix import Matrix
from svmopt.program.program import Cone, Program, Solution
from svmopt.reductions.explicit import Back


def conditioned(program: Program) -> tuple[Program, Back]:
    """For a program with no kernel term."""
    centred, uncentre = _centre_columns(program) or _centre_rows(program) or (program, lambda s: s)
    scaled, unscale = _scale(centred)
    return scaled, lambda solution: uncentre(unscale(solution))


def _panel_holds_all(A: Matrix) -> Matrix:
    """A with the sparse entries of the panel's columns moved into the panel."""
    inside = np.zeros(A.shape[1])
    inside[A.columns] = 1
    if not inside[A.sparse.indices].any():
        return A
    rest = rescaled(A.sparse, None, 1 - inside)
    rest.eliminate_zeros()
    return Matrix(rest, dense(A.take(A.columns)), A.columns)


def _centre_columns(program: Program) -> tuple[Program, Back] | None:
    """Let an intercept absorb the mean of the data: b' = b + mean.w."""
    A = program.A
    candidates = program.flat & program.free & ~program.integer & ~program.in_cones & (program.cost == 0)
    candidates[A.columns] = False
    counts = np.where(candidates, A.column_counts, 0)
    if not A.panel.size or 2 * counts.max() < program.rows:
        return None
    intercept = int(counts.argmax())
    column = A.column(intercept)
    mean = column @ A.panel / (column @ column)
    if (2 * mean**2 * (column @ column) <= np.einsum("ij,ij->j", A.panel, A.panel)).all():
        return None  # no offset exceeds its column's spread, so a copy of the data would buy nothing
    panel = np.multiply.outer(column, -mean)
    panel += A.panel

    def back(solution: Solution) -> Solution:
        x = solution.x.copy()
        x[intercept] -= mean @ x[A.columns]
        return replace(solution, x=x)

    return replace(program, A=Matrix(A.sparse, panel, A.columns)), back


def _centre_rows(program: Program) -> tuple[Program, Back] | None:
    """The same in a dual: subtract from the other rows a multiple of the equality that the intercept became."""
    if not program.A.panel.size or program.rows > len(program.A.columns):
        return None
    A = _panel_holds_all(program.A)
    candidates = (program.row_lower == 0) & (program.row_upper == 0) & (np.diff(A.sparse.indptr) == 0)
    counts = np.where(candidates, np.count_nonzero(A.panel, axis=1), 0)
    if 2 * counts.max() < len(A.columns):
        return None
    balance = int(counts.argmax())
    row = A.panel[balance]
    mean = A.panel @ row / (row @ row)
    mean[balance] = 0

    def back(solution: Solution) -> Solution:
        y = solution.y.copy()
        y[balance] -= mean @ y
        return replace(solution, y=y)

    return replace(program, A=Matrix(A.sparse, A.panel - np.outer(mean, row), A.columns)), back


def _power_of_two(values: Array) -> Array:
    return np.asarray(np.exp2(np.round(np.log2(np.where(values > 0, values, 1.0)))))


def _peaks(places: Array, values: Array, count: int) -> Array:
    peaks = np.zeros(count)
    np.maximum.at(peaks, places, np.abs(values))
    return peaks


def _scale(program: Program) -> tuple[Program, Back]:
    A = program.A
    entries, columns = A.listed, np.ones(program.size)
    tall = program.rows > len(A.columns) or not A.panel.size
    if tall:
        # Features of any size: even out the columns, then the rows.
        peaks = np.maximum(
            _peaks(entries.col, entries.data, program.size),
            np.sqrt(np.abs(program.curvature)) * (A.column_counts > 0),
        )
        if A.panel.size:
            spread = np.sqrt(np.einsum("ij,ij->j", A.panel, A.panel) / program.rows)
            peaks[A.columns] = np.maximum(peaks[A.columns], spread)
        columns = np.where(program.integer, 1.0, 1 / _power_of_two(peaks))
        peaks = _peaks(entries.row, entries.data * columns[entries.col], program.rows)
        if A.panel.size:
            bare = peaks == 0
            peaks[bare] = np.abs(A.panel[bare] * columns[A.columns]).max(axis=1, initial=0)
        rows = 1 / _power_of_two(peaks)
    else:
        rows = 1 / _power_of_two(
            np.maximum(_peaks(entries.row, entries.data, program.rows), np.abs(A.panel).max(axis=1))
        )
    if program.entangled.any():
        columns = np.where(program.entangled & ~program.integer, _unit(program.curvature), columns)

    # Solvers' tolerances are absolute below 1, so a narrow box or a small cost is scaled up.
    width = (program.upper - program.lower) / columns
    boxed = np.isfinite(width) & (width > 0) & ~program.integer
    if boxed.sum() > program.size / 2 and (widest := width[boxed].max()) < 1 and not program.integer.any():
        shrink = float(_power_of_two(np.asarray(widest)))
        columns, rows = columns * shrink, rows / shrink
    peak = largest(program.cost * columns) or largest(program.curvature * columns**2)
    objective = 1 / float(_power_of_two(np.asarray(min(peak, 1.0))))

    if objective == 1 and (columns == 1).all() and (rows == 1).all():
        return program, lambda solution: solution
    panel = A.panel * columns[A.columns] if (columns[A.columns] != 1).any() else A.panel
    panel = rows[:, None] * panel if (rows != 1).any() else panel
    scaled = replace(
        program,
        Q=rescaled(program.Q, objective * columns, columns),
        cost=objective * columns * program.cost,
        constant=objective * program.constant,
        A=Matrix(rescaled(A.sparse, rows, columns), panel, A.columns),
        row_lower=rows * program.row_lower,
        row_upper=rows * program.row_upper,
        lower=program.lower / columns,
        upper=program.upper / columns,
        cones=tuple(Cone(rescaled(cone.G, None, columns), cone.h) for cone in program.cones),
    )

    def back(solution: Solution) -> Solution:
        return replace(
            solution,
            x=columns * solution.x,
            y=rows * solution.y / objective,
            z=tuple(z / objective for z in solution.z),
            bound=None if solution.bound is None else solution.bound / objective,
        )

    return scaled, back


def _unit(curvature: Array) -> float:
    """One scale for all the columns of a dense Q, which brings its typical diagonal entry near 1."""
    typical = np.median(np.abs(curvature[curvature != 0])) if curvature.any() else 1.0
    return 1 / float(_power_of_two(np.sqrt(typical)))
