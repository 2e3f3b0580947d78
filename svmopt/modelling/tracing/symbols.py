"""The stand-ins for the numbers and Pyomo expressions that a rule computes with while it is traced.

A Symbol records each operation as a term. arithmetic.py does those on data alone.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
import pyomo.environ as pyo

from svmopt.modelling.expressions import expand
from svmopt.modelling.kinds import BOOLEANS, WIDE, Kind, either, result_types
from svmopt.modelling.terms import (
    COMPARISONS,
    OPERATIONS,
    Apply,
    Item,
    Relation,
    Term,
    free_indices,
    instantiate,
    is_variable,
)
from svmopt.modelling.traced import without_unreached
from svmopt.modelling.tracing import arithmetic
from svmopt.modelling.tracing.arithmetic import Source, Value, call_source, constant, formula_of
from svmopt.modelling.tracing.branches import RUN, connected, negation, require_small
from svmopt.modelling.tracing.stand_ins import Hidden, Opaque, Untraceable, Wrapper, refuse

_MOST_VALUES = 32  # that a symbol is tried at, one by one, when Python needs its real value
_ONE = constant(1)

VARIABLE = Kind(frozenset({pyo.Var}))  # the kind of a Pyomo expression that holds variables
MUTABLE = Kind(frozenset({pyo.Param}))  # and of one that holds mutable params or multipliers, but no variable


def symbol_of(value: Any) -> Symbol:
    """The Symbol for a stand-in or a constant."""
    if type(value) is Symbol:
        return value
    if isinstance(value, Hidden):
        value._stop()
    return Symbol(*constant(value))


def require_numbers(*symbols: Symbol) -> None:
    """Raise Untraceable if any of the symbols may be text."""
    if any(str in symbol._kind.types for symbol in symbols):
        raise Untraceable("it computes with text", "look the result up in a dict that is made outside the rule")


def expression_kind(symbols: Sequence[Symbol]) -> Kind:
    """The kind of a Pyomo expression with these operands."""
    return VARIABLE if any(symbol._kind is VARIABLE for symbol in symbols) else MUTABLE


def apply(name: str, *arguments: Any, function: Callable[..., Any] | None = None) -> Symbol:
    """The stand-in for an operation of templates. `function` is what the rule called, if that is not the usual one."""
    symbols = [symbol_of(argument) for argument in arguments]
    if name == "+" and len(symbols) != 2:
        return functools.reduce(operator.add, symbols)
    require_numbers(*symbols)
    is_max_of_params = name == "max" and any(symbol._kind.is_param for symbol in symbols)  # a Pyomo expression
    if all(symbol._is_data for symbol in symbols) and not is_max_of_params:
        function = function or (operator.add if name == "+" else OPERATIONS[name])
        return Symbol(*arithmetic.operation(name, function, [symbol._data for symbol in symbols]))
    if name in ("%", "//"):
        refuse()
    written = Symbol(formula_of(name, terms_of(symbols)), expression_kind(symbols))
    return _as_pyomo_builds(name, symbols, written)


def _as_pyomo_builds(name: str, symbols: Sequence[Symbol], written: Symbol) -> Symbol:
    """Pyomo does some arithmetic itself, in the numbers' own types: `x * a * b` is (a * b) x, and `x - a` is x + (-a).

    The result is `written` unless that arithmetic differs from float64's.
    """
    first, last = symbols[0], symbols[-1]
    numbers, expressions = ([one for one in symbols if one._is_data is is_data] for is_data in (True, False))
    if name == "-" and not first._is_data and (last._is_data or last._coefficients):
        negated = apply("neg", last)
        if not (isinstance(negated._term, Apply) and negated._term.function == "neg"):
            return apply("+", first, negated)
    if name in ("+", "-") and numbers:  # adding a number that is 0 leaves a monomial, and so does taking one from 0
        kept = expressions[0] if name == "+" or last._is_data else apply("neg", last)
        written._coefficients = kept._coefficients if arithmetic.may_be_zero(numbers[0]._data) else ()
    elif name == "neg" or (name == "*" and numbers) or (name == "/" and last._is_data):
        if not expressions[0]._coefficients:
            return written
        factors = [arithmetic.as_number(number._data) for number in numbers]
        if first._is_data and not first._kind.is_param:  # NumPy converts its scalar on the left before Pyomo sees it
            factors = [arithmetic.operation("convert", arithmetic.python_number, factors)]
        return _scaled(name, expressions[0], factors, written)
    return written


def _product(left: Any, right: Any) -> Any:
    return left if right == 1 else left * right


def _quotient(left: Any, right: Any) -> Any:
    return left if right == 1 else left / right


_FOLDS = {"*": _product, "/": _quotient}  # as Pyomo scales a coefficient: a 1 does not even change the type


def _first_coefficient(factor: Value) -> Value:
    """The coefficient of a variable times a number. Pyomo drops a factor of 1, and with it that factor's type."""
    if factor.kind.types <= WIDE or not arithmetic.may_be_one(factor):
        return factor
    return Value(factor.term, either(factor.kind, _ONE.kind), call_source(_product, [_ONE, factor]))


