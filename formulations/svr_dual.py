"""The dual of support vector regression."""

import pyomo.environ as pyo

from svmopt.kernels import KernelLike
from svmopt.modelling import Data, Expr, Model, bound_param, multiplier, non_negative_param, regression_model


def svr_dual(
    X: Data,
    y: Data,
    *,
    C: float = 1.0,
    epsilon: float = 0.1,
    kernel: KernelLike = "linear",
    sample_weight: Data | None = None,
) -> Model:
    """The dual of epsilon-insensitive regression, with any kernel.

    The model is::

        max  sum_i y_i d_i - epsilon sum_i (alpha_i + alpha*_i) - 1/2 sum_ik d_i d_k K_ik
        s.t. sum_i d_i = 0
             0 <= alpha_i, alpha*_i <= C weight_i    for all i
        with d_i = alpha_i - alpha*_i

    Then f(x) = sum_i d_i K(x_i, x) + b, where b is the equality's multiplier.
    C = math.inf is the hard tube.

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
    kernel : Kernel, str or callable, default "linear"
        See `svmopt.kernels`. With "precomputed", X is the Gram matrix, of shape (m, m).
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.

    Returns
    -------
    Model
        Variables alpha[i] and alpha_star[i]; constraints balance, box[i] and box_star[i]; the param K[i, k];
        mutable params C and epsilon.

    Raises
    ------
    InputError
        If the data is not finite numbers of matching shapes, or an argument is out of range; or if `sample_weight`
        is given with an infinite `C`.

    References
    ----------
    A. Smola and B. Schölkopf, "A tutorial on support vector regression", Statistics and Computing 14, 2004.
    """
    m = regression_model(X, y, kernel=kernel, sample_weight=sample_weight)
    m.C = bound_param(m, "C", C)
    m.epsilon = non_negative_param("epsilon", epsilon)
    m.alpha = pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.alpha_star = pyo.Var(m.I, within=pyo.NonNegativeReals)

    def d(m: Model, i: int) -> Expr:
        return m.alpha[i] - m.alpha_star[i]

    @m.Objective(sense=pyo.maximize)
    def objective(m: Model) -> Expr:
        return (
            sum(m.y[i] * d(m, i) for i in m.I)
            - m.epsilon * sum(m.alpha[i] + m.alpha_star[i] for i in m.I)
            - 0.5 * sum(d(m, i) * d(m, k) * m.K[i, k] for i in m.I for k in m.I)
        )

    @m.Constraint()
    def balance(m: Model) -> Expr:
        return sum(d(m, i) for i in m.I) == 0

    @m.Constraint(m.I)
    def box(m: Model, i: int) -> Expr:
        return m.alpha[i] <= m.C * m.weight[i]

    @m.Constraint(m.I)
    def box_star(m: Model, i: int) -> Expr:
        return m.alpha_star[i] <= m.C * m.weight[i]

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(d(m, k) * m.K[i, k] for k in m.I) + multiplier(m.balance)

    return m
