"""Programs without the kernel operator, for solvers that need every coefficient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import dense
from svmopt.program.matrix import Matrix
from svmopt.program.program import Program, Solution

Back = Callable[[Solution], Solution]


def explicit(program: Program) -> tuple[Program, Back]:
    """An equivalent program with no kernel term, and the way back from its solutions."""
    term = program.kernel
    if term is None:
        return program, lambda solution: solution
    if term.R is None:
        Q = program.Q + sp.csr_array(term.weight * (term.P.T @ (term.P.T @ term.gram.dense()).T))
        return replace(program, Q=sp.csr_array(Q), kernel=None), lambda solution: solution

    # With K = F F', the coefficients matter only through u = F'a, in which the program is well conditioned.
    R, coefficients = term.R, term.P.indices
    F = term.gram.factor()
    slots, unused = coefficients[: F.shape[1]], coefficients[F.shape[1] :]
    curvature, lower, upper = np.zeros(program.size), program.lower.copy(), program.upper.copy()
    curvature[slots] = term.weight
    lower[unused] = upper[unused] = 0.0
    A = Matrix(program.A.tocsr(), dense(R @ F), slots)
    Q = sp.csr_array(program.Q + sp.diags_array(curvature))

    def back(solution: Solution) -> Solution:
        x = solution.x.copy()
        x[coefficients] = R.T @ solution.y / term.weight
        return replace(solution, x=x)

    return replace(program, Q=Q, A=A, lower=lower, upper=upper, kernel=None), back
