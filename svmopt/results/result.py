"""The answer to a solve, with the same meaning whichever formulation and solver gave it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from svmopt import _legacy
from svmopt._util.arrays import Array, frozen
from svmopt._util.hooks import call_hook
from svmopt._util.pickling import CopiedByAttribute, State, fields_of, read_state, versioned
from svmopt.errors import InputError, ModelError
from svmopt.program.program import Solution
from svmopt.proof.certificate import Certificate
from svmopt.results.reading import Fit, Samples
from svmopt.results.state import fit_state, restored_fit
from svmopt.results.uniqueness import multipliers_unique

Status = Literal["optimal", "inaccurate", "local", "time_limit"]

_MOST_SUMMARY_MARGIN_ROWS = 500  # with more, testing the multipliers' uniqueness would make printing slow


class Attempt(NamedTuple):
    """One solver that was tried, and how it ended, in words."""

    solver: str
    outcome: str


@dataclass(frozen=True, eq=False, repr=False)
class Result(CopiedByAttribute):
    """What `svmopt.solve` returns: the solution, its certificate, and the SVM that it describes.

    The attributes below, `value` and `multipliers` work for any model. The rest describe an SVM with the
    decision function f(x) = w.x + b, and raise ModelError if the model has no variable w, a or alpha.

    Attributes
    ----------
    status : {"optimal", "inaccurate", "local", "time_limit"}
        "optimal" only if the certificate holds. "local" is a stationary point of a problem that is not convex.
    objective : float
        The objective's value, for the model as written.
    certificate : Certificate
        How far from optimal the solution can be.
    solver : str
        The solver whose answer this is.
    attempts : tuple of (solver, outcome)
        Every solver that was tried, in order.
    seconds : float
        The wall time of the whole solve.
    """

    __module__ = "svmopt"  # the path that pickles name

    status: Status
    objective: float
    certificate: Certificate
    solver: str
    attempts: tuple[Attempt, ...]
    seconds: float
    _fit: Fit | None = field(kw_only=True)
    _values: Mapping[str, Array] = field(kw_only=True)
    _multipliers: Mapping[str, Array] = field(kw_only=True)
    _solution: Solution = field(kw_only=True)

    def value(self, name: str) -> Any:
        """A variable's values at the solution.

        Parameters
        ----------
        name : str
            The variable's name in the model.

        Returns
        -------
        float or ndarray
            For an indexed variable, an array in the order of its indices.

        Raises
        ------
        InputError
            If the model has no such variable.
        """
        return _by_name(self._values, name, "variable")

    def multipliers(self, name: str) -> Any:
        """A constraint's Lagrange multipliers, as shadow prices: how much the objective worsens per unit.

        For an inequality that is per unit of tightening, so never negative. For an equality it is per unit
        added to the constant, once the variables stand alone on one side with the last one's sign positive.

        Parameters
        ----------
        name : str
            The constraint's name in the model.

        Returns
        -------
        float or ndarray
            For an indexed constraint, an array in the order of its indices.

        Raises
        ------
        InputError
            If the model has no such active constraint.
        """
        return _by_name(self._multipliers, name, "active constraint")

    @property
    def w(self) -> Array | None:
        """The weights, of shape (n_features,) or (n_classes, n_features). None for a nonlinear kernel."""
        return fit_of(self).predictor.w

    @property
    def b(self) -> Any:
        """The intercept: a float, or an array of shape (n_classes,)."""
        return fit_of(self).predictor.b

    @property
    def b_interval(self) -> tuple[float, float]:
        """The lowest and highest optimal intercept. b is their midpoint."""
        return fit_of(self).b_interval or (self.b, self.b)

    @property
    def margin(self) -> float:
        """1 / |w|, in the kernel's feature space if there is one."""
        return 1 / float(fit_of(self).norm) if fit_of(self).norm else math.inf

    @property
    def hyperplane(self) -> tuple[Array, Any]:
        """(w, b) / |w|. Raises ModelError if the kernel is not linear, or w is 0."""
        if self.w is None or math.isinf(self.margin):
            raise ModelError("There is no unit hyperplane: the kernel is not linear, or w is 0.")
        return self.w * self.margin, self.b * self.margin

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the training columns, or None if they had none."""
        return fit_of(self).dataset.feature_names

    @property
    def slacks(self) -> Array:
        """How far each training row violates its margin or tube, of shape (n_samples,)."""
        return samples_of(self).slacks

    @property
    def dual_coef(self) -> Array:
        """The coefficients in f(x) = sum_i dual_coef[i] K(x_i, x) + b, in the convention of the C form.

        The shape is (n_samples,), or (n_samples, n_classes).
        """
        return samples_of(self).dual_coef

    @cached_property
    def alpha(self) -> Array:
        """dual_coef without its sign, of shape (n_samples,): y * dual_coef, or alpha + alpha* for regression."""
        dataset, coefficients = fit_of(self).dataset, self.dual_coef
        if coefficients.ndim == 2:
            alpha: Array = coefficients[np.arange(len(dataset.y)), dataset.y.astype(int)]
        else:
            alpha = np.abs(coefficients) if dataset.task == "regression" else dataset.y * coefficients + 0.0
        return frozen(alpha)

    @cached_property
    def alpha_unique(self) -> bool | None:
        """Whether no other multipliers, and so no other support set, are optimal too. None if undecided."""
        return multipliers_unique(fit_of(self))

    @cached_property
    def support(self) -> Array:
        """The numbers of the rows with alpha > 0 or, if the solution could not be polished, clearly above 0."""
        return frozen(np.flatnonzero(samples_of(self).supports))

    @cached_property
    def roles(self) -> Array:
        """A word for each training row, of shape (n_samples,).

        A row is "outside", "on" or "inside" the margin, or "misclassified". In regression it is "inside", "on"
        or "outside" the tube.
        """
        fit, violated, on_margin = fit_of(self), self.slacks > 0, samples_of(self).on_margin
        if fit.dataset.task == "regression":
            return frozen(np.select([violated, on_margin], ["outside", "on"], "inside"))
        wrong = fit.scores.argmax(axis=1) != fit.dataset.y if fit.scores.ndim == 2 else fit.dataset.y * fit.scores < 0
        return frozen(np.select([wrong & violated, violated, on_margin], ["misclassified", "inside", "on"], "outside"))

    def decision_function(self, X: Any) -> Array:
        """The decision value f(x) of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            For a precomputed kernel, its values between these rows and every training row.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            With two classes, positive for the second label.

        Raises
        ------
        InputError
            If X is not finite, or its columns are not the training columns.
        """
        return fit_of(self).predictor.decision_function(X)

    def predict(self, X: Any) -> Array:
        """The prediction for each row.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels; for regression, f(x); for one class, +1 inside the boundary and -1 for an outlier.

        Raises
        ------
        InputError
            If X is not finite, or its columns are not the training columns.
        """
        return fit_of(self).predictor.predict(X)

    def distance(self, X: Any) -> Array:
        """Each row's signed distance to the boundary, f(x) / |w|.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            As for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            Measured in the kernel's feature space, if there is one.

        Raises
        ------
        ModelError
            If w is 0.
        """
        if math.isinf(self.margin):
            raise ModelError("w is 0, so there is no boundary to measure from.")
        return self.decision_function(X) * self.margin

    def to_frame(self) -> pd.DataFrame:
        """A table with one line per training row.

        Returns
        -------
        DataFrame
            The columns are y, prediction, decision, dual_coef, alpha, slack, role and support. A model of many
            classes has no decision or dual_coef.
        """
        fit = fit_of(self)
        y, labels = fit.dataset.y, fit.dataset.labels
        class_numbers = y.astype(int) if fit.dataset.task == "multiclass" else (y > 0).astype(int)
        table = {"y": y if labels is None else labels[class_numbers], "prediction": fit.predictor.decide(fit.scores)}
        if fit.scores.ndim == 1:
            table |= {"decision": fit.scores, "dual_coef": self.dual_coef}
        table |= {"alpha": self.alpha, "slack": self.slacks, "role": self.roles, "support": samples_of(self).supports}
        return pd.DataFrame(table).rename_axis("row")

    def save(self, path: str | PathLike[str]) -> None:
        """Write what it takes to predict, with the certificate. `svmopt.load` reads it back.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Raises
        ------
        InputError
            If the labels are not text, numbers or booleans.
        """
        call_hook("save_result", self, path)

    def __getstate__(self) -> State:
        state = fields_of(self)
        state["certificate"] = fields_of(self.certificate)
        state["attempts"] = [tuple(attempt) for attempt in self.attempts]
        state["_fit"] = None if self._fit is None else fit_state(self._fit)
        state["_solution"] = fields_of(self._solution)
        return versioned(state)

    def __setstate__(self, state: State) -> None:
        state = read_state(state, _legacy.result_state)
        state["certificate"] = Certificate(**state["certificate"])
        state["attempts"] = tuple(Attempt(*attempt) for attempt in state["attempts"])
        state["_fit"] = None if state["_fit"] is None else restored_fit(state["_fit"])
        state["_solution"] = Solution(**state["_solution"])
        vars(self).update(state)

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
    *, fit: Fit | None, values: Mapping[str, Array], multipliers: Mapping[str, Array], solution: Solution, **public: Any
) -> Result:
    """Build a Result. `public` holds its status, objective, certificate, solver, attempts and seconds."""
    return Result(**public, _fit=fit, _values=values, _multipliers=multipliers, _solution=solution)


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
    """The heading and text of each line that shows a result, in a terminal or a notebook."""
    proof, fit = result.certificate, result._fit
    lines = {
        "status": result.status,
        "objective": f"{result.objective:.10g}",
        "gap": f"{proof.gap:.1e}" + ("" if proof.basis == "duality" else f" ({proof.basis})"),
        "solver": f"{result.solver}, {result.seconds:.3g} s",
    }
    if len(result.attempts) > 1:
        lines["tried"] = "; ".join(f"{solver}: {outcome}" for solver, outcome in result.attempts)
    if fit is None:
        return lines | {"variables": ", ".join(result._values)}
    if result.w is not None:
        lines["w"] = np.array2string(result.w, precision=4, threshold=8, max_line_width=200).replace("\n", "")
    low, high = result.b_interval
    lines["b"] = np.array2string(np.asarray(result.b), precision=6)
    if np.ndim(low) == 0 and low < high:
        lines["b"] += f" (not unique: any in [{low:.6g}, {high:.6g}])"
    if fit.dataset.task != "regression":
        lines["margin"] = f"{result.margin:.6g}"
    if fit.rows is not None:
        on_margin, support = fit.rows.on_margin, result.support
        counts = f"{len(support)} of {len(on_margin)} rows, {on_margin[support].sum()} on the margin"
        lines["support"] = counts if len(support) else "none: f is constant"
        if on_margin.sum() <= _MOST_SUMMARY_MARGIN_ROWS and result.alpha_unique is False:
            lines["support"] += " (the multipliers are not unique)"
    return lines
