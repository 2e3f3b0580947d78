"""The twin SVM (Jayadeva, Khemchandani and Chandra), with the regulariser of Shao et al.

Each class s = -1, +1 has a plane f_s(x) = w_s.x + b_s, near its own rows and away from the others:

    min  sum_s ridge/2 (w_s.w_s + b_s^2) + 1/2 sum_i f_{y_i}(x_i)^2 + C sum_i xi_i
    s.t. y_i f_{-y_i}(x_i) >= 1 - xi_i,  xi_i >= 0    for all i

A point goes to the class whose plane is nearer.
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def twin(X, y, *, C=1.0, ridge=0.1):
    m = classification_model(X, y)
    m.C, m.ridge = positive_param("C", C), positive_param("ridge", ridge)
    m.S = pyo.Set(initialize=[-1, 1])
    m.w, m.b = pyo.Var(m.S, m.J), pyo.Var(m.S)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    def f(m, s, i):
        return sum(m.w[s, j] * m.x[i, j] for j in m.J) + m.b[s]

    def distance(m, s, i):
        return abs(f(m, s, i)) / pyo.sqrt(sum(m.w[s, j] ** 2 for j in m.J))

    @m.Expression(m.I)
    def decision(m, i):
        return distance(m, -1, i) - distance(m, 1, i)

    @m.Objective()
    def objective(m):
        norm = sum(sum(m.w[s, j] ** 2 for j in m.J) + m.b[s] ** 2 for s in m.S)
        return 0.5 * m.ridge * norm + sum(0.5 * f(m, m.y[i], i) ** 2 + m.C * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def away(m, i):
        return m.y[i] * f(m, -m.y[i], i) >= 1 - m.xi[i]

    return m
