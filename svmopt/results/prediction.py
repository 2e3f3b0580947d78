"""What it takes to predict, and no more: w and b, or the support vectors and their coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svmopt._util import inputs
from svmopt._util.arrays import Array, Table
from svmopt._util.inputs import Basis, Task
from svmopt.errors import InputError
from svmopt.kernels import Kernel, Precomputed
from svmopt.kernels.gram import kernel_times


@dataclass(frozen=True, eq=False)
class Predictor:
    """A decision function: w.x + b if `w` is given, else the sum of coefficient * K(support vector, x), plus b."""

    task: Task
    labels: Array | None
    feature_names: tuple[str, ...] | None
    n_features: int
    phi: Basis | None
    b: Any  # a float, or one per class
    w: Array | None = None  # (features,), or (classes, features)
    kernel: Kernel | None = None
    support_vectors: Any = None  # with a kernel, a Table; for a precomputed one, their row numbers
    coefficients: Table | None = None  # (support vectors,), or (support vectors, classes)

    def decision_function(self, X: Any) -> Array:
        """f(x) for the rows of a user's table."""
        self._check_names(inputs.feature_names(X))
        table = inputs.checked_table(X)
        if table.shape[1] != self.n_features:
            meaning = ", one for each training row" if isinstance(self.kernel, Precomputed) else ""
            raise InputError(f"X has {table.shape[1]} columns, but the model needs {self.n_features}{meaning}.")
        return self.scores(inputs.apply_basis(table, self.phi))

    def scores(self, features: Table) -> Array:
        """f(x) for points that are already checked and past the basis functions."""
        if self.w is not None:
            return np.asarray(features @ self.w.T + self.b)
        assert self.kernel is not None and self.coefficients is not None
        scores = kernel_times(self.kernel, features, self.support_vectors, self.coefficients) + self.b
        if not np.isfinite(scores).all():
            row = np.argwhere(~np.isfinite(scores))[0, 0]
            raise InputError(f"The kernel overflows at row {row} of X. Scale it as the training data was scaled.")
        return np.asarray(scores)

    def predict(self, X: Any) -> Array:
        """The user's labels; for regression, f(x); for one class, +1 inside and -1 for an outlier."""
        return self.decide(self.decision_function(X))

    def decide(self, scores: Array) -> Array:
        """The predictions for these decision values."""
        if self.labels is None:
            return scores if self.task == "regression" else np.where(scores >= 0, 1, -1)
        return np.asarray(self.labels[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)])

    def _check_names(self, names: tuple[str, ...] | None) -> None:
        known = self.feature_names
        if names is None or known is None or names == known or isinstance(self.kernel, Precomputed):
            return
        problems = []
        for verb, among, others in (("lacks", known, set(names)), ("adds", names, set(known))):
            if found := [repr(name) for name in among if name not in others]:
                problems.append(f"{verb} {', '.join(found[:5])}")
        moved = next((name for name, wanted in zip(names, known, strict=False) if name != wanted), None)
        raise InputError(
            f"X {' and '.join(problems) or f'has its columns in another order, starting at {moved!r}'}. "
            "Select the training columns in their order: X[list(result.feature_names)]."
        )
