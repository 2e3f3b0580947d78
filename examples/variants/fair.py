"""The fair SVM (Zafar et al.), which limits the covariance of the score with a protected attribute.

min  1/2 w.w + C sum_i xi_i
s.t. y_i f(x_i) >= 1 - xi_i,  xi_i >= 0    for all i
     |1/n sum_i (group_i - mean(group)) f(x_i)| <= limit

`group` holds a number for each row. It is not needed to predict.
"""

import numpy as np
import pyomo.environ as pyo

from svmopt.modelling import classification_model, non_negative_param, positive_param


def fair(X, y, *, group, C=1.0, limit=0.01):
    m = classification_model(X, y, row_data={"group": group})
    m.C, m.limit = positive_param("C", C), non_negative_param("limit", limit)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
    mean = np.mean(group)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    @m.Constraint()
    def fairness(m):
        covariance = sum((m.group[i] - mean) * m.decision[i] for i in m.I) / len(m.I)
        return pyo.inequality(-m.limit, covariance, m.limit)

    return m
