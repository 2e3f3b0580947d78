"""The one-class SVM: separate the data from the origin, leaving out at most a share nu.

    min  1/2 w.w - nu m rho + sum_i xi_i
    s.t. w.x_i >= rho - xi_i,  xi_i >= 0    for all i

f(x) = w.x - rho is negative for outliers. It is most useful kernelised.
"""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, fraction_param, one_class_model


def one_class(X: Data, *, nu: float = 0.5, phi: Basis | None = None) -> Model:
    m = one_class_model(X, phi=phi, names={"b": "-rho"})
    m.nu = fraction_param("nu", nu)
    m.w = pyo.Var(m.J)
    m.rho = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) - m.nu * len(m.I) * m.rho + sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) >= m.rho - m.xi[i]

    return m
