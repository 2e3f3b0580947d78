"""The value of a tree at new rows, and a bound on the rounding in it."""

import functools
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmopt._util.arrays import Array, Table, dense, row_dots
from svmopt.errors import InputError
from svmopt.kernels import RBF, Precomputed
from svmopt.kernels.gram import Gram, kernel_times
from svmopt.results.decision import tree
from svmopt.results.decision.tree import FEATURES, OUTPUT, ROW, Node, Tensor

_ENTRIES_PER_PASS = 2_000_000  # 16 MB: rows are taken in groups whose widest intermediate array has this size
_ONE_BLOCK = 500_000  # up to this many kernel values, cutting sparse coefficients into tiles costs more than it saves
_STEP = 1e-8  # the relative step of the differences that stand in for a function's derivatives


def evaluate(node: Node, tables: Mapping[str, Any], outputs: int | None) -> Array:
    """The values at the rows of `tables`, of shape (rows,) or (rows, outputs)."""
    return Evaluator(tables).in_passes(node, outputs)


def term_sizes(node: Node, tables: Mapping[str, Any], outputs: int | None) -> Array:
    """The summed magnitudes of the terms in each value. A relative error e in each moves the value by e times this."""
    return _Sizes(tables).in_passes(node, outputs)


def row_width(node: Node, sparse: bool = False) -> int:
    """How many numbers the widest array beneath a Sum holds for one row. `sparse` says that X is."""
    widest = 1
    for total in tree.walk(node):
        if isinstance(total, tree.Sum) and not (sparse and _reads_only_entries(total)):
            lengths = tree.lengths_of(leaf for leaf in tree.walk(total) if isinstance(leaf, Tensor | tree.Expansion))
            widest = max(widest, math.prod(lengths[axis] for axis in tree.axes_of(total.body)))
    return widest


def _reads_only_entries(total: tree.Sum) -> bool:
    """Whether this is sum_j g(x[i, j], constants[j]), which for sparse rows need only visit their nonzeros."""
    return all(
        isinstance(node, tree.Apply)
        or (isinstance(node, Tensor) and set(node.axes) <= {total.axis})
        or (
            isinstance(node, tree.Expansion)
            and (node.table, node.kernel, node.axes) == (FEATURES, None, (total.axis,))
            and sp.issparse(node.coefficients)
        )
        for node in tree.walk(total.body)
    )


