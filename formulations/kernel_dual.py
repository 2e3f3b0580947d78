"""The dual of the soft-margin classifier, with any kernel.

    max  sum_i alpha_i - 1/2 sum_ik alpha_i alpha_k y_i y_k K_ik
    s.t. sum_i alpha_i y_i = 0
         0 <= alpha_i <= C weight_i    for all i

Then f(x) = sum_i alpha_i y_i K(x_i, x) + b. C = math.inf is the hard margin.
"""

import pyomo.environ as pyo

from svmopt.kernels import KernelLike
from svmopt.modelling import Data, Expr, Model, bound_param, classification_model


def kernel_dual(
    X: Data, y: Data, *, C: float = 1.0, kernel: KernelLike = "linear", sample_weight: Data = None
) -> Model:
    m = classification_model(X, y, kernel=kernel, sample_weight=sample_weight)
    m.C = bound_param(m, "C", C)
    m.alpha = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Objective(sense=pyo.maximize)
    def objective(m: Model) -> Expr:
        return sum(m.alpha[i] for i in m.I) - 0.5 * sum(
            m.alpha[i] * m.alpha[k] * m.y[i] * m.y[k] * m.K[i, k] for i in m.I for k in m.I
        )

    @m.Constraint()
    def balance(m: Model) -> Expr:
        return sum(m.alpha[i] * m.y[i] for i in m.I) == 0

    @m.Constraint(m.I)
    def box(m: Model, i: int) -> Expr:
        return m.alpha[i] <= m.C * m.weight[i]

    return m
