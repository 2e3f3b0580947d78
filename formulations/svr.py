"""Support vector regression."""

import math

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, bound_param, non_negative_param, regression_model


def svr(
    X: Data,
    y: Data,
    *,
    C: float = 1.0,
    epsilon: float = 0.1,
    sample_weight: Data | None = None,
    phi: Basis | None = None,
) -> Model:
    """Epsilon-insensitive regression, with f(x) = w.x + b.

    The model is::

        min  1/2 w.w + C sum_i weight_i (xi_i + xi*_i)
        s.t. y_i - f(x_i) <= epsilon + xi_i
             f(x_i) - y_i <= epsilon + xi*_i
             xi_i, xi*_i >= 0                    for all i

    C = math.inf is the hard tube, which has no slacks.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        The real targets.
    C : float, default 1.0
        The penalty on the loss, above 0. It may be math.inf.
    epsilon : float, default 0.1
        The tube's half-width, 0 or more, in the units of y.
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j], b, xi[i] and xi_star[i]; constraints above[i] and below[i]; mutable params C and epsilon.
        The hard tube has no xi, xi_star or C.

    Raises
    ------
    InputError
        If the data is not finite numbers of matching shapes, or an argument is out of range; or if `sample_weight`
        is given with an infinite `C`.

    References
    ----------
    A. Smola and B. Schölkopf, "A tutorial on support vector regression", Statistics and Computing 14, 2004.
    """
    m = regression_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = bound_param(m, "C", C)
    m.epsilon = non_negative_param("epsilon", epsilon)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    soft = math.isfinite(C)
    if soft:
        m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
        m.xi_star = pyo.Var(m.I, within=pyo.NonNegativeReals)
    else:
        del m.C

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        norm = 0.5 * sum(m.w[j] ** 2 for j in m.J)
        return norm + m.C * sum(m.weight[i] * (m.xi[i] + m.xi_star[i]) for i in m.I) if soft else norm

    @m.Constraint(m.I)
    def above(m: Model, i: int) -> Expr:
        return m.y[i] - m.decision[i] <= (m.epsilon + m.xi[i] if soft else m.epsilon)

    @m.Constraint(m.I)
    def below(m: Model, i: int) -> Expr:
        return m.decision[i] - m.y[i] <= (m.epsilon + m.xi_star[i] if soft else m.epsilon)

    return m
