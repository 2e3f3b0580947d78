"""Linear and quadratic pieces, as both paths of the compiler collect them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import Array, Sparse
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import is_diagonal, triplets

Entries = tuple[Array, Array, Array]  # rows, columns, values


def stacked(pieces: list[Entries], shape: tuple[int, int]) -> Sparse:
    empty = np.zeros(0, dtype=int)
    rows, columns, values = (np.concatenate(part) for part in zip((empty,) * 3, *pieces, strict=True))
    return triplets(rows, columns, values, shape)


def hessian(products: list[Entries], factor: float, size: int) -> Sparse:
    """Of `factor` times the sum of value * x[row] * x[column]."""
    half = stacked([(rows, columns, factor * values) for rows, columns, values in products], (size, size))
    return 2 * half if is_diagonal(half) else half + half.T


def panel_entries(panel: Array, columns: Array) -> Entries:
    rows, positions = np.nonzero(panel)
    return rows, columns[positions], panel[rows, positions]


class Scores(NamedTuple):
    """Row r gains scale[r] * sum_k K[point[r], k] x[columns[k]]."""

    gram: Gram
    point: Array
    scale: Array
    columns: Array

    def panel(self) -> Array:
        return np.asarray(self.scale[:, None] * self.gram.dense()[self.point])


@dataclass
class Affine:
    """One affine function of the columns per row."""

    constant: Array
    entries: list[Entries] = field(default_factory=list)
    panels: list[tuple[Array, Array]] = field(default_factory=list)  # a dense block and its columns
    scores: list[Scores] = field(default_factory=list)

    def only(self, keep: Array) -> Affine:
        number = np.cumsum(keep) - 1
        return Affine(
            self.constant[keep],
            [
                (number[rows[keep[rows]]], columns[keep[rows]], values[keep[rows]])
                for rows, columns, values in self.entries
            ],
            [(panel[keep], columns) for panel, columns in self.panels],
            [s._replace(point=s.point[keep], scale=s.scale[keep]) for s in self.scores],
        )

    def sparse(self, size: int) -> Sparse:
        panels = self.panels + [(scores.panel(), scores.columns) for scores in self.scores]
        return stacked(self.entries + [panel_entries(*panel) for panel in panels], (len(self.constant), size))


class Leg(NamedTuple):
    """The vector with entries scale[k] * x[columns[k]]."""

    columns: Array
    scale: Array


class KernelProduct(NamedTuple):
    """weight * left' K right"""

    gram: Gram
    weight: float
    left: Leg
    right: Leg


@dataclass
class Quadratic:
    linear: Affine
    products: list[Entries] = field(default_factory=list)  # value * x[row] * x[column]
    kernel_products: list[KernelProduct] = field(default_factory=list)


@dataclass
class Rows:
    """Rows `lower <= body <= upper` from one constraint, or (with no component) added by the compiler."""

    name: str
    component: Any
    body: Affine
    lower: Array
    upper: Array
    positions: Array  # of each row among the component's entries
    samples: Array | None  # each row's number in I
    defines: Array | None = None  # the column whose max(...) or value the row defines
