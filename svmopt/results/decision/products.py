"""Sums of products, and how each becomes a node once as much as possible has been added up in advance.

In sum_k alpha[k] y[k] K[i, k], only K depends on the new row i. So the other factors are multiplied now, and the
sum becomes one Expansion. Large matrices take part as an Entry, and are only ever multiplied by vectors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Table, dense, require_memory
from svmopt.kernels import Kernel, Linear, Precomputed
from svmopt.results.decision import tree
from svmopt.results.decision.evaluation import Evaluator
from svmopt.results.decision.tree import FEATURES, Node, Tensor, combine

_MOST_PRODUCTS = 64  # a product of sums is multiplied out only into this many terms


@dataclass(frozen=True, eq=False)
class Entry:
    """K(table[rows], points[places]) or, with no kernel, table[rows, places], of `count` possible places.

    At the new row, `rows` is None and `table` is a name. `numbers` are the points' numbers, as Expansion.support.
    """

    table: Any
    rows: Tensor | None
    places: Tensor
    count: int
    kernel: Kernel | None = None
    points: Any = None
    numbers: Array | None = None


Factor = Node | Entry


class Product(NamedTuple):
    """Factors that are multiplied, and then added up along the axes `summed`."""

    factors: tuple[Factor, ...]
    summed: frozenset[int] = frozenset()


def product_of(*factors: Factor) -> list[Product]:
    """A sum of one product."""
    return [Product(factors)]


def _is_fixed(factor: Factor) -> bool:
    """Whether a factor is the same for every new row."""
    return isinstance(factor, Tensor) or (isinstance(factor, Entry) and factor.rows is not None)


def _axes_of(factors: Iterable[Factor]) -> set[int]:
    axes: set[int] = set()
    for factor in factors:
        if isinstance(factor, Entry):
            axes.update(factor.places.axes, () if factor.rows is None else factor.rows.axes)
        else:
            axes |= tree.axes_of(factor)
    return axes


def times(left: list[Product], right: list[Product]) -> list[Product]:
    """The product of two sums. It is multiplied out if that keeps it linear in the new row."""
    varying = [not all(_is_fixed(factor) for one in side for factor in one.factors) for side in (left, right)]
    if all(varying) or len(left) * len(right) > _MOST_PRODUCTS:
        left, right = (side if len(side) == 1 else _collapsed(side) for side in (left, right))
    return [Product(a.factors + b.factors, a.summed | b.summed) for a in left for b in right]


def _collapsed(products: list[Product]) -> list[Product]:
    return product_of(node_of(products))


def summed(products: list[Product], axis: int, length: int) -> list[Product]:
    """The sum along an axis, which is not carried out yet."""
    ones = (Tensor((axis,), np.ones(length)),)
    return [
        Product(one.factors + (() if axis in _axes_of(one.factors) else ones), one.summed | {axis}) for one in products
    ]


def masked(products: list[Product], mask: Tensor) -> list[Product]:
    """The sum where a constant condition holds, and 0 elsewhere, even where a factor has no value."""

    def cleared(factor: Factor) -> Factor:
        if isinstance(factor, Tensor):
            return factor if np.isfinite(factor.values).all() else combine(np.where, mask, factor, tree.number(0))
        return factor if isinstance(factor, Entry) else tree.Apply("if", (mask, factor, tree.number(0)))

    return [Product((mask, *map(cleared, one.factors)), one.summed) for one in products]


def node_of(products: list[Product]) -> Node:
    """A sum of products as a node: a Tensor, if it does not depend on the new row."""
    terms: list[Node] = []
    for term in (term for one in products for term in tree.terms_of(_reduced(one))):
        place = next((place for place, other in enumerate(terms) if _are_alike(term, other)), None)
        if place is None:
            terms.append(term)
        else:
            terms[place] = _added(terms[place], term)
    if all(isinstance(term, Tensor) for term in terms) and len(terms) != 1:
        return combine(tree.FUNCTIONS["+"][0], tree.number(0), *terms)  # type: ignore[arg-type]
    return terms[0] if len(terms) == 1 else tree.Apply("+", tuple(terms))


def _are_alike(first: Node, second: Node) -> bool:
    """Whether two terms add up to one that is no larger than both."""
    if isinstance(first, tree.Expansion) and isinstance(second, tree.Expansion):
        if (first.table, first.kernel) != (second.table, second.kernel):
            return False
    elif not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    return set(first.axes) <= set(second.axes) or set(second.axes) <= set(first.axes)


def _added(first: Any, second: Any) -> Node:
    if isinstance(first, Tensor):
        return combine(np.add, first, second)
    lengths = tree.lengths_of([first, second])
    axes, shape = tuple(lengths), tuple(lengths.values())
    tables: list[Any] = []
    for one in (first, second):
        columns = Tensor(one.axes, np.arange(math.prod(one.shape)).reshape(one.shape)).along(axes)
        tables.append(one.coefficients[:, np.broadcast_to(columns, shape).ravel()])
    if first.kernel is None:
        return tree.Expansion(first.table, axes, shape, tree.compact(tables[0] + tables[1]))
    support, kept, places = np.unique(np.r_[first.support, second.support], return_index=True, return_inverse=True)
    adding = sp.csr_array((np.ones(len(places)), (places, np.arange(len(places)))), shape=(len(kept), len(places)))
    coefficients = adding @ sp.vstack([sp.csr_array(table) for table in tables])
    vectors = tree.stacked([first.vectors, second.vectors])[kept]
    return tree.pruned(tree.Expansion(first.table, axes, shape, coefficients, first.kernel, vectors, support))


def _reduced(product: Product) -> Node:
    """Sums over constants first, then each matrix's own sums, and what is left stays a Sum."""
    constants = [factor for factor in product.factors if isinstance(factor, Tensor)]
    others = [factor for factor in product.factors if not isinstance(factor, Tensor)]
    axes = set(product.summed)
    while True:
        constants = _sum_out(constants, axes - _axes_of(others))
        axes &= _axes_of(others)
        entries = [factor for factor in others if isinstance(factor, Entry)]
        if not entries:
            return _nested_sums([*constants, *others], axes)  # type: ignore[list-item]
        fixed = [entry for entry in entries if entry.rows is not None]
        choices = [(entry, flip) for entry in fixed for flip in (False, True)] or [(entries[0], False)]
        entry, flip = max(choices, key=lambda choice: len(_own_axes(choice[0], choice[1], others, axes)))
        own = _own_axes(entry, flip, others, axes)
        others.remove(entry)
        alone = not fixed and not others
        weights = [constant for constant in constants if alone or own & set(constant.axes)]
        constants = [constant for constant in constants if constant not in weights]
        if fixed:
            constants.append(_fixed_sum(_transposed(entry) if flip else entry, weights, own))
        else:
            others.append(_expansion(entry, weights, own))
        axes -= own


