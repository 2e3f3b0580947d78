"""Terms as plain text. `Tex` changes the spelling and keeps the brackets and the index letters."""

import itertools
import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.set import SetOperator

from svmopt.compiler.columns import index_sets
from svmopt.display.letters import Letters, Scope, is_subset
from svmopt.display.symbols import Symbols, symbols_for
from svmopt.modelling.dataset import column_names
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import (
    COMPARISONS,
    Apply,
    Index,
    Item,
    Keyed,
    Lookup,
    Member,
    Multiplier,
    Number,
    Part,
    Relation,
    Sum,
    Term,
    Where,
    filtered,
    is_condition,
    is_zero,
)
from svmopt.symbolic.expressions import OMITTED, shortened
from svmopt.symbolic.writing import all_of, conjuncts, negation

_FEW = 4  # a set this small is listed in full, and a number this small is never taken for len(m.I)


class Level(IntEnum):
    """Precedence. A piece is put in brackets where a higher level is needed."""

    TERMS = 0  # such as a + b
    OPEN = 1  # such as sum_i x[i] or a / b: a factor written after it would be read as part of it
    PRODUCT = 2
    POWER = 3
    ATOM = 4


class Piece(NamedTuple):
    """Printed maths and its precedence. A leading minus is kept in `negative`, apart from the text."""

    text: str
    level: Level = Level.ATOM
    negative: bool = False


