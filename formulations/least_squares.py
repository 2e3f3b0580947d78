"""The least-squares SVM: every row is pulled onto its margin.

min  1/2 w.w + C/2 sum_i weight_i xi_i^2
s.t. y_i (w.x_i + b) = 1 - xi_i    for all i
"""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, positive_param


def least_squares(X: Data, y: Data, *, C: float = 1.0, sample_weight: Data = None, phi: Basis | None = None) -> Model:
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.xi = pyo.Var(m.I)

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + 0.5 * m.C * sum(m.weight[i] * m.xi[i] ** 2 for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * (sum(m.w[j] * m.x[i, j] for j in m.J) + m.b) == 1 - m.xi[i]

    return m
