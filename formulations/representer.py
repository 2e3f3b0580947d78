"""The soft-margin primal with a kernel."""

import pyomo.environ as pyo

from svmopt.kernels import KernelLike
from svmopt.modelling import Data, Expr, Model, classification_model, positive_param


def representer(
    X: Data, y: Data, *, C: float = 1.0, kernel: KernelLike = "linear", sample_weight: Data | None = None
) -> Model:
    """The soft-margin primal with any kernel, by the representer theorem: w = sum_i a_i phi(x_i).

    The model is::

        min  1/2 sum_ik a_i a_k K_ik + C sum_i weight_i xi_i
        s.t. y_i (sum_k K_ik a_k + b) >= 1 - xi_i,  xi_i >= 0    for all i

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, n)
        The training rows.
    y : array-like of shape (m,)
        Two distinct labels. The larger in sorted order is +1, and the other -1.
    C : float, default 1.0
        The penalty on the loss, finite and above 0.
    kernel : Kernel, str or callable, default "linear"
        See `svmopt.kernels`. With "precomputed", X is the Gram matrix, of shape (m, m).
    sample_weight : array-like of shape (m,), optional
        Each row's weight, 0 or more. By default 1.

    Returns
    -------
    Model
        Variables a[i], b and xi[i]; the constraint margin[i]; the param K[i, k]; the mutable param C.

    Raises
    ------
    InputError
        If X is not a table of finite numbers, y is not one of two labels per row, or an argument is out of range.

    References
    ----------
    O. Chapelle, "Training a support vector machine in the primal", Neural Computation 19, 2007.
    """
    m = classification_model(X, y, kernel=kernel, sample_weight=sample_weight)
    m.C = positive_param("C", C)
    m.a = pyo.Var(m.I)
    m.b = pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m: Model, i: int) -> Expr:
        return sum(m.K[i, k] * m.a[k] for k in m.I) + m.b

    @m.Objective()
    def objective(m: Model) -> Expr:
        norm = sum(m.a[i] * m.a[k] * m.K[i, k] for i in m.I for k in m.I)
        return 0.5 * norm + m.C * sum(m.weight[i] * m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m: Model, i: int) -> Expr:
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    return m
