"""The checker's value of a traced rule at given values of its variables, for all its indices at once.

It never forms a coefficient, only numbers. An array has an axis for each index in scope, outermost first. A term is
held as a sum of products, so that a sum over x[i, j] or K[i, k] can be a matrix product. Where an array would be too
large, the indices are taken in blocks.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import EPS, Array, dense, finite_part, largest
from svmopt.kernels.gram import Gram
from svmopt.modelling.members import Grid
from svmopt.modelling.params import ArrayParam, KernelBlocks
from svmopt.modelling.terms import (
    CONDITIONS,
    Apply,
    Index,
    Item,
    Number,
    Sum,
    Term,
    Where,
    filtered,
    free_indices,
    is_zero,
)
from svmopt.program.kernel_error import product_error, roots
from svmopt.proof.checker.arithmetic import Arithmetic, Value
from svmopt.proof.checker.data import (
    MANY_PAIRS,
    Places,
    TooLarge,
    by_groups,
    clipped,
    data,
    flattened,
    matches,
    require_room,
    size_of,
    with_index,
)

_LARGEST_WEIGHTS = 30_000_000  # entries of the table by which the data or a kernel is multiplied
_LEAST = 1e-300
_MOST_OUTPUTS = 200  # columns by which a Gram is multiplied; more are quicker entry by entry
_MOST_PRODUCTS = 64  # in one sum of products
_SMALL = 4096  # entries: a product this small is simply multiplied out
_ROWS_AT_A_TIME = 4096
_PAIRS_AT_A_TIME = 128  # scattered entries of K are read from blocks of this side


class Lookup(NamedTuple):
    """The entries table[rows, columns] of an array, a sparse matrix or a Gram, not yet read."""

    table: Any
    rows: Array
    columns: Array


Product = list[Value | Lookup]


class Variables(NamedTuple):
    """A Var's indices, and its values in their order."""

    grid: Grid
    values: Array


def in_blocks(function: Callable[[Array], Any], positions: Array) -> list[Any]:
    """`function` of all the positions or, if that needs too large an array, of each of some blocks of them."""
    try:
        return [function(positions)]
    except TooLarge:
        if len(positions) == 1:
            raise
    return [found for half in np.array_split(positions, 2) for found in in_blocks(function, half)]


