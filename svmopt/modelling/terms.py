"""A rule as a tree with symbolic indices. Sums and "for all i" stay unexpanded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyomo.environ as pyo

from svmopt._util.arrays import Array
from svmopt.modelling.hinge import maximum


@dataclass(frozen=True, eq=False)
class Number:
    """A constant: a number, or a member of a set."""

    value: Any


@dataclass(frozen=True, eq=False)
class Index:
    """Stands for every member of a set. `over` is the Pyomo set, or None for a Python range."""

    over: Any
    members: Sequence[Any]


@dataclass(frozen=True, eq=False)
class Item:
    """An entry of a Pyomo Var or Param. A scalar component has no indices."""

    component: Any
    indices: tuple[Term, ...] = ()


@dataclass(frozen=True, eq=False)
class Lookup:
    """An entry of a NumPy array that the rule read under `name`."""

    name: str
    array: Array
    indices: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Apply:
    """A function of OPERATIONS applied to terms. "+" and "max" take any number."""

    function: str
    arguments: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of `body` over every member of `index`."""

    index: Index
    body: Term


Term = Number | Index | Item | Lookup | Apply | Sum


@dataclass(frozen=True, eq=False)
class Relation:
    """`sides[0] sense sides[1]`, or with three sides, lower <= body <= upper."""

    sense: Literal["<=", ">=", "=="]
    sides: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Template:
    """A traced rule: `body` for all values of `indices`."""

    indices: tuple[Index, ...]
    body: Term | Relation


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms),
    "-": operator.sub,
    "neg": operator.neg,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "max": maximum,
    "abs": abs,
    "sqrt": pyo.sqrt,
    "exp": pyo.exp,
    "log": pyo.log,
}
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}
_CHILDREN = {Item: "indices", Lookup: "indices", Apply: "arguments", Relation: "sides"}


def children(node: Term | Relation) -> tuple[Term, ...]:
    """The terms directly below `node`."""
    if isinstance(node, Sum):
        return (node.body,)
    field = _CHILDREN.get(type(node))
    return () if field is None else getattr(node, field)


def with_children(node: Any, change: Callable[[Term], Term]) -> Any:
    """A copy of `node` with `change` applied to each child."""
    if isinstance(node, Sum):
        return Sum(node.index, change(node.body))
    field = _CHILDREN.get(type(node))
    return node if field is None else replace(node, **{field: tuple(map(change, children(node)))})


def walk(node: Term | Relation) -> Iterator[Term | Relation]:
    """`node` and every term below it."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(children(node))


def is_variable(node: Term | Relation) -> bool:
    """Whether `node` is an entry of a Pyomo Var."""
    return isinstance(node, Item) and node.component.ctype is pyo.Var


def has_variables(node: Term | Relation) -> bool:
    """Whether a variable occurs anywhere in `node`."""
    return any(map(is_variable, walk(node)))


def free_indices(node: Term | Relation) -> list[Index]:
    """The indices that `node` depends on and does not sum over."""
    if isinstance(node, Index):
        return [node]
    found = dict.fromkeys(index for child in children(node) for index in free_indices(child))
    return [index for index in found if not (isinstance(node, Sum) and index is node.index)]


def expanded_size(node: Term | Relation) -> int:
    """How many operands the scalar expression has."""
    inner = sum(map(expanded_size, children(node))) or 1
    return inner * len(node.index.members) if isinstance(node, Sum) else inner


def template_size(template: Template) -> int:
    """How many operands the scalar expressions of all the template's rows have."""
    return math.prod(len(index.members) for index in template.indices) * expanded_size(template.body)


def expand(node: Term | Relation, at: Mapping[Index, Any]) -> Any:
    """The ordinary Pyomo expression for `node`, with the free indices at the given members."""
    match node:
        case Index():
            return at[node]
        case Item(component, indices):
            if not indices:
                return component
            key = tuple([expand(index, at) for index in indices])
            return component[key if len(key) > 1 else key[0]]
        case Apply(function, arguments):
            return OPERATIONS[function](*[expand(argument, at) for argument in arguments])
        case Number(value):
            return value
        case Sum(index, body):
            return sum(expand(body, {**at, index: member}) for member in index.members)
        case Lookup(_, array, indices):
            return array[tuple(expand(index, at) for index in indices)].item()
        case Relation(sense, sides):
            expanded = [expand(side, at) for side in sides]
            return tuple(expanded) if len(sides) == 3 else _RELATIONS[sense](*expanded)
