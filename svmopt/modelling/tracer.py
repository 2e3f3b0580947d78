"""Run a rule once, with symbolic indices, to get its template.

The rule runs as a copy whose globals and closure hold only stand-ins and values that cannot have side
effects. Nothing in Pyomo or in builtins is patched, so threads trace independently, and a trace that is
abandoned has changed nothing.

A set yields one symbolic index only to a generator expression that `sum` is consuming directly. Any other
loop (a `for` statement, a list, `enumerate`) gets the real members.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from types import CellType, CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData

from svmopt.arrays import Array, frozen
from svmopt.modelling.hinge import maximum
from svmopt.modelling.params import counts_from_zero
from svmopt.modelling.symbols import Comparison, Opaque, Symbol, Untraceable, apply, term_of
from svmopt.modelling.terms import (
    OPERATIONS,
    Apply,
    Index,
    Item,
    Lookup,
    Relation,
    Sum,
    Template,
    Term,
    has_variables,
    is_variable,
    walk,
)

_CONCRETE_STEPS = 2000  # past this many turns of real loops, the scalar path is the faster one
_PURE = (len, abs, min, max, float, int, enumerate, zip, list, tuple, math.sqrt, math.exp, math.log)
_FUNCTIONS = {"max": maximum, "sqrt": pyo.sqrt, "exp": pyo.exp, "log": pyo.log}
# Instructions that write outside the rule, catch a stand-in's refusal, or inspect a value without asking it.
_UNSAFE_OPCODES = (
    *("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_"),
    *("PUSH_EXC_INFO", "IS_OP", "MATCH_"),
)
_MUTATORS = {"append", "extend", "insert", "pop", "popitem", "remove", "reverse", "sort", "clear", "add"}
_MUTATORS |= {"update", "setdefault", "discard", "send", "close"}


def trace(rule: Any, model: Any, sets: Sequence[Any]) -> Template:
    """The template of `rule(model, *indices)` for indices in `sets`. Raises Untraceable."""
    tracer = _Tracer()
    try:
        indices = tuple(Index(one, _members(one)) for one in sets)
        returned = tracer.admit(rule, "the rule")(tracer.admit(model, "m"), *map(Symbol, indices))
        body: Term | Relation
        if isinstance(returned, Comparison):
            body = returned._relation
        elif isinstance(returned, tuple):
            body = _relation_of(*returned)
        else:
            body = term_of(returned)
    except Untraceable:
        raise
    except Exception as error:  # a real fault in the rule shows again, in Pyomo's words, on the scalar path
        raise Untraceable(f"it raised {type(error).__name__} on symbolic indices") from error
    if not has_variables(body):
        raise Untraceable("it has no variables")
    return Template(indices, body)


def _relation_of(lower: Any, body: Any, upper: Any) -> Relation:
    sides = tuple(term_of(side) for side in (lower, body, upper) if side is not None)
    if len(sides) == 1 or (len(sides) == 3 and (has_variables(sides[0]) or has_variables(sides[2]))):
        raise Untraceable("its range has no bounds or variable ones")
    return Relation("<=", sides)


def _members(members: Any) -> Sequence[Any]:
    if counts_from_zero(members):
        return range(len(members))
    if not members.isfinite() or members.dimen != 1:
        raise Untraceable(f"the set {members.name} is not a finite set of single values")
    return tuple(members)


@functools.lru_cache(maxsize=512)
def _global_names(code: CodeType) -> frozenset[str]:
    """The globals that `code` reads. Raises Untraceable if running it once could mislead."""
    names = set()
    for step in dis.get_instructions(code):
        rebinds_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        mutates = step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS
        if rebinds_outer or mutates or step.opname.startswith(_UNSAFE_OPCODES):
            raise Untraceable("it keeps state, catches errors, imports, or uses `is`")
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
    nested = (_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return frozenset(names.union(*nested))


class _Tracer:
    def __init__(self) -> None:
        # For each running sum: its generator's frame, and the symbolic loops open in it.
        self.sums: list[tuple[FrameType | None, list[Index]]] = []
        self.concrete_steps = 0

    def admit(self, value: Any, name: str) -> Any:
        """What the rule sees in place of `value`."""
        if value is None or isinstance(value, Real | str):
            return value
        if isinstance(value, range):
            return _Set(self, None, value)
        if type(value) in (tuple, list):
            return type(value)(self.admit(entry, name) for entry in value)
        if type(value) is dict:
            return {key: self.admit(entry, name) for key, entry in value.items()}
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return _Array(name, value)
        if isinstance(value, ModuleType | BlockData):
            return _Namespace(self, value)
        if getattr(type(value), "__module__", "").startswith(("pyomo.", "svmopt.")) and hasattr(
            value, "ctype"
        ):
            return self._component(value)
        return self._function(value) if callable(value) else Opaque()

    def _component(self, value: Any) -> Any:
        if value.ctype in (pyo.Set, pyo.RangeSet) and not value.is_indexed():
            return _Set(self, value, _members(value))
        if value.ctype in (pyo.Var, pyo.Param) and value.parent_component() is value:
            if value.is_indexed():
                return _Indexed(value)
            return Symbol(Item(value))
        return Opaque()

    def _function(self, value: Any) -> Any:
        if value is sum or value is pyo.quicksum:
            return self.sum
        if value is range:
            return lambda *arguments: _Set(self, None, range(*arguments))
        if value is pyo.inequality:
            return lambda lower=None, body=None, upper=None: Comparison(_relation_of(lower, body, upper))
        for name, function in _FUNCTIONS.items():
            if value is function:
                return functools.partial(_call, name)
        if any(value is pure for pure in _PURE):
            return value
        if isinstance(value, FunctionType):
            return lambda *arguments, **keywords: self._copy(value)(*arguments, **keywords)
        return Opaque()

    def _copy(self, function: FunctionType) -> Callable[..., Any]:
        code = function.__code__
        visible = vars(builtins) | function.__globals__
        names = {name: self.admit(visible[name], name) for name in _global_names(code) if name in visible}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(CellType(self.admit(cell.cell_contents, name)) for name, cell in cells)
        defaults = self.admit(function.__defaults__, "data")
        copy = FunctionType(code, names | {"__builtins__": {}}, None, defaults, closure)
        copy.__kwdefaults__ = self.admit(function.__kwdefaults__, "data")
        return copy

    def sum(self, items: Any, start: Any = 0) -> Any:
        plain = isinstance(items, GeneratorType) and items.gi_code.co_name == "<genexpr>"
        loops: list[Index] = []
        self.sums.append((items.gi_frame if plain else None, loops))
        parts = [] if isinstance(start, Real) and start == 0 else [start]
        for item in items:
            for index in reversed(loops):
                item = Symbol(Sum(index, term_of(item)))
            parts.append(item)
        self.sums.pop()
        if not any(isinstance(part, Opaque) for part in parts):
            return sum(parts)
        return parts[0] if len(parts) == 1 else Symbol(Apply("+", tuple(map(term_of, parts))))


def _call(function: str, *arguments: Any) -> Any:
    if any(isinstance(argument, Opaque) for argument in arguments):
        return apply(function, *arguments)
    return OPERATIONS[function](*arguments)


class _Namespace(Opaque):
    """A model, a block or a module."""

    def __init__(self, tracer: _Tracer, target: Any) -> None:
        self._tracer, self._target = tracer, target

    def __getattr__(self, name: str) -> Any:
        return self._tracer.admit(getattr(self._target, name), name)


class _Set(Opaque):
    def __init__(self, tracer: _Tracer, over: Any, members: Sequence[Any]) -> None:
        self._tracer, self._over, self._members = tracer, over, members

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        caller = sys._getframe(1)
        # Any other instruction means that zip, enumerate or the like stands between the set and the loop.
        return self._loop(dis.opname[caller.f_code.co_code[caller.f_lasti]] == "GET_ITER")

    def _loop(self, directly: bool) -> Iterator[Any]:
        tracer = self._tracer
        frame, loops = tracer.sums[-1] if tracer.sums else (None, [])
        if directly and self._members and sys._getframe(1) is frame:
            loops.append(Index(self._over, self._members))
            yield Symbol(loops[-1])
            loops.pop()
            return
        for member in self._members:
            tracer.concrete_steps += 1
            if tracer.concrete_steps > _CONCRETE_STEPS:
                raise Untraceable("it loops over a large set outside sum(... for ...)")
            yield member


def _index_terms(key: Any) -> tuple[Term, ...]:
    terms = tuple(map(term_of, key if isinstance(key, tuple) else (key,)))
    for node in (node for term in terms for node in walk(term)):
        if is_variable(node) or (isinstance(node, Item) and node.component.mutable):
            raise Untraceable("it indexes by a variable or a mutable param")
    return terms


class _Indexed(Opaque):
    def __init__(self, component: Any) -> None:
        self._component = component

    def __len__(self) -> int:
        return len(self._component)

    def __getitem__(self, key: Any) -> Symbol:
        indices = _index_terms(key)
        if len(indices) != self._component.dim():
            raise Untraceable(f"it gives {self._component.name} the wrong number of indices")
        return Symbol(Item(self._component, indices))


class _Array(Opaque):
    def __init__(self, name: str, array: Array, indices: tuple[Term, ...] = ()) -> None:
        self._name, self._array, self._indices = name, array, indices

    def __len__(self) -> int:
        return int(self._array.shape[len(self._indices)])

    @functools.cached_property
    def _snapshot(self) -> Array:
        return self._array if self._indices else frozen(self._array.copy())

    def __getitem__(self, key: Any) -> Any:
        indices = self._indices + _index_terms(key)
        if len(indices) < self._array.ndim:
            return _Array(self._name, self._snapshot, indices)
        return Symbol(Lookup(self._name, self._snapshot, indices))
