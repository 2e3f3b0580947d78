"""The SVM with a limit on the number of features."""

import pyomo.environ as pyo

from svmopt.modelling import Data, Expr, Model, choice, classification_model, count_param, positive_param


def feature_budget(X: Data, y: Data, *, k: int = 1, C: float = 1.0, norm: int = 2) -> Model:
    """The SVM that uses at most k features. A mixed-integer program.

    The model is::

        min  1/2 w.w + C sum_i xi_i                      (norm=2)
        or   sum_j u_j + C sum_i xi_i                    (norm=1)
        s.t. y_i (w.x_i + b) >= 1 - xi_i,  xi_i >= 0     for all i
             |w_j| <= u_j <= M z_j,  z_j in {0, 1}       for all j
             sum_j z_j <= k

    With s rows in the smaller class, w = 0 and b = +-1 cost U = 2 C s. So for norm 1 no optimal |w_j| exceeds M = U.
    For norm 2, M = sqrt(U): by strong convexity, U is at least the optimum plus 1/2 w.w, and so at least w.w.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    k : int, default 1
        The most features that w may use, 1 or more.
    C : float, default 1.0
        The penalty on the loss, finite and above 0.
    norm : {1, 2}, default 2
        The norm of w that is penalised. 1 gives a mixed-integer LP, and 2 a mixed-integer QP, which needs SCIP.

    Returns
    -------
    Model
        Variables w[j], b, u[j], z[j] and xi[i]; constraints margin[i], ceiling[j], floor[j], switch[j] and budget;
        mutable params C and k.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range.
    """
    m = classification_model(X, y)
    quadratic = choice("norm", norm, (1, 2)) == 2
    m.C = positive_param("C", C)
    m.k = count_param("k", k)
    smaller = int(min((m.dataset.y == side).sum() for side in (-1, 1)))
    m.w = pyo.Var(m.J)
    m.b = pyo.Var()
    m.u = pyo.Var(m.J, within=pyo.NonNegativeReals)
    m.z = pyo.Var(m.J, within=pyo.Binary)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        size = 0.5 * sum(m.w[j] ** 2 for j in m.J) if quadratic else sum(m.u[j] for j in m.J)
        return size + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    @m.Constraint(m.J)
    def ceiling(m: Model, j: int) -> Expr:
        return m.w[j] <= m.u[j]

    @m.Constraint(m.J)
    def floor(m: Model, j: int) -> Expr:
        return m.w[j] >= -m.u[j]

    @m.Constraint(m.J)
    def switch(m: Model, j: int) -> Expr:
        M = pyo.sqrt(2 * smaller * m.C) if quadratic else 2 * smaller * m.C
        return m.u[j] <= M * m.z[j]

    @m.Constraint()
    def budget(m: Model) -> Expr:
        return sum(m.z[j] for j in m.J) <= m.k

    return m