def _scaled(name: str, monomial: Symbol, factors: Sequence[Value], written: Symbol) -> Symbol:
    """The product, quotient or negation of an expression that Pyomo may hold as a coefficient and a variable."""
    coefficients = []
    for coefficient in monomial._coefficients:
        operands = [coefficient, *factors]
        if name == "*" and coefficient is _ONE:
            coefficients.append(_first_coefficient(factors[0]))
            continue
        formula = formula_of(name, [operand.term for operand in operands])
        source = call_source(_FOLDS.get(name, operator.neg), operands)
        result = arithmetic.in_template(name, OPERATIONS[name], operands)
        if result is not None and arithmetic.is_unrounded(result.term, formula):
            coefficients.append(Value(formula, either(result.kind, *(operand.kind for operand in operands)), source))
        elif monomial._variable is None:
            reason = "Pyomo would multiply two coefficients in a type other than float64 in some of its rows"
            raise Untraceable(reason, "convert the data to float64")
        else:
            table = arithmetic.tabulated(formula, source)
            coefficients.append(table)
            written = Symbol(Apply("*", (table.term, monomial._variable)), VARIABLE)
    written._coefficients, written._variable = tuple(coefficients), monomial._variable
    return written


def _forward(name: str) -> Callable[..., Symbol]:
    return lambda *arguments: apply(name, *arguments)


def _reflected(name: str) -> Callable[[Symbol, Any], Symbol]:
    return lambda self, other: apply(name, other, self)


def _in_place(name: str) -> Callable[[Symbol, Any], Symbol]:
    return lambda self, other: apply(name, self._held(), other)


def _compared(sign: Any, left: Symbol, other: Any) -> Any:
    if other is None and left._is_data and sign in ("==", "!="):
        return sign != "=="
    right = symbol_of(other)
    if left._is_data and right._is_data:
        return Symbol(*arithmetic.comparison(sign, left._data, right._data))
    if sign not in ("<=", ">=", "=="):
        Comparison.__bool__(left)
    require_numbers(left, right)
    return Comparison(Relation(sign, (left._term, right._term)))


def _bitwise(function: Callable[[Any, Any], Any], word: str, *, reflected: bool = False) -> Callable[..., Symbol]:
    def combined(self: Symbol, other: Any) -> Symbol:
        sides = [side._data for side in (self, symbol_of(other))[:: -1 if reflected else 1]]
        if word not in ("and", "or") or not all(side.kind.types <= BOOLEANS for side in sides):
            return Symbol(*arithmetic.step(function, sides, Apply(f"bit{word}", (sides[0].term, sides[1].term))))
        types = result_types(function, *(side.kind.types for side in sides)) or BOOLEANS
        term = connected(word, map(arithmetic.condition_of, sides))
        return Symbol(term, Kind(types, 0, 1), call_source(function, sides))

    return combined


_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_BITWISE |= {operator.lshift: "left", operator.rshift: "right"}


