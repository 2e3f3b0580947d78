"""Arithmetic on data, with the result that Python gives.

An operation stays in the template where kinds.py shows that float64 gives the same result. A result such as a sum of
floats may differ in its last bits, which matters only to a step function: a comparison, %, //, int or a subscript.
There, and wherever float64 does not agree, Python computes the result at each index, and the template gets a table.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp

from svmopt._util.arrays import Array, frozen
from svmopt._util.inputs import LARGEST_EXACT_INTEGER
from svmopt.modelling.evaluation.interpreter import evaluate
from svmopt.modelling.kinds import (
    FLOAT32,
    SCALARS,
    WIDE,
    Kind,
    either,
    integers,
    kind_of_values,
    result_kind,
    result_types,
)
from svmopt.modelling.members import Members, as_array
from svmopt.modelling.params import ArrayParam, note_kept
from svmopt.modelling.terms import (
    COMPARISONS,
    Apply,
    Index,
    Item,
    Keyed,
    Lookup,
    Number,
    Sum,
    Template,
    TemplateError,
    Term,
    Where,
    free_indices,
    is_condition,
    key_terms,
    template_size,
    walk,
)
from svmopt.modelling.traced import Formula, with_formulas
from svmopt.modelling.tracing.branches import RUN, connected, is_small, require_small
from svmopt.modelling.tracing.stand_ins import PRECOMPUTE, Untraceable

# From indices, and a mask of the entries that are needed, to an array of Python objects with an axis for each index.
Source = Callable[[Sequence[Index], Array], Array]

_CANCELLED = 2.0**-30  # a difference below this share of its operands has lost over half of its digits
_MOST_CANCELLED_OPERANDS = 2_000_000  # that Python adds up for that reason, in about a second
_FORMULA_TOLERANCE = 1e-5  # relative; a long sum in float32 differs by about this much from one in float64


class Value(NamedTuple):
    """A term, the kind of its real value, and a way to compute that value unless it follows from the term."""

    term: Term
    kind: Kind
    source: Source | None = None


def constant(value: Any) -> Value:
    """The Value of a single number or text."""
    if not isinstance(value, SCALARS):
        raise Untraceable("it computes with something that is not a single number", "work entry by entry, in a sum")
    if value != value:
        raise Untraceable("it computes with NaN", PRECOMPUTE)
    number, kind = python_number(value), kind_of_values([value])
    assert kind is not None
    term = Number(int(number) if isinstance(number, bool) else number)
    return Value(term, kind, _always(value))


def constant_param(param: Any) -> Value:
    """The Value of an immutable scalar Param."""
    return Value(Item(param), constant(param.value).kind._replace(is_param=True), _always(param))


def as_number(value: Value) -> Value:
    """The value with a Param's number in place of the Param."""
    if not value.kind.is_param:
        return value
    return Value(value.term, value.kind._replace(is_param=False), call_source(pyo.value, [value]))


def _always(value: Any) -> Source:
    return lambda indices, where: _objects([value]).reshape((1,) * len(indices))


def python_number(value: Any) -> Any:
    """A NumPy scalar as Python's own, and anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def _objects(values: Any) -> Array:
    """A flat array of objects, in which NumPy scalars keep their types. `astype(object)` would convert them."""
    return np.fromiter(values, dtype=object, count=len(values))


def real_values(value: Value, indices: Sequence[Index], where: Array) -> Array:
    """The objects that Python computes, with an axis for each index. Those that `where` masks out are arbitrary."""
    free = free_indices(value.term)
    own = [index for index in indices if index in free]
    where = np.asarray(where.any(axis=tuple(axis for axis, index in enumerate(indices) if index not in free)))
    with np.errstate(all="ignore"):
        if value.kind.follows_from_term:
            (only,), found = value.kind.types, evaluate(value.term, own, where)
            found = found if only is str else found.astype(only)
            found = _objects(found.flat).reshape(found.shape) if issubclass(only, np.generic) else found.astype(object)
        else:
            assert value.source is not None
            found = value.source(own, where)
    lengths = iter(found.shape)
    return found.reshape([next(lengths) if index in free else 1 for index in indices])


def call_source(function: Callable[..., Any], operands: Sequence[Value]) -> Source:
    """The Source that calls a function on the operands' real values."""

    def source(indices: Sequence[Index], where: Array) -> Array:
        values = [real_values(operand, indices, where) for operand in operands]
        results = np.zeros(np.broadcast_shapes(where.shape, *(one.shape for one in values)), dtype=object)
        np.frompyfunc(function, len(values), 1)(*values, out=results, where=where)
        return results

    return source


def entry_source(array: Array, positions: Sequence[Term]) -> Source:
    """The Source that reads an array."""

    def source(indices: Sequence[Index], where: Array) -> Array:
        # An entry that is masked out may have any position. The new axis keeps a single entry in an array.
        places = [evaluate(position, indices, where).astype(int)[..., None] for position in positions]
        found = np.take(array, np.ravel_multi_index(places, array.shape, mode="clip"))
        return _objects(found.flat).reshape(found.shape[:-1])

    return source


