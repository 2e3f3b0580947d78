"""The scores in a program's rows: which row holds f at which training row, and with what coefficient.

Where the rules use the Expression `decision`, the compiler has noted that from their templates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, equal_tables, largest, ratio, scale_rows
from svmopt.kernels.gram import Gram
from svmopt.kernels.stack import parts_of
from svmopt.modelling.dataset import Dataset
from svmopt.program.matrix import triplets
from svmopt.results.layout import ColumnGroup, Layout

SAME = 1e-10  # coefficients this close, relatively, are one number computed in two ways


@dataclass(frozen=True, eq=False)
class Weights:
    """A weight vector. Row r of the program holds S[r, i] times its score at the training row i."""

    name: str
    columns: Array
    gram: Gram | None  # None if the columns hold w itself, and not the coefficients of a kernel expansion
    S: Sparse
    curvature: float  # q in the objective's q/2 |w|^2, or 0 if the objective has no such term
    replacement: Any = None  # if the columns hold F'a in place of the coefficients a

    def values(self, x: Array) -> Array:
        """w, or the coefficients of the kernel expansion."""
        return np.asarray(x[self.columns] if self.replacement is None else self.replacement.to_model(x))

    def scores(self, dataset: Dataset, x: Array) -> Array:
        """Its score at each training row."""
        table = dataset.X if self.gram is None else self.gram
        return np.asarray(table @ self.values(x))[: len(dataset.y)]


class Term(NamedTuple):
    """Columns that are added to a score, with their coefficients."""

    columns: Array
    coefficients: Array


@dataclass(frozen=True, eq=False)
class Scores:
    """The weight vectors whose scores a program's rows hold."""

    layout: Layout
    weights: list[Weights]
    blank: Sparse  # a 1 for each row on a point x_i = 0 whose coefficient nothing shows
    unread: str | None  # a constraint on the training rows that uses the weights, but not as a score
    factor: float | None = None  # f is this multiple of the first vector's score, where the rules say so
    is_expansion: bool = True  # False if the "weights" are all the variables of an f that is not w.x + b or K a + b

    @cached_property
    def columns(self) -> Array:
        """A mask of the weights' columns."""
        mask = self.layout.mask(self.weights)
        if self.layout.features is not None and self.weights:
            mask[self.layout.features] = mask[self.layout.replaced] = True
        return mask

    @cached_property
    def shares(self) -> Array | None:
        """If every row holds one and the same sum of the scores, each vector's share in it. The first's is 1."""
        first = self.weights[0].S
        shares = [1.0] + [multiple(other.S, first) for other in self.weights[1:]]
        return None if None in shares else np.array(shares)

    def intercept(self, weights: Weights) -> Term:
        """The variables that every row adds to this score in the same proportion."""
        return _intercept(self.layout, weights.S, self.columns, ~self.blank.sum(axis=1).astype(bool))


def multiple(actual: Any, expected: Any, sizes: Array | float = 0.0) -> float | None:
    """The c with actual = c * expected in every entry, or None. Entries below `sizes` may have its rounding."""
    if not isinstance(expected, np.ndarray):
        rows, columns = sp.csr_array(abs(actual) + abs(expected)).nonzero()
        actual, expected = (np.ravel(table[rows, columns]) if len(rows) else rows for table in (actual, expected))
    factor = float(ratio(np.sum(actual * expected), np.sum(expected * expected)))
    fits = np.abs(actual - factor * expected) <= SAME * abs(factor) * (np.abs(expected) + sizes)
    return factor if fits.all() else None


