"""The robust SVM."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, non_negative_param, positive_param


def robust(
    X: Data,
    y: Data,
    *,
    radius: float = 0.1,
    C: float = 1.0,
    sample_weight: Data | None = None,
    phi: Basis | None = None,
) -> Model:
    """The robust SVM: each row may be anywhere in a ball of the given radius. A second-order cone program.

    The model is::

        min  1/2 w.w + C sum_i weight_i xi_i
        s.t. y_i (w.x_i + b) - radius t >= 1 - xi_i,  xi_i >= 0    for all i
             w.w <= t^2,  t >= 0                                   (that is, |w| <= t)

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    radius : float, default 0.1
        How far each row may move, 0 or more, in the Euclidean norm.
    C : float, default 1.0
        The penalty on the loss, finite and above 0.
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j], b, t and xi[i]; constraints margin[i] and cone; mutable params C and radius.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range.
    """
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    m.C = positive_param("C", C)
    m.radius = non_negative_param("radius", radius)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.t = pyo.Var(within=pyo.NonNegativeReals)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.weight[i] * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] - m.radius * m.t >= 1 - m.xi[i]

    @m.Constraint()
    def cone(m: Model) -> Expr:
        return sum(m.w[j] ** 2 for j in m.J) <= m.t**2

    return m
