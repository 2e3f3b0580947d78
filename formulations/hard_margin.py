"""The maximum-margin classifier for separable data.

    min  1/2 w.w
    s.t. y_i (w.x_i + b) >= 1    for all i

The margin is 1 / |w|, and the band between the classes is twice as wide.
"""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model


def hard_margin(X: Data, y: Data, *, phi: Basis | None = None) -> Model:
    m = classification_model(X, y, phi=phi)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * (sum(m.w[j] * m.x[i, j] for j in m.J) + m.b) >= 1

    return m