def _own_axes(entry: Entry, flip: bool, others: Sequence[Factor], axes: set[int]) -> set[int]:
    """The summed axes that only constants share with one side of a matrix."""
    side, opposite = (entry.rows, entry.places) if flip else (entry.places, entry.rows)
    assert side is not None
    shared = _axes_of(other for other in (*others, opposite) if other is not entry and other is not None)
    return (set(side.axes) & axes) - shared


def _transposed(entry: Entry) -> Entry:
    assert entry.rows is not None
    count = entry.table.shape[0]
    if entry.kernel is None:
        return Entry(sp.csr_array(entry.table.T), entry.places, entry.rows, count)
    return Entry(entry.points, entry.places, entry.rows, count, entry.kernel, entry.table)


def _sum_out(constants: list[Tensor], axes: set[int]) -> list[Tensor]:
    """The constants summed along some axes, each time along the one that leaves the smallest array."""
    axes = axes & _axes_of(constants)
    while axes:
        groups = {axis: [one for one in constants if axis in one.axes] for axis in axes}
        left = {axis: tree.lengths_of(group) | {axis: 1} for axis, group in groups.items()}
        axis = min(axes, key=lambda axis: math.prod(left[axis].values()))
        require_memory(math.prod(left[axis].values()), "A term of decision", "Write it with fewer indices at once.")
        letters = {one: place for place, one in enumerate(left[axis])}
        kept = tuple(one for one in letters if one != axis)
        operands: list[Any] = [
            part for one in groups[axis] for part in (one.values.astype(float), [*map(letters.get, one.axes)])
        ]
        total = Tensor(kept, np.asarray(np.einsum(*operands, [letters[one] for one in kept])))
        constants = [one for one in constants if one not in groups[axis]] + [total]
        axes = axes - {axis}
    return constants


