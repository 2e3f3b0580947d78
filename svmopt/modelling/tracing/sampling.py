"""Run a real rule, and expand its template, with every long loop cut down to the same few members.

The rule runs on the user's own data with Python's own arithmetic. Only the sets, ranges, lists of members and indexed
components that it loops over are replaced, by views that leave most members out.
"""

import builtins
import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData

from svmopt.modelling.evaluation.interpreter import evaluate
from svmopt.modelling.functions import MultiplierValue, multiplier
from svmopt.modelling.members import Grid, Members, factor_sets, members_of
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import (
    Apply,
    Index,
    Item,
    Member,
    Multiplier,
    Number,
    Sum,
    Where,
    free_indices,
    walk,
    with_children,
)
from svmopt.modelling.tracing import bytecode
from svmopt.modelling.tracing.functions import STAND_INS
from svmopt.modelling.tracing.loops import SHORT, WINDOW_STARTS

_COLLECTIONS = (list, tuple, set, frozenset, dict, np.ndarray, pd.Index)
_MOST_READS = 20_000  # of variables in one run; more show a long loop over something that has no view


class NotSampled(Exception):
    """The rule has a long loop that cannot be cut down."""


def samples(body: Any, telling: Iterable[Mapping[Index, int]]) -> Iterator["Sample"]:
    """Samples of a template's sums, each of which leaves more loops whole than the one before.

    Each keeps the ends and the middle of every sum, and the `telling` positions.
    """
    sums = [node for node in walk(body) if isinstance(node, Sum) and node.index.members]
    summed = [node.index for node in sums]
    places = [(index, len(index.members) * part // 2 - part // 2) for index in summed for part in range(3)]
    places += [pair for found in telling for pair in found.items()]
    kept = [int(i.members[place]) if isinstance(i.members[0], Integral) else place for i, place in places]
    yield Sample(kept, summed)
    # A sum of data alone may run over an array, as in np.dot or sum(X[i]), and the rule's own cannot then be cut down.
    lengths = {len(node.index.members) for node in sums if _has_unknowns(node)}
    yield Sample(kept, summed, cuts_data=False)
    if lengths:
        yield Sample(kept, summed, lengths)
    if len(lengths) > 1:
        yield Sample(kept, summed, {max(lengths)})


def _has_unknowns(term: Any) -> bool:
    """Whether the term holds anything that the comparison gives an arbitrary value."""
    nodes = list(walk(term))
    components = [node.component for node in nodes if isinstance(node, Item)]
    is_data = [isinstance(one, ArrayParam) or (one.ctype is pyo.Param and not one.mutable) for one in components]
    return not all(is_data) or any(isinstance(node, Multiplier) for node in nodes)


class Sample:
    """A loop keeps a whole number if it is among `kept`, and any other member if its position is.

    `summed` has the indices of the template's sums. If `lengths` is given, a loop of any other length stays whole.
    Without `cuts_data`, so do the template's sums of data alone.
    """

    def __init__(
        self, kept: Iterable[int], summed: Sequence[Index], lengths: set[int] | None = None, *, cuts_data: bool = True
    ) -> None:
        self.kept, self.reads = sorted({*range(SHORT), *kept}), 0
        self._summed, self._lengths, self._cuts_data = summed, lengths, cuts_data
        self._views: dict[int, _View] = {}

    def of(self, members: Sequence[Any]) -> Sequence[Any]:
        """The members that a loop keeps."""
        if self._lengths is not None and len(members) not in self._lengths:
            return members
        if isinstance(members, range):
            return [member for member in self.kept if member in members]
        if len(members) and isinstance(members[0], Integral):
            kept = set(self.kept)
            return [member for member in members if member in kept]
        return [members[place] for place in self.kept if 0 <= place < len(members)]

    def term(self, node: Any) -> Any:
        """A template's node with its sums cut down, and with the views that the rule sees."""
        if isinstance(node, Sum) and not self._cuts_data and not _has_unknowns(node):
            return node if free_indices(node) else Number(evaluate(node, ()).item())
        node = with_children(node, self.term)
        if isinstance(node, Item):
            return Item(self.view(node.component), node.indices)
        if isinstance(node, Sum) and node.index in WINDOW_STARTS and self._lengths is None:
            # The rule's own range is cut by value, not by offset.
            member = Apply("+", (WINDOW_STARTS[node.index], node.index))
            return Sum(node.index, Where(Member("", Members(self.kept), (member,)), node.body, Number(0)))
        if isinstance(node, Sum) and node.index not in WINDOW_STARTS:
            index = Index(None, self.of(node.index.members))
            return Sum(index, _renamed(node.body, node.index, index))
        return node

    def view(self, value: Any) -> Any:
        """What the rule sees in place of a value."""
        if value is range:
            return lambda *ends: _View(range(*ends), self)
        if value is zip or value is enumerate:
            return lambda *sources, **options: iter(self.of(list(value(*map(_whole, sources), **options))))
        if value is multiplier:
            return lambda row: row if isinstance(row, MultiplierValue) else multiplier(row)
        if id(value) in STAND_INS:
            return value
        if isinstance(value, FunctionType):
            return lambda *arguments, **keywords: self._copy(value)(*arguments, **keywords)
        if isinstance(value, functools.partial):
            return functools.partial(self.view(value.func), *map(self.view, value.args), **value.keywords)
        if isinstance(value, MethodType) and isinstance(value.__self__, BlockData):
            return lambda *arguments: self.view(value(*arguments))
        kind = getattr(value, "ctype", None)
        is_indexed = kind in (pyo.Var, pyo.Expression, pyo.Constraint) and value.is_indexed()
        is_set = kind in (pyo.Set, pyo.RangeSet) or isinstance(value, range) or self._is_summed(value)
        if is_indexed or is_set or isinstance(value, BlockData):
            return self._views.setdefault(id(value), _View(value, self))
        return value

    def _is_summed(self, value: Any) -> bool:
        """Whether the value is a collection of the very members that one of the template's sums runs over."""
        if not isinstance(value, _COLLECTIONS) or getattr(value, "ndim", 1) != 1:
            return False
        alike = [index.members for index in self._summed if len(index.members) == len(value)]
        return any(isinstance(members, Members) and all(map(_is_same, members, value)) for members in alike)

    def _copy(self, function: FunctionType) -> FunctionType:
        known = vars(builtins) | function.__globals__
        read = {name for code in bytecode.nested_codes(function.__code__) for name in code.co_names}
        names = {name: self.view(known[name]) for name in read if name in known}
        closure = tuple(CellType(self.view(cell.cell_contents)) for cell in function.__closure__ or ())
        copy = FunctionType(function.__code__, names, None, tuple(map(self.view, function.__defaults__ or ())), closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy


def _renamed(node: Any, old: Index, new: Index) -> Any:
    return new if node is old else with_children(node, lambda child: _renamed(child, old, new))


def _is_same(member: Any, value: Any) -> bool:
    return isinstance(value, Hashable) and bool(member == value)


def _whole(value: Any) -> Any:
    return value._value if isinstance(value, _View) else value


class _View:
    """A block, a set, a range, a collection or an indexed component. A loop over it meets only the sample."""

    def __init__(self, value: Any, sample: Sample) -> None:
        self._value, self._sample = value, sample
        self._entries: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return self._sample.view(getattr(self._value, name))

    def __mul__(self, other: Any) -> Any:
        return self._sample.view(self._value * _whole(other))

    def __sub__(self, other: Any) -> Any:
        return self._sample.view(self._value - _whole(other))

    def keys(self) -> "_View":
        return self

    def values(self) -> Iterator[Any]:
        return (self[key] for key in self)

    def items(self) -> Iterator[Any]:
        return ((key, self[key]) for key in self)

    def __len__(self) -> int:
        return len(self._value)

    def __contains__(self, member: Any) -> bool:
        return member in self._value

    def __iter__(self) -> Iterator[Any]:
        value = self._value
        if isinstance(value, range):
            return iter(self._sample.of(value))
        if isinstance(value, _COLLECTIONS):
            return iter(self._sample.of(list(value)))
        factors = factor_sets(value.index_set() if value.is_indexed() else value)
        return iter(Grid(Members(self._sample.of(members_of(factor))) for factor in factors))

    def __getitem__(self, key: Any) -> Any:
        self._sample.reads += 1
        if self._sample.reads > _MOST_READS:
            raise NotSampled
        kind = getattr(self._value, "ctype", None)
        if kind is pyo.Constraint:  # a rule can only ask for the row's multiplier, so the row need not be made
            return MultiplierValue(self._value, key)
        if kind is not pyo.Expression:
            return self._sample.view(self._value[key])
        if key not in self._entries:  # an Expression has its own check, so a variable can stand for each entry
            self._entries[key] = pyo.Var()
            self._entries[key].construct()
        return self._entries[key]