def declared_scores(layout: Layout) -> Scores | None:
    """The scores as the rules state them. None unless each rule on the training rows uses f through `decision`."""
    program, count = layout.program, len(layout.dataset.y)
    rows, entries, values = layout.slopes
    groups = [group for group in layout.variables if group.declared and group.name in (layout.decision or ())]
    columns, outputs = layout.mask(groups), layout.outputs
    if not len(rows) or not outputs or columns[layout.replaced].any():
        return None
    unstated = program.A.term_sizes(1.0 * columns, np.zeros(program.rows))[0] > 0
    unstated[rows] = False
    if any(unstated[group.rows].any() for group in layout.constraints if group.per_sample or group.candidates):
        return None
    shape, slopes = (program.rows, count), []
    for output in range(outputs):
        own = entries % outputs == output
        slopes.append(triplets(rows[own], entries[own] // outputs, values[own], shape))
    # A row on more than two training rows is a side constraint.
    is_margin = np.diff(sum((abs(S) for S in slopes), start=sp.csr_array(shape)).indptr) <= 2
    slopes = [sp.csr_array(scale_rows(1.0 * is_margin, S)) for S in slopes]
    for S in slopes:
        S.eliminate_zeros()
    stated, blank = np.unique(rows[is_margin[rows]]), sp.csr_array(shape)
    found = [_weight_vectors(layout, group, slopes, stated) for group in groups]
    weights = [vector for vectors in found if vectors for vector, _ in vectors]
    if weights and None not in found:
        return Scores(layout, weights, blank, None, next(vectors[0][1] for vectors in found if vectors))
    whole = [Weights("decision", np.flatnonzero(columns), None, S, 0.0) for S in slopes]
    return Scores(layout, whole, blank, None, 1.0, is_expansion=False)


def _weight_vectors(
    layout: Layout, group: ColumnGroup, slopes: list[Sparse], rows: Array
) -> list[tuple[Weights, float]] | None:
    """A variable of f as a weight vector for each output, each with its coefficient c in f = c w.x + ...

    The list is empty for a variable that is no vector over the features or rows, such as b. None stands for one that
    f uses in another way. A random w shows which it is (Freivalds' test).
    """
    program, dataset = layout.program, layout.dataset
    gram = None if group.over_features or group.sample_axis is None else dataset.gram
    axis = group.feature_axis if gram is None else group.sample_axis
    if axis is None:
        return []
    vectors = np.moveaxis(group.columns, axis, -1).reshape(-1, group.columns.shape[axis])
    points, found = dataset.X if gram is None else gram, []
    for columns, S in zip(vectors, slopes, strict=False):
        w, x = np.random.default_rng(0).uniform(1, 2, len(columns)) * ~layout.absent[columns], np.zeros(program.size)
        x[columns] = w
        sizes = program.A.term_sizes(x, np.zeros(program.rows))[0][rows]
        expected = (S @ np.asarray(points @ w)[: len(dataset.y)])[rows]
        is_blank = gram is None and not expected.any() and not sizes.any()  # with X = 0, any factor fits
        if factor := 1.0 if is_blank else multiple((program.A @ x)[rows], expected, sizes):
            found.append((Weights(group.name, columns, gram, factor * S, curvature_of(layout, columns, gram)), factor))
    if len(found) == len(vectors) == len(slopes):
        return found
    return None if found or group.over_features else []


def representers(layout: Layout) -> list[Weights]:
    """The weight vectors of a representer form, whose rows name their training rows themselves."""
    term, dataset, found = layout.kernel, layout.dataset, []
    if term is None or term.R is None:
        return []
    count, written = len(dataset.y), term.written_R()
    for gram, M, start in parts_of(term.gram):
        if not on_training_rows(gram, dataset):
            continue
        for c in range(len(M)):
            span = slice(start + c * gram.size, start + (c + 1) * gram.size)
            R = sp.csr_array(written[:, span])
            # A row on many points, or on further ones, is a side constraint.
            S = sp.csr_array(R[:, :count])
            S = sp.csr_array(scale_rows(1.0 * (np.diff(R.indptr) <= np.minimum(np.diff(S.indptr), 2)), S))
            S.eliminate_zeros()
            columns = term.P.indices[span]
            name, curvature = layout.owner(columns[0]).name, term.weight * M[c, c]
            if layout.may_decide(name) and S.nnz:
                if layout.features is None:
                    found.append(Weights(name, columns, gram, S, curvature))
                else:  # a linear kernel, whose w the program holds
                    found.append(Weights(name, layout.features, None, S, curvature))
    return found


def on_training_rows(gram: Gram, dataset: Dataset) -> bool:
    """Whether the kernel's first points are the training rows."""
    if gram.X is dataset.X:
        return True
    count, width = dataset.X.shape
    return gram.size >= count and gram.X.shape[1] == width and equal_tables(gram.X[:count], dataset.X)


def curvature_of(layout: Layout, columns: Array, gram: Gram | None) -> float:
    """The q in the objective's q/2 |w|^2 for a weight vector, or 0."""
    program = layout.program
    if gram is None:
        return largest(program.curvature[columns])
    probe = np.zeros(program.size)
    probe[columns] = np.random.default_rng(0).uniform(1, 2, len(columns))
    expected = gram @ probe[columns]
    return multiple(program.hessian_times(probe)[columns], expected, largest(expected)) or 0.0


def _intercept(layout: Layout, S: Sparse, weights: Array, known: Array) -> Term:
    """The columns that are a multiple of the score's coefficient in all the `known` rows on training points."""
    program, slopes = layout.program, np.asarray(S.sum(axis=1))
    scored = np.diff(S.indptr) > 0
    for group in layout.constraints:
        scored[group.rows] |= group.per_sample and scored[group.rows].any()
    rows = np.flatnonzero(scored & known)
    groups = (g for g in layout.variables if g.declared and not g.per_sample and layout.may_decide(g.name))
    candidates = layout.mask(groups) & ~weights
    if slopes[rows].any():  # an intercept is in every row that has the score, and so in the first
        candidates &= program.A.rows(rows[slopes[rows] != 0][:1]).tocsr().toarray()[0] != 0
    elif S.nnz:
        candidates[:] = False  # it cancels from a difference of scores
    factors = {
        column: multiple(program.A.column(int(column))[rows], slopes[rows]) for column in np.flatnonzero(candidates)
    }
    found = {column: factor if S.nnz else 1.0 for column, factor in factors.items() if factor or not len(rows)}
    return Term(np.array(list(found), dtype=int), np.array(list(found.values()), dtype=float))
