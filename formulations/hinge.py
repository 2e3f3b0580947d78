"""The soft-margin classifier as a loss function: no slacks and no constraints.

min  1/2 w.w + C sum_i weight_i max(0, 1 - y_i (w.x_i + b))          (the C form)
or   lam w.w + (1/m) sum_i weight_i max(0, 1 - y_i (w.x_i + b))      (the lambda form)
"""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, maximum, penalty


def hinge(
    X: Data,
    y: Data,
    *,
    C: float | None = None,
    lam: float | None = None,
    sample_weight: Data = None,
    phi: Basis | None = None,
) -> Model:
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    penalty(m, C, lam)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()

    def f(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        norm = sum(m.w[j] ** 2 for j in m.J)
        loss = sum(m.weight[i] * maximum(0, 1 - m.y[i] * f(m, i)) for i in m.I)
        return 0.5 * norm + m.C * loss if lam is None else m.lam * norm + loss / len(m.I)

    return m
