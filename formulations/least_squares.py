"""The least-squares SVM."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, positive_param


def least_squares(
    X: Data, y: Data, *, C: float = 1.0, sample_weight: Data | None = None, phi: Basis | None = None
) -> Model:
    """The least-squares SVM: every row is pulled onto its margin.

    The model is::

        min  1/2 w.w + C/2 sum_i weight_i xi_i^2
        s.t. y_i (w.x_i + b) = 1 - xi_i    for all i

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
        Variables w[j], b and xi[i]; the constraint margin[i]; the mutable param C.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range.

    References
    ----------
    J. Suykens and J. Vandewalle, "Least squares support vector machine classifiers", Neural Processing Letters 9,
    1999.
    """
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.xi = pyo.Var(m.I)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + 0.5 * m.C * sum(m.weight[i] * m.xi[i] ** 2 for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] == 1 - m.xi[i]

    return m
