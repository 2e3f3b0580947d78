"""HiGHS: simplex for LPs, an active-set method for convex QPs, branch and bound for integer LPs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.program.program import Program, Solution
from svmopt.solvers.interface import BRIEF_WORK, Settings, Solver, factorisation_work

_ACTIVE_SET_SLOWDOWN = 30  # against an interior-point method, which takes far fewer steps


class Highs(Solver):
    name, package = "highs", "highspy"
    takes = "convex LPs and QPs, mixed-integer LPs"
    takes_integers = True
    setup_seconds, seconds_per_work = 4.5e-3, 4e-9

    def refusal(self, program: Program) -> str | None:
        if program.integer.any() and not program.is_linear.all():
            return "it takes integer variables only with a linear objective"
        return super().refusal(program)

    def cost(self, program: Program, repeated: bool) -> float:
        return super().cost(program, repeated) * (1 if program.is_linear.all() else _ACTIVE_SET_SLOWDOWN)

    def is_brief(self, program: Program) -> bool:
        return not program.integer.any() and _ACTIVE_SET_SLOWDOWN * factorisation_work(program) < BRIEF_WORK

    def solve(self, program: Program, settings: Settings) -> Solution:
        import highspy

        highs = highspy.Highs()
        options: Mapping[str, Any] = {
            "output_flag": settings.log,
            "time_limit": settings.seconds_left,
            "qp_regularization_value": 0.0,  # the default perturbs the problem
            "qp_iteration_limit": 10_000 + 50 * (program.size + program.rows),  # the active-set method can cycle
            "small_matrix_value": 1e-12,
            "mip_rel_gap": settings.tol / 10,
            "mip_abs_gap": 0.0,
            "mip_feasibility_tolerance": 1e-9,
            **settings.options,
        }
        for name, value in options.items():
            if highs.setOptionValue(name, value) != highspy.HighsStatus.kOk:
                raise self.bad_option(name, value)
        if "threads" in settings.options:
            highspy.Highs.resetGlobalScheduler(True)  # or an earlier solve's thread count would stand

        A, Q = sp.csc_array(program.A.tocsr()), sp.csc_array(sp.tril(program.Q))
        status = highs.passModel(
            program.size, program.rows, A.nnz, Q.nnz,
            int(highspy.MatrixFormat.kColwise), int(highspy.HessianFormat.kTriangular), int(highspy.ObjSense.kMinimize),
            program.constant, program.cost, program.lower, program.upper, program.row_lower, program.row_upper,
            A.indptr, A.indices, A.data, Q.indptr, Q.indices, Q.data, program.integer.astype(np.int32),
        )  # fmt: skip
        if status == highspy.HighsStatus.kError:
            raise RuntimeError("HiGHS rejected the coefficients as too large")
        highs.run()

        status, found = highs.getModelStatus(), highs.getSolution()
        start = program.start()
        return Solution(
            np.array(found.col_value) if found.value_valid else start.x,
            np.array(found.row_dual) if found.dual_valid else start.y,
            claim=highs.modelStatusToString(status),
            bound=highs.getInfo().mip_dual_bound if program.integer.any() else None,
            timed_out=status == highspy.HighsModelStatus.kTimeLimit,
        )
