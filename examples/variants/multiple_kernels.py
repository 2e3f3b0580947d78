"""Multiple kernel learning (Lanckriet et al.): the soft margin on the best convex mixture of some kernels.

    max  sum_i alpha_i - t
    s.t. 1/2 sum_ik alpha_i alpha_k y_i y_k K_pik <= t    for each kernel p
         sum_i alpha_i y_i = 0,  0 <= alpha_i <= C

The weight of kernel p in the mixture is the multiplier of its constraint.
"""

import pyomo.environ as pyo

from svmopt.kernels import RBF, Linear
from svmopt.modelling import KernelParam, classification_model, multiplier, positive_param

KERNELS = (Linear(), RBF(gamma=0.2), RBF(gamma=2.0))


def multiple_kernels(X, y, *, C=1.0, kernels=KERNELS):
    m = classification_model(X, y)
    m.C = positive_param("C", C)
    m.P = pyo.RangeSet(0, len(kernels) - 1)
    m.K = KernelParam(m.x, kernels, over=m.P)
    m.alpha, m.t = pyo.Var(m.I, bounds=(0, m.C)), pyo.Var()

    @m.Objective(sense=pyo.maximize)
    def objective(m):
        return sum(m.alpha[i] for i in m.I) - m.t

    @m.Constraint(m.P)
    def norm(m, p):
        return 0.5 * sum(m.alpha[i] * m.alpha[k] * m.y[i] * m.y[k] * m.K[p, i, k] for i in m.I for k in m.I) <= m.t

    @m.Constraint()
    def balance(m):
        return sum(m.alpha[i] * m.y[i] for i in m.I) == 0

    @m.Expression(m.I)
    def decision(m, i):
        score = sum(multiplier(m.norm[p]) * m.alpha[k] * m.y[k] * m.K[p, i, k] for p in m.P for k in m.I)
        return score + multiplier(m.balance)

    return m
