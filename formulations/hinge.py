"""The soft-margin classifier, written with the hinge loss."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, maximum, penalty


def hinge(
    X: Data,
    y: Data,
    *,
    C: float | None = None,
    lam: float | None = None,
    sample_weight: Data | None = None,
    phi: Basis | None = None,
) -> Model:
    """The soft-margin classifier as a loss function: no slacks and no constraints.

    The model is::

        min  1/2 w.w + C sum_i weight_i max(0, 1 - y_i (w.x_i + b))          (the C form)
        or   lam w.w + (1/m) sum_i weight_i max(0, 1 - y_i (w.x_i + b))      (the lambda form)

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    C : float, optional
        The penalty on the loss, finite and above 0. It is 1 if neither `C` nor `lam` is given.
    lam : float, optional
        The penalty on w.w, above 0. It selects the lambda form, and excludes `C`.
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.
    phi : callable, optional
        Basis functions, from a table of points to a table of features. The model is built on phi(X).

    Returns
    -------
    Model
        Variables w[j] and b; the mutable param C or lam.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range;
        or if both `C` and `lam` are given.
    """
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    penalty(m, C, lam)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        norm = sum(m.w[j] ** 2 for j in m.J)
        loss = sum(m.weight[i] * maximum(0, 1 - m.y[i] * m.decision[i]) for i in m.I)
        return 0.5 * norm + m.C * loss if lam is None else m.lam * norm + loss / len(m.I)

    return m
