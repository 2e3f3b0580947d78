"""An interior-point method for tall programs: Mehrotra's predictor-corrector on a reduced system.

Every inequality, whether a row's side or a bound, has a distance s >= 0 and a multiplier z >= 0. The
optimum is where stationarity and the constraints hold and every product s z is 0. Newton's method is
applied to those equations with s z = mu, while mu is driven to 0:

1. The predictor aims at mu = 0. How far it can go shows how much centring is needed.
2. The corrector aims at that centred mu, and makes up for the predictor's second-order error.
3. If that step is short, Gondzio's corrector pulls in the few products that block it.

All of them share one factorisation, which tall_system.py makes in time linear in the number of rows.
With very many rows, tall_sifting.py first sets aside those whose part in the answer is plain.
"""

from __future__ import annotations

import numpy as np

from svmopt._util import checks
from svmopt._util.threads import single_threaded_blas
from svmopt.program.program import Program, Solution
from svmopt.solvers.settings import Settings, convex_refusal
from svmopt.solvers.tall.iteration import iterate
from svmopt.solvers.tall.sifting import sifted
from svmopt.solvers.tall.system import partition

WIDEST = 4000


def refusal(program: Program) -> str | None:
    if program.kernel is not None:
        return "it takes no nonlinear kernel"
    if (reason := convex_refusal(program)) is None and (width := partition(program).width) > WIDEST:
        return f"it takes at most {WIDEST:,} coupled variables and side constraints, and this has {width:,}"
    return reason


def solve(program: Program, settings: Settings) -> Solution:
    most = checks.count("max_iter", settings.own_options("tall", max_iter=200)["max_iter"])
    progress = settings.progress("tall")
    gap = min(settings.tol / 10, 1e-11)  # well past tol, so that the polish can tell the active rows

    def solve_part(part: Program, gap: float) -> Solution | None:
        solution, reached = iterate(part, gap, min(most, 80), settings, progress)
        return solution if reached < max(gap, 1e-7) else None

    with np.errstate(all="ignore"), single_threaded_blas(), progress:  # a program with no optimum diverges
        return sifted(program, solve_part, gap) or iterate(program, gap, most, settings, progress)[0]
