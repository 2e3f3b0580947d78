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

from svmopt._util.arrays import Array, frozen
from svmopt._util.hooks import call_hook
from svmopt.errors import InputError, ModelError
from svmopt.program.program import Solution
from svmopt.proof.certificate import Certificate
from svmopt.results.reading import Fit, Samples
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
    def w(self) -> Array | None:
        """None for a nonlinear kernel."""
        return fit_of(self).predictor.w

    @property
    def b(self) -> Any:
        return fit_of(self).predictor.b

    @property
    def b_interval(self) -> tuple[float, float]:
        """Every optimal intercept lies between these, and b is their midpoint."""
        return fit_of(self).b_interval or (self.b, self.b)

    @property
    def margin(self) -> float:
        """1 / |w|, in the kernel's feature space if there is one."""
        return 1 / float(fit_of(self).norm) if fit_of(self).norm else math.inf

    @property
    def hyperplane(self) -> tuple[Array, Any]:
        """(w, b) / |w|"""
        if self.w is None or math.isinf(self.margin):
            raise ModelError("There is no unit hyperplane: the kernel is not linear, or w is 0.")
        return self.w * self.margin, self.b * self.margin

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return fit_of(self).dataset.feature_names

    @property
    def slacks(self) -> Array:
        return samples_of(self).slacks

    @property
    def dual_coef(self) -> Array:
        """f(x) = sum_i dual_coef[i] K(x_i, x) + b, in the convention of the C form."""
        return samples_of(self).dual_coef

    @cached_property
    def alpha(self) -> Array:
        """dual_coef without its sign: y * dual_coef, or alpha + alpha* for regression."""
        y, coefficients = fit_of(self).dataset.y, self.dual_coef
        if coefficients.ndim == 2:
            return frozen(coefficients[np.arange(len(y)), y.astype(int)])
        return frozen(np.abs(coefficients) if fit_of(self).dataset.task == "regression" else y * coefficients + 0.0)

    @cached_property
    def alpha_unique(self) -> bool | None:
        """Whether no other multipliers, and so no other support set, are optimal too. None if undecided."""
        return multipliers_unique(fit_of(self))

    @cached_property
    def support(self) -> Array:
        """The rows with alpha > 0. For an answer that could not be polished, those where alpha is more than noise."""
        return frozen(np.flatnonzero(samples_of(self).supports))

    @cached_property
    def roles(self) -> Array:
        """Each row's place: outside, on or inside the margin, or misclassified; inside, on or outside the tube."""
        dataset, beyond = fit_of(self).dataset, self.slacks > 0
        if dataset.task == "regression":
            return frozen(np.select([beyond, samples_of(self).on_margin], ["outside", "on"], "inside"))
        wrong = (
            fit_of(self).scores.argmax(axis=1) != dataset.y
            if fit_of(self).scores.ndim == 2
            else dataset.y * fit_of(self).scores < 0
        )
        names = ["misclassified", "inside", "on"]
        return frozen(np.select([wrong & beyond, beyond, samples_of(self).on_margin], names, "outside"))

    def decision_function(self, X: Any) -> Array:
        return fit_of(self).predictor.decision_function(X)

    def predict(self, X: Any) -> Array:
        return fit_of(self).predictor.predict(X)

    def distance(self, X: Any) -> Array:
        """Each point's signed distance to the boundary, f(x) / |w|."""
        if math.isinf(self.margin):
            raise ModelError("w is 0, so there is no boundary to measure from.")
        return self.decision_function(X) * self.margin

    def to_frame(self) -> pd.DataFrame:
        """One line per training row."""
        dataset = fit_of(self).dataset
        numbers = dataset.y.astype(int) if dataset.task == "multiclass" else (dataset.y > 0).astype(int)
        table = {"y": dataset.y if dataset.labels is None else dataset.labels[numbers]}
        table["prediction"] = fit_of(self).predictor.decide(fit_of(self).scores)
        if fit_of(self).scores.ndim == 1:
            table |= {"decision": fit_of(self).scores, "dual_coef": self.dual_coef}
        table |= {
            "alpha": self.alpha,
            "slack": self.slacks,
            "role": self.roles,
            "support": samples_of(self).supports,
        }
        return pd.DataFrame(table).rename_axis("row")

    def save(self, path: str | PathLike[str]) -> None:
        """Write what it takes to predict, with the certificate. svmopt.load reads it back."""
        call_hook("save_result", self, path)

    def _repr_html_(self) -> str:
        return str(call_hook("result_html", self))

    def __repr__(self) -> str:
        return "\n".join(f"{name:<10} {text}" for name, text in summary_of(self).items())


