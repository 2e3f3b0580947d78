"""A tall model cut down to a few thousand rows, to learn its class without compiling all of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.visitor import replace_expressions

from svmopt._util.arrays import Array
from svmopt.compiler.columns import index_sets
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import dataset_of
from svmopt.modelling.lazy import LazyVar, Model, TracedConstraints, template_of
from svmopt.modelling.params import ArrayParam, counts_from_zero
from svmopt.modelling.terms import Index, Item, Lookup, Number, Sum, Template, with_children
from svmopt.solvers.tall.solver import WIDEST

_ROWS = WIDEST + 100  # so that a model too wide for the tall solver stays too wide
_COPIED = (
    pyo.Var,
    pyo.Param,
    pyo.Set,
    pyo.RangeSet,
    pyo.Expression,
    pyo.Constraint,
    pyo.Objective,
    pyo.Suffix,
)


class _Irregular(Exception):
    """The model uses row numbers in a way that a sample would not keep."""


def miniature(model: Any) -> Any:
    """The model on a sample of its rows, or the model itself if it is small or cannot be sampled."""
    rows = model.component("I")
    if not isinstance(model, Model) or rows is None or not counts_from_zero(rows) or len(rows) <= _ROWS:
        return model
    if any(component.ctype not in _COPIED for component in model.component_objects()):
        return model
    kept = np.unique([*np.linspace(0, len(rows) - 1, _ROWS).astype(int), *_special_rows(model)])
    try:
        return _Sampler(model, kept).small if len(kept) < len(rows) else model
    except _Irregular:
        return model


def _entries(component: Any) -> Any:
    return component.made() if isinstance(component, LazyVar | TracedConstraints) else component


def _special_rows(model: Any) -> Iterator[int]:
    """A row from each end of y, and every row that the user may have edited or put in an expression."""
    if (dataset := dataset_of(model)) is not None:
        yield from (int(dataset.y.argmin()), int(dataset.y.argmax()))
    for component in model.component_objects((pyo.Var, pyo.Constraint)):
        sets = index_sets(component)
        for place in (place for place, one in enumerate(sets) if one is model.I):
            if component.dim() != len(sets):
                yield from model.I
            else:
                yield from (key[place] if len(sets) > 1 else key for key in _entries(component))


class _Sampler:
    def __init__(self, model: Any, kept: Array) -> None:
        self.model, self.kept, self.small = model, kept, Model()
        self.small.I = pyo.RangeSet(0, len(kept) - 1)
        self._twins: dict[int, Any] = {}  # by the id of a component, a variable's entry, an index or a Gram
        for variable in model.component_objects(pyo.Var):
            self._variable(variable)
        for part in model.component_objects((pyo.Objective, pyo.Constraint), active=True):
            self._part(part)

    def _sets(self, component: Any) -> list[Any]:
        return [self.small.I if one is self.model.I else one for one in index_sets(component)]

    def _key(self, component: Any, key: Any) -> Any:
        along = [one is self.model.I for one in index_sets(component)]
        if not any(along):
            return key
        parts = zip(key if len(along) > 1 else (key,), along, strict=True)
        return tuple(int(np.searchsorted(self.kept, part)) if is_row else part for part, is_row in parts)

    def _variable(self, variable: Any) -> None:
        if variable.is_reference():
            raise _Irregular
        if isinstance(variable, LazyVar):
            twin = pyo.Var(*self._sets(variable), within=variable.prototype.domain, bounds=variable.prototype.bounds)
        else:
            twin = pyo.Var(*self._sets(variable), dense=not variable.is_indexed())
        self.small.add_component(variable.local_name, twin)
        self._twins[id(variable)] = twin
        for key, entry in _entries(variable).items():
            copy = self._twins[id(entry)] = twin[self._key(variable, key)]
            copy.domain, copy.bounds = entry.domain, entry.bounds
            if entry.fixed:
                copy.fix(entry.value, skip_validation=True)

    def _part(self, part: Any) -> None:
        name, template = part.local_name, template_of(part)
        if part.ctype is pyo.Objective:
            if part.is_indexed():
                raise _Irregular
            if template is None:
                self.small.add_component(name, pyo.Objective(expr=self._expression(part), sense=part.sense))
            else:
                self.small.add_template(name, pyo.Objective(sense=part.sense), self._template(template))
        elif template is None:
            self.small.add_component(name, rows := pyo.ConstraintList())
            for row in part.values():
                if row.active:
                    rows.add(self._expression(row))
        else:
            self.small.add_template(name, twin := pyo.Constraint(*self._sets(part)), self._template(template))
            if isinstance(part, TracedConstraints):
                if not part.rows_active:
                    twin.deactivate()
                edited = part.edited()
                for key, row in part.made().items():
                    if key in edited:
                        twin[self._key(part, key)] = self._expression(row)
                    if row.active != part.rows_active:
                        copy = twin[self._key(part, key)]
                        copy.activate() if row.active else copy.deactivate()

    def _expression(self, entry: Any) -> Any:
        return replace_expressions(entry.expr, self._twins)

    def _template(self, template: Template) -> Template:
        return Template(tuple(map(self._term, template.indices)), self._term(template.body))

    def _is_row(self, term: Any) -> bool:
        return isinstance(term, Index) and term.over is self.model.I

    def _term(self, node: Any) -> Any:
        match node:
            case Index() if self._is_row(node):
                return self._twins.setdefault(id(node), Index(self.small.I, range(len(self.kept))))
            case Sum(index, body):
                return Sum(self._term(index), self._term(body))
            case Lookup(name, array, indices):
                return Lookup(name, self._sampled(array, indices), tuple(map(self._term, indices)))
            case Item(component, indices):
                along = [one is self.model.I for one in index_sets(component)]
                if not any(along) and not any(map(self._is_row, indices)):
                    return Item(self._twins.get(id(component), component), tuple(map(self._term, indices)))
                if along != list(map(self._is_row, indices)):
                    raise _Irregular
                return Item(self._over_rows(component, indices), tuple(map(self._term, indices)))
            case Number() | Index():
                return node
        return with_children(node, self._term)

    def _over_rows(self, component: Any, indices: tuple[Any, ...]) -> Any:
        if id(component) not in self._twins:
            if not isinstance(component, ArrayParam):
                raise _Irregular
            twin = ArrayParam(*self._sets(component), values=self._sampled(component.source.values, indices))
            self.small.add_component(component.local_name, twin)
            self._twins[id(component)] = twin
        return self._twins[id(component)]

    def _sampled(self, values: Any, indices: tuple[Any, ...]) -> Any:
        if isinstance(values, Gram):
            X = values.X[self.kept]
            gram = Gram(values.kernel, X[:, self.kept] if values.is_precomputed else X)
            return self._twins.setdefault(id(values), gram)
        for axis, index in enumerate(indices):
            if self._is_row(index):
                values = values[(slice(None),) * axis + (self.kept,)]
        return values