class TemplateValues:
    """`variables` is keyed by the id of each Var. `known` is a vector whose product with a Gram has been taken."""

    def __init__(self, variables: Mapping[int, Variables], rules: Arithmetic, known: tuple[Gram, Array] | None) -> None:
        self.variables, self.rules, self.known = variables, rules, known

    def value(self, term: Term, at: Places) -> Value:
        """The term's value and spread. Raises TooLarge if `at` has too many combinations for it."""
        return self._total(self._products(term, at))

    def _total(self, products: list[Product]) -> Value:
        terms = [self._multiplied(product) for product in products]
        require_room(*(term.value for term in terms))
        return self.rules.add(terms or [Value(0.0, 0.0)])

    def _products(self, term: Term, at: Places) -> list[Product]:
        match term:
            case Number(value):
                return [[self.rules.number(float(value))]]
            case Item():
                return self._item(term, at)
            case Sum():
                return self._sum(term, at)
            case Where(condition, then, otherwise):
                products = []
                for group, holds in by_groups(condition, at):
                    own = self._merged(self._masked(then, holds, at) + self._masked(otherwise, ~holds, at))
                    products += own if group is None else [[Value(1.0 * group, 0.0), *map(_finite, one)] for one in own]
                return products
            case Apply("+" | "-" | "neg" | "*" | "/"):
                return self._arithmetic(term, at)
            case Apply("log", (inner,)):
                return [[self._logarithm(inner, at)]]
            case Apply(function, arguments) if function not in CONDITIONS and function not in ("%", "//", "float32"):
                values = [self.value(argument, at) for argument in arguments]
                require_room(*(one.value for one in values))
                return [[self.rules.apply(function, values)]]
        return [[self.rules.number(data(term, at).astype(float))]]

    def _logarithm(self, term: Term, at: Places) -> Value:
        """log(term), without forming an exponential that overflows."""
        plain = self.rules.apply("log", [value := self.value(term, at)])
        if np.all((value.value > _LEAST) & (value.value < 1 / _LEAST)):
            return plain
        match term:
            case Apply("exp", (inner,)):
                return self.value(inner, at)
            case Apply("*" | "/" as function, (left, right)):
                first, second = self._logarithm(left, at), self._logarithm(right, at)
                found = self.rules.add([first, second if function == "*" else Value(-second.value, second.spread)])
            case Apply("+", parts):
                sides = np.broadcast_arrays(*(side for part in parts for side in self._logarithm(part, at)))
                found = self.rules.log_of_sum(Value(np.stack(sides[::2], -1), np.stack(sides[1::2], -1)))
            case Sum(index, body):
                below = with_index(at, index, np.arange(len(index.members)))
                values, spreads, _ = np.broadcast_arrays(*self._logarithm(body, below), below[index])
                found = self.rules.log_of_sum(Value(values, spreads))
            case Where(condition, then, otherwise):
                branches = zip(self._logarithm(then, at), self._logarithm(otherwise, at), strict=True)
                found = Value(*(np.where(data(condition, at), *pair) for pair in branches))
            case _:
                return Value(-np.inf, 0.0) if is_zero(term) else plain
        is_extreme = ~np.isfinite(value.value) | (value.value == 0)
        return Value(
            *(np.where(is_extreme & np.isfinite(found.value), *pair) for pair in zip(found, plain, strict=True))
        )

    def _masked(self, term: Term, mask: Array, at: Places) -> list[Product]:
        if not mask.any() or (isinstance(term, Number) and term.value == 0):
            return []
        products = self._products(term, at)
        return products if mask.all() else [[Value(1.0 * mask, 0.0), *map(_finite, product)] for product in products]

    def _arithmetic(self, term: Apply, at: Places) -> list[Product]:
        first = self._products(term.arguments[0], at)
        if term.function == "neg":
            return _negated(first)
        if term.function == "/":
            inverse = self.rules.inverse(self.value(term.arguments[1], at))
            return [[*product, inverse] for product in first]
        others = [product for part in term.arguments[1:] for product in self._products(part, at)]
        if term.function != "*":
            return self._merged(first + (_negated(others) if term.function == "-" else others))
        if len(first) * len(others) > _MOST_PRODUCTS:
            return [[self._total(first), self._total(others)]]
        return [left + right for left in first for right in others]

    def _sum(self, total: Sum, at: Places) -> list[Product]:
        index, condition = total.index, filtered(total)[0]
        if condition is not None and size_of(*at.values()) * len(index.members) > MANY_PAIRS:
            outer = {one: at[one] for one in free_indices(total)}
            if outer and (pairs := matches(condition, outer, index)) is not None:
                return [[self._sum_at(total.body, outer, index, *pairs)]]

        def over(positions: Array) -> list[Product]:
            products = self._products(total.body, with_index(at, index, positions))
            return [self._summed(product, len(positions)) for product in products]

        if not len(index.members):
            return []
        everywhere = np.arange(len(index.members))
        # Only the outermost index that still has several positions is split.
        blocks = [over(everywhere)] if size_of(*at.values()) > 1 else in_blocks(over, everywhere)
        return [product for block in blocks for product in block]

    def _sum_at(self, term: Term, outer: Places, index: Index, owners: Array, positions: Array) -> Value:
        """For each combination of the outer indices, the sum of `term` over the positions that it owns."""
        flat, shape = flattened(outer), np.broadcast_shapes(*(places.shape for places in outer.values()))

        def part(chosen: Array) -> Array:
            at = {**{one: places[owners[chosen]] for one, places in flat.items()}, index: positions[chosen]}
            value, spread = (np.broadcast_to(side, len(chosen)) for side in self.value(term, at))
            spread = spread + len(index.members) * self.rules.unit * np.abs(value)
            return np.array([np.bincount(owners[chosen], side, math.prod(shape)) for side in (value, spread)])

        blocks = in_blocks(part, np.arange(len(owners))) if len(owners) else [np.zeros((2, math.prod(shape)))]
        return Value(*np.sum(blocks, axis=0).reshape(2, *shape))

    def _merged(self, products: list[Product]) -> list[Product]:
        """Add up at once the products that need no matrix product, if their sum is no larger than its parts."""
        plain = [product for product in products if not any(isinstance(factor, Lookup) for factor in product)]
        arrays = [factor[0] for product in plain for factor in product]
        if len(plain) < 2 or size_of(*arrays) > max(_SMALL, 16 * max(map(np.size, arrays))):
            return products
        rest = [product for product in products if any(isinstance(factor, Lookup) for factor in product)]
        return [[self.rules.add([self._multiplied(product) for product in plain])], *rest]

    def _item(self, item: Item, at: Places) -> list[Product]:
        component = item.component
        if component.ctype is pyo.Var:
            grid, values = self.variables[id(component)]
            if not item.indices:
                return [[self.rules.number(values[0])]]
            places = grid.places([data(key, at) for key in item.indices])
            if len(places) == 2 and size_of(*places) > max(_SMALL, values.size):
                return [[Lookup(values.reshape(grid.shape), *places)]]
            require_room(*places)
            return [[self.rules.number(values.reshape(grid.shape)[tuple(places)])]]
        table = component.source.values if isinstance(component, ArrayParam) else None
        if table is None or len(item.indices) < 2:
            return [[self.rules.number(data(item, at).astype(float) if item.indices else float(pyo.value(component)))]]
        *chosen, rows, columns = (data(key, at) for key in item.indices)
        shape = (table.size, table.size) if isinstance(table, Gram) else table.shape
        rows, columns = map(clipped, (rows, columns), shape)
        if not isinstance(table, KernelBlocks):
            return [[Lookup(table, rows, columns)]]
        masks = [1.0] if table.kernels is None else [(chosen[0] == name).astype(float) for name in table.kernels]
        pairs = zip(masks, table.grams, strict=True)
        return [[Value(mask, 0.0), Lookup(gram, rows, columns + table.offset)] for mask, gram in pairs if np.any(mask)]

    def _multiplied(self, product: Product) -> Value:
        require_room(*(part for one in product for part in (one[1:] if isinstance(one, Lookup) else one[:1])))
        return self.rules.multiply([self._read(factor) if isinstance(factor, Lookup) else factor for factor in product])

    def _read(self, lookup: Lookup) -> Value:
        table, rows, columns = lookup
        if isinstance(table, np.ndarray):
            return self.rules.number(table[rows, columns])
        if not isinstance(table, Gram):
            rows, columns = np.broadcast_arrays(rows, columns)
            return self.rules.number(dense(table[rows.ravel(), columns.ravel()]).reshape(rows.shape))
        values = table.diagonal[rows] if np.array_equal(rows, columns) else _kernel_entries(table, rows, columns)
        return Value(values, np.abs(values) * (self.rules.given + 64 * self.rules.unit))

    def _summed(self, product: Product, length: int) -> Product:
        """The sum over the last axis, which the result lacks."""
        inside: Product = []
        outside: Product = []
        for factor in product:
            if isinstance(factor, Value):
                (inside if _varies(factor.value) else outside).append(
                    factor if _varies(factor.value) else Value(*map(_dropped, factor))
                )
            elif _varies(factor.rows) or _varies(factor.columns):
                inside.append(factor)
            else:
                outside.append(Lookup(factor.table, _dropped(factor.rows), _dropped(factor.columns)))
        if not inside:
            return [*outside, Value(float(length), 0.0)]
        if (total := self._matrix_product(inside)) is None:
            value, spread = self._multiplied(inside)
            spread = spread + length * self.rules.unit * np.abs(value)
            total = Value(value.sum(axis=-1), spread.sum(axis=-1))
        return [*outside, total]

    def _matrix_product(self, factors: Product) -> Value | None:
        """The sum over the last axis as table @ weights, or None if the factors are not of that form."""
        lookups = [factor for factor in factors if isinstance(factor, Lookup)]
        if not 0 < len(lookups) <= 2 or any(_varies(one.rows) == _varies(one.columns) for one in lookups):
            return None
        lookups = [Lookup(_flipped(one.table), one.columns, one.rows) if _varies(one.rows) else one for one in lookups]
        lookups.sort(key=lambda one: -one.table.size if isinstance(one.table, np.ndarray) else -math.inf)
        if any(one.columns.size != one.columns.shape[-1] for one in lookups):
            return None
        (table, rows, columns), rest = lookups[0], [factor for factor in factors if isinstance(factor, Value)]
        length = columns.size
        value, spread = self.rules.multiply(rest or [Value(np.ones(length), 0.0)])
        spread, numbers = spread + 0 * value, np.arange(value.size // length).reshape(value.shape[:-1])
        value, spread = value.reshape(-1, length), spread.reshape(-1, length)
        if len(lookups) == 2:  # the second is such as w[y[i], j]: take every class, and choose afterwards
            if len(value) > 1 or not isinstance(lookups[1].table, np.ndarray):
                return None
            chosen = self.rules.number(lookups[1].table[:, lookups[1].columns.ravel()])
            (value, spread), numbers = self.rules.multiply([Value(value, spread), chosen]), _dropped(lookups[1].rows)
        height, width = (table.size, table.size) if isinstance(table, Gram) else table.shape
        if len(value) * max(height, width) > _LARGEST_WEIGHTS or len(value) > (
            _MOST_OUTPUTS if isinstance(table, Gram) else _SMALL
        ):
            return None
        weights, spreads = (_scattered(part, columns.ravel(), width) for part in (value, spread))
        values, spreads = self._times(table, weights, spreads)
        return Value(values[_dropped(rows), numbers], spreads[_dropped(rows), numbers])

    def _times(self, table: Any, weights: Array, spreads: Array) -> tuple[Array, Array]:
        if not isinstance(table, Gram):
            spreads = spreads + len(weights) * self.rules.unit * np.abs(weights)
            if not isinstance(table, np.ndarray):
                return table @ weights, abs(table) @ spreads
            starts = range(0, len(table), _ROWS_AT_A_TIME)
            return table @ weights, np.vstack([np.abs(table[top : top + _ROWS_AT_A_TIME]) @ spreads for top in starts])
        root = roots(table)
        spreads = np.outer(root, root @ spreads)
        if self.rules.unit:
            spreads += np.column_stack([product_error(table, np.abs(column)) for column in weights.T])
        if weights.shape[1] > 1:
            return table @ weights, spreads
        factor, vector = 1.0, weights[:, 0]
        if self.known is not None and self.known[0] is table and self.known[1].any():
            pivot = np.abs(self.known[1]).argmax()
            share = vector[pivot] / self.known[1][pivot]
            if largest(vector - share * self.known[1]) <= 4 * EPS * largest(vector):
                spreads += (root * (root @ np.abs(vector - share * self.known[1])))[:, None]
                factor, vector = share, self.known[1]
        return factor * (table @ vector)[:, None], spreads


def _kernel_entries(gram: Gram, rows: Array, columns: Array) -> Array:
    """K[rows, columns], from one block of K if that is not much larger, and otherwise from many small ones."""
    (down, i), (across, k) = (np.unique(key, return_inverse=True) for key in (rows, columns))
    if len(down) * len(across) <= max(size_of(rows, columns), _PAIRS_AT_A_TIME**2):
        return np.asarray(gram.block(down, across)[i.reshape(rows.shape), k.reshape(columns.shape)])
    rows, columns = np.broadcast_arrays(rows, columns)
    parts = [slice(start, start + _PAIRS_AT_A_TIME) for start in range(0, rows.size, _PAIRS_AT_A_TIME)]
    blocks = [_kernel_entries(gram, rows.flat[part], columns.flat[part]) for part in parts]
    return np.concatenate(blocks).reshape(rows.shape)


def _finite(factor: Value | Lookup) -> Value | Lookup:
    """With 0 for what is not finite, since a masked-out entry may be anything."""
    return factor if isinstance(factor, Lookup) else Value(*map(finite_part, factor))


def _negated(products: list[Product]) -> list[Product]:
    return [[Value(-1.0, 0.0), *product] for product in products]


def _varies(array: Any) -> bool:
    """Along the last axis."""
    return isinstance(array, np.ndarray) and array.ndim > 0 and array.shape[-1] > 1


def _dropped(array: Any) -> Any:
    """Without a last axis of length 1."""
    return array[..., 0] if isinstance(array, np.ndarray) and array.ndim else array


def _flipped(table: Any) -> Any:
    return table if isinstance(table, Gram) else table.T


def _scattered(values: Array, places: Array, width: int) -> Array:
    """A table with a column for each row of `values`, whose entries are added up at `places`."""
    if len(places) == width and (places == np.arange(width)).all():
        return values.T
    return np.column_stack([np.bincount(places % width, row, width) for row in values])
