"""What a saved decision function must satisfy: limits on its size, and parts that fit together."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from svmopt.kernels import Precomputed
from svmopt.results.decision import tree
from svmopt.results.decision.tree import FEATURES, OUTPUT

DEEPEST = 100  # levels of a tree, which is evaluated recursively
MOST_NODES = 1_000_000
MOST_AXES = 16  # of one node's value
MOST_VALUES = 200_000_000  # numbers that all the nodes together compute for one row


class PastLimit(Exception):
    """A model is too large for the format. The message says how."""

    @classmethod
    def unless(cls, condition: bool, message: str) -> None:
        """Raise this error if the condition is false."""
        if not condition:
            raise cls(message)


def require(condition: Any, what: str) -> None:
    """Raise ValueError about a part of a model file, if the condition is false."""
    if not condition:
        raise ValueError(f"bad {what}")


def check_extent(plain: dict[str, Any]) -> None:
    """Refuse a tree in JSON that is too deep or too large, before anything recurses into it."""
    level, count = [plain], 0
    for _ in range(DEEPEST):
        count += len(level)
        PastLimit.unless(count <= MOST_NODES, f"its decision function has more than {MOST_NODES:,} nodes")
        lists = [node[name] for node in level for name in ("arguments", "parts") if name in node]
        level = [node[name] for node in level for name in ("key", "body") if name in node]
        level += [child for children in lists for child in children]
    PastLimit.unless(not level, f"its decision function is nested more than {DEEPEST} deep")


def checked_widths(function: tree.Node, widths: Mapping[str, int | None], outputs: int | None) -> dict[str, int | None]:
    """Check that a tree can be evaluated. Returns the tables' widths, with that of FEATURES if the tree shows it."""
    checker = _Checker(widths)
    lengths = checker.lengths(function)
    require(lengths in ({}, {OUTPUT: outputs}), "outputs")
    require(tree.is_finite(function), "number, which is not finite")
    return checker.widths


class _Checker:
    def __init__(self, widths: Mapping[str, int | None]) -> None:
        self.widths, self.values = dict(widths), 0

    def lengths(self, node: tree.Node) -> dict[int, int]:
        """The length of each axis of the node's value."""
        lengths = self._own_lengths(node)
        self.values += math.prod(lengths.values())
        PastLimit.unless(
            len(lengths) <= MOST_AXES, f"a term of its decision function has more than {MOST_AXES} indices"
        )
        PastLimit.unless(self.values <= MOST_VALUES, f"one prediction takes more than {MOST_VALUES:,} numbers")
        return lengths

    def _own_lengths(self, node: tree.Node) -> dict[int, int]:
        if isinstance(node, tree.Tensor | tree.Expansion):
            self._check_leaf(node)
            return dict(zip(node.axes, node.shape, strict=True))
        lengths: dict[int, int] = {}
        match node:
            case tree.Column(table):
                require(self.widths.get(table, 0) is None, "row data")
            case tree.Diagonal(table, kernel):
                require(
                    (table == FEATURES or self.widths.get(table)) and not isinstance(kernel, Precomputed), "diagonal"
                )
            case tree.Apply(function, arguments):
                require(arguments and tree.FUNCTIONS[function][1] in (None, len(arguments)), "arguments")
                for argument in arguments:
                    for axis, length in self.lengths(argument).items():
                        require(lengths.setdefault(axis, length) == length, "lengths")
            case tree.Sum(axis, body):
                lengths = self.lengths(body)
                require(axis != OUTPUT and lengths.pop(axis, None), "sum")
            case tree.Select(axis, key, categories, body):
                require(all(isinstance(one, str | int | float) for one in categories), "categories")
                require(not self.lengths(key) and len(set(categories)) == len(categories), "categories")
                lengths = self.lengths(body)
                require(axis != OUTPUT and lengths.pop(axis, None) == len(categories), "categories")
            case tree.Stack(parts):
                require(parts and not any(map(self.lengths, parts)), "stack")
                lengths = {OUTPUT: len(parts)}
        return lengths

    def _check_leaf(self, node: tree.Tensor | tree.Expansion) -> None:
        require(all(type(number) is int and number > 0 for number in (*node.axes, *node.shape)), "axes")
        require(list(node.axes) == sorted(set(node.axes)) and len(node.axes) == len(node.shape), "axes")
        if isinstance(node, tree.Tensor):
            require(isinstance(node.values, np.ndarray) and node.values.dtype == float, "constant")
            return
        (count, columns), vectors = node.coefficients.shape, node.vectors
        require(columns == math.prod(node.shape) and node.coefficients.dtype == float, "coefficients")
        require(node.table == FEATURES or self.widths.get(node.table), "row data")
        require(
            (node.kernel is None) == (vectors is None) and (vectors is None or vectors.shape[0] == count), "vectors"
        )
        if isinstance(node.kernel, Precomputed):
            require(vectors.ndim == 1 and vectors.dtype.kind == "i", "vectors")
            require(((vectors >= 0) & (vectors < self.widths.get(node.table, math.inf))).all(), "vectors")
            return
        if vectors is not None:
            require(vectors.ndim == 2 and np.isfinite(tree.stored(vectors)).all(), "vectors")
        width = count if vectors is None else vectors.shape[1]
        require(self.widths.setdefault(node.table, width) == width, "number of features")
