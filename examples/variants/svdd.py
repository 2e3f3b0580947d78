"""Support vector data description (Tax and Duin): the smallest ball that holds all but a share nu of the rows.

min  R^2 + 1/(nu n) sum_i xi_i
s.t. |x_i - centre|^2 <= R^2 + xi_i,  xi_i >= 0    for all i
"""

import pyomo.environ as pyo

from svmopt.modelling import fraction_param, one_class_model


def svdd(X, *, nu=0.2):
    m = one_class_model(X)
    m.nu = fraction_param("nu", nu)
    m.centre, m.R2 = pyo.Var(m.J), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return m.R2 - sum((m.x[i, j] - m.centre[j]) ** 2 for j in m.J)

    @m.Objective()
    def objective(m):
        return m.R2 + sum(m.xi[i] for i in m.I) / (m.nu * len(m.I))

    @m.Constraint(m.I)
    def inside(m, i):
        return m.decision[i] >= -m.xi[i]

    return m
