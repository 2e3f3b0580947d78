"""Distance-weighted discrimination (Marron, Todd and Ahn): every row pushes on the boundary, the near ones most.

min  sum_i 1 / r_i + C sum_i xi_i
s.t. r_i = y_i f(x_i) + xi_i,  r_i > 0,  xi_i >= 0    for all i
     w.w <= 1
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def distance_weighted(X, y, *, C=1.0):
    m = classification_model(X, y)
    m.C = positive_param("C", C)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.r = pyo.Var(m.I, within=pyo.PositiveReals)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        return sum(1 / m.r[i] + m.C * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def distance(m, i):
        return m.r[i] == m.y[i] * m.decision[i] + m.xi[i]

    @m.Constraint()
    def unit_norm(m):
        return sum(m.w[j] ** 2 for j in m.J) <= 1

    return m
