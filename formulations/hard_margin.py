"""The hard-margin classifier."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model


def hard_margin(X: Data, y: Data, *, phi: Basis | None = None) -> Model:
    """The maximum-margin classifier for separable data.

    The model is::

        min  1/2 w.w
        s.t. y_i (w.x_i + b) >= 1    for all i

    The margin is 1 / |w|, and the band between the classes is twice as wide.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j] and b; the constraint margin[i]. If no hyperplane separates the classes, solving it raises
        NotSeparableError.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, or y is not one of two labels per row.

    References
    ----------
    B. Boser, I. Guyon and V. Vapnik, "A training algorithm for optimal margin classifiers", COLT, 1992.
    """
    m = classification_model(X, y, phi=phi)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        return 0.5 * sum(m.w[j] ** 2 for j in m.J)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] >= 1

    return m
