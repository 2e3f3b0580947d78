"""The nu-classifier: nu bounds the share of margin errors from above and of support vectors from below.

    min  1/2 w.w - nu m rho + sum_i xi_i
    s.t. y_i (w.x_i + b) >= rho - xi_i,  xi_i >= 0    for all i

The margin lies at f(x) = +-rho. Dividing w and b by rho gives the soft margin at C = 1 / rho.
An optimum exists only if nu is at most twice the smaller class's share of the rows.
"""

import pyomo.environ as pyo

from svmopt.errors import InputError
from svmopt.modelling import Basis, Data, Expr, Model, classification_model, fraction_param


def nu_svc(X: Data, y: Data, *, nu: float = 0.5, phi: Basis | None = None) -> Model:
    m = classification_model(X, y, phi=phi)
    m.nu = fraction_param("nu", nu)
    if nu > (most := 2 * min((m.dataset.y == side).mean() for side in (-1, 1))):
        raise InputError(f"nu can be at most {most:.6g} here, twice the smaller class's share, not {nu}.")
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.rho = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) - m.nu * len(m.I) * m.rho + sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * (sum(m.w[j] * m.x[i, j] for j in m.J) + m.b) >= m.rho - m.xi[i]

    return m