def position_in_set(index: Index) -> Term:
    """The position of the index among its members."""
    count = len(index.members)
    if index.members == range(count):
        return index
    members = index.members if isinstance(index.members, Members) else Members(index.members)
    return Keyed("", members, np.arange(count), key_terms([index]))


def tabulated(formula: Term, source: Source, *, is_step: bool = False, operands: Sequence[Value] = ()) -> Value:
    """A table of what Python computes at each index that takes the present path. `formula` is how it was written."""
    run, indices = RUN.get(), free_indices(formula)
    shape = require_small(indices)
    where = run.taken(indices)
    with np.errstate(all="ignore"):
        results = np.broadcast_to(source(indices, where), shape)
    note_kept(with_formulas(formula))
    needed = np.broadcast_to(where, shape)
    found = results[needed].tolist()
    if has_params := any(hasattr(one, "is_constant") for one in set(map(type, found))):
        found = list(map(pyo.value, found))
    if not indices:
        return constant(found[0] if found else 0)
    if (kind := kind_of_values(found or [0])) is None:
        raise Untraceable("it computes something that is not a real number", PRECOMPUTE)
    numbers = as_array(found)
    table = np.zeros(shape, dtype=numbers.dtype)
    table[needed] = numbers
    holds = False
    if run.for_new_rows and any(isinstance(node, Item) and node.indices for node in walk(with_formulas(formula))):
        is_step = is_step or np.bool_ in kind.types
        has_wide_operands = all(one.kind.types <= WIDE and one.kind.fits_float64 for one in operands)
        holds = (has_wide_operands or not is_step) and _reproduces(formula, indices, needed, numbers, is_step)
        kind = kind._replace(is_exact=kind.is_exact and is_step)  # at new rows, it is the formula that is evaluated
    elif table.dtype != object:  # each path computes the table again, and only one array lets their terms merge
        table = run.tables.setdefault((shape, table.dtype, table.tobytes()), table)
    positions = tuple(map(position_in_set, indices))
    term = Lookup("computed", frozen(table), positions, Formula(Template(tuple(indices), formula), holds))
    return Value(term, kind._replace(is_param=has_params), entry_source(results, positions))


def _reproduces(formula: Term, indices: Sequence[Index], needed: Array, numbers: Array, exactly: bool) -> bool:
    """Whether the formula, evaluated in float64, gives these numbers on the training data."""
    try:
        values = evaluate(with_formulas(formula, for_new_rows=True), indices, needed)
    except TemplateError:  # such as a function that templates do not have
        return False
    values, numbers = np.broadcast_to(values, needed.shape)[needed].astype(float), numbers.astype(float)
    tolerance = 0 if exactly else _FORMULA_TOLERANCE * np.abs(numbers).max(initial=0)
    return bool((np.abs(values - numbers) <= tolerance).all())


def step(function: Callable[..., Any], operands: Sequence[Value], formula: Term) -> Value:
    """The table of a function whose result may jump when an operand changes in its last bit."""
    return tabulated(formula, call_source(function, operands), is_step=True, operands=operands)


def in_template(name: str, function: Callable[..., Any], operands: Sequence[Value]) -> Value | None:
    """An operation's result as a term that holds no new table, or None if float64 cannot give it."""
    kind = result_kind(name, function, *(operand.kind for operand in operands))
    if kind is None:
        return None
    term = formula_of(name, [operand.term for operand in operands])
    if kind.types == FLOAT32 and len(operands) == 2:
        term = formula_of(name, [_as_float32(operand) for operand in operands])
        factors = operands if name == "*" else operands[1:] if name == "/" else ()
        if not any(_is_sign(factor.term) for factor in factors):
            term = Apply("float32", (term,))
    elif name == "+" and np.bool_ in kind.types:
        term = connected("or", map(condition_of, operands))
    return Value(term, kind, call_source(function, operands))


def formula_of(name: str, terms: Sequence[Term]) -> Term:
    """The term for an operation. A chain of additions is one node, which keeps it shallow."""
    first, *others = terms
    if name == "+" and isinstance(first, Apply) and first.function == "+":
        return Apply("+", (*first.arguments, *others))
    return first if name == "convert" else Apply(name, tuple(terms))


def operation(name: str, function: Callable[..., Any], operands: Sequence[Value]) -> Value:
    """The result of a Python function, whose counterpart in templates is `name`. "convert" changes only the type."""
    result = in_template(name, function, operands)
    if result is not None:
        divides_by_zero = name in ("/", "%", "//") and _numpy_divides_by_zero(result, operands[1])
        if not divides_by_zero and not (name in ("+", "-") and _cancels_a_sum(result, operands)):
            return result
    formula = formula_of(name, [operand.term for operand in operands])
    return tabulated(formula, call_source(function, operands), is_step=name in ("%", "//"), operands=operands)


def _numpy_divides_by_zero(result: Value, divisor: Value) -> bool:
    """Python and templates refuse a division by zero, whereas NumPy's scalars give inf, NaN or 0."""
    if not any(issubclass(one, np.generic) for one in result.kind.types):
        return False
    if isinstance(divisor.term, Number):
        return bool(divisor.term.value == 0)
    return is_small(free_indices(divisor.term)) and not RUN.get().reached([divisor.term])[0].all()


