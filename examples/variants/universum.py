"""The Universum SVM (Weston et al.): points U, which belong to neither class, should lie near the boundary.

min  1/2 w.w + C sum_i xi_i + C_u sum_v psi_v
s.t. y_i f(x_i) >= 1 - xi_i,  xi_i >= 0            for all i
     |f(u_v)| <= epsilon + psi_v,  psi_v >= 0      for all v
"""

import pyomo.environ as pyo

from svmopt.modelling import PointParam, classification_model, non_negative_param, positive_param


def universum(X, y, *, U, C=1.0, C_u=0.5, epsilon=0.1):
    m = classification_model(X, y)
    m.C, m.C_u = positive_param("C", C), positive_param("C_u", C_u)
    m.epsilon = non_negative_param("epsilon", epsilon)
    m.V = pyo.RangeSet(0, len(U) - 1)
    m.u = PointParam(m.V, m.J, values=U)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.psi = pyo.Var(m.V, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        loss = m.C * sum(m.xi[i] for i in m.I) + m.C_u * sum(m.psi[v] for v in m.V)
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + loss

    @m.Constraint(m.I)
    def margin(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    @m.Constraint(m.V)
    def neutral(m, v):
        return abs(sum(m.w[j] * m.u[v, j] for j in m.J) + m.b) <= m.epsilon + m.psi[v]

    return m
