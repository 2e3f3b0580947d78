"""The soft-margin classifier."""

import pyomo.environ as pyo

from svmopt.modelling import Basis, Data, Expr, Model, classification_model, penalty


def soft_margin(
    X: Data,
    y: Data,
    *,
    C: float | None = None,
    lam: float | None = None,
    sample_weight: Data | None = None,
    phi: Basis | None = None,
) -> Model:
    """The soft-margin classifier, with a slack for each row.

    The model is::

        min  1/2 w.w + C sum_i weight_i xi_i             (the C form)
        or   lam w.w + (1/m) sum_i weight_i xi_i         (the lambda form)
        s.t. y_i (w.x_i + b) >= 1 - xi_i,  xi_i >= 0     for all i

    Both have the same minimiser at C = 1 / (2 lam m), where the second objective is 2 lam times the first.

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
        Variables w[j], b and xi[i]; the constraint margin[i]; the mutable param C or lam.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range;
        or if both `C` and `lam` are given.

    References
    ----------
    C. Cortes and V. Vapnik, "Support-vector networks", Machine Learning 20, 1995.
    """
    m = classification_model(X, y, sample_weight=sample_weight, phi=phi)
    penalty(m, C, lam)
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        norm = sum(m.w[j] ** 2 for j in m.J)
        loss = sum(m.weight[i] * m.xi[i] for i in m.I)
        return 0.5 * norm + m.C * loss if lam is None else m.lam * norm + loss / len(m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    return m
