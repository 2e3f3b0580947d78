"""A program's rows and bounds as one list of constraints, for solvers that take them so."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse
from svmopt.program.matrix import selection
from svmopt.program.program import Program


class Sides(NamedTuple):
    """Rows and bounds as one list. The first `program.rows` entries of a multiplier are the rows'."""

    A: Sparse
    lower: Array
    upper: Array

    @property
    def equal(self) -> Array:
        return np.asarray(self.lower == self.upper)


def rows_and_bounds(program: Program, columns: Array) -> Sides:
    """The rows, followed by the bounds of the columns in the mask."""
    if not columns.any():
        return Sides(program.A.tocsr(), program.row_lower, program.row_upper)
    A = sp.vstack([program.A.tocsr(), selection(np.flatnonzero(columns), program.size)], format="csr")
    return Sides(A, np.r_[program.row_lower, program.lower[columns]], np.r_[program.row_upper, program.upper[columns]])
