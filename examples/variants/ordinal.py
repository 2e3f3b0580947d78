"""Ordinal regression with explicit thresholds (Chu and Keerthi). Rank c lies between theta_{c-1} and theta_c.

min  1/2 w.w + C sum_i (xi_i + xi*_i)
s.t. w.x_i <= theta_{y_i} - 1 + xi_i         unless y_i is the highest rank
     w.x_i >= theta_{y_i - 1} + 1 - xi*_i    unless y_i is the lowest
     theta_{t-1} <= theta_t,  xi, xi* >= 0
"""

import pyomo.environ as pyo

from svmopt.modelling import multiclass_model, positive_param


def ordinal(X, y, *, C=1.0):
    m = multiclass_model(X, y)
    m.C = positive_param("C", C)
    m.T = pyo.RangeSet(0, len(m.L) - 2)
    m.w, m.theta = pyo.Var(m.J), pyo.Var(m.T)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.xi_star = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def score(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J)

    @m.Expression(m.I, m.L)
    def decision(m, i, c):
        return sum(m.score[i] - m.theta[t] for t in m.T if t < c)

    @m.Objective()
    def objective(m):
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.xi[i] + m.xi_star[i] for i in m.I)

    @m.Constraint(m.I)
    def below(m, i):
        if m.y[i] == m.L.last():
            return pyo.Constraint.Skip
        return m.score[i] <= m.theta[m.y[i]] - 1 + m.xi[i]

    @m.Constraint(m.I)
    def above(m, i):
        if m.y[i] == m.L.first():
            return pyo.Constraint.Skip
        return m.score[i] >= m.theta[m.y[i] - 1] + 1 - m.xi_star[i]

    @m.Constraint(m.T)
    def ascending(m, t):
        return m.theta[t - 1] <= m.theta[t] if t > 0 else pyo.Constraint.Skip

    return m
