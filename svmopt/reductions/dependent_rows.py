"""Leave out equalities that follow from the others, where they outnumber the variables that they hold.

A sum-to-zero row for each point of a many-class SVM is such a case. The solver then sees a few rows in place of
thousands. The dependence is only judged in floats here, and the proof establishes it on the original program.
"""

from dataclasses import replace

import numpy as np

from svmopt._util.arrays import Array, dense, pivoted_rows
from svmopt.program.program import Program, Solution, cached_on_program
from svmopt.reductions.chain import Reduction

_FEWEST_ROWS = 50  # fewer cost a solver nothing
_MOST_WORK = 2e10  # rows times columns squared
_ROUNDING, _CLEAR = 1e-13, 1e-9  # a pivot below the first is 0, and one between the two leaves the rank in doubt


class DropDependentRows(Reduction):
    """Keep a basis of the equalities. The others get the multiplier 0."""

    def accepts(self) -> bool:
        program = self.source
        is_equality = program.row_lower == program.row_upper
        if program.kernel is not None or np.count_nonzero(is_equality) < _FEWEST_ROWS:
            return False
        rows, columns = _shared_equalities(program, is_equality)
        if len(rows) <= max(len(columns), _FEWEST_ROWS) or len(rows) * len(columns) ** 2 > _MOST_WORK:
            return False
        table = np.c_[dense(program.A.rows(rows).take(columns)), program.row_lower[rows]]
        order, pivots = pivoted_rows(table)
        rank = np.count_nonzero(pivots > _ROUNDING)
        self.kept = np.delete(np.arange(program.rows), rows[order[rank:]])
        return bool((pivots[:rank] > _CLEAR).all())

    def apply(self) -> Program:
        program, kept = self.source, self.kept
        lower, upper = program.row_lower[kept], program.row_upper[kept]
        return replace(program, A=program.A.rows(kept), row_lower=lower, row_upper=upper)

    def invert(self, solution: Solution) -> Solution:
        y = np.zeros(self.source.rows)
        y[self.kept] = solution.y
        return replace(solution, y=y)

    def carry(self, solution: Solution) -> Solution:
        return replace(solution, y=solution.y[self.kept])


def _shared_equalities(program: Program, is_equality: Array) -> tuple[Array, Array]:
    """The equalities that have no variable of their own, which would make them independent, and their columns."""
    row, col, _ = (part[is_equality[program.A.listed.row]] for part in program.A.listed)
    is_own = np.bincount(col, minlength=program.size) == 1
    is_own[program.A.columns] = False
    is_shared = is_equality & (np.bincount(row, is_own[col], program.rows) == 0)
    return np.flatnonzero(is_shared), np.union1d(col[is_shared[row]], program.A.columns)


@cached_on_program
def dropped_rows(program: Program) -> tuple[DropDependentRows, Program] | None:
    """The reduction and its outcome, if it applies. Solvers are chosen for that outcome, and run on it."""
    reduction = DropDependentRows(program)
    return (reduction, reduction.apply()) if reduction.accepts() else None
