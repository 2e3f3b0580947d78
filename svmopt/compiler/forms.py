"""Linear and quadratic pieces, as both paths of the compiler collect them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import Array, Sparse
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import is_diagonal, triplets

Entries = tuple[Array, Array, Array]  # rows, columns, values


def sparse_from(pieces: list[Entries], shape: tuple[int, int]) -> Sparse:
    """The sparse matrix that is the sum of these entries."""
    empty = np.zeros(0, dtype=int)
    rows, columns, values = (np.concatenate(part) for part in zip((empty,) * 3, *pieces, strict=True))
    return triplets(rows, columns, values, shape)


def hessian(products: list[Entries], factor: float, size: int) -> Sparse:
    """The Hessian of `factor` times the sum of value * x[row] * x[column]."""
    half = sparse_from([(rows, columns, factor * values) for rows, columns, values in products], (size, size))
    return 2 * half if is_diagonal(half) else half + half.T


def one_column_per_row(matrix: Sparse) -> bool:
    """Whether each row has exactly one entry, and no two rows share a column."""
    return bool((np.diff(matrix.indptr) == 1).all() and np.bincount(matrix.indices).max() == 1)


def panel_entries(panel: Array, columns: Array) -> Entries:
    """The nonzero entries of a panel, which is a dense block that sits in the given columns."""
    rows, positions = np.nonzero(panel)
    return rows, columns[positions], panel[rows, positions]


class KernelScores(NamedTuple):
    """Row r gains scale[r] * sum_k K[point[r], k] x[columns[k]]."""

    gram: Gram
    point: Array
    scale: Array
    columns: Array


@dataclass
class Affine:
    """One affine function of the columns per row: the sum of `constant`, sparse entries, panels and kernel scores."""

    constant: Array
    entries: list[Entries] = field(default_factory=list)
    panels: list[tuple[Array, Array]] = field(default_factory=list)  # a dense block and its columns
    scores: list[KernelScores] = field(default_factory=list)

    def only(self, keep: Array) -> Affine:
        """The rows where the mask `keep` is true."""
        renumbered = np.cumsum(keep) - 1
        entries = []
        for rows, columns, values in self.entries:
            kept = keep[rows]
            entries.append((renumbered[rows[kept]], columns[kept], values[kept]))
        panels = [(panel[keep], columns) for panel, columns in self.panels]
        scores = [s._replace(point=s.point[keep], scale=s.scale[keep]) for s in self.scores]
        return Affine(self.constant[keep], entries, panels, scores)

    def sparse(self, size: int) -> Sparse:
        """The coefficients as a matrix with `size` columns. There must be no kernel scores."""
        return sparse_from(self.entries + [panel_entries(*panel) for panel in self.panels], (len(self.constant), size))


class ScaledColumns(NamedTuple):
    """The vector with entries scale[k] * x[columns[k]]."""

    columns: Array
    scale: Array


class KernelProduct(NamedTuple):
    """The number weight * left' K right."""

    gram: Gram
    weight: float
    left: ScaledColumns
    right: ScaledColumns


@dataclass
class Quadratic:
    """One quadratic function of the columns: `linear`, which has one row, plus two kinds of product."""

    linear: Affine
    products: list[Entries] = field(default_factory=list)  # value * x[row] * x[column]
    kernel_products: list[KernelProduct] = field(default_factory=list)


@dataclass(eq=False)
class ConstraintRows:
    """The rows `lower <= body <= upper` of one constraint, or (with no component) rows that the compiler added.

    For each row, `positions` gives its place among the component's entries, `samples` its member of I, and
    `defines` the added column whose value it defines. The last two are None where they do not apply.
    """

    name: str
    component: Any
    body: Affine
    lower: Array
    upper: Array
    positions: Array
    samples: Array | None
    defines: Array | None = None
    sign: float = 1.0

    @property
    def count(self) -> int:
        """The number of rows."""
        return len(self.lower)

    def only(self, keep: Array) -> ConstraintRows:
        """The rows of a constraint where the mask `keep` is true."""
        samples = None if self.samples is None else self.samples[keep]
        body, lower, upper = self.body.only(keep), self.lower[keep], self.upper[keep]
        return replace(self, body=body, lower=lower, upper=upper, positions=self.positions[keep], samples=samples)


def added_rows(
    name: str, body: Affine, *, upper: float, samples: Array | None = None, defines: Array | None = None
) -> ConstraintRows:
    """The rows `0 <= body <= upper`, which the compiler adds to define columns of its own."""
    count = len(body.constant)
    return ConstraintRows(name, None, body, np.zeros(count), np.full(count, upper), np.arange(count), samples, defines)


def with_starts(blocks: list[ConstraintRows]) -> list[tuple[int, ConstraintRows]]:
    """Each block with the number of its first row, when the blocks are stacked in order."""
    return list(zip(accumulate((rows.count for rows in blocks), initial=0), blocks, strict=False))
