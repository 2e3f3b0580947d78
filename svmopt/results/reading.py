"""Read the SVM out of a solution: the same quantities from a primal, a representer form or a dual.

Nothing is computed until it is asked for, and whatever cannot be confirmed raises ModelError with the reason.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import Array, dense, frozen, largest
from svmopt.errors import ModelError
from svmopt.kernels.gram import kernel_times
from svmopt.proof.certificate import NOISE
from svmopt.results import refusals
from svmopt.results.dual_form import Dual, read_dual
from svmopt.results.face import dual_face, primal_face
from svmopt.results.intercept import Centring, balancing_rows, movable_columns
from svmopt.results.layout import Layout
from svmopt.results.margins import Margins, read_margins
from svmopt.results.prediction import Predictor, linear_predictor
from svmopt.results.primal_form import PrimalForm, read_primal
from svmopt.results.samples import Samples, Sides, dual_sides, per_sample, primal_sides
from svmopt.results.scores import Scores, Term, read_scores

_SAME_FUNCTION = 1e-7  # the relative difference within which two ways to compute f agree


class Declaration(NamedTuple):
    """A model's `decision` at the solution."""

    predictor: Predictor | str  # or why it cannot predict
    is_affine: bool  # in the model's variables


def proportion(actual: Array, expected: Array, tolerance: float = _SAME_FUNCTION) -> float | None:
    """The k with actual = k * expected, or None. Within rounding of 1 or -1, it is exactly that."""
    if actual.shape != expected.shape or not expected.any() or not actual.any():
        return None
    unit = expected / largest(expected)
    factor = float(np.sum(actual * unit) / np.sum(expected * unit))
    if not largest(actual - factor * expected) <= tolerance * largest(actual):
        return None
    return float(np.sign(factor)) if abs(abs(factor) - 1) <= tolerance else factor


