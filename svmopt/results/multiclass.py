"""Many classes from binary problems: how they are split, and how their answers are put together."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Table
from svmopt.kernels import Precomputed
from svmopt.results.prediction import Predictor

Scheme = Literal["single", "ovo", "ovr"]

_MOST_DENSE_COEFFICIENTS = 5_000_000  # 40 MB. A larger table has many classes, and so is mostly zeros


def pairs(classes: int) -> list[tuple[int, int]]:
    """The (negative, positive) class numbers of each one-vs-one problem."""
    return list(itertools.combinations(range(classes), 2))


def split(y: Array, classes: Array, scheme: Scheme) -> list[tuple[Array, Array]]:
    """Each problem's rows, and their labels."""
    everything = np.arange(len(y))
    if scheme == "single":
        return [(everything, y)]
    if scheme == "ovr":
        return [(everything, y == label) for label in classes]
    members = [np.flatnonzero(y == label) for label in classes]
    unions = (np.union1d(members[low], members[high]) for low, high in pairs(len(classes)))
    return [(rows, y[rows]) for rows in unions]


def names(labels: list[Any], scheme: Scheme) -> list[str]:
    """How a message speaks of each binary problem."""
    if scheme == "ovr":
        return [f"{label!r} against the rest" for label in labels]
    return [f"{low!r} against {high!r}, counting only their rows" for low, high in itertools.combinations(labels, 2)]


def class_scores(values: Array, scheme: Scheme) -> Array:
    """From a column per problem to a column per class, or to a single score if there are two classes.

    One-vs-one counts votes. The summed decision values, squeezed into (-1/3, 1/3), only break ties.
    """
    if scheme != "ovo":
        return values[:, 1] - values[:, 0] if values.shape[1:] == (2,) else values
    classes = math.isqrt(2 * values.shape[1]) + 1
    votes, confidence = np.zeros((2, classes, len(values)))
    for column, (low, high) in zip(values.T, pairs(classes), strict=True):
        votes[high] += column > 0
        votes[low] += column <= 0
        confidence[high] += column
        confidence[low] -= column
    return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1))).T


def merged(predictors: Sequence[Predictor], rows: Sequence[Array]) -> Predictor:
    """One predictor with a column per problem, so that a shared support vector is kept and evaluated once.

    `rows` are each problem's rows of the whole X, which only a precomputed kernel needs.
    """
    first = replace(predictors[0], task="multiclass", b=np.array([one.b for one in predictors]))
    if first.w is not None:
        return replace(first, w=np.array([one.w for one in predictors]))
    vectors: Table
    if isinstance(first.kernel, Precomputed):
        vectors = np.concatenate([own[one.support_vectors] for one, own in zip(predictors, rows, strict=True)])
    else:
        stack: Any = sp.vstack if sp.issparse(first.support_vectors) else np.vstack
        vectors = stack([one.support_vectors for one in predictors])
    places = _distinct_numbers(vectors)
    kept = np.unique(places, return_index=True)[1]
    problems = np.repeat(np.arange(len(predictors)), [one.support_vectors.shape[0] for one in predictors])
    values = np.concatenate([np.asarray(one.coefficients) for one in predictors])
    coefficients = sp.csr_array((values, (places, problems)), shape=(len(kept), len(predictors)))
    table = coefficients.toarray() if math.prod(coefficients.shape) <= _MOST_DENSE_COEFFICIENTS else coefficients
    return replace(first, support_vectors=vectors[kept], coefficients=table)


def _distinct_numbers(table: Table) -> Array:
    """A number for each row, the same for equal rows."""
    if sp.issparse(table):
        spans = itertools.starmap(slice, itertools.pairwise(table.indptr))
        keys = (table.indices[span].tobytes() + table.data[span].tobytes() for span in spans)
    else:
        keys = (row.tobytes() for row in table)
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)
