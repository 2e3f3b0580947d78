"""The 2C-SVM (Osuna, Freund and Girosi), which prices the errors of each class differently.

min  1/2 w.w + C (ratio sum_{i in P} xi_i + sum_{i in N} xi_i)
s.t. f(x_i) >= 1 - xi_i     for the positive rows P
     f(x_i) <= -1 + xi_i    for the negative rows N
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def two_cost(X, y, *, C=1.0, ratio=3.0):
    m = classification_model(X, y)
    m.C, m.ratio = positive_param("C", C), positive_param("ratio", ratio)
    m.P = pyo.Set(within=m.I, initialize=[i for i in m.I if m.y[i] > 0])
    m.N = m.I - m.P
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        loss = m.ratio * sum(m.xi[i] for i in m.P) + sum(m.xi[i] for i in m.I if m.y[i] < 0)
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * loss

    @m.Constraint(m.P)
    def above(m, i):
        return m.decision[i] >= 1 - m.xi[i]

    @m.Constraint(m.N)
    def below(m, i):
        return m.decision[i] <= -1 + m.xi[i]

    return m
