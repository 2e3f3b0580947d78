"""Keep K an operator where the model's use of it allows, and expand it into its entries where not."""

from typing import Any

import numpy as np

from svmopt._util.arrays import EPS, Array, Sparse
from svmopt.compiler import forms
from svmopt.compiler.forms import Affine, ConstraintRows, Entries, KernelProduct, sparse_from
from svmopt.program.matrix import triplets
from svmopt.program.program import KernelTerm


def as_one_square(products: list[KernelProduct], sense: int, size: int) -> KernelTerm | None:
    """The sum of the products as 1/2 weight (Px)'K(Px) with a positive weight, or None if it is no such square.

    The sum is a quadratic form in the distinct vectors that the products use. It is one square if the matrix
    of that form has rank one.
    """
    if not products or any(product.gram is not products[0].gram for product in products):
        return None
    sides = [side for product in products for side in (product.left, product.right)]
    keys = [side.columns.tobytes() + side.scale.tobytes() for side in sides]
    vectors = dict(zip(keys, sides, strict=True))  # equal sides count once
    numbers = list(map(list(vectors).index, keys))
    weights = np.zeros((len(vectors), len(vectors)))
    np.add.at(weights, (numbers[0::2], numbers[1::2]), [sense * product.weight for product in products])
    weights = weights + weights.T
    pivot = weights.diagonal().argmax()
    weight = weights[pivot, pivot]
    if not weight > 0:
        return None
    mix = weights[pivot] / weight
    if np.abs(weight * np.outer(mix, mix) - weights).max() > 4 * EPS * weight:  # not of rank one, up to rounding
        return None
    points = np.arange(products[0].gram.size)
    entries = [(points, v.columns, share * v.scale) for share, v in zip(mix, vectors.values(), strict=True)]
    return KernelTerm(products[0].gram, sparse_from(entries, (len(points), size)), float(weight))


def expanded_product(product: KernelProduct) -> Entries:
    """The product as entries value * x[row] * x[column]."""
    left, right = product.left, product.right
    values = product.weight * left.scale[:, None] * product.gram.dense() * right.scale
    rows, columns, values = forms.panel_entries(values, right.columns)
    return left.columns[rows], columns, values


def representer_map(term: KernelTerm, blocks: list[ConstraintRows], unused: Array) -> Sparse | None:
    """The matrix R of a representer form, or None if the model is not in that form.

    In that form Px is a variable a, which the rows use only as R K a. The mask `unused` marks the columns
    that appear nowhere outside kernel terms.
    """
    P = term.P
    if not forms.one_column_per_row(P) or (P.data != 1).any() or not unused[P.indices].all():
        return None
    entries = []
    for start, rows in forms.with_starts(blocks):
        for scores in rows.body.scores:
            if scores.gram is not term.gram or not np.array_equal(scores.columns, P.indices):
                return None
            entries.append((start + np.arange(rows.count), scores.point, scores.scale))
    return sparse_from(entries, (sum(rows.count for rows in blocks), term.gram.size))


def expand_scores(body: Affine) -> None:
    """Turn the body's kernel scores into dense panels."""
    body.panels += [(s.scale[:, None] * s.gram.dense()[s.point], s.columns) for s in body.scores]
    body.scores = []


def _add_table(body: Affine, table: Any, columns: Array) -> None:
    """Add a dense or sparse matrix, in any format, that sits in these columns."""
    if isinstance(table, np.ndarray):
        body.panels.append((np.ascontiguousarray(table), columns))
    else:
        entries = table.tocoo()
        body.entries.append((entries.row, columns[entries.col], entries.data))


def feature_rows(term: KernelTerm, features: Array) -> ConstraintRows:
    """Rows that say features = X'Px.

    With a linear kernel the square becomes |features|^2. That keeps the program sparse, and w keeps its
    accuracy even where X'Px cancels to a small fraction of its terms.
    """
    count = len(features)
    used = np.flatnonzero(np.bincount(term.P.indices))
    body = Affine(np.zeros(count), [(np.arange(count), features, np.ones(count))])
    _add_table(body, -(term.P[:, used].T @ term.gram.X).T, used)
    return forms.added_rows("features", body, upper=0.0)


def scores_to_features(body: Affine, features: Array) -> None:
    """Rewrite the scores of a linear kernel, (K a)_i, as x_i.features."""
    for scores in body.scores:
        count = len(scores.point)
        pick = triplets(np.arange(count), scores.point, scores.scale, (count, scores.gram.size))
        _add_table(body, pick @ scores.gram.X, features)
    body.scores = []
