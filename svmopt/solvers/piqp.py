"""PIQP: a proximal interior-point method for convex QPs, dense or sparse."""

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse
from svmopt.program.program import Program, Solution
from svmopt.solvers.interface import Settings, Solver, rows_and_bounds

_DENSE_SHARE = 1 / 8  # of Q's entries; above it the dense factorisation is the faster one
_INFINITY = 1e30  # PIQP's own; it prints a complaint about a row whose bounds are both beyond it
# Residuals can stall above 1e-12 of their terms, and PIQP would then use up all its iterations.
_TOLERANCES = {"eps_abs": 1e-10, "eps_rel": 1e-10, "eps_duality_gap_abs": 1e-12, "eps_duality_gap_rel": 1e-11}


class Piqp(Solver):
    name = package = "piqp"
    takes = "convex LPs and QPs"
    has_clock = False
    setup_seconds, seconds_per_work = 1e-3, 4e-9

    def cost(self, program: Program) -> float:
        # Without curvature the proximal method takes more steps.
        return super().cost(program) * (1.5 if program.is_linear.all() else 1)

    def solve(self, program: Program, settings: Settings) -> Solution:
        import piqp

        is_dense = program.Q.nnz > _DENSE_SHARE * program.size**2
        solver = piqp.DenseSolver() if is_dense else piqp.SparseSolver()
        options = (
            _TOLERANCES | {"verbose": settings.log} | settings.iteration_limit("max_iter") | dict(settings.options)
        )
        for name, value in options.items():
            try:
                setattr(solver.settings, name, value)
            except (AttributeError, TypeError) as error:
                raise self.bad_option(name, value) from error

        fixed = program.lower == program.upper  # these go as equalities, since equal bounds have no interior
        sides = rows_and_bounds(program, fixed)
        equal = sides.equal
        unequal = ~equal & ((sides.lower > -_INFINITY) | (sides.upper < _INFINITY))

        def stored(matrix: Sparse) -> Array | sp.csc_matrix:
            return matrix.toarray(order="F") if is_dense else sp.csc_matrix(matrix.tocsc())

        E, rhs = (stored(sides.A[equal]), sides.lower[equal]) if equal.any() else (None, None)
        G = stored(sides.A if unequal.all() else sides.A[unequal])
        lower, upper = np.where(fixed, -np.inf, program.lower), np.where(fixed, np.inf, program.upper)
        solver.setup(
            stored(program.Q), program.cost, E, rhs, G, sides.lower[unequal], sides.upper[unequal], lower, upper
        )
        claim = solver.solve().name

        result, y = solver.result, np.zeros(len(equal))
        y[equal], y[unequal] = -result.y, result.z_l - result.z_u
        return Solution(np.array(result.x), y[: program.rows], claim=claim, iterations=result.info.iter)
