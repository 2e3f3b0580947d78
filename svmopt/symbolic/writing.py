"""Write arrays back as the terms of a readable model. None stands for a term that is zero."""

import functools
from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.common.modeling import unique_component_name

from svmopt._util.arrays import Array, Table, dense, equal_tables, largest, scale_rows
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import Dataset
from svmopt.modelling.lazy import Model
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Apply, Index, Item, Member, Number, Sum, Term

_OPPOSITES = {"<": ">=", "<=": ">", "==": "!=", "and": "or"}
_OPPOSITES |= {opposite: function for function, opposite in _OPPOSITES.items()}


def _is_negation(term: Term) -> TypeGuard[Apply]:
    return isinstance(term, Apply) and term.function == "neg"


def _negated(term: Term) -> Term:
    return term.arguments[0] if _is_negation(term) else Apply("neg", (term,))


def product(*factors: Term | None) -> Term | None:
    """The product of the factors, with factors of 1 dropped and the signs brought to the front."""
    kept, negative = [], False
    for factor in factors:
        if factor is None:
            return None
        if isinstance(factor, Number) and factor.value < 0:
            factor, negative = Number(-factor.value), not negative
        elif _is_negation(factor):
            factor, negative = _negated(factor), not negative
        if not (isinstance(factor, Number) and factor.value == 1):
            kept.append(factor)
    result = functools.reduce(lambda left, right: Apply("*", (left, right)), kept) if kept else Number(1)
    return _negated(result) if negative else result


def total(terms: Iterable[Term | None]) -> Term | None:
    """The sum of the terms, written a - b rather than a + -b."""
    result: Term | None = None
    for term in terms:
        if result is None:
            result = term
        elif term is not None:
            result = Apply("-", (result, _negated(term))) if _is_negation(term) else Apply("+", (result, term))
    return result


def difference(left: Term | None, right: Term | None) -> Term | None:
    """left - right."""
    return total([left, None if right is None else _negated(right)])


def conjuncts(condition: Term | None) -> list[Term]:
    """The conditions that an "and" joins. None, which always holds, has none."""
    if isinstance(condition, Apply) and condition.function == "and":
        return [part for argument in condition.arguments for part in conjuncts(argument)]
    return [] if condition is None else [condition]


def all_of(conditions: Iterable[Term | None]) -> Term | None:
    """The condition that all of these hold, or None if there are none."""
    parts = tuple(part for condition in conditions for part in conjuncts(condition))
    return Apply("and", parts) if len(parts) > 1 else parts[0] if parts else None


def negation(condition: Term) -> Term:
    """The opposite condition, with "not" left only in front of a membership."""
    match condition:
        case Apply("not", (inner,)):
            return inner
        case Apply(function, arguments) if function in _OPPOSITES:
            joins = function in ("and", "or")
            return Apply(_OPPOSITES[function], tuple(map(negation, arguments)) if joins else arguments)
        case Member():
            return Apply("not", (condition,))
    return Apply("==", (condition, Number(0)))


class ModelWriter:
    """Holds a new model, and reuses the names I, J, x, y and weight wherever the numbers are the data's."""

    def __init__(self, dataset: Dataset | None) -> None:
        self.m = Model()
        self.dataset = dataset
        self._params: dict[str, Any] = {}

    def index_set(self, name: str, size: int, per_sample: bool) -> Any:
        """A RangeSet of this size: I or J where it matches the data, and otherwise a new one named after `name`."""
        if self.dataset is not None and size == self.dataset.X.shape[0 if per_sample else 1]:
            name = "I" if per_sample else "J"
        else:
            name = unique_component_name(self.m, f"{name}_index")
        if self.m.component(name) is None:
            self.m.add_component(name, pyo.RangeSet(0, size - 1))
        return self.m.component(name)

    @staticmethod
    def index(over: Any) -> Index | None:
        """A new symbolic index over a RangeSet, or None for a scalar component's lack of one."""
        return None if over is None else Index(over, range(len(over)))

    @staticmethod
    def summed(index: Index | None, body: Term | None) -> Term | None:
        """The sum of `body` over `index`, with a minus sign brought to the front."""
        if index is None or body is None:
            return body
        return _negated(Sum(index, _negated(body))) if _is_negation(body) else Sum(index, body)

    def param(self, name: str, values: Table | Gram, *sets: Any, shared: bool = False) -> Any:
        """Add a param over `sets`. A `shared` one is added once, and returned again on later calls."""
        if not shared or name not in self._params:
            self._params[name] = ArrayParam(*sets, values=values)
            self.m.add_component(unique_component_name(self.m, name), self._params[name])
        return self._params[name]

    def vector_term(self, name: str, values: Array, at: Index | None) -> Term | None:
        """values[at], as a number or in terms of y or weight if possible, and otherwise as a new param `name`."""
        if not values.any():
            return None
        if at is None or (values == values[0]).all():
            return Number(float(values[0]))
        if self.dataset is not None and at.over is self.m.component("I"):
            for known, data in (("y", self.dataset.y), ("weight", self.dataset.weight)):
                factor = values[np.abs(data).argmax()] / (data[np.abs(data).argmax()] or 1)
                if np.array_equal(factor * data, values):
                    return product(Number(float(factor)), Item(self.param(known, data, at.over, shared=True), (at,)))
            for sign in (1, -1):
                offset = float(f"{values[0] - sign * self.dataset.y[0]:.10g}")  # rounded back to what a person typed
                if np.array_equal(sign * self.dataset.y + offset, values):
                    y = Item(self.param("y", self.dataset.y, at.over, shared=True), (at,))
                    return total([product(Number(sign), y), product(Number(offset))])
        return Item(self.param(name, values, at.over), (at,))

    def matrix_term(self, name: str, M: Table, variable: Any, at: Index | None) -> Term | None:
        """sum_i M[i, at] variable[i], in terms of x and y if possible, and otherwise with a new param `name`."""
        if not largest(M if isinstance(M, np.ndarray) else M.data):
            return None
        i = self.index(variable.index_set() if variable.is_indexed() else None)
        entry = Item(variable, () if i is None else (i,))
        if i is None or at is None:
            return self.summed(i, product(self.vector_term(name, dense(M).ravel(), i or at), entry))
        if M.shape[0] == M.shape[1] and sp.csr_array(M).count_nonzero() == np.count_nonzero(M.diagonal()):
            return product(self.vector_term(name, M.diagonal(), at), Item(variable, (at,)))
        if (dataset := self.dataset) and i.over is self.m.component("I") and at.over is self.m.component("J"):
            for scale in (sign * base for base in (np.ones(len(dataset.y)), dataset.y) for sign in (1, -1)):
                if equal_tables(scale_rows(scale, dataset.X), M):
                    x = Item(self.param("x", dataset.X, i.over, at.over, shared=True), (i, at))
                    return self.summed(i, product(entry, self.vector_term(name, scale, i), x))
        return self.summed(i, product(Item(self.param(name, M, i.over, at.over), (i, at)), entry))