class Symbol(Opaque):
    """The stand-in for a number, an index, a piece of text or an expression. Its arguments are those of a Value.

    If Pyomo may hold the expression as a number times a variable, `_coefficients` has each number that it may be.
    If that is certain, `_variable` is the variable.
    """

    _coefficients: tuple[Value, ...] = ()
    _variable: Term | None = None

    def __init__(self, term: Term, kind: Kind, source: Source | None = None) -> None:
        self._term, self._kind, self._source = term, kind, source
        if is_variable(term):
            self._coefficients, self._variable = (_ONE,), term

    __add__, __radd__ = _forward("+"), _reflected("+")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __mul__, __rmul__ = _forward("*"), _reflected("*")
    __truediv__, __rtruediv__ = _forward("/"), _reflected("/")
    __pow__, __rpow__ = _forward("**"), _reflected("**")
    __mod__, __rmod__ = _forward("%"), _reflected("%")
    __floordiv__, __rfloordiv__ = _forward("//"), _reflected("//")
    __iadd__, __imul__, __itruediv__, __ipow__ = map(_in_place, ("+", "*", "/", "**"))
    __neg__, __abs__ = _forward("neg"), _forward("abs")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        (lambda self, other, sign=sign: _compared(sign, self, other)) for sign in COMPARISONS
    )
    __and__, __or__, __xor__, __lshift__, __rshift__ = (_bitwise(*one) for one in _BITWISE.items())
    __rand__, __ror__, __rxor__, __rlshift__, __rrshift__ = (_bitwise(*one, reflected=True) for one in _BITWISE.items())

    def __pos__(self) -> Symbol:
        return apply("convert", self, function=operator.pos) if self._kind.types & BOOLEANS else self

    def __invert__(self) -> Symbol:
        if self._kind.types != {np.bool_}:
            refuse()
        return Symbol(negation(self._condition()), Kind(self._kind.types, 0, 1))

    def __bool__(self) -> bool:  # type: ignore[override]
        return RUN.get().decide(self._condition())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._real())

    def __index__(self) -> int:
        return operator.index(self._real())

    def __float__(self) -> float:
        return float(self._real())

    @property
    def value(self) -> Any:
        """What `m.C.value` and `pyo.value` give: a mutable param is read now, as a plain rule would read it."""
        if self._kind is VARIABLE or (self._kind is MUTABLE and free_indices(self._term)):
            raise Untraceable(
                "it takes the value of a variable or of an indexed mutable param",
                "leave out pyo.value, or make the param immutable",
            )
        if self._kind is MUTABLE:
            return pyo.value(expand(self._term, {}))
        return self if free_indices(self._term) else self._real()

    @property
    def _is_data(self) -> bool:
        """Whether the real value would be a plain number or text, which never changes."""
        return self._kind is not VARIABLE and self._kind is not MUTABLE

    @property
    def _data(self) -> Value:
        if not self._is_data:
            refuse()
        return Value(self._term, self._kind, self._source)

    def _held(self) -> Symbol:
        """In Pyomo, `t = m.e; t += 1` takes what the Expression holds now, so `t` does not follow a later edit."""
        if not isinstance(term := self._term, Item) or term.component.ctype is not pyo.Expression:
            return self
        held = instantiate(term.component.written, term.indices)
        return Symbol(held if RUN.get().for_new_rows else without_unreached(held), VARIABLE)

    def _condition(self) -> Term:
        if not self._is_data:
            Comparison.__bool__(self)
        return arithmetic.condition_of(self._data)

    def _real(self) -> Any:
        """The real value. If it depends on an index, each value that it takes gets a path of its own."""
        run, data, indices = RUN.get(), arithmetic.as_number(self._data), free_indices(self._term)
        if not indices:
            return arithmetic.real_values(data, (), np.asarray(True)).item()
        require_small(indices)
        where = run.taken(indices)
        where, found = np.broadcast_arrays(where, arithmetic.real_values(data, indices, where))
        values = list({(type(value), value): value for value in found[where]}.values())
        if not 0 < len(values) <= _MOST_VALUES:
            refuse()
        for value in values:
            condition: Term = Apply("==", (self._term, constant(value).term))
            if not data.kind.follows_from_term:
                condition = arithmetic.condition_of(arithmetic.step(functools.partial(_is, value), [data], condition))
            if run.decide(condition, certain=value is values[-1]):
                return value
        refuse()


def _is(value: Any, other: Any) -> bool:
    return type(value) is type(other) and bool(value == other)


class Comparison(Opaque):
    """The stand-in for the relation that a constraint's rule returns."""

    def __init__(self, relation: Relation) -> None:
        self._relation = relation

    def __bool__(self: Any) -> NoReturn:
        raise Untraceable(
            "it has a condition on a variable or a mutable param",
            "use maximum(...) for a variable, and pyo.value(...) for a param's present value",
        )


def key_symbols(key: Any) -> list[Symbol]:
    """The single values of a subscript, with nested tuples flattened as Pyomo flattens them."""
    if type(key) is tuple:
        return [symbol for part in key for symbol in key_symbols(part)]
    symbol = symbol_of(key)
    if not symbol._is_data:
        raise Untraceable("it indexes by a variable or a mutable param", "make that param immutable")
    return [Symbol(*arithmetic.as_key(symbol._data))]


def terms_of(symbols: Iterable[Symbol]) -> tuple[Term, ...]:
    """The symbols' terms."""
    return tuple([symbol._term for symbol in symbols])


def is_symbolic(key: Any) -> bool:
    """Whether a value, or any part of a tuple, depends on an index."""
    if type(key) is tuple:
        return any(map(is_symbolic, key))
    return type(key) is Symbol and bool(free_indices(key._term))


def real(value: Any) -> Any:
    """The real value behind a stand-in."""
    if type(value) is Symbol:
        return value._real()
    if isinstance(value, Wrapper):
        return value._value
    if type(value) in (tuple, list):
        return type(value)(map(real, value))
    if isinstance(value, Opaque) or callable(value):
        symbol_of(value)
    return value


def on_real_values(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The stand-in for a function that has no side effects: it is called with real values."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            refuse()
        copies = [value.copy() if isinstance(value, np.ndarray) else value for value in map(real, arguments)]
        return RUN.get().admit(function(*copies, **{key: real(value) for key, value in keywords.items()}), name)

    return call
