"""Nu-regression: the tube's half-width epsilon is a variable, and nu bounds the share of rows outside.

min  1/2 w.w + C (nu m epsilon + sum_i (xi_i + xi*_i))
s.t. y_i - f(x_i) <= epsilon + xi_i
     f(x_i) - y_i <= epsilon + xi*_i
     xi_i, xi*_i >= 0                    for all i
"""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, fraction_param, positive_param, regression_model


def nu_svr(X: Data, y: Data, *, C: float = 1.0, nu: float = 0.5, phi: Basis | None = None) -> Model:
    m = regression_model(X, y, phi=phi)
    m.C = positive_param("C", C)
    m.nu = fraction_param("nu", nu)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.epsilon = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.xi_star = pyo.Var(m.I, within=pyo.NonNegativeReals)

    def f(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        loss = m.nu * len(m.I) * m.epsilon + sum(m.xi[i] + m.xi_star[i] for i in m.I)
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * loss

    @m.Constraint(m.I)
    def above(m: Model, i: int) -> Expr:
        return m.y[i] - f(m, i) <= m.epsilon + m.xi[i]

    @m.Constraint(m.I)
    def below(m: Model, i: int) -> Expr:
        return f(m, i) - m.y[i] <= m.epsilon + m.xi_star[i]

    return m
