"""Replace the kernel operator by explicit coefficients, for solvers that need every one."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import dense
from svmopt.program.matrix import Matrix
from svmopt.program.program import Program, Solution
from svmopt.reductions.chain import Reduction


class ExplicitKernel(Reduction):
    """Add the kernel term of a dual to Q."""

    def accepts(self) -> bool:
        return self.source.kernel is not None and not self.source.is_representer

    def apply(self) -> Program:
        term = self.source.kernel
        assert term is not None
        Q = self.source.Q + sp.csr_array(term.weight * (term.P.T @ (term.P.T @ term.gram.dense()).T))
        return replace(self.source, Q=sp.csr_array(Q), kernel=None)

    def invert(self, solution: Solution) -> Solution:
        return solution


class ExplicitFeatures(Reduction):
    """Turn a representer form into a linear SVM on the features F, where K = F F'.

    The coefficients a matter only through u = F'a, in which the program is well conditioned. u takes the
    first of a's columns, and the others are fixed at 0.
    """

    def accepts(self) -> bool:
        return self.source.is_representer

    def apply(self) -> Program:
        program, term = self.source, self.source.kernel
        assert term is not None and term.R is not None
        F = term.gram.factor()
        weights, unused = np.split(term.P.indices, [F.shape[1]])
        curvature = np.zeros(program.size)
        curvature[weights] = term.weight
        lower, upper = program.lower.copy(), program.upper.copy()
        lower[unused] = upper[unused] = 0.0
        A = Matrix(program.A.tocsr(), dense(term.R @ F), weights)
        Q = sp.csr_array(program.Q + sp.diags_array(curvature))
        return replace(program, Q=Q, A=A, lower=lower, upper=upper, kernel=None)

    def invert(self, solution: Solution) -> Solution:
        return self.source.with_coefficients(solution)


EXPLICIT = (ExplicitKernel, ExplicitFeatures)
