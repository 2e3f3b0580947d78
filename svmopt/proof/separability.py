"""Decide by an LP of our own whether a hard margin or tube exists, since solvers' verdicts mislead.

The rows that have no slack form a system G z >= h. Either some z satisfies it, or there are weights
l >= 0 with G'l = 0 and h.l > 0 (Farkas). For a margin those weights give a point in both classes' hulls.
"""

from __future__ import annotations

import itertools
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import Array, Table, dense, largest, scale_rows
from svmopt.errors import NotSeparableError
from svmopt.kernels import RBF
from svmopt.modelling.dataset import Dataset
from svmopt.program.matrix import selection

_LARGEST_FACTORED = 4000


class HardRows(NamedTuple):
    """signs * f(x[samples]) >= levels, with no slack."""

    samples: Array
    signs: Array
    levels: Array


def check_separable(dataset: Dataset | None, hard: HardRows | None, seconds: float) -> None:
    """Raises NotSeparableError with its proof, or returns if none is found in time."""
    if dataset is None or hard is None or (features := _features(dataset, hard)) is None:
        return
    ones = np.ones((len(hard.samples), 1))
    G = sp.hstack([features, ones], format="csr") if sp.issparse(features) else _whitened(features, ones)
    weights = _farkas_weights(scale_rows(hard.signs, G), hard.levels, time.monotonic() + seconds)
    if weights is None:
        return
    used = np.flatnonzero(weights)
    rows, weights, signs = hard.samples[used], 2 * weights[used], hard.signs[used]
    shown = min(len(rows), 8)
    if dataset.task == "regression":
        epsilon = float(weights @ (signs * dataset.y[rows]) / 2)
        raise NotSeparableError(
            f"No function fits every row within the hard tube. The smallest epsilon that works is {epsilon:.10g}, "
            f"which rows {', '.join(map(str, rows[:shown]))}{', ...' * (shown < len(rows))} decide. "
            "Widen the tube, or use a finite C.",
            rows, weights, epsilon,
        )  # fmt: skip
    sums = [
        " + ".join([f"{weight:.4g} * row {row}" for row, weight in zip(rows[side], weights[side], strict=True)][:4])
        + " + ..." * bool(side.sum() > 4)
        for side in (signs < 0, signs > 0)
    ]
    raise NotSeparableError(
        f"The classes cannot be separated: {sums[0]} of one is the same point as {sums[1]} of the other"
        f"{'' if dataset.gram is None or dataset.gram.is_linear else ' in the feature space'} "
        "(see this error's rows and weights). Use the soft margin: soft_margin, or a finite C.",
        rows, weights,
    )  # fmt: skip


def _features(dataset: Dataset, hard: HardRows) -> Table | None:
    gram = dataset.gram
    if gram is None or gram.is_linear:
        return dataset.X[hard.samples]
    if isinstance(gram.kernel, RBF):  # distinct points are independent in its feature space
        groups = pd.factorize(np.array(_row_keys(dataset.X), dtype=object))[0]
        return selection(groups[hard.samples], groups.max() + 1)
    if gram.size > _LARGEST_FACTORED or gram.negative_eigenvalue is not None:
        return None
    # Rounding can hide the directions that separate the classes, so the factor must be clear of it.
    F = gram.factor()
    sizes = np.linalg.norm(F, axis=0)
    return F[hard.samples] if sizes.min(initial=np.inf) > 1e-6 * largest(sizes) or gram.size == F.shape[1] else None


def _row_keys(X: Table) -> list[bytes]:
    """Equal exactly where the rows are."""
    if not sp.issparse(X):
        return [row.tobytes() for row in X + 0.0]  # adding 0 turns -0.0 into 0.0
    X = X.copy()
    X.eliminate_zeros()
    return [X.indices[a:b].tobytes() + X.data[a:b].tobytes() for a, b in itertools.pairwise(X.indptr)]


def _whitened(features: Array, ones: Array) -> Array:
    """An orthonormal basis of the same columns, in which the LP's tolerances mean the same for any units."""
    centred = features - features[0]
    spread = np.abs(centred).max(axis=0)
    basis, values, _ = np.linalg.svd(np.hstack([centred / np.where(spread > 0, spread, 1), ones]), full_matrices=False)
    return np.asarray(basis[:, values > 1e-14 * values[0]] * np.sqrt(len(ones)))


def _farkas_weights(G: Table, h: Array, deadline: float) -> Array | None:
    """Minimises the worst violation over a growing subset of the rows."""
    count, size = G.shape
    unit = largest(h - np.median(h)) or largest(h) or 1.0
    batch = max(500, 2 * size)
    rows = np.unique(np.linspace(0, count - 1, min(count, batch)).astype(int))
    while (left := deadline - time.monotonic()) > 0:
        A = -sp.hstack([sp.csr_array(G[rows]), np.ones((len(rows), 1))])
        bounds = [(None, None)] * size + [(0, None)]
        found = linprog(np.r_[np.zeros(size), 1], A, -h[rows] / unit, bounds=bounds, options={"time_limit": left})
        if not found.success:
            return None
        violations = h / unit - G @ found.x[:-1] - found.fun
        worst = np.setdiff1d(np.argsort(-violations)[:batch], rows)
        if not len(worst := worst[violations[worst] > 1e-7]):
            weights = np.zeros(count)
            weights[rows] = np.where(-found.ineqlin.marginals > 1e-13, -found.ineqlin.marginals, 0)
            balanced = largest(dense(G.T @ weights)) <= 1e-11 * largest(dense(abs(G).T @ weights))
            return weights if found.fun > 1e-9 and weights.any() and balanced else None
        rows = np.union1d(rows, worst)
    return None