def _by_name(table: Mapping[str, Array], name: str, kind: str) -> Any:
    if str(name) not in table:
        raise InputError(f"The model has no {kind} {str(name)!r}. It has {', '.join(table) or 'none'}.")
    values = table[str(name)]
    return values if values.ndim else float(values)


def new_result(
    *,
    status: Status,
    objective: float,
    certificate: Certificate,
    solver: str,
    attempts: tuple[Attempt, ...],
    seconds: float,
    fit: Fit | None,
    values: Mapping[str, Array],
    multipliers: Mapping[str, Array],
    solution: Solution,
) -> Result:
    """Build a Result, without naming its private fields."""
    public = (status, objective, certificate, solver, attempts, seconds)
    return Result(*public, _fit=fit, _values=values, _multipliers=multipliers, _solution=solution)


def optional_fit(result: Result) -> Fit | None:
    """The SVM that was read from the solution, or None if the model is not one."""
    return result._fit


def fit_of(result: Result) -> Fit:
    """The SVM that was read from the solution. Raises ModelError if the model is not one."""
    if result._fit is None:
        raise ModelError(
            "This model has no variable w (over J), a or alpha (over I), so it has only value() and "
            'multipliers(). If yours are named otherwise, say so: classification_model(X, y, names={"w": "beta"}).'
        )
    return result._fit


def samples_of(result: Result) -> Samples:
    """The multiplier and slack of each training row. Raises ModelError if the model has none."""
    if (rows := fit_of(result).rows) is None:
        raise ModelError("This model has no constraint or max(...) indexed by I, so rows have no multipliers.")
    return rows


def solution_of(result: Result) -> Solution:
    """The program's own solution, for a solver to start from."""
    return result._solution


def summary_of(result: Result) -> dict[str, str]:
    proof = result.certificate
    lines = {
        "status": result.status,
        "objective": f"{result.objective:.10g}",
        "gap": f"{proof.gap:.1e}" + ("" if proof.basis == "duality" else f" ({proof.basis})"),
        "solver": f"{result.solver}, {result.seconds:.3g} s",
    }
    if len(result.attempts) > 1:
        lines["tried"] = "; ".join(f"{solver}: {outcome}" for solver, outcome in result.attempts)
    if result._fit is None:
        return lines | {"variables": ", ".join(result._values)}
    if result.w is not None:
        lines["w"] = np.array2string(result.w, precision=4, threshold=8, max_line_width=200).replace("\n", "")
    low, high = result.b_interval
    lines["b"] = np.array2string(np.asarray(result.b), precision=6)
    if np.ndim(low) == 0 and low < high:
        lines["b"] += f" (not unique: any in [{low:.6g}, {high:.6g}])"
    if result._fit.dataset.task != "regression":
        lines["margin"] = f"{result.margin:.6g}"
    if result._fit.rows is not None:
        on, count = np.count_nonzero(samples_of(result).on_margin[result.support]), len(result.support)
        lines["support"] = (
            f"{count} of {len(result.alpha)} rows, {on} on the margin" if count else "none: f is constant"
        )
        if np.count_nonzero(samples_of(result).on_margin) <= 500 and result.alpha_unique is False:
            lines["support"] += " (the multipliers are not unique)"
    return lines
