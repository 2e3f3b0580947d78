"""Terms as plain text. `Tex` changes the spelling and keeps the brackets and the index letters."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyomo.environ as pyo

from svmopt.compiler.columns import index_sets
from svmopt.display.expressions import OMITTED, shortened
from svmopt.modelling.dataset import column_names
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Apply, Index, Item, Lookup, Number, Relation, Sum, Term

Scope = Mapping[Index, str]

_LETTERS = {"I": "ikl", "J": "jpq", "L": "cd"}
_SPARE_LETTERS = "rstuvhgnefo"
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
    """Prints one model's terms. A letter, once given to a set, stands for that set throughout."""

    SIGNS: ClassVar[Mapping[str, str]] = {
        "<=": "<=", ">=": ">=", "==": "=", "...": "...", "in": "in", "*": "*", " ": " ",
        "{": "{", "}": "}", "inf": "inf", "1/2": "1/2", "all": "for all ", "for": "for ",
    }  # fmt: skip

    def __init__(self, model: Any) -> None:
        self.model = model
        self.sets: dict[Any, tuple[Index, list[str]]] = {}  # each set in use, and its letters
        self.params: dict[int, Any] = {}  # those in use
        self._taken = {component.local_name for component in model.component_objects()}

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
        """How a component's name is written."""
        return self.words(name)

    def _subscripted(self, symbol: str, indices: Sequence[str]) -> Piece:
        return Piece(f"{symbol}[{','.join(indices)}]" if indices else symbol)

    def _bracketed(self, text: str) -> str:
        return f"({text})"

    def _digits(self, value: float) -> Piece:
        return Piece(f"{value:.6g}")

    def _summed(self, indices: Sequence[Index], scope: Scope) -> str:
        letters = ",".join(scope[index] for index in indices)
        return f"sum_{letters}" if len(letters) == 1 else f"sum_{{{letters}}}"

    def _fraction(self, top: Piece, bottom: Piece) -> Piece:
        return Piece(f"{self._at_least(top, Level.PRODUCT)} / {self._at_least(bottom, Level.POWER)}", Level.OPEN)

    def _power(self, base: Piece, exponent: Piece) -> Piece:
        return Piece(f"{self._at_least(base, Level.ATOM)}^{self._at_least(exponent, Level.ATOM)}", Level.POWER)

    def _call(self, function: str, arguments: Sequence[str]) -> Piece:
        return Piece(self.words(function) + self._bracketed(", ".join(arguments)))

    def ranging(self, indices: Sequence[Index], scope: Scope) -> str:
        """The indices after "for all". The legend says which set each runs over."""
        return ", ".join(scope[index] for index in indices)

    def listed(self, members: Sequence[str], count: int) -> str:
        """A set of `count` members that starts with these."""
        shown = [*members, self.SIGNS["..."]] if count > len(members) else members
        return self.SIGNS["{"] + ", ".join(shown) + self.SIGNS["}"]

    def set_name(self, index: Index) -> str:
        """The name of the set that the index runs over, or its members if it has no name."""
        over, members = index.over, index.members
        if over is not None and any(over is named for named in self.model.component_objects((pyo.Set, pyo.RangeSet))):
            return self.symbol(over.name)
        if len(members) > _FEW and isinstance(members, range):
            ends = [str(members[0]), str(members[1]), self.SIGNS["..."], str(members[-1])]
            return self.listed(ends, 0)
        return self.listed([self.member(one) for one in itertools.islice(members, _FEW)], len(members))

    def bind(self, indices: Sequence[Index], scope: Scope) -> Scope:
        """`scope`, with a letter for each index that no enclosing index has."""
        bound = dict(scope)
        for index in indices:
            key = index.members if index.over is None else id(index.over)
            letters = self.sets.setdefault(key, (index, []))[1]
            if all(letter in bound.values() for letter in letters):
                letters.append(next(letter for letter in self._letters(index) if letter not in self._taken))
                self._taken.add(letters[-1])
            bound[index] = next(letter for letter in letters if letter not in bound.values())
        return bound

    def _letters(self, index: Index) -> Iterator[str]:
        yield from _LETTERS.get(getattr(index.over, "local_name", ""), "") + _SPARE_LETTERS
        yield from ("r" + "'" * count for count in itertools.count(1))

    def chunks(self, node: Term | Relation, scope: Scope) -> list[str]:
        """The text of `node`, cut where a line may break."""
        if not isinstance(node, Relation):
            return self._signed(self._terms(node, scope))
        found = self.chunks(node.sides[0], scope)
        for side in node.sides[1:]:
            first, *rest = self.chunks(side, scope)
            found += [f"{self.SIGNS[node.sense]} {first}", *rest]
        return found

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
            case Apply("*", _):
                return [self._product(node, scope)]
        return [self._operand(node, scope)]

    def _factors(self, node: Term) -> list[Term]:
        if isinstance(node, Apply) and node.function == "*":
            return [factor for argument in node.arguments for factor in self._factors(argument)]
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

    def _entry(self, name: str, indices: Sequence[Term], sets: Sequence[Any], scope: Scope) -> Piece:
        sets = sets if len(sets) == len(indices) else [None] * len(indices)
        keys = [
            self.member(index.value, over) if isinstance(index, Number) else self.text(index, scope)
            for index, over in zip(indices, sets, strict=True)
        ]
        return self._subscripted(self.symbol(name), keys)

    def _operand(self, node: Term, scope: Scope) -> Piece:
        """Any term other than an addition, a subtraction or a product."""
        match node:
            case Number(value):
                return self._number(value)
            case Index():
                return Piece(scope[node])
            case Item(component, indices):
                if component.is_parameter_type() or isinstance(component, ArrayParam):
                    self.params[id(component)] = component
                return self._entry(component.name, indices, index_sets(component), scope)
            case Lookup(name, _, indices):
                # An array from outside the model must not pass for the component of the same name.
                return self._entry(name if self.model.component(name) is None else f"{name}_data", indices, (), scope)
            case Sum():
                loops, body = [node.index], node.body
                while isinstance(body, Sum):
                    loops, body = [*loops, body.index], body.body
                inner = self.bind(loops, scope)
                term = self._single(body, inner)
                return Piece(f"{self._summed(loops, inner)} {term.text}", Level.OPEN, term.negative)
            case Apply("/", (top, bottom)):
                return self._fraction(self._piece(top, scope), self._piece(bottom, scope))
            case Apply("**", (base, exponent)):
                return self._power(self._piece(base, scope), self._piece(exponent, scope))
            case Apply(function, (Number(count),)) if function == OMITTED:
                return Piece(self.words(f"({count:,} more terms)"))
            case Apply(function, ()) if function == OMITTED:
                return Piece(self.SIGNS["..."])
        return self._call(node.function, [self.text(argument, scope) for argument in shortened(node.arguments)])
