"""An interior-point method for tall programs: Mehrotra's predictor-corrector on a reduced system.

Every inequality, whether a row's side or a bound, has a slack s >= 0 and a multiplier z >= 0. The
optimum is where stationarity and the constraints hold and every product s z is 0. Newton's method is
applied to those equations with s z = mu, while mu is driven to 0:

1. The predictor aims at mu = 0. How far it can go shows how much centring is needed.
2. The corrector aims at that centred mu, and makes up for the predictor's second-order error.
3. If that step is short, Gondzio's corrector pulls in the few products that block it.

All of them share one factorisation, which system.py makes in time linear in the number of rows.
Second-order cones follow the same steps, in the algebra of cones.py.
With very many rows, sifting.py first sets aside those that are clearly satisfied or clearly violated.
"""

import math

import numpy as np

from svmopt._util import checks
from svmopt._util.threads import single_threaded_blas
from svmopt.program.program import Program, Solution
from svmopt.solvers.interface import Settings, Solver
from svmopt.solvers.tall.iteration import iterate
from svmopt.solvers.tall.partition import partition
from svmopt.solvers.tall.sifting import sifted

WIDEST = 4000  # the side of the dense system, which then takes about a second to factor
_POLISH_GAP = 1e-11  # well past tol, so that the polish can tell which rows are active
_CONE_GAP = 1e-9  # about as far as float64 takes cones in a steady way
_USUAL_STEPS = 20
_LINE_SECONDS = 8e-8  # in one step, for each row and column
_DENSE_SECONDS, _SPARSE_SECONDS = 4e-11, 1e-9  # for each operation in forming and factoring the dense system
_PART_STEPS, _PART_GAP = 80, 1e-7  # a sifted part that has not reached this gap in these steps is given up


class Tall(Solver):
    name = "tall"
    takes = "convex LPs, QPs and cone programs with few coupled variables"
    takes_cones, is_native = True, False
    setup_seconds = 6e-3  # its many NumPy calls make this the largest term on tiny programs

    def refusal(self, program: Program) -> str | None:
        if program.kernel is not None and not program.is_representer:
            return "it takes no nonlinear kernel in a dual"
        reason = super().refusal(program)
        if reason is None and (width := partition(program).width) > WIDEST:
            return f"it takes at most {WIDEST:,} coupled variables and side constraints, and this has {width:,}"
        return reason

    def cost(self, program: Program, repeated: bool) -> float:
        if program.integer.any() or (program.kernel is not None and not program.is_representer):
            return math.inf
        A, width = program.A, partition(program).width
        lines = program.rows + program.size + sum(len(cone.h) for cone in program.cones)
        dense_flops = width**3 + width * (A.panel.size + (program.rows * width if program.kernel else 0))
        sparse_entries = A.sparse.nnz + sum(cone.G.nnz for cone in program.cones)
        sparse_flops = sparse_entries * min(sparse_entries / max(lines - width, 1), width / 10)
        step = _LINE_SECONDS * lines + _DENSE_SECONDS * dense_flops + _SPARSE_SECONDS * sparse_flops
        return (self.setup_seconds + _USUAL_STEPS * step) * (2.5 if program.cones else 1)

    def solve(self, program: Program, settings: Settings) -> Solution:
        most = checks.count("max_iter", settings.own_options("tall", max_iter=200)["max_iter"])
        most = min(most, settings.max_iter or most)
        progress = settings.progress("tall")
        gap = min(settings.tol / 10, _CONE_GAP if program.cones else _POLISH_GAP)

        def solve_part(part: Program, gap: float) -> Solution | None:
            solution, reached = iterate(part, gap, min(most, _PART_STEPS), settings, progress)
            return solution if reached < max(gap, _PART_GAP) else None

        with np.errstate(all="ignore"), single_threaded_blas(), progress:  # a program with no optimum diverges
            return sifted(program, solve_part, gap) or iterate(program, gap, most, settings, progress)[0]
