"""The answer to a solve, with the same meaning whichever formulation and solver gave it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from svmopt.arrays import Array, frozen
from svmopt.compiler.program import Solution
from svmopt.errors import InputError, ModelError
from svmopt.results.certificate import Certificate
from svmopt.results.fit import Fit, Rows
from svmopt.results.uniqueness import multipliers_unique

Status = Literal["optimal", "inaccurate", "local", "time_limit"]


class Attempt(NamedTuple):
    solver: str
    outcome: str


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    status: Status
    objective: float  # of the model as written
    certificate: Certificate
    solver: str
    attempts: tuple[Attempt, ...]  # every solver tried, in order
    seconds: float
    _fit: Fit | None = field(kw_only=True)
    _values: Mapping[str, Array] = field(kw_only=True)
    _multipliers: Mapping[str, Array] = field(kw_only=True)
    _solution: Solution = field(kw_only=True)

    def value(self, name: str) -> Any:
        """A variable's values: a float, or an array in the order of its indices."""
        return _by_name(self._values, name, "variable")

    def multipliers(self, name: str) -> Any:
        """A constraint's multipliers, as prices: how much the objective worsens per unit.

        For an inequality that is per unit of tightening, so never negative. For an equality it is per unit
        added to the constant, once the variables stand alone on one side with the last one's sign positive.
        """
        return _by_name(self._multipliers, name, "active constraint")

    @property
    def _svm(self) -> Fit:
        if self._fit is None:
            raise ModelError(
                "This model has no variable w (over J), a or alpha (over I), so it has only value() and "
                'multipliers(). If yours are named otherwise, say so: classification_model(X, y, names={"w": "beta"}).'
            )
        return self._fit

    @property
    def _rows(self) -> Rows:
        if self._svm.rows is None:
            raise ModelError("This model has no constraint or max(...) indexed by I, so rows have no multipliers.")
        return self._svm.rows

    @property
    def w(self) -> Array | None:
        """None for a nonlinear kernel."""
        return self._svm.predictor.w

    @property
    def b(self) -> Any:
        return self._svm.predictor.b

    @property
    def b_interval(self) -> tuple[float, float]:
        """Every optimal intercept lies between these, and b is their midpoint."""
        return self._svm.b_interval or (self.b, self.b)

    @property
    def margin(self) -> float:
        """1 / |w|, in the kernel's feature space if there is one."""
        return 1 / float(self._svm.norm) if self._svm.norm else math.inf

    @property
    def hyperplane(self) -> tuple[Array, Any]:
        """(w, b) / |w|"""
        if self.w is None or math.isinf(self.margin):
            raise ModelError("There is no unit hyperplane: the kernel is not linear, or w is 0.")
        return self.w * self.margin, self.b * self.margin

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._svm.dataset.feature_names

    @property
    def slacks(self) -> Array:
        return self._rows.slacks

    @property
    def dual_coef(self) -> Array:
        """f(x) = sum_i dual_coef[i] K(x_i, x) + b, in the convention of the C form."""
        return self._rows.dual_coef

    @cached_property
    def alpha(self) -> Array:
        """dual_coef without its sign: y * dual_coef, or alpha + alpha* for regression."""
        y, coefficients = self._svm.dataset.y, self.dual_coef
        if coefficients.ndim == 2:
            return frozen(coefficients[np.arange(len(y)), y.astype(int)])
        return frozen(np.abs(coefficients) if self._svm.dataset.task == "regression" else y * coefficients + 0.0)

    @cached_property
    def alpha_unique(self) -> bool | None:
        """Whether no other multipliers, and so no other support set, are optimal too. None if undecided."""
        return multipliers_unique(self._svm)

    @cached_property
    def support(self) -> Array:
        """The rows with alpha > 0. For an answer that could not be polished, those where alpha is more than noise."""
        return frozen(np.flatnonzero(self._rows.supports))

    @cached_property
    def _scores(self) -> Array:
        """f at the training rows."""
        dataset, predictor = self._svm.dataset, self._svm.predictor
        return frozen(predictor.scores(dataset.X))

    @cached_property
    def roles(self) -> Array:
        """Each row's place: outside, on or inside the margin, or misclassified; inside, on or outside the tube."""
        dataset, beyond = self._svm.dataset, self.slacks > 0
        if dataset.task == "regression":
            return frozen(np.select([beyond, self._rows.on_margin], ["outside", "on"], "inside"))
        wrong = self._scores.argmax(axis=1) != dataset.y if self._scores.ndim == 2 else dataset.y * self._scores < 0
        names = ["misclassified", "inside", "on"]
        return frozen(np.select([wrong & beyond, beyond, self._rows.on_margin], names, "outside"))

    def decision_function(self, X: Any) -> Array:
        return self._svm.predictor.decision_function(X)

    def predict(self, X: Any) -> Array:
        return self._svm.predictor.predict(X)

    def distance(self, X: Any) -> Array:
        """Each point's signed distance to the boundary, f(x) / |w|."""
        if math.isinf(self.margin):
            raise ModelError("w is 0, so there is no boundary to measure from.")
        return self.decision_function(X) * self.margin

    def to_frame(self) -> pd.DataFrame:
        """One line per training row."""
        dataset = self._svm.dataset
        numbers = dataset.y.astype(int) if dataset.task == "multiclass" else (dataset.y > 0).astype(int)
        table = {"y": dataset.y if dataset.labels is None else dataset.labels[numbers]}
        table["prediction"] = self._svm.predictor.decide(self._scores)
        if self._scores.ndim == 1:
            table |= {"decision": self._scores, "dual_coef": self.dual_coef}
        table |= {
            "alpha": self.alpha,
            "slack": self.slacks,
            "role": self.roles,
            "support": self._rows.supports,
        }
        return pd.DataFrame(table).rename_axis("row")

    def save(self, path: str | PathLike[str]) -> None:
        """Write what it takes to predict, with the certificate. svmopt.load reads it back."""
        from svmopt.storage import save_result

        save_result(self, path)

    def _repr_html_(self) -> str:
        from svmopt.display import result_html

        return result_html(self)

    def _summary(self) -> dict[str, str]:
        proof = self.certificate
        lines = {
            "status": self.status,
            "objective": f"{self.objective:.10g}",
            "gap": f"{proof.gap:.1e}" + ("" if proof.basis == "duality" else f" ({proof.basis})"),
            "solver": f"{self.solver}, {self.seconds:.3g} s",
        }
        if len(self.attempts) > 1:
            lines["tried"] = "; ".join(f"{solver}: {outcome}" for solver, outcome in self.attempts)
        if self._fit is None:
            return lines | {"variables": ", ".join(self._values)}
        if self.w is not None:
            lines["w"] = np.array2string(self.w, precision=4, threshold=8, max_line_width=200).replace("\n", "")
        low, high = self.b_interval
        lines["b"] = np.array2string(np.asarray(self.b), precision=6)
        if np.ndim(low) == 0 and low < high:
            lines["b"] += f" (not unique: any in [{low:.6g}, {high:.6g}])"
        if self._fit.dataset.task != "regression":
            lines["margin"] = f"{self.margin:.6g}"
        if self._fit.rows is not None:
            on, count = np.count_nonzero(self._rows.on_margin[self.support]), len(self.support)
            lines["support"] = (
                f"{count} of {len(self.alpha)} rows, {on} on the margin" if count else "none: f is constant"
            )
            if np.count_nonzero(self._rows.on_margin) <= 500 and self.alpha_unique is False:
                lines["support"] += " (the multipliers are not unique)"
        return lines

    def __repr__(self) -> str:
        return "\n".join(f"{name:<10} {text}" for name, text in self._summary().items())


def _by_name(table: Mapping[str, Array], name: str, kind: str) -> Any:
    if str(name) not in table:
        raise InputError(f"The model has no {kind} {str(name)!r}. It has {', '.join(table) or 'none'}.")
    values = table[str(name)]
    return values if values.ndim else float(values)
