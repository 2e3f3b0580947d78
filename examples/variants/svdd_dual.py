"""The dual of support vector data description, with any kernel.

    max  sum_i alpha_i K_ii - sum_ik alpha_i alpha_k K_ik
    s.t. sum_i alpha_i = 1,  0 <= alpha_i <= 1 / (nu n)

The centre is sum_k alpha_k phi(x_k), and the equality's multiplier is R^2 - |centre|^2.
"""

import pyomo.environ as pyo

from svmopt.modelling import fraction_param, multiplier, one_class_model


def svdd_dual(X, *, nu=0.2, kernel="rbf"):
    m = one_class_model(X, kernel=kernel)
    m.nu = fraction_param("nu", nu)
    m.alpha = pyo.Var(m.I, bounds=(0, 1 / (m.nu * len(m.I))))

    @m.Objective(sense=pyo.maximize)
    def objective(m):
        norm = sum(m.alpha[i] * m.alpha[k] * m.K[i, k] for i in m.I for k in m.I)
        return sum(m.alpha[i] * m.K[i, i] for i in m.I) - norm

    @m.Constraint()
    def total(m):
        return sum(m.alpha[i] for i in m.I) == 1

    @m.Expression(m.I)
    def decision(m, i):
        return multiplier(m.total) + 2 * sum(m.alpha[k] * m.K[i, k] for k in m.I) - m.K[i, i]

    return m
