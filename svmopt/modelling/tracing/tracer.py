"""Run a rule once, with symbolic indices, to get its template.

The rule runs as a copy whose globals and closure hold only stand-ins and values that cannot have side
effects. Nothing in Pyomo or in builtins is patched, so threads trace independently, and a trace that is
abandoned has changed nothing.

A set yields one symbolic index only to a generator expression that `sum` is consuming directly. Any other
loop (a `for` statement, a list, `enumerate`) gets the real members.
"""

import builtins
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from types import CellType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import Component

from svmopt._util.arrays import Array, frozen
from svmopt.modelling.hinge import maximum
from svmopt.modelling.params import ArrayParam, counts_from_zero
from svmopt.modelling.terms import (
    OPERATIONS,
    Apply,
    Index,
    Item,
    Lookup,
    Number,
    Relation,
    Sum,
    Template,
    Term,
    children,
    has_variables,
    is_variable,
    walk,
)
from svmopt.modelling.tracing import bytecode
from svmopt.modelling.tracing.symbols import Comparison, Opaque, Symbol, Untraceable, apply, require_wide, term_of

_CONCRETE_STEPS = 2000  # past this many turns of real loops, the scalar path is the faster one
_DEEPEST = 40  # templates are read and cloned recursively
_PURE = (
    *(len, abs, min, max, float, int, enumerate, zip, list, tuple),
    *(math.sqrt, math.exp, math.log, np.sqrt, np.exp, np.log),
)
_FUNCTIONS = {"max": maximum, "sqrt": pyo.sqrt, "exp": pyo.exp, "log": pyo.log}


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
    for copy, contents in tracer.containers:
        bytecode.require_unchanged(contents, bytecode.reachable([copy]))
    level = [body]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in children(node)]
    if level:
        raise Untraceable("its expression is nested too deeply")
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


class _Tracer:
    def __init__(self) -> None:
        # For each running sum: its generator's frame, and the symbolic loops open in it.
        self.sums: list[tuple[FrameType | None, list[Index]]] = []
        self.concrete_steps = 0
        self.containers: list[tuple[Any, list[Any]]] = []  # each list or dict handed over, and its contents
        self._admitted: dict[int, tuple[Any, Any]] = {}

    def admit(self, value: Any, name: str) -> Any:
        """What the rule sees in place of `value`."""
        if value is None or isinstance(value, Real | str):
            return value
        if id(value) not in self._admitted:
            stand_in = self._stand_in(value, name)
            self._admitted[id(value)] = value, stand_in  # holding the value keeps its id from being reused
            if isinstance(stand_in, list | dict):
                self.containers.append((stand_in, bytecode.reachable([stand_in])))
        return self._admitted[id(value)][1]

    def _stand_in(self, value: Any, name: str) -> Any:
        if isinstance(value, range):
            return _Set(self, None, value)
        if type(value) in (tuple, list):
            return type(value)(self.admit(entry, name) for entry in value)
        if type(value) is dict:
            return {self.admit(key, name): self.admit(entry, name) for key, entry in value.items()}
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return _Array(name, value)
        if isinstance(value, ModuleType | BlockData):
            return _Namespace(self, value)
        if isinstance(value, Component):
            return self._component(value)
        return self._function(value) if callable(value) else Opaque()

    def _component(self, value: Any) -> Any:
        if value.ctype in (pyo.Set, pyo.RangeSet) and not value.is_indexed():
            return _Set(self, value, _members(value))
        if _has_plain_entries(value):
            return _Indexed(value) if value.is_indexed() else Symbol(Item(value))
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
        names = {name: self.admit(visible[name], name) for name in bytecode.global_names(code) if name in visible}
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
                require_wide("+", [term_of(item), Number(0)])
                item = Symbol(Sum(index, term_of(item)))
            parts.append(item)
        self.sums.pop()
        if not any(isinstance(part, Opaque) for part in parts):
            return sum(parts)
        require_wide("+", [*map(term_of, parts), Number(0)])
        return parts[0] if len(parts) == 1 else Symbol(Apply("+", tuple(map(term_of, parts))))


def _has_plain_entries(component: Any) -> bool:
    """Whether reading an entry creates nothing, and gives a variable, a number or a name."""
    if component.ctype is pyo.Var:
        return bool(component.index_set().isfinite()) and len(component) == len(component.index_set())
    if component.ctype is not pyo.Param:
        return False
    if component.mutable or isinstance(component, ArrayParam):
        return True
    stored = component.sparse_values() if component.is_indexed() else [component.value]
    values = [*stored, component.default()]
    return all(isinstance(value, Real | str) or value is pyo.Param.NoValue for value in values)


def _call(function: str, *arguments: Any) -> Any:
    if function == "max" and len(arguments) == 1 and not isinstance(arguments[0], Symbol | Real):
        arguments = tuple(arguments[0])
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
        return self._loop(bytecode.starts_loop(sys._getframe(1)))

    def _loop(self, directly: bool) -> Iterator[Any]:
        tracer = self._tracer
        frame, loops = tracer.sums[-1] if tracer.sums else (None, [])
        if directly and self._members and sys._getframe(1) is frame and bytecode.in_yielding_loop(frame):
            named = bytecode.named_values(frame)
            state = bytecode.reachable(named)
            if not bytecode.has_iterator(state):  # one that a first turn used up would be empty in the second
                loops.append(Index(self._over, self._members))
                yield Symbol(loops[-1])
                loops.pop()
                bytecode.require_unchanged(state, bytecode.reachable(named))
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

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape[len(self._indices) :]

    @functools.cached_property
    def _snapshot(self) -> Array:
        return self._array if self._indices else frozen(self._array.copy())

    def __getitem__(self, key: Any) -> Any:
        indices = self._indices + _index_terms(key)
        if len(indices) < self._array.ndim:
            return _Array(self._name, self._snapshot, indices)
        if len(indices) > self._array.ndim:
            raise Untraceable(f"it gives {self._name} too many indices")
        return Symbol(Lookup(self._name, self._snapshot, indices))
