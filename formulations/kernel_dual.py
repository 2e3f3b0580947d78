"""The dual of the soft-margin classifier."""

import pyomo.environ as pyo

from svmopt.kernels import KernelLike
from svmopt.modelling import Data, Expr, Model, bound_param, classification_model, multiplier


def kernel_dual(
    X: Data, y: Data, *, C: float = 1.0, kernel: KernelLike = "linear", sample_weight: Data | None = None
) -> Model:
    """The dual of the soft-margin classifier, with any kernel.

    The model is::

        max  sum_i alpha_i - 1/2 sum_ik alpha_i alpha_k y_i y_k K_ik
        s.t. sum_i alpha_i y_i = 0
             0 <= alpha_i <= C weight_i    for all i

    Then f(x) = sum_i alpha_i y_i K(x_i, x) + b, where b is the equality's multiplier.
    C = math.inf is the hard margin.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    C : float, default 1.0
        The penalty on the loss, above 0. It may be math.inf.
    kernel : Kernel, str or callable, default "linear"
        See `svmopt.kernels`. With "precomputed", X is the Gram matrix, of shape (m, m).
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.

    Returns
    -------
    Model
        The variable alpha[i]; constraints balance and box[i]; the param K[i, k]; the mutable param C.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range;
        or if `sample_weight` is given with an infinite `C`.

    References
    ----------
    C. Cortes and V. Vapnik, "Support-vector networks", Machine Learning 20, 1995.
    """
    m = classification_model(X, y, kernel=kernel, sample_weight=sample_weight)
    m.C = bound_param(m, "C", C)
    m.alpha = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Objective(sense=pyo.maximize)
    def objective(m: Model) -> Expr:
        return sum(m.alpha[i] for i in m.I) - 0.5 * sum(
            m.alpha[i] * m.alpha[k] * m.y[i] * m.y[k] * m.K[i, k] for i in m.I for k in m.I
        )

    @m.Constraint()
    def balance(m: Model) -> Expr:
        return sum(m.alpha[i] * m.y[i] for i in m.I) == 0

    @m.Constraint(m.I)
    def box(m: Model, i: int) -> Expr:
        return m.alpha[i] <= m.C * m.weight[i]

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.alpha[k] * m.y[k] * m.K[i, k] for k in m.I) + multiplier(m.balance)

    return m
