"""Nu-regression."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, fraction_param, positive_param, regression_model


def nu_svr(
    X: Data, y: Data, *, C: float = 1.0, nu: float = 0.5, sample_weight: Data | None = None, phi: Basis | None = None
) -> Model:
    """Nu-regression: the tube's half-width epsilon is a variable, and nu bounds the share of rows outside.

    The model is::

        min  1/2 w.w + C (nu W epsilon + sum_i weight_i (xi_i + xi*_i))
        s.t. y_i - f(x_i) <= epsilon + xi_i
             f(x_i) - y_i <= epsilon + xi*_i
             xi_i, xi*_i >= 0                    for all i

    Here f(x) = w.x + b, and W is the total weight, which is m by default.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        The real targets.
    C : float, default 1.0
        The penalty on the loss, finite and above 0.
    nu : float, default 0.5
        In (0, 1]. The largest share of rows outside the tube.
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j], b, epsilon, xi[i] and xi_star[i]; constraints above[i] and below[i]; mutable params C and
        nu.

    Raises
    ------
    InputError
        If the data is not finite numbers of matching shapes, or an argument is out of range.

    References
    ----------
    B. Schölkopf, A. Smola, R. Williamson and P. Bartlett, "New support vector algorithms", Neural Computation 12,
    2000.
    """
    m = regression_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.nu = fraction_param("nu", nu)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.epsilon = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.xi_star = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        total = sum(m.weight[i] for i in m.I)
        loss = m.nu * total * m.epsilon + sum(m.weight[i] * (m.xi[i] + m.xi_star[i]) for i in m.I)
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * loss

    @m.Constraint(m.I)
    def above(m: Model, i: int) -> Expr:
        return m.y[i] - m.decision[i] <= m.epsilon + m.xi[i]

    @m.Constraint(m.I)
    def below(m: Model, i: int) -> Expr:
        return m.decision[i] - m.y[i] <= m.epsilon + m.xi_star[i]

    return m
