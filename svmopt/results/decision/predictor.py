"""What it takes to predict, and no more: a decision function, and how its values become labels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from svmopt._util import inputs
from svmopt._util.arrays import EPS, Array, Table, dense, finite_part, frozen
from svmopt._util.inputs import Basis, Task
from svmopt.errors import InputError, ModelError
from svmopt.kernels import Kernel, Linear, Precomputed
from svmopt.results.decision import tree
from svmopt.results.decision.evaluation import evaluate, term_sizes
from svmopt.results.decision.tree import FEATURES, OUTPUT

if TYPE_CHECKING:
    from svmopt.modelling.dataset import Dataset

_ROUNDING = 64 * EPS  # what the order of the arithmetic can change in a value, relative to its terms' sizes
_LARGEST_ERROR = 1e-6  # a weaker certificate widens the allowance no further: its boundary is simply inexact
_UNNOTICED = 1e-6  # of a margin of 1. Where a large offset makes the above more, it would change labels
_SAMPLE = 16  # training rows at which the terms' sizes are measured


class Form(NamedTuple):
    """A decision function that is one expansion on x, plus the intercept b."""

    expansion: tree.Expansion
    b: Any


@dataclass(frozen=True, eq=False)
class Predictor:
    """A decision function, with what is known of its inputs and outputs.

    `row_data` has every name given in training, with a table's width or None for a column. `outputs` are the
    members of the decision's second index. A value within `allowance` of 0 is taken to be 0, so that rounding
    decides no label. It is one number, or one per output. `table_columns` has the names of a table's columns, if it
    came with any.
    """

    task: Task
    labels: Array | None
    feature_names: tuple[str, ...] | None
    n_features: int
    phi: Basis | None
    function: tree.Node
    row_data: Mapping[str, int | None] = field(default_factory=dict)
    outputs: tuple[Any, ...] | None = None
    allowance: Any = 0.0
    table_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def decision_function(self, X: Any, /, **row_data: Any) -> Array:
        """f(x) for the rows of a user's table."""
        if not self.is_precomputed:
            X = _columns_by_name("X", X, self.feature_names)
        table = inputs.checked_table(X)
        if table.shape[1] != self.n_features:
            meaning = ", one for each training row" if self.is_precomputed else ""
            raise InputError(f"X has {table.shape[1]} columns, but the model needs {self.n_features}{meaning}.")
        self.check_row_data_names(row_data)
        checked = {name: self.checked_column(name, row_data[name], table.shape[0]) for name in self.needs}
        return self.scores(inputs.apply_basis(table, self.phi), checked)

    def scores(self, features: Table, row_data: Mapping[str, Any] | None = None) -> Array:
        """f(x) for points and row data that are already checked, and past the basis functions."""
        scores = evaluate(self.function, self._tables(features, row_data or {}), self.n_outputs)
        if not np.isfinite(scores).all():
            row = np.argwhere(~np.isfinite(scores))[0, 0]
            if self.kernel is not None:
                raise InputError(f"The kernel overflows at row {row} of X. Scale it as the training data was scaled.")
            raise InputError(
                f"decision has no finite value at row {row} of X: it overflows, divides by 0, or takes a log or a "
                "root of a negative number there. Check that row, and scale it as the training data was scaled."
            )
        if (near := (scores <= self.allowance) & (scores >= -self.allowance)).any():
            scores = np.where(near, 0.0, scores)
        return scores

    def predict(self, X: Any, /, **row_data: Any) -> Array:
        """The user's labels; for regression, f(x); for one class, +1 inside and -1 for an outlier."""
        return self.decide(self.decision_function(X, **row_data))

    def decide(self, scores: Array) -> Array:
        """The predictions for these decision values. A tie goes to the first label."""
        if self.labels is None:
            return scores if self.task == "regression" else np.where(scores >= 0, 1, -1)
        if scores.ndim == 1:
            return np.asarray(self.labels[(scores > 0).astype(int)])
        largest = scores >= scores.max(axis=1, keepdims=True) - np.max(self.allowance)
        return np.asarray(self.labels[largest.argmax(axis=1)])

    def with_allowance(self, dataset: Dataset, error: float, boundary: Array | None = None) -> Self:
        """The predictor with an allowance for rounding, measured on its training rows.

        A one-class boundary passes through training rows, so there the allowance also covers `error`, the
        certificate's relative error, and whatever is left of the values at the rows numbered in `boundary`.
        """
        if self.task == "regression":
            return self
        tables, count = self._tables(dataset.X, dataset.row_data), dataset.X.shape[0]

        def at(rows: Array) -> dict[str, Any]:
            return {name: table[rows] for name, table in tables.items()}

        sample = np.arange(0, count, math.ceil(count / _SAMPLE))
        size = float(np.median(finite_part(term_sizes(self.function, at(sample), self.n_outputs))))
        allowance = min(_ROUNDING * size, max(_UNNOTICED, 2 * EPS * size))
        if self.task == "one_class":
            allowance += min(_LARGEST_ERROR, error) * size
            if boundary is not None and len(boundary) and error <= _LARGEST_ERROR:
                allowance -= finite_part(evaluate(self.function, at(boundary), None)).min(initial=0.0)
        return replace(self, allowance=float(allowance))

    def scaled(self, factor: float) -> Self:
        """The predictor with its decision values multiplied by a positive number."""
        return replace(self, function=tree.scaled(self.function, factor), allowance=factor * self.allowance)

    @property
    def n_outputs(self) -> int | None:
        """The number of columns of decision values, or None if there is one value per row."""
        return None if self.outputs is None else len(self.outputs)

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The names of the row data that predicting reads."""
        return tuple(name for name in tree.tables_of(self.function) if name != FEATURES)

    @property
    def is_precomputed(self) -> bool:
        """Whether X holds kernel values in place of points."""
        expansions = (node for node in tree.walk(self.function) if isinstance(node, tree.Expansion))
        return any(node.table == FEATURES and isinstance(node.kernel, Precomputed) for node in expansions)

    @property
    def form(self) -> Form | None:
        """The function as an expansion plus an intercept, or None if it is neither affine nor a kernel expansion."""
        terms = tree.terms_of(self.function)
        others = [term for term in terms if not isinstance(term, tree.Tensor)]
        if len(others) != 1 or not isinstance(expansion := others[0], tree.Expansion) or expansion.table != FEATURES:
            return None
        b = sum((term.values for term in terms if isinstance(term, tree.Tensor)), 0.0)
        if self.outputs is None:
            return Form(expansion, float(b))
        if not expansion.axes:  # the outputs differ only in their intercepts
            repeated = dense(expansion.coefficients).repeat(len(self.outputs), axis=1)
            expansion = replace(expansion, axes=(OUTPUT,), shape=(len(self.outputs),), coefficients=repeated)
        return Form(expansion, frozen(np.array(b)) if np.ndim(b) else float(b))

    def why_no_form(self) -> str:
        """Why `form` is None, as a clause."""
        if self.needs:
            return f"it reads the row data {', '.join(self.needs)}"
        if isinstance(self.function, tree.Tensor):
            return "it does not depend on x"
        if all(isinstance(term, tree.Tensor | tree.Expansion) for term in tree.terms_of(self.function)):
            return "it adds up several kernels"
        return "it is nonlinear in x or in the kernel's values"

    def require_expansion(self, what: str) -> Form:
        """`form`, or a ModelError that says why the model has no such thing as `what`."""
        if (form := self.form) is not None:
            return form
        raise ModelError(
            f"This model has no {what}: its decision function is neither w.x + b nor one kernel expansion, because "
            f"{self.why_no_form()}. Use decision_function, or read the variables with a result's value(name)."
        )

    @property
    def w(self) -> Array | None:
        """The weights, of shape (features,) or (outputs, features). None unless the function is affine in x."""
        if (form := self.form) is None or form.expansion.kernel is not None:
            return None
        weights = dense(form.expansion.coefficients)
        return frozen(weights[:, 0] if self.outputs is None else weights.T)

    @property
    def b(self) -> Any:
        """The intercept: a float, or one per output. None if the function has no `form`."""
        return None if (form := self.form) is None else form.b

    @property
    def kernel(self) -> Kernel | None:
        """The kernel, if the function is one kernel expansion."""
        return None if (form := self.form) is None else form.expansion.kernel

    @property
    def support_vectors(self) -> Any:
        """A kernel expansion's vectors; for a precomputed kernel, their row numbers."""
        return None if (form := self.form) is None else form.expansion.vectors

    @property
    def support(self) -> Array | None:
        """Each support vector's training row, if that is known. It is negative for a further point."""
        return None if (form := self.form) is None else form.expansion.support

    @property
    def coefficients(self) -> Table | None:
        """A kernel expansion's coefficients, of shape (support vectors,) or (support vectors, outputs)."""
        if (form := self.form) is None or form.expansion.kernel is None:
            return None
        coefficients = form.expansion.coefficients
        return dense(coefficients)[:, 0] if self.outputs is None else coefficients

    def check_row_data_names(self, given: Mapping[str, Any]) -> None:
        """Refuse row data that training did not have, and the lack of any that predicting reads."""
        if unknown := [name for name in given if name not in self.row_data]:
            known = f"Its row data is {', '.join(self.row_data)}." if self.row_data else "It has none."
            raise InputError(f"The model was not trained with row data named {unknown[0]!r}. {known}")
        self._require_row_data(given)

    def checked_column(self, name: str, given: Any, rows: int) -> Any:
        """An item of row data, a column or a table, checked against that of training."""
        width, columns = self.row_data[name], self.table_columns.get(name)
        given = _columns_by_name(name, given, columns)
        if width is None and getattr(given, "shape", ())[1:] == (1,):
            given = dense(inputs.as_pandas(given))[:, 0]
        values = inputs.checked_row_data({name: given}, rows)[name]
        if values.shape[1:] != (() if width is None else (width,)):
            wanted = "one value per row" if width is None else f"{width} columns"
            raise InputError(f"{name} has shape {values.shape}, but the model needs {wanted}, as in training.")
        if values.dtype.kind == "O":  # text can only choose a category
            nodes = list(tree.walk(self.function))
            keys = [node.key for node in nodes if isinstance(node, tree.Select)]
            if any(isinstance(node, tree.Column) and node.table == name and node not in keys for node in nodes):
                text = next((value for value in values if isinstance(value, str)), values[0])
                raise InputError(f"{name} held numbers in training, but here it holds {text!r}. Convert it.")
        return values

    def _require_row_data(self, given: Mapping[str, Any]) -> None:
        if missing := [name for name in self.needs if given.get(name) is None]:
            call = ", ".join(f"{name}=..." for name in self.needs)
            raise InputError(
                f"decision reads the row data {missing[0]!r}, so each new row needs it: predict(X, {call})."
            )

    def _tables(self, features: Table, row_data: Mapping[str, Any]) -> dict[str, Any]:
        self._require_row_data(row_data)
        return {FEATURES: features} | {name: row_data[name] for name in self.needs}


