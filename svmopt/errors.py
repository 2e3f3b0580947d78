"""Every refusal and warning that svmopt raises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


class SvmoptError(Exception):
    """The base class of svmopt's errors."""


class InputError(SvmoptError, ValueError):
    """The data or an argument cannot be used."""


class ModelError(SvmoptError):
    """The model is outside what svmopt can compile or transform."""


class SolverError(SvmoptError):
    """A solver is missing, cannot take the model, or failed."""


class TooLargeError(SvmoptError):
    """The job does not fit in memory."""


class InfeasibleError(SvmoptError):
    """No point satisfies the constraints."""


class UnboundedError(SvmoptError):
    """The objective improves without limit."""


class NotSeparableError(InfeasibleError):
    """A hard margin or hard tube does not exist.

    Parameters
    ----------
    message : str
        The explanation.
    rows : ndarray of shape (k,)
        The numbers of the training rows that prove it.
    weights : ndarray of shape (k,)
        A weight for each of `rows`. For a margin they are convex weights within each class, and the two classes'
        weighted means are the same point.
    epsilon : float, optional
        For a tube, the smallest half-width that holds every row.
    """

    def __init__(self, message: str, rows: NDArray[Any], weights: NDArray[Any], epsilon: float | None = None) -> None:
        super().__init__(message)
        self.rows = rows
        self.weights = weights
        self.epsilon = epsilon

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.rows, self.weights, self.epsilon)


class SvmoptWarning(UserWarning):
    """A result was returned without the status "optimal"."""
