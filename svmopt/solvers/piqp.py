"""PIQP: a proximal interior-point method for convex QPs, dense or sparse. It has no clock of its own."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Sparse, Table
from svmopt.program.program import Program, Solution
from svmopt.solvers.settings import Settings, bad_option, convex_refusal
from svmopt.solvers.standard import rows_and_bounds

_TOLERANCES = {"eps_abs": 1e-10, "eps_rel": 1e-12, "eps_duality_gap_abs": 1e-12, "eps_duality_gap_rel": 1e-11}


def refusal(program: Program) -> str | None:
    return convex_refusal(program)


def solve(program: Program, settings: Settings) -> Solution:
    import piqp

    is_dense = program.Q.nnz > program.size**2 / 8
    solver = piqp.DenseSolver() if is_dense else piqp.SparseSolver()
    for name, value in (_TOLERANCES | {"verbose": settings.log} | dict(settings.options)).items():
        try:
            setattr(solver.settings, name, value)
        except (AttributeError, TypeError) as error:
            raise bad_option("piqp", name, value) from error

    fixed = program.lower == program.upper  # an interior point needs room between bounds
    sides = rows_and_bounds(program, fixed)
    equal = sides.equal
    unequal = ~equal & (np.isfinite(sides.lower) | np.isfinite(sides.upper))

    def stored(matrix: Sparse) -> Table:
        return matrix.toarray(order="F") if is_dense else sp.csc_matrix(matrix.tocsc())

    E, rhs = (stored(sides.A[equal]), sides.lower[equal]) if equal.any() else (None, None)
    G = stored(sides.A if unequal.all() else sides.A[unequal])
    lower, upper = np.where(fixed, -np.inf, program.lower), np.where(fixed, np.inf, program.upper)
    solver.setup(stored(program.Q), program.cost, E, rhs, G, sides.lower[unequal], sides.upper[unequal], lower, upper)
    claim = solver.solve().name

    result, y = solver.result, np.zeros(len(equal))
    y[equal], y[unequal] = -result.y, result.z_l - result.z_u
    return Solution(np.array(result.x), y[: program.rows], claim=claim)
