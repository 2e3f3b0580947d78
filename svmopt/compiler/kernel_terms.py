"""Keep K an operator where the model's use of it allows, and spell it out where not."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, Sparse, Table
from svmopt.compiler.forms import Affine, Entries, KernelProduct, Leg, Rows, panel_entries, stacked
from svmopt.program.matrix import triplets
from svmopt.program.program import KernelTerm


def merged(products: list[KernelProduct], sense: int, size: int) -> KernelTerm | None:
    """The products as 1/2 weight (Px)'K(Px) with a positive weight, if they are one such square."""
    if not products or any(product.gram is not products[0].gram for product in products):
        return None
    legs: dict[bytes, Leg] = {}
    pairs = []
    for product in products:
        keys = [leg.columns.tobytes() + leg.scale.tobytes() for leg in (product.left, product.right)]
        legs |= zip(keys, (product.left, product.right), strict=True)
        pairs.append([list(legs).index(key) for key in keys])
    weights = np.zeros((len(legs), len(legs)))
    np.add.at(weights, tuple(np.transpose(pairs)), [sense * product.weight for product in products])
    weights = weights + weights.T
    pivot = weights.diagonal().argmax()
    weight = weights[pivot, pivot]
    if not weight > 0:
        return None
    mix = weights[pivot] / weight
    if np.abs(weight * np.outer(mix, mix) - weights).max() > 4 * EPS * weight:
        return None
    points = np.arange(products[0].gram.size)
    entries = [(points, leg.columns, share * leg.scale) for share, leg in zip(mix, legs.values(), strict=True)]
    return KernelTerm(products[0].gram, stacked(entries, (len(points), size)), float(weight))


def spelled_out(product: KernelProduct) -> Entries:
    left, right = product.left, product.right
    values = product.weight * left.scale[:, None] * product.gram.dense() * right.scale
    rows, columns, values = panel_entries(values, right.columns)
    return left.columns[rows], columns, values


def score_map(term: KernelTerm, blocks: list[Rows], unused: Array) -> Sparse | None:
    """R, if the rows see the kernel's coefficients only as R K a, and `unused` says nothing else does."""
    P = term.P
    if not (np.diff(P.indptr) == 1).all() or (P.data != 1).any() or np.bincount(P.indices).max() > 1:
        return None
    entries, start = [], 0
    for block in blocks:
        count = len(block.lower)
        for scores in block.body.scores:
            if scores.gram is not term.gram or not np.array_equal(scores.columns, P.indices):
                return None
            entries.append((start + np.arange(count), scores.point, scores.scale))
        start += count
    return stacked(entries, (start, term.gram.size)) if unused[P.indices].all() else None


def spell_out_scores(body: Affine) -> None:
    body.panels += [(scores.panel(), scores.columns) for scores in body.scores]
    body.scores = []


def add_table(body: Affine, table: Table, columns: Array) -> None:
    if sp.issparse(table):
        entries = table.tocoo()
        body.entries.append((entries.row, columns[entries.col], entries.data))
    else:
        body.panels.append((np.ascontiguousarray(table), columns))


def feature_rows(term: KernelTerm, features: Array) -> Rows:
    """Rows that say features = X'Px.

    With a linear kernel the square becomes |features|^2. That keeps the program sparse, and w keeps its
    accuracy even where X'Px cancels to a small fraction of its terms.
    """
    count = len(features)
    used = np.flatnonzero(np.bincount(term.P.indices))
    body = Affine(np.zeros(count), [(np.arange(count), features, np.ones(count))])
    add_table(body, -(term.P[:, used].T @ term.gram.X).T, used)
    return Rows("features", None, body, np.zeros(count), np.zeros(count), np.arange(count), None)


def replace_scores(body: Affine, features: Array) -> None:
    """With a linear kernel, (K a)_i is x_i.features."""
    for scores in body.scores:
        count = len(scores.point)
        pick = triplets(np.arange(count), scores.point, scores.scale, (count, scores.gram.size))
        add_table(body, pick @ scores.gram.X, features)
    body.scores = []
