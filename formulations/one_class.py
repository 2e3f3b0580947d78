"""The one-class SVM."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, fraction_param, one_class_model


def one_class(X: Data, *, nu: float = 0.5, sample_weight: Data | None = None, phi: Basis | None = None) -> Model:
    """The one-class SVM: separate the data from the origin, leaving out at most a share nu.

    The model is::

        min  1/2 w.w - nu W rho + sum_i weight_i xi_i
        s.t. w.x_i >= rho - xi_i,  xi_i >= 0    for all i

    W is the total weight, which is m by default. f(x) = w.x - rho is negative for outliers.
    It is most useful kernelised.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    nu : float, default 0.5
        In (0, 1]. The largest share of training rows that are outliers.
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j], rho and xi[i]; the constraint margin[i]; the mutable param nu.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, or `nu` is out of range.

    References
    ----------
    B. Schölkopf, J. Platt, J. Shawe-Taylor, A. Smola and R. Williamson, "Estimating the support of a
    high-dimensional distribution", Neural Computation 13, 2001.
    """
    m = one_class_model(X, sample_weight=sample_weight, phi=phi)
    m.nu = fraction_param("nu", nu)
    m.w = pyo.Var(m.J)
    m.rho = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) - m.rho

    @m.Objective()
    def objective(m: Model) -> Expr:
        total = sum(m.weight[i] for i in m.I)
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) - m.nu * total * m.rho + sum(m.weight[i] * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.decision[i] >= -m.xi[i]

    return m
