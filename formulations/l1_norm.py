"""The L1-norm SVM."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, positive_param


def l1_norm(X: Data, y: Data, *, C: float = 1.0, sample_weight: Data | None = None, phi: Basis | None = None) -> Model:
    """The L1-norm SVM, a linear program whose w is sparse.

    The model is::

        min  sum_j u_j + C sum_i weight_i xi_i
        s.t. y_i (w.x_i + b) >= 1 - xi_i,  xi_i >= 0    for all i
             -u_j <= w_j <= u_j                         for all j

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    C : float, default 1.0
        The penalty on the loss, finite and above 0.
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j], b, u[j] and xi[i]; constraints margin[i], ceiling[j] and floor[j]; the mutable param C.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range.

    References
    ----------
    P. Bradley and O. Mangasarian, "Feature selection via concave minimization and support vector machines", ICML,
    1998.
    """
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.u = pyo.Var(m.J, within=pyo.NonNegativeReals)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        return sum(m.u[j] for j in m.J) + m.C * sum(m.weight[i] * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    @m.Constraint(m.J)
    def ceiling(m: Model, j: int) -> Expr:
        return m.w[j] <= m.u[j]

    @m.Constraint(m.J)
    def floor(m: Model, j: int) -> Expr:
        return m.w[j] >= -m.u[j]

    return m
