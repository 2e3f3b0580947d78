"""The robust SVM: each row may be anywhere in a ball of the given radius. A second-order cone program.

min  1/2 w.w + C sum_i weight_i xi_i
s.t. y_i (w.x_i + b) - radius t >= 1 - xi_i,  xi_i >= 0    for all i
     w.w <= t^2,  t >= 0                                   (that is, |w| <= t)
"""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, non_negative_param, positive_param


def robust(
    X: Data,
    y: Data,
    *,
    radius: float = 0.1,
    C: float = 1.0,
    sample_weight: Data = None,
    phi: Basis | None = None,
) -> Model:
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.radius = non_negative_param("radius", radius)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.t = pyo.Var(within=pyo.NonNegativeReals)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.weight[i] * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * (sum(m.w[j] * m.x[i, j] for j in m.J) + m.b) - m.radius * m.t >= 1 - m.xi[i]

    @m.Constraint()
    def cone(m: Model) -> Expr:
        return sum(m.w[j] ** 2 for j in m.J) <= m.t**2

    return m