def _cancels_a_sum(result: Value, operands: Sequence[Value]) -> bool:
    """Whether an addition or subtraction leaves little of a sum of floats but its rounding, as in sum(shares) - 1.

    Python's own rounding then decides the result, and whether it is 0.
    """
    if result.kind.is_exact or not any(isinstance(node, Sum) for node in walk(result.term)):
        return False
    if template_size(Template(tuple(free_indices(result.term)), result.term)) > _MOST_CANCELLED_OPERANDS:
        return False
    try:
        total, first = RUN.get().reached([result.term, operands[0].term])
    except TemplateError:  # the compiler names the fault, if some index does meet it
        return False
    return bool((np.abs(total) < _CANCELLED * np.abs(first)).any())


def _stored(term: Term) -> Array | None:
    """Every value that a term can have, if it is a number or only reads an array."""
    if isinstance(term, Number):
        return np.array([term.value], dtype=float)
    if isinstance(term, Lookup | Keyed):
        return term.array
    if isinstance(term, Item) and isinstance(term.component, ArrayParam) and not RUN.get().for_new_rows:
        values = term.component.source.values
        return (
            values.data
            if isinstance(values, sp.csr_array | sp.csr_matrix)
            else values
            if isinstance(values, np.ndarray)
            else None
        )
    return None


def may_be_zero(value: Value) -> bool:
    """False if the value is known never to be 0."""
    values = _stored(value.term)
    return values is None or isinstance(value.term, Item) or not values.all()


def may_be_one(value: Value) -> bool:
    """False if the value is known never to be 1."""
    values = _stored(value.term)
    return values is None or bool((values == 1).any())


def is_unrounded(term: Term, formula: Term) -> bool:
    """Whether `in_template` gave the formula itself, with no rounding to float32."""
    return isinstance(term, Apply) and isinstance(formula, Apply) and term.arguments == formula.arguments


def _is_sign(term: Term) -> bool:
    """Whether the term is always -1, 0 or 1, so that a product with it is not rounded."""
    if isinstance(term, Apply) and term.function in ("*", "neg"):
        return all(map(_is_sign, term.arguments))
    values = _stored(term)
    return is_condition(term) or (values is not None and bool((values == np.sign(values)).all()))


def _as_float32(value: Value) -> Term:
    """The term for an operand that NumPy converts to float32. It is rounded only if that can change it."""
    kind, limit = value.kind, 2 ** (np.finfo(np.float32).nmant + 1)
    if kind.types == FLOAT32 or (kind.is_integral and max(-kind.low, kind.high) <= limit):
        return value.term
    values = _stored(value.term)
    with np.errstate(over="ignore"):
        is_unchanged = values is not None and (values.astype(np.float32) == values).all()
    return value.term if is_unchanged else Apply("float32", (value.term,))


def comparison(sign: str, left: Value, right: Value) -> Value:
    """The outcome of a comparison. NumPy first converts both sides to the type that their sum would have."""
    formula, types = Apply(sign, (left.term, right.term)), (left.kind.types, right.kind.types)
    if str in types[0] | types[1]:
        return Value(formula, Kind(frozenset({bool}), 0, 1))
    joint = either(left.kind, right.kind)
    if joint.is_exact and (not joint.is_param or joint.types <= WIDE):
        common, outcomes = result_types(operator.add, *types), result_types(COMPARISONS[sign], *types)
        assert common and outcomes
        if common == FLOAT32:
            formula = Apply(sign, (_as_float32(left), _as_float32(right)))
        if common == FLOAT32 or not common & {np.float32, np.float16}:
            outcomes |= {bool} if joint.is_param else set()
            return Value(formula, Kind(outcomes, 0, 1), call_source(COMPARISONS[sign], (left, right)))
    return step(COMPARISONS[sign], (left, right), formula)


def condition_of(value: Value) -> Term:
    """The condition that a value is true."""
    if is_condition(value.term):
        return value.term
    if not value.kind.is_exact:
        value = step(bool, [value], Apply("!=", (value.term, Number(0))))
    return Apply("!=", (value.term, Number("" if str in value.kind.types else 0)))


def as_integer(function: Callable[[Any], int], value: Value, formula: Term) -> Value:
    """The result of int, math.floor or math.ceil, for which `formula` is exact."""
    if value.kind.is_integral:
        return operation("convert", function, [value])
    if value.kind.is_exact:
        values = RUN.get().reached([value.term])[0].astype(float)
        if (np.abs(values) < LARGEST_EXACT_INTEGER).all():
            return Value(formula, integers(math.floor(values.min(initial=0)), math.ceil(values.max(initial=0))))
    return step(function, [value], formula)


def as_key(value: Value) -> Value:
    """The value as a subscript, which must be right to the last bit. A term that only reads it always is."""
    if value.kind.is_exact or not isinstance(value.term, Apply | Sum | Where):
        return value
    return step(lambda key: key, [value], value.term)