def _columns_by_name(what: str, table: Any, known: tuple[str, ...] | None) -> Any:
    """The table with its columns in their order of training, if both have names. Other columns are refused."""
    names = inputs.feature_names(table)
    if names is None or known is None or names == known:
        return table
    if len(set(names)) == len(names) and sorted(names) == sorted(known):
        return inputs.as_pandas(table).iloc[:, [names.index(name) for name in known]]
    problems = []
    for verb, among, others in (("lacks", known, set(names)), ("adds", names, set(known))):
        if found := [repr(name) for name in among if name not in others]:
            problems.append(f"{verb} {', '.join(found[:5])}")
    raise InputError(f"{what} {' and '.join(problems) or 'repeats a name'}. Select the columns of training.")


def predictor_on(dataset: Dataset, function: tree.Node, outputs: tuple[Any, ...] | None) -> Predictor:
    """A predictor for rows like those of the dataset."""
    widths = {name: values.shape[1] if values.ndim == 2 else None for name, values in dataset.row_data.items()}
    basics = (dataset.task, dataset.labels, dataset.feature_names, dataset.n_features, dataset.phi)
    return Predictor(*basics, function, widths, outputs, table_columns=dataset.table_columns)


def expansion_plus(
    coefficients: Any, b: Any, kernel: Kernel | None = None, vectors: Any = None, support: Array | None = None
) -> tuple[tree.Node, tuple[int, ...] | None]:
    """The tree and the outputs of an expansion on x plus b. `coefficients` is a vector, or has a column per output."""
    shape = coefficients.shape[1:]
    table = coefficients if shape else coefficients[:, None]
    expansion = tree.Expansion(FEATURES, (OUTPUT,) * len(shape), shape, table, kernel, vectors, support)
    intercept = tree.Tensor((OUTPUT,) * np.ndim(b), np.array(b, dtype=float))
    return tree.Apply("+", (expansion, intercept)), tuple(range(shape[0])) if shape else None


def linear_predictor(dataset: Dataset, w: Array, b: Any) -> Predictor:
    """w.x + b, with w of shape (features,) or (classes, features)."""
    return predictor_on(dataset, *expansion_plus(frozen(np.array(w.T, dtype=float)), b))


def kernel_predictor(dataset: Dataset, coefficients: Array, b: Any) -> Predictor:
    """sum_i coefficients[i] K(x_i, x) + b over the training rows, with a column of coefficients per class, if many."""
    gram = dataset.gram
    if gram is None or isinstance(gram.kernel, Linear):
        return linear_predictor(dataset, (dataset.X.T @ coefficients).T, b)
    support = np.flatnonzero(coefficients.reshape(gram.size, -1).any(axis=1))
    vectors = frozen(support if gram.is_precomputed else gram.X[support])
    return predictor_on(dataset, *expansion_plus(frozen(coefficients[support]), b, gram.kernel, vectors, support))