class Evaluator:
    """Evaluates nodes at the rows of some tables. `numbers` are those rows' numbers, for messages."""

    def __init__(self, tables: Mapping[str, Any], numbers: Array | None = None) -> None:
        self.tables = tables
        self.numbers = np.arange(tables[FEATURES].shape[0]) if numbers is None else numbers

    def at(self, rows: Array | slice) -> Self:
        """An evaluator for some of the rows."""
        return type(self)({name: table[rows] for name, table in self.tables.items()}, self.numbers[rows])

    def in_passes(self, node: Node, outputs: int | None) -> Array:
        """The node's values, a group of rows at a time if it has wide sums."""
        count = len(self.numbers)
        width = row_width(node, sp.issparse(self.tables[FEATURES])) if count > 1 else 1
        step = max(_ENTRIES_PER_PASS // width, 1)
        if count > step and width > 1:
            starts = range(0, count, step)
            return np.concatenate([self.at(slice(top, top + step)).in_passes(node, outputs) for top in starts])
        shape = (count,) if outputs is None else (count, outputs)
        values = self.value(node).along((ROW, OUTPUT)[: len(shape)])
        return values if values.shape == shape else np.broadcast_to(values, shape).copy()

    def value(self, node: Node) -> Tensor:
        """The node's value, with the axis ROW if it depends on the row."""
        match node:
            case Tensor():
                return node
            case tree.Column():
                return Tensor((ROW,), self.tables[node.table])
            case tree.Expansion():
                return Tensor((ROW, *node.axes), self.expansion(node).reshape(len(self.numbers), *node.shape))
            case tree.Diagonal():
                return Tensor((ROW,), self.diagonal(node))
            case tree.Apply():
                return self.apply(node)
            case tree.Sum():
                return self.sum(node)
            case tree.Select():
                return self.select(node)
            case tree.Stack():
                return self.stack(node)

    def expansion(self, node: tree.Expansion) -> Array:
        """A column for each column of the coefficients."""
        table, one_column = self.tables[node.table], node.coefficients.shape[1] == 1
        coefficients = dense(node.coefficients)[:, 0] if one_column else node.coefficients
        if node.kernel is None:
            return dense(table @ coefficients)
        few = table.shape[0] * coefficients.shape[0] <= _ONE_BLOCK
        if few and not isinstance(coefficients, np.ndarray):
            return dense(_kernel_block(node, table) @ coefficients)
        return kernel_times(node.kernel, table, node.vectors, coefficients)

    def diagonal(self, node: tree.Diagonal) -> Array:
        return Gram(node.kernel, self.tables[node.table]).diagonal

    def apply(self, node: tree.Apply) -> Tensor:
        return tree.combine(tree.FUNCTIONS[node.function][0], *map(self.value, node.arguments))

    def sum(self, node: tree.Sum) -> Tensor:
        if sp.issparse(self.tables[FEATURES]) and _reads_only_entries(node):
            return self._sparse_sum(node)
        body = self.value(node.body)
        axes = tuple(axis for axis in body.axes if axis != node.axis)
        return Tensor(axes, np.asarray(body.values.sum(axis=body.axes.index(node.axis))))

    def _sparse_sum(self, node: tree.Sum) -> Tensor:
        """The sum at a row of zeros, corrected at each nonzero entry."""
        leaves = [leaf for leaf in tree.walk(node.body) if isinstance(leaf, tree.Expansion)]
        entries = {leaf: sp.csr_array(self.tables[FEATURES] @ leaf.coefficients) for leaf in leaves}
        rows, places = functools.reduce(operator.add, [abs(table) for table in entries.values()]).nonzero()

        def at_zero(leaf: Any) -> Tensor:
            return Tensor(leaf.axes, np.zeros(leaf.shape)) if leaf in entries else leaf

        def at_nonzeros(leaf: Any) -> Tensor:
            if leaf in entries:
                return Tensor((node.axis,), dense(entries[leaf][rows, places]).ravel())
            return Tensor(leaf.axes, leaf.values[places]) if leaf.axes else leaf

        base, changed = (self.value(tree.with_leaves(node.body, at)).values for at in (at_zero, at_nonzeros))
        with np.errstate(invalid="ignore"):
            return Tensor((ROW,), base.sum() + np.bincount(rows, changed - base[places], len(self.numbers)))

    def select(self, node: tree.Select) -> Tensor:
        places = self.places(node)
        order = np.argsort(places, kind="stable")
        parts = []
        for rows in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
            body = tree.restricted(node.body, node.axis, int(places[rows[0]]))
            value = (self if len(rows) == len(places) else self.at(rows)).value(body)
            axes = tuple(sorted({ROW, *value.axes}))
            values = value.along(axes)
            parts.append(np.broadcast_to(values, (len(rows), *values.shape[1:])))
        return Tensor(axes, np.concatenate(parts)[np.argsort(order)])

    def stack(self, node: tree.Stack) -> Tensor:
        self._require_shared_categories(node)
        return Tensor((ROW, OUTPUT), np.column_stack([self.in_passes(part, None) for part in node.parts]))

    def _require_shared_categories(self, node: tree.Stack) -> None:
        """Refuse, in its own words, a category that the rows of only some pairs of classes had."""
        selects = [part for part in node.parts if isinstance(part, tree.Select) and isinstance(part.key, tree.Column)]
        for name in {tree.tables_of(select.key)[0] for select in selects}:
            known = [set(select.categories) for select in selects if tree.tables_of(select.key) == (name,)]
            partly_known = set.union(*known) - set.intersection(*known)
            for row, key in enumerate(self.keys(tree.Column(name)).tolist() if partly_known else ()):
                if key in partly_known:
                    raise InputError(
                        f"{name} at row {self.numbers[row]} is {key!r}, a category that was not seen in training with "
                        'every pair of classes. Fit with multiclass="ovr", where each problem has all the rows.'
                    )

    def keys(self, node: Node) -> Array:
        """The value of a Select's key at each row."""
        return Evaluator(self.tables, self.numbers).in_passes(node, None)

    def places(self, node: tree.Select) -> Array:
        """Where each row's key stands among the categories. Raises InputError for one that is not there."""
        codes, distinct = pd.factorize(self.keys(node.key), use_na_sentinel=False)
        known = {category: place for place, category in enumerate(node.categories)}
        places = np.array([known.get(key, -1) for key in distinct.tolist()])[codes]
        if (places < 0).any():
            row = int(np.argmax(places < 0))
            name = " and ".join(tree.tables_of(node.key))
            name = name if isinstance(node.key, tree.Column) else f"The index that decision computes from {name}"
            seen = ", ".join(map(repr, node.categories[:8])) + (", ..." if len(known) > 8 else "")
            raise InputError(
                f"{name} at row {self.numbers[row]} is {distinct.tolist()[codes[row]]!r}, a category that was not "
                f"seen in training ({seen}). Use one of those, or fit again with rows of this category."
            )
        return np.asarray(places)


class _Sizes(Evaluator):
    """Each node's magnitude, plus what it inherits from those below it, to first order."""

    def value(self, node: Node) -> Tensor:
        size = super().value(node)
        return Tensor(size.axes, np.asarray(np.abs(size.values)))

    def expansion(self, node: tree.Expansion) -> Array:
        table, weights = self.tables[node.table], cast(Table, abs(node.coefficients))
        if node.kernel is None:
            return dense(abs(table) @ weights)
        if not weights.shape[0]:
            return np.zeros((table.shape[0], weights.shape[1]))
        return np.asarray(_exponent_size(node) * (np.abs(_kernel_block(node, table)) @ weights))

    def apply(self, node: tree.Apply) -> Tensor:
        if node.function in ("+", "-", "neg", "abs", "max", "min"):
            return super().apply(replace(node, function="+"))
        if node.function in tree.CONDITIONS:
            return tree.combine(np.zeros_like, Evaluator(self.tables).value(node))
        function = tree.FUNCTIONS[node.function][0]
        values = [Evaluator(self.tables).value(argument) for argument in node.arguments]
        if node.function == "if":
            return tree.combine(function, values[0], *map(self.value, node.arguments[1:]))
        result = tree.combine(function, *values)
        total = tree.combine(np.abs, result)
        for place, argument in enumerate(node.arguments[:1] if node.function == "**" else node.arguments):
            nudged = tree.combine(lambda value, size: value + _STEP * size, values[place], self.value(argument))
            moved = tree.combine(function, *values[:place], nudged, *values[place + 1 :])
            total = tree.combine(lambda size, new, old: size + np.abs(new - old) / _STEP, total, moved, result)
        return total


def _kernel_block(node: tree.Expansion, table: Any) -> Array:
    """The kernel between the rows and the expansion's vectors."""
    assert node.kernel is not None
    return dense(table[:, node.vectors]) if isinstance(node.kernel, Precomputed) else node.kernel(table, node.vectors)


def _exponent_size(node: tree.Expansion) -> float:
    """How many units of rounding a kernel value has. RBF's has those of the terms of its exponent."""
    if not isinstance(node.kernel, RBF):
        return 1.0
    vectors: Any = node.vectors if sp.issparse(node.vectors) else node.vectors - node.vectors.mean(axis=0)
    largest = (node.kernel.gamma or 1 / vectors.shape[1]) * row_dots(vectors, vectors).max()
    return float(1 + min(largest, 1e3))  # beyond that, RBF subtracts the points instead
