"""Regularised multi-task learning (Evgeniou and Pontil): task t predicts with w + v_t.

min  1/2 w.w + mu/2 sum_t v_t.v_t + C sum_i xi_i
s.t. y_i ((w + v_{task_i}).x_i + b) >= 1 - xi_i,  xi_i >= 0    for all i

A large mu ties the tasks together. To predict, pass each new row's task too.
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def multi_task(X, y, *, task, C=1.0, mu=2.0):
    m = classification_model(X, y, row_data={"task": task})
    m.C, m.mu = positive_param("C", C), positive_param("mu", mu)
    m.T = pyo.Set(initialize=sorted(set(task)))
    m.w, m.v, m.b = pyo.Var(m.J), pyo.Var(m.T, m.J), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum((m.w[j] + m.v[m.task[i], j]) * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        norm = sum(m.w[j] ** 2 for j in m.J) + m.mu * sum(m.v[t, j] ** 2 for t in m.T for j in m.J)
        return 0.5 * norm + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    return m
