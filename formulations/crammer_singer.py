"""The Crammer-Singer multiclass SVM, with one weight vector per class and no intercept.

    min  1/2 sum_c w_c.w_c + C sum_i weight_i xi_i
    s.t. w_{y_i}.x_i - w_c.x_i >= delta_ic - xi_i    for all i and classes c

delta_ic is 0 for the row's own class, where the constraint says xi_i >= 0, and 1 for the others.
"""

import numpy as np
import pyomo.environ as pyo

from svmopt.modelling import ArrayParam, Basis, Data, Expr, Model, multiclass_model, positive_param


def crammer_singer(X: Data, y: Data, *, C: float = 1.0, sample_weight: Data = None, phi: Basis | None = None) -> Model:
    m = multiclass_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.delta = ArrayParam(m.I, m.L, values=m.dataset.y[:, None] != np.arange(len(m.L)))
    m.w = pyo.Var(m.L, m.J)
    m.xi = pyo.Var(m.I)

    @m.Objective()
    def objective(m: Model) -> Expr:
        norm = sum(m.w[c, j] ** 2 for c in m.L for j in m.J)
        return 0.5 * norm + m.C * sum(m.weight[i] * m.xi[i] for i in m.I)

    @m.Constraint(m.I, m.L)
    def margin(m: Model, i: int, c: int) -> Expr:
        return sum((m.w[m.y[i], j] - m.w[c, j]) * m.x[i, j] for j in m.J) >= m.delta[i, c] - m.xi[i]

    return m