class Notation:
    """Prints one model's terms, and records what it printed, for the legend."""

    SIGNS: ClassVar[Mapping[str, str]] = {
        "<=": "<=", ">=": ">=", "==": "=", "...": "...", "in": "in", "*": "*", " ": " ",
        "{": "{", "}": "}", "inf": "inf", "1/2": "1/2", "all": "for all ", "for": "for ",
        "<": "<", ">": ">", "!=": "!=", "not in": "not in", "%": "mod", "//": "div", ":=": ":=", "-": "-", "|": "|",
        "&": "&", "^": "^", "x": "*",
    }  # fmt: skip

    def __init__(self, model: Any, symbols: Symbols | None = None) -> None:
        self.model = model
        self.symbols = symbols_for(model, symbols)
        self.components: dict[int, Any] = {}  # the params, variables and Expressions in use
        self.tables: dict[str, str] = {}  # the Python data in use: its symbol, and what it is
        self.has_indicator = self.uses_multipliers = False
        self.names_multipliers = True  # whether the symbol under a constraint's name is that of its multiplier
        names = (component.local_name for component in model.component_objects())
        self.letters = Letters([*names, *self.symbols.values()])

    def words(self, text: str) -> str:
        """Prose, or a name that a user chose."""
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

    def member(self, value: Any, over: Any = None) -> str:
        """A member of a set. A feature goes by its name."""
        names = column_names(self.model)
        if names and over is not None and over is self.model.component("J") and value in over:
            value = names[int(value)]
        return self._quoted(value) if isinstance(value, str) else self.words(str(value))

    def _quoted(self, text: str) -> str:
        return repr(text)

    def symbol(self, name: str) -> str:
        """How a component is written: by the symbol chosen for it, or else by its name."""
        return self._spelled(self.symbols.get(name, name))

    def entry_of(self, name: str, keys: Sequence[str]) -> str:
        """A component at indices that are already spelled."""
        return self._subscripted(self.symbol(name), keys).text

    def _spelled(self, name: str) -> str:
        return self.words(name)

    def _subscripted(self, symbol: str, indices: Sequence[str]) -> Piece:
        return Piece(f"{symbol}[{','.join(indices)}]" if indices else symbol)

    def _bracketed(self, text: str) -> str:
        return f"({text})"

    def _digits(self, value: float) -> Piece:
        return Piece(f"{value:.6g}")

    def _summed(self, ranges: Sequence[tuple[str, str | None]], condition: str) -> str:
        """The sign of a sum. Each range is an index's letters, and its set if they do not imply it."""
        plain = all(name is None for _, name in ranges)
        below = ("," if plain else ", ").join(f"{own} in {name}" if name else own for own, name in ranges)
        below += f": {condition}" if condition else ""
        return f"sum_{below}" if len(below) == 1 else f"sum_{{{below}}}"

    def _choice(self, condition: str, then: str, otherwise: str) -> Piece:
        return Piece(f"({then} if {condition}, else {otherwise})")

    def _fraction(self, top: Piece, bottom: Piece) -> Piece:
        return Piece(f"{self._at_least(top, Level.PRODUCT)} / {self._at_least(bottom, Level.POWER)}", Level.OPEN)

    def _power(self, base: Piece, exponent: Piece) -> Piece:
        return Piece(f"{self._at_least(base, Level.ATOM)}^{self._at_least(exponent, Level.ATOM)}", Level.POWER)

    def _call(self, function: str, arguments: Sequence[str]) -> Piece:
        return Piece(self.words(function) + self._bracketed(", ".join(arguments)))

    def _range(self, index: Index, scope: Scope) -> tuple[str, str | None]:
        """The index's letters, and its set unless the legend says which set those letters run over."""
        return self.letters_of(index, scope), self.set_name(index) if is_subset(index) else None

    def letters_of(self, index: Index, scope: Scope) -> str:
        """Such as "i", or "(i, k)" for an index over pairs."""
        letters = ", ".join(scope[index])
        return letters if len(scope[index]) == 1 else f"({letters})"

    def ranging(self, indices: Sequence[Index], scope: Scope) -> str:
        """The indices after "for all"."""
        ranges = (self._range(index, scope) for index in indices)
        return ", ".join(f"{letters} in {name}" if name else letters for letters, name in ranges)

    def for_all(self, indices: Sequence[Index], scope: Scope, condition: Term | None = None) -> str:
        """Such as "for all i with y[i] = 1". It is empty for a statement with no indices and no condition."""
        if isinstance(condition, Member) and len(indices) == 1 and condition.indices == (*indices,):
            return self.SIGNS["all"] + self.condition(condition, scope)
        text = self.SIGNS["all"] + self.ranging(indices, scope) if indices else ""
        if condition is None:
            return text
        return text + self.words(" with " if indices else "if ") + self.condition(condition, scope)

    def listed(self, members: Sequence[str], count: int) -> str:
        """A set of `count` members that starts with these."""
        shown = [*members, self.SIGNS["..."]] if count > len(members) else members
        return self.SIGNS["{"] + ", ".join(shown) + self.SIGNS["}"]

    def set_name(self, index: Index) -> str:
        """The name of the set that the index runs over, or its members if it has no name."""
        over, members = index.over, index.members
        if over is not None and any(over is named for named in self.model.component_objects((pyo.Set, pyo.RangeSet))):
            return self.symbol(over.name)
        if isinstance(over, SetOperator):
            return self.set_formula(over)
        if len(members) > _FEW and isinstance(members, range):
            ends = [str(members[0]), str(members[1]), self.SIGNS["..."], str(members[-1])]
            return self.listed(ends, 0)
        return self.listed([self.member(one) for one in itertools.islice(members, _FEW)], len(members))

    def set_formula(self, over: Any) -> str:
        """A union, difference or other operation on sets, such as "I - P"."""
        sign = self.SIGNS[over._operator.strip().replace("*", "x")]
        names = [self.set_name(Index(one, tuple(one) if one.isfinite() else ())) for one in over._sets]
        nested = [isinstance(one, SetOperator) and one.parent_block().component(one.name) is None for one in over._sets]
        return f" {sign} ".join(f"({name})" if inner else name for name, inner in zip(names, nested, strict=True))

    def bind(self, indices: Sequence[Index], scope: Scope) -> Scope:
        """`scope`, with letters for these indices too."""
        return self.letters.bind(indices, scope)

    def condition(self, node: Term, scope: Scope) -> str:
        """A condition, such as "y[i] = 1 and i not in P"."""
        match node:
            case Apply("and" | "or" as word, parts):
                nested = [isinstance(part, Apply) and part.function in {"and", "or"} - {word} for part in parts]
                texts = [self.condition(part, scope) for part in parts]
                return self.words(f" {word} ").join(f"({t})" if n else t for t, n in zip(texts, nested, strict=True))
            case Apply("not", (Member() as member,)):
                return self._membership(member, "not in", scope)
            case Apply("not", (inner,)):
                return self.condition(negation(inner), scope)
            case Apply(sign, (left, right)) if sign in COMPARISONS:
                return f"{self.text(left, scope)} {self.SIGNS[sign]} {self.text(right, scope)}"
            case Member():
                return self._membership(node, "in", scope)
        return f"{self.text(node, scope)} {self.SIGNS['!=']} 0"

    def _membership(self, node: Member, sign: str, scope: Scope) -> str:
        keys = [self.text(key, scope) for key in node.indices[node.leading :]]
        key = keys[0] if len(keys) == 1 else f"({', '.join(keys)})"
        return f"{key} {self.SIGNS[sign]} {self._set_of(node, scope)}"

    def _set_of(self, node: Member, scope: Scope) -> str:
        component = self.model.find_component(node.name) if node.name.isidentifier() else None
        if getattr(component, "ctype", None) in (pyo.Set, pyo.RangeSet):
            self.components[id(component)] = component
            return self._entry(self.symbol(node.name), node.indices[: node.leading], (), scope).text
        if node.leading or (node.name.isidentifier() and len(node.members) > _FEW):
            return self._table(
                node.name, f"a set of {len(node.members):,} members", node.indices[: node.leading], scope
            ).text
        return self.set_name(Index(None, node.members))

    def chunks(self, node: Any, scope: Scope) -> list[str]:
        """The text of a term or a relation, cut where a line may break."""
        if not isinstance(node, Relation):
            return self._signed(self._terms(node, scope))
        found = self.chunks(node.sides[0], scope)
        for side in node.sides[1:]:
            first, *rest = self.chunks(side, scope)
            found += [f"{self.SIGNS[node.sense]} {first}", *rest]
        return found

    def defining(self, name: Term, body: Any, scope: Scope) -> list[str]:
        """The chunks of `name := body`."""
        first, *rest = self.chunks(body, scope)
        return [f"{self.text(name, scope)} {self.SIGNS[':=']} {first}", *rest]

    def text(self, node: Term | Relation, scope: Scope) -> str:
        """The text of `node`. `scope` gives the letter of each index that is bound around it."""
        return " ".join(self.chunks(node, scope))

    @staticmethod
    def _signed(terms: list[Piece]) -> list[str]:
        first, *rest = terms
        return [
            f"-{first.text}" if first.negative else first.text,
            *(f"{'-' if t.negative else '+'} {t.text}" for t in rest),
        ]

    def _joined(self, terms: list[Piece]) -> Piece:
        if len(terms) == 1 and not terms[0].negative:
            return terms[0]
        return Piece(" ".join(self._signed(terms)), Level.TERMS)

    def _piece(self, node: Term, scope: Scope) -> Piece:
        return self._joined(self._terms(node, scope))

    def _at_least(self, piece: Piece, level: Level) -> str:
        """The piece's text, in brackets if its precedence is below `level`."""
        return piece.text if piece.level >= level else self._bracketed(piece.text)

    def _single(self, node: Term, scope: Scope) -> Piece:
        """`node` as one signed term."""
        terms = self._terms(node, scope)
        return terms[0] if len(terms) == 1 else Piece(self._bracketed(self._joined(terms).text))

    def _terms(self, node: Term, scope: Scope) -> list[Piece]:
        """`node` as a list of signed terms to be added."""
        match node:
            case Apply("+", arguments):
                return [term for argument in shortened(arguments) for term in self._terms(argument, scope)]
            case Apply("-" | "neg", (*left, right)):
                last = self._single(right, scope)
                before = self._terms(left[0], scope) if left else []
                return [*before, last._replace(negative=not last.negative)]
            case Apply("*", _) | Where(_, _, Number(0)):
                return [self._product(node, scope)]
        return [self._operand(node, scope)]

    def _factors(self, node: Term) -> list[Term]:
        if isinstance(node, Apply) and node.function == "*":
            return [factor for argument in node.arguments for factor in self._factors(argument)]
        if isinstance(node, Where) and is_zero(node.otherwise):
            condition = node.condition
            return [
                condition if is_condition(condition) else Apply("!=", (condition, Number(0))),
                *self._factors(node.then),
            ]
        return [] if self._is_unit_weight(node) else [node]

    @staticmethod
    def _is_unit_weight(node: Term) -> bool:
        """Whether this is the param `weight` and holds only ones, so that the maths can leave it out."""
        if not (isinstance(node, Item) and isinstance(node.component, ArrayParam)):
            return False
        param = node.component
        return bool(param.local_name == "weight" and param.dim() == 1 and np.all(param.source.values == 1))

    def _product(self, node: Term, scope: Scope) -> Piece:
        factors = [self._single(factor, scope) for factor in self._factors(node)]
        negative = sum(factor.negative for factor in factors) % 2 == 1
        first, *rest = [factor for factor in factors if factor.text != "1"] or [Piece("1")]
        if not rest:
            return first._replace(negative=negative)
        text = first.text if first.text == self.SIGNS["1/2"] else self._at_least(first, Level.PRODUCT)
        for factor in rest:
            last = factor is rest[-1]
            part = factor.text if last else self._at_least(factor, Level.PRODUCT)
            is_number = part[0].isdigit() or part.startswith(self.SIGNS["1/2"])
            text += f" {self.SIGNS['*']} {part}" if is_number else self.SIGNS[" "] + part
        return Piece(text, min(rest[-1].level, Level.PRODUCT), negative)

    def _number(self, value: Any) -> Piece:
        if not isinstance(value, Real):
            return Piece(self.member(value))
        if math.isnan(value):
            return Piece(self.words("undefined"))
        size, rows = abs(float(value)), self.model.component("I")
        if isinstance(value, Integral) and size > _FEW and rows is not None and size == len(rows):
            piece = Piece("|I|")  # a rule's len(m.I) is a plain number by the time it is traced
        elif size == 0.5:
            piece = Piece(self.SIGNS["1/2"], Level.OPEN)
        elif math.isinf(size):
            piece = Piece(self.SIGNS["inf"])
        else:
            piece = Piece(str(int(size))) if size.is_integer() and size < 1e9 else self._digits(size)
        return piece._replace(negative=value < 0)

    def value(self, value: Any) -> str:
        """A param's value."""
        if not isinstance(value, Real) or math.isinf(value):
            return self.text(Number(value), {})
        return ("-" if value < 0 else "") + self._digits(abs(float(value))).text

    def _entry(self, symbol: str, indices: Sequence[Term], sets: Sequence[Any], scope: Scope) -> Piece:
        sets = sets if len(sets) == len(indices) else [None] * len(indices)
        keys = [
            self.member(index.value, over) if isinstance(index, Number) else self.text(index, scope)
            for index, over in zip(indices, sets, strict=True)
        ]
        return self._subscripted(symbol, keys)

    def _table(self, name: str, what: str, indices: Sequence[Term], scope: Scope) -> Piece:
        """An entry of data from outside the model, which must not pass for the component of the same name."""
        symbol = self._spelled(name if self.model.component(name) is None else f"{name}_data")
        self.tables[symbol] = what
        return self._entry(symbol, indices, (), scope)

    def _sum(self, node: Sum, scope: Scope) -> Piece:
        """Sums directly inside each other share a sign, and their filters go under it."""
        ranges: list[tuple[str, str | None]] = []
        conditions: list[Term] = []
        body: Term = node
        while isinstance(body, Sum):
            index, (condition, body) = body.index, filtered(body)
            scope, own = self.bind([index], scope), conjuncts(condition)
            # A filter "j in S[g]" reads best as the range of j.
            if own and isinstance(first := own[0], Member) and first.indices[first.leading :] == (index,):
                ranges.append((self.letters_of(index, scope), self._set_of(first, scope)))
                own = own[1:]
            else:
                ranges.append(self._range(index, scope))
            conditions += own
        condition = all_of(conditions)
        sign = self._summed(ranges, "" if condition is None else self.condition(condition, scope))
        term = self._single(body, scope)
        return Piece(f"{sign} {term.text}", Level.OPEN, term.negative)

    def _operand(self, node: Term, scope: Scope) -> Piece:
        """Any term other than an addition, a subtraction or a product."""
        if is_condition(node):
            self.has_indicator = True
            return Piece(f"[{self.condition(node, scope)}]")
        match node:
            case Number(value):
                return self._number(value)
            case Index():
                return Piece(self.letters_of(node, scope))
            case Part(index, place):
                return Piece(scope[index][place])
            case Item() if self._is_unit_weight(node):
                return Piece("1")
            case Sum(index, body) if self._is_unit_weight(body) or (isinstance(body, Number) and body.value == 1):
                self.bind([index], scope)
                return Piece(f"|{self.set_name(index)}|")
            case Apply("/", (top, bottom)) if self._is_unit_weight(bottom):
                return self._single(top, scope)
            case Item(component, indices):
                self.components[id(component)] = component
                return self._entry(self.symbol(component.name), indices, index_sets(component), scope)
            case Multiplier(constraint, indices) if self.names_multipliers and constraint.name in self.symbols:
                self.components[id(constraint)] = constraint
                return self._entry(self.symbol(constraint.name), indices, index_sets(constraint), scope)
            case Multiplier(constraint, indices):
                self.uses_multipliers = True
                row = self._entry(self.words(constraint.name), indices, index_sets(constraint), scope)
                return self._call("multiplier", [row.text])
            case Keyed("", _, _, (label,)):
                return self._piece(label, scope)
            case Keyed(name, _, _, indices) if name in ("next", "prev", "nextw", "prevw", "ord"):
                return self._call(name, [self.text(index, scope) for index in indices])
            case Lookup(name, array, indices) | Keyed(name, _, array, indices):
                return self._table(name, table_of(array.shape), indices, scope)
            case Where(condition, then, otherwise):
                return self._choice(
                    self.condition(condition, scope), self.text(then, scope), self.text(otherwise, scope)
                )
            case Sum():
                return self._sum(node, scope)
            case Apply("/", (top, bottom)):
                return self._fraction(self._piece(top, scope), self._piece(bottom, scope))
            case Apply("**", (base, exponent)):
                return self._power(self._piece(base, scope), self._piece(exponent, scope))
            case Apply("%" | "//" as sign, parts):
                texts = [self._at_least(self._piece(part, scope), Level.POWER) for part in parts]
                return Piece(self._bracketed(f" {self.SIGNS[sign]} ".join(texts)))
            case Apply(function, (Number(count),)) if function == OMITTED:
                return Piece(self.words(f"({count:,} more terms)"))
            case Apply(function, ()) if function == OMITTED:
                return Piece(self.SIGNS["..."])
        assert isinstance(node, Apply)
        return self._call(node.function, [self.text(argument, scope) for argument in shortened(node.arguments)])


def table_of(shape: Sequence[int]) -> str:
    """How the legend describes data of this shape."""
    return f"a table of {' by '.join(f'{size:,}' for size in shape)} values"
