"""Replace nearly collinear free columns by orthogonal ones: x[columns] = T u.

Start and end times are the usual case. What matters is their small difference, which a solver's tolerances hide.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, dense
from svmopt.program.matrix import Matrix, selection
from svmopt.program.program import Program, Solution
from svmopt.reductions.chain import Reduction

_COLLINEAR = 1e-4  # a unit column this near the span of the others; normal equations then lose half their digits
_MOST_WORK = 3e8  # rows times columns squared
_FEWEST_ENTRIES = 2  # a column in fewer rows is a slack


class Orthogonalise(Reduction):
    """Take T from a QR factorisation of the columns, with their curvature as further rows."""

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