def _multiplied(constants: Sequence[Tensor]) -> Tensor:
    if len(constants) == 1:
        return constants[0]
    return combine(tree.FUNCTIONS["*"][0], *constants) if constants else tree.number(1.0)


def _expansion(entry: Entry, weights: list[Tensor], own: set[int]) -> tree.Expansion:
    """The entry times the weights, summed along the axes `own`."""
    weight = _multiplied(weights)
    lengths = tree.lengths_of([weight, entry.places])
    kept = {axis: length for axis, length in lengths.items() if axis not in own}
    axes, shape, width = tuple(kept), tuple(kept.values()), math.prod(kept.values())
    parts = (weight, entry.places, Tensor(axes, np.arange(width).reshape(shape)))
    values, places, columns = (a.ravel() for a in np.broadcast_arrays(*(part.along(tuple(lengths)) for part in parts)))
    coefficients: Table
    if entry.count * width <= len(values):
        coefficients = np.bincount(places * width + columns, values.astype(float), entry.count * width)
        coefficients = coefficients.reshape(entry.count, width)
    else:
        coefficients = sp.csr_array((values.astype(float), (places, columns)), shape=(entry.count, width))
    if isinstance(entry.kernel, Linear):
        return tree.Expansion(entry.table, axes, shape, tree.compact(entry.points.T @ coefficients))
    vectors = np.arange(entry.count) if isinstance(entry.kernel, Precomputed) else entry.points
    return tree.pruned(tree.Expansion(entry.table, axes, shape, coefficients, entry.kernel, vectors, entry.numbers))


def _fixed_sum(entry: Entry, weights: list[Tensor], own: set[int]) -> Tensor:
    """The same for an entry at training rows, whose value is known now."""
    assert entry.rows is not None
    rows, places = np.unique(entry.rows.values, return_inverse=True)
    expansion = _expansion(replace(entry, table=FEATURES), weights, own)
    require_memory(len(rows) * math.prod(expansion.shape), "A term of decision", "Write it as a sum of products.")
    values = dense(Evaluator({FEATURES: entry.table[rows]}).value(expansion).values)
    positions = [Tensor((axis,), np.arange(length)) for axis, length in tree.lengths_of([expansion]).items()]
    return combine(lambda *at: values[at], Tensor(entry.rows.axes, places.reshape(entry.rows.shape)), *positions)


def _nested_sums(factors: list[Node], axes: set[int]) -> Node:
    """The product summed along some axes, each cut down to where its constants are not 0."""
    for axis in sorted(axes, reverse=True):
        inside = [factor for factor in factors if axis in tree.axes_of(factor)]
        outside = [factor for factor in factors if factor not in inside]
        if constants := [factor for factor in inside if isinstance(factor, Tensor)]:
            weight = _multiplied(constants)
            nonzero = np.moveaxis(weight.values != 0, weight.axes.index(axis), 0)
            keep = np.flatnonzero(nonzero.reshape(len(nonzero), -1).any(axis=1))
            if not len(keep):
                return tree.number(0.0)
            inside = [weight, *(factor for factor in inside if factor not in constants)]
            inside = [tree.restricted(factor, axis, keep) for factor in inside]
        factors = [*outside, tree.Sum(axis, _product_node(inside))]
    return _product_node(factors)


def _product_node(factors: list[Node]) -> Node:
    constants = [factor for factor in factors if isinstance(factor, Tensor)]
    parts = [_multiplied(constants)] * bool(constants) + [factor for factor in factors if factor not in constants]
    return parts[0] if len(parts) == 1 else tree.Apply("*", tuple(parts))