@dataclass(frozen=True, eq=False)
class Reading:
    """A certified solution with what it takes to interpret it. `error` is the certificate's worst measure."""

    layout: Layout
    centring: Centring
    error: float
    declaration: Declaration | None
    multipliers: Mapping[str, Array]  # of the constraints that are indexed by I alone

    @property
    def resolution(self) -> float:
        """How closely f can match a dual's gradient. A cone's multiplier is known to the root of the error only."""
        return _SAME_FUNCTION + (10 * np.sqrt(self.error) if self.layout.program.cones else 0.0)

    @cached_property
    def dual(self) -> Dual | None:
        """The model as a dual, if it is one."""
        return read_dual(self.layout)

    @cached_property
    def row_scores(self) -> Scores:
        """The scores in a primal's rows."""
        return read_scores(self.layout)

    @cached_property
    def margins(self) -> Margins:
        """A primal's margin constraints. Raises ModelError with a clause."""
        return read_margins(self.row_scores)

    @cached_property
    def _primal(self) -> PrimalForm:
        return read_primal(self.margins)

    @cached_property
    def function(self) -> Predictor:
        """The decision function, declared or inferred, with no allowance for rounding."""
        solution = self.centring.solution
        if self.declaration is None:
            try:
                return self._primal.predictor(solution.x) if self.dual is None else self.dual.predictor(solution)
            except ModelError as error:
                raise ModelError(refusals.no_decision(self.layout, str(error), self.dual is not None)) from None
        if isinstance(declared := self.declaration.predictor, str):
            raise ModelError(declared)
        return self._with_certified_w(declared)

    def _with_certified_w(self, declared: Predictor) -> Predictor:
        """With a linear kernel the program holds w itself, which X'v reproduces only up to cancellation."""
        layout, solution, term = self.layout, self.centring.solution, self.layout.kernel
        if layout.features is None or term is None or declared.w is None or declared.w.ndim > 1:
            return declared
        if term.R is not None:
            w, v = solution.x[layout.features], term.coefficients(solution.y)
        elif self.dual is not None and (certified := self.dual.certified_w(solution)) is not None:
            w, v = certified, self.dual.coefficients(solution.x)
        else:
            return declared
        if w.shape != declared.w.shape or len(v) != len(layout.dataset.y):
            return declared
        X = layout.dataset.X
        for sign in (1.0, -1.0):
            if (np.abs(declared.w - sign * (X.T @ v)) <= NOISE * (abs(X).T @ np.abs(v))).all():
                return linear_predictor(layout.dataset, sign * w + 0.0, declared.b)
        return declared

    @cached_property
    def predictor(self) -> Predictor:
        """The decision function, such that rounding decides no label."""
        dataset, function, boundary = self.layout.dataset, self.function, None
        if dataset.task == "one_class":
            try:
                boundary = None if "roles" in self.rows.refusals else np.flatnonzero(self.rows.on_margin)
            except ModelError:
                boundary = None
        return function.with_allowance(dataset, self.error, boundary)

    @cached_property
    def values(self) -> Array:
        """f at the training rows, with no allowance."""
        return self.function.scores(self.layout.dataset.X, self.layout.dataset.row_data)

    @cached_property
    def _expansion(self) -> Array | None:
        """w, or a coefficient for each training row, with the outputs last. None if f is no such expansion."""
        function = self.function
        if function.w is not None:
            return function.w.T
        if function.coefficients is None or function.support is None or (function.support < 0).any():
            return None
        coefficients = np.zeros((len(self.layout.dataset.y), *function.coefficients.shape[1:]))
        np.add.at(coefficients, function.support, dense(function.coefficients))
        return coefficients

    @cached_property
    def factor(self) -> float:
        """f is this multiple of the score in the model's own rows, plus an intercept. 1 if it is no multiple."""
        if self.declaration is None:
            self.function  # noqa: B018  # raises if the inference fails
            return (self._primal.calibration if self.dual is None else self.dual.calibration()).factor
        found = self._primal_factor() if self.dual is None else self._dual_factor(self.dual)
        if found is None:
            try:
                found = (self._primal.calibration if self.dual is None else self.dual.calibration()).factor
            except ModelError:
                found = 1.0
        return found

    def _primal_factor(self) -> float | None:
        scores, x = self.row_scores, self.centring.solution.x
        if not scores.weights:
            return None
        vectors = [weights.values(x) for weights in scores.weights]
        if self._expansion is not None and len({vector.shape for vector in vectors}) == 1:
            if self._expansion.ndim == 2:
                return proportion(self._expansion, np.column_stack(vectors))
            if scores.shares is not None:
                return proportion(self._expansion, scores.shares @ np.array(vectors))
        if self.layout.dataset.task == "one_class":
            margins = self.margins
            return proportion(self.values[margins.points[:, 0]], margins.excess(x))
        return None

    def _dual_factor(self, dual: Dual) -> float | None:
        solution, X = self.centring.solution, self.layout.dataset.X
        v = dual.coefficients(solution.x)
        if dual.gram is not None and self._expansion is not None:
            if self.function.w is None:
                return proportion(self._expansion, v)
            cancelled = np.abs(X.T @ v) <= _SAME_FUNCTION * (abs(X).T @ np.abs(v))
            return None if cancelled.all() else proportion(self._expansion, X.T @ v)
        scores = dual.scores(solution) - dual.levels * (self.layout.dataset.task == "one_class")
        return proportion(self.values[dual.samples], scores, self.resolution) if self.values.ndim == 1 else None

    @cached_property
    def _is_plain(self) -> bool:
        """Whether f is one expansion for each output, of the very weights in the model's rows."""
        if (form := self.function.form) is None:
            return False
        if self.dual is not None:
            return self.dual.gram is not None and self.function.outputs is None
        scores = self.row_scores
        if self.function.outputs is None:
            return bool(scores.weights) and scores.shares is not None
        return len(scores.weights) == len(self.function.outputs) and bool(form.expansion.axes)

    @cached_property
    def scale(self) -> float:
        """The objective is this multiple of one that starts with 1/2 w.w. It is 1 if there is no such form."""
        try:
            if not self._is_plain:
                return 1.0
            factor = self.factor
        except ModelError:
            return 1.0
        if self.dual is not None:
            return self.dual.q / factor**2
        curvatures = np.array([weights.curvature for weights in self.row_scores.weights])
        if not curvatures.all():
            return 1.0
        if self.function.outputs is not None:
            return float(curvatures.max()) / factor**2
        return float(1 / np.sum(self.row_scores.shares**2 / curvatures)) / factor**2

    @cached_property
    def w_unique(self) -> bool:
        """Whether the objective is strictly convex in the weights, so that every solver must find the same ones."""
        program = self.layout.program
        if program.integer.any():
            return False
        if self.dual is not None:
            return self.dual.gram is not None
        curved = ~program.is_linear | (program.lower == program.upper)
        return bool(self.row_scores.weights) and all(curved[w.columns].all() for w in self.row_scores.weights)

    @cached_property
    def norm(self) -> float:
        """|w|"""
        function, gram = self.function, self.layout.dataset.gram
        function.require_expansion("margin")
        if function.outputs is not None and not (self._is_plain and function.task == "multiclass"):
            raise ModelError(
                "This model has no margin 1 / |w|: its outputs do not each have a weight vector in one norm."
            )
        if function.w is not None:
            return float(np.linalg.norm(function.w))
        if self._expansion is not None and gram is not None and gram.kernel == function.kernel:
            square = np.sum(self._expansion * (gram @ self._expansion))
        else:
            assert function.kernel is not None
            coefficients, vectors = dense(function.coefficients), function.support_vectors
            square = np.sum(coefficients * kernel_times(function.kernel, vectors, vectors, coefficients))
        return float(np.sqrt(max(square, 0.0)))

    @cached_property
    def b_interval(self) -> tuple[Any, Any]:
        """The lowest and highest optimal intercept, or NaN if they could not be found."""
        b, layout = self.function.require_expansion("intercept").b, self.layout
        if self.dual is not None and self.function.outputs is None and not len(self.dual.rows.unread):
            terms = [self.dual.rows.balance]
        elif self.dual is None and self._is_plain:
            scores = self.row_scores
            terms = [scores.intercept(w) for w in scores.weights[: self.function.n_outputs or 1]]
        else:
            # The intercept's terms are not known, so it is only asked whether any variable of f can move.
            groups = [g for g in layout.variables if g.name in (layout.decision or ()) and not g.over_features]
            columns = np.flatnonzero(layout.mask(groups) & movable_columns(layout)) if self.dual is None else None
            moves = [np.nan] if columns is None else [self._extent(Term(np.array([c]), np.ones(1))) for c in columns]
            return (b, b) if not np.any(moves) else (b + np.nan, b + np.nan)
        extents = np.sort(self.factor * np.array([self._extent(term) for term in terms]), axis=1)
        if np.ndim(b) == 0:
            return b + float(extents[:, 0].min()), b + float(extents[:, 1].max())
        return frozen(b + extents[:, 0]), frozen(b + extents[:, 1])

    def _extent(self, term: Term) -> tuple[float, float]:
        """How far the sum of these columns, or of a dual's multipliers, can move down and up at no cost."""
        program, (solution, _, known_columns, known_rows) = self.layout.program, self.centring
        known, values = (known_columns, solution.x) if self.dual is None else (known_rows, solution.y)
        if len(term.columns) == 1 and term.columns[0] in known and (self.w_unique or self.dual is not None):
            low, high = np.sort(term.coefficients * (known[term.columns[0]] - values[term.columns]))
            return float(low), float(high)
        among = np.flatnonzero(movable_columns(self.layout)) if self.dual is None else balancing_rows(self.layout)
        direction = np.bincount(term.columns, term.coefficients, len(values))[among]
        if not direction.any():
            return 0.0, 0.0
        return (primal_face if self.dual is None else dual_face)(program, solution, among).extent(direction)

    @cached_property
    def rows(self) -> Samples:
        """Each training row's multiplier and slack."""
        self.function  # noqa: B018  # without a decision function, no row can be said to be a margin
        try:
            if self.dual is not None:
                return self._dual_rows(self.dual)
            if self.layout.dataset.task == "one_class" and not self.row_scores.weights:
                return self._boundary_rows()
            return self._primal_rows(self.margins)
        except ModelError as error:
            raise ModelError(refusals.no_rows(str(error))) from None

    def _signed(self, coefficients: Array) -> Array:
        """alpha, from the multipliers with their signs."""
        dataset = self.layout.dataset
        if coefficients.ndim == 2:
            return np.asarray(coefficients[np.arange(len(dataset.y)), dataset.y.astype(int)])
        return np.abs(coefficients) if dataset.task == "regression" else dataset.y * coefficients + 0.0

    def _dual_rows(self, dual: Dual) -> Samples:
        solution, dataset, why = self.centring.solution, self.layout.dataset, {}
        if dual.gram is None and self._dual_factor(dual) is None:
            raise ModelError("the gradient of its objective is not the decision function at the training rows")
        coefficients = (self.factor if self._is_plain else np.sign(self.factor)) * dual.coefficients(solution.x) + 0.0
        if not self._is_plain:
            why["dual_coef"] = "its decision function is not one kernel expansion over the training rows"
        elif self.declaration is not None and (reason := self._broken_identity(coefficients, structural=False)):
            why["dual_coef"] = reason
        if len(others := np.r_[dual.rows.local, dual.rows.unread]):
            why["slacks"] = why["roles"] = f"{self.layout.constraint_name(others[0])} also moves the rows' margins"
        sizes = np.bincount(dual.samples, np.abs(solution.x[dual.columns]), len(dataset.y))
        sizes = np.abs(coefficients) if dataset.task == "regression" else sizes
        parts = per_sample(dual_sides(dual, solution, self.factor), sizes, solution.exact_support)
        return Samples(frozen(coefficients), frozen(self._signed(coefficients)), *parts, None, why)

    def _primal_rows(self, margins: Margins) -> Samples:
        layout, solution, scores = self.layout, self.centring.solution, self.row_scores
        dataset, outputs = layout.dataset, self.function.outputs
        if outputs is not None and dataset.task == "regression":
            raise ModelError("it predicts several values for each row, so a row has no one multiplier or slack")
        why = refusals.about_slacks(margins)
        pulls = np.column_stack([weights.S.T @ solution.y for weights in scores.weights]) / (self.factor * self.scale)
        if self._is_plain:
            coefficients = pulls[:, 0] if outputs is None else pulls
            alpha = self._signed(coefficients)
        else:
            why["dual_coef"] = "its decision function is not one expansion of the scores in its rows"
            # Each constraint's multiplier, for the constraint written with a factor of 1 on its score.
            rows = abs(margins.E).tocoo()
            shares = margins.steepness[rows.row] / rows.data / np.bincount(rows.col)[rows.col] / abs(self.factor)
            direct = sum(abs(weights.S) for weights in scores.weights).sum(axis=1)[rows.col] > 0
            alpha = np.bincount(margins.points[rows.row, 0], direct * shares * np.abs(solution.y[rows.col]), len(pulls))
            coefficients = alpha
        sides, pairs = primal_sides(margins, solution, self.factor)
        sizes = np.abs(coefficients).reshape(len(pulls), -1).max(axis=1)
        if pairs is None:
            in_margins = np.where(abs(margins.E).sum(axis=0) > 0, solution.y, 0)
            own = np.max([np.abs(weights.S.T @ in_margins) for weights in scores.weights], axis=0)
            supports, *parts = per_sample(sides, own if self._is_plain else alpha, solution.exact_support)
            if self._is_plain:  # other terms in the scores, as in a Laplacian SVM, add support vectors of their own
                beyond = np.max([np.abs(weights.S.T @ (solution.y - in_margins)) for weights in scores.weights], axis=0)
                supports = frozen(supports | (beyond > self.error * largest(own)))
        else:
            own = np.bincount(sides.owners, abs(margins.E) @ np.abs(solution.y))
            supporting, *parts = per_sample(sides, own, solution.exact_support)
            supports = frozen((np.bincount(pairs[supporting].ravel(), minlength=len(sizes)) > 0) & (sizes > 0))
            alpha = np.abs(coefficients)
        if self._is_plain and (reason := self._broken_identity(coefficients, structural=not self._others_pull)):
            if self.function.w is None and self._expansion is not None:  # a kernel form has coefficients all the same
                coefficients = self._expansion
                alpha, supports = self._signed(coefficients), frozen(coefficients.reshape(len(sizes), -1).any(axis=1))
            else:
                why["dual_coef"] = reason
        return Samples(frozen(coefficients + 0.0), frozen(alpha + 0.0), supports, *parts, pairs, why)

    def _boundary_rows(self) -> Samples:
        """One class whose constraints are not linear, as for a ball: f >= 0 is the margin, if the multipliers agree."""
        if len(self.multipliers) != 1:
            raise ModelError("it does not have exactly one constraint on each training row")
        (alpha,), f = self.multipliers.values(), self.values
        tolerance = 10 * np.sqrt(self.error + NOISE)
        inside, outside = f > tolerance * largest(f), f < -tolerance * largest(f)
        if not (alpha[inside] <= tolerance * largest(alpha)).all() or not (alpha[outside] > 0).all():
            raise ModelError(f"the multipliers of {next(iter(self.multipliers))} do not follow the decision's sign")
        count = len(f)
        sides = Sides(np.arange(count), f, np.full(count, NOISE * largest(f)), 1.0 * ~outside, np.zeros(count, bool))
        why = {"dual_coef": "its decision function is not one expansion of the scores in its rows"}
        return Samples(alpha, alpha, *per_sample(sides, alpha, exact=False), None, why)

    @cached_property
    def _others_pull(self) -> str | None:
        """What else than 1/2 w.w and the rows' scores has a say in a primal's weights, if anything has."""
        layout, program, scores = self.layout, self.layout.program, self.row_scores
        x, y = self.centring.solution.x, self.centring.solution.y
        for weights in scores.weights:
            columns = weights.columns
            if weights.gram is None:
                even = (program.curvature[columns] == weights.curvature).all() and weights.curvature
                if not even or program.has_cross_terms[columns].any() or program.cost[columns].any():
                    return f"the objective's penalty on {weights.name} is not a multiple of its squared norm"
                if ((x == program.lower) | (x == program.upper))[columns].any():
                    return f"a bound on {weights.name} binds"
            if program.in_cones[columns].any():
                return f"a norm or a quadratic constraint uses {weights.name}"
        unscored = np.where(sum(np.diff(weights.S.indptr) for weights in scores.weights) > 0, 0, y)
        touching = program.A.term_sizes(1.0 * scores.columns, unscored)[0] > 0
        if (term := program.kernel) is not None and term.R is not None:
            touching |= abs(term.R) @ scores.columns[term.P.indices] > 0
        if len(rows := np.flatnonzero(touching & (unscored != 0))):
            return f"{layout.constraint_name(rows[np.abs(y[rows]).argmax()])} binds too"
        return None

    def _broken_identity(self, coefficients: Array, *, structural: bool) -> str | None:
        """Why f is not the sum of coefficients[i] K(x_i, x) + b, if it is not. Stationarity may already say it is."""
        X, expansion, gram = self.layout.dataset.X, self._expansion, self.layout.dataset.gram
        exact_kernel = self.function.w is None and self.layout.program.is_representer
        if structural and (self.declaration is None or self._primal_factor() or not expansion.any()):
            if self.function.w is not None or exact_kernel:
                return None
        reason = (self.dual is None and self._others_pull) or "its decision function is not the one in its rows"
        if expansion is None:
            return "its decision function also has terms for points other than the training rows"
        if self.function.w is not None:
            noise = _SAME_FUNCTION * np.abs(expansion) + max(NOISE, self.error * (self.dual is not None)) * 16 * (
                abs(X).T @ np.abs(coefficients)
            )
            return None if (np.abs(X.T @ coefficients - expansion) <= noise).all() else reason
        if largest(coefficients - expansion) <= NOISE * largest(expansion):
            return None
        if gram is None or gram.kernel != self.function.kernel:
            return reason
        scores = gram @ expansion
        return None if largest(gram @ coefficients - scores) <= _SAME_FUNCTION / 100 * largest(scores) else reason

    @cached_property
    def strictly_convex_dual(self) -> bool | None:
        """True if squared slacks make the multipliers unique, and False if that depends on the data.

        None if the model is not one whose multipliers are limited only by their box and by the intercept.
        """
        program, solution = self.layout.program, self.centring.solution
        if not self._is_plain or self.rows.pairs is not None or self.rows.refusals or not self.w_unique:
            return None
        if self.dual is not None:
            return bool(self.dual.ridge.all())
        margins = self.margins
        own = self.layout.mask(group for group in self.layout.variables if group.per_sample or not group.declared)
        unused = abs(margins.E).sum(axis=0) == 0
        scalars = self.layout.mask(group for group in self.layout.variables if group.columns.ndim == 0)
        if (
            self._others_pull
            or solution.y[unused].any()
            or (margins.slack & ~own).any()
            or (margins.others & ~scalars).any()
        ):
            return None
        slacks = (
            margins.slack
            & (program.lower < program.upper)
            & (np.bincount(margins.rest.indices, minlength=program.size) > 0)
        )
        return bool(slacks.any() and program.curvature[slacks].all())

    @cached_property
    def balances(self) -> tuple[bool, bool]:
        """Whether an intercept fixes the sum of dual_coef, and whether a level such as rho fixes that of alpha."""
        if self.dual is not None:
            return len(self.dual.rows.balance.columns) > 0, len(self.dual.rows.levels) > 0
        free = movable_columns(self.layout) | (self.layout.program.curvature > 0)
        intercept = self.row_scores.intercept(self.row_scores.weights[0]).columns
        return bool(free[intercept].any()), bool(np.delete(self.margins.others & free, intercept).any())


def undeclared(reading: Reading) -> Reading:
    """The same solution, read as if the model had no `decision`."""
    return replace(reading, layout=replace(reading.layout, decision=None), declaration=None)
