"""Read each active component of a model, by the fast path where it has a template."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array
from svmopt.compiler.columns import Columns, index_sets, is_sample_set
from svmopt.compiler.constants import NotLowerable
from svmopt.compiler.forms import Affine, Entries, Quadratic, Rows
from svmopt.compiler.lowering import Lowering
from svmopt.compiler.scalar import ScalarReader
from svmopt.errors import ModelError, SvmoptError
from svmopt.modelling.lazy import TracedConstraints, check_model, template_of

T = TypeVar("T")

_UNDERSTOOD = {
    *(pyo.Var, pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Expression, pyo.Constraint, pyo.Objective),
    *(pyo.Block, pyo.Suffix, pyo.BuildAction, pyo.BuildCheck),
}


class QuadraticRow(NamedTuple):
    """lower <= products + linear <= upper"""

    name: str
    component: Any
    position: int
    products: Entries
    linear: Affine
    lower: float
    upper: float


class ModelReader:
    """After construction, holds the model's columns, objective and rows."""

    def __init__(self, model: Any, *, fast: bool, name_squares: bool) -> None:
        check_model(model)
        for kind in {component.ctype for component in model.component_objects(active=True)} - _UNDERSTOOD:
            raise ModelError(f"svmopt cannot compile {kind.__name__} components. Transform or deactivate them.")
        self.model, self.fast = model, fast
        self.columns = Columns(model)
        self.rows: list[Rows] = []
        self.quadratic_rows: list[QuadraticRow] = []
        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) != 1:
            names = ", ".join(objective.name for objective in objectives) or "none"
            raise ModelError(f"The model needs exactly one active objective, but has: {names}.")
        self.sense = 1 if objectives[0].sense == pyo.minimize else -1
        with _blaming(objectives[0]):
            self.objective = self._objective(objectives[0], name_squares)
        for constraint in model.component_objects(pyo.Constraint, active=True):
            if not constraint.is_reference():
                with _blaming(constraint):
                    self._constraint(constraint)

    def _lowered(self, lower: Callable[[Lowering], T], name_squares: bool = False) -> T | None:
        before = len(self.columns.variables)
        lowering = Lowering(self.model, self.columns, name_squares=name_squares)
        try:
            with np.errstate(all="ignore"):  # what is not finite is reported by name at assembly
                result = lower(lowering)
        except NotLowerable:
            self.columns.truncate(before)
            return None
        self.rows += lowering.added
        return result

    def _scalar_reader(self, component: Any) -> ScalarReader:
        return ScalarReader(component.name, self.columns, len(self.model.component("I") or ()))

    def _objective(self, objective: Any, name_squares: bool) -> Quadratic:
        template = template_of(objective)
        if self.fast and template and (form := self._lowered(lambda to: to.objective(template), name_squares)):
            return form
        reader = self._scalar_reader(objective)
        form = reader.objective(objective.expr)
        self.rows += reader.epigraph_rows()
        return form

    def _constraint(self, constraint: Any) -> None:
        template = template_of(constraint)
        rows = None
        if self.fast and template:
            rows = self._lowered(lambda to: to.constraint(template, constraint.name, constraint))
        if rows is None:
            self._scalar_rows(constraint, list(enumerate(constraint.values())))
        elif isinstance(constraint, TracedConstraints):
            keep = np.full(len(constraint), constraint.rows_active)
            edited = constraint.edited()
            for index, row in constraint.made().items():
                keep[constraint.position(index)] = row.active and index not in edited
            self.rows.append(rows if keep.all() else _only(rows, keep))
            self._scalar_rows(constraint, [(constraint.position(index), row) for index, row in edited.items()])
        else:
            self.rows.append(rows)

    def _scalar_rows(self, constraint: Any, numbered: list[tuple[int, Any]]) -> None:
        numbered = [(position, row) for position, row in numbered if row.active]
        if not numbered:
            return
        sides = [row.to_bounded_expression() for _, row in numbered]
        lower = np.array([-np.inf if side[0] is None else pyo.value(side[0]) for side in sides], dtype=float)
        upper = np.array([np.inf if side[2] is None else pyo.value(side[2]) for side in sides], dtype=float)
        reader = self._scalar_reader(constraint)
        body, products = reader.read([side[1] for side in sides])
        positions = np.array([position for position, _ in numbered])
        rows = Rows(constraint.name, constraint, body, lower, upper, positions, self._samples(constraint, numbered))
        linear = np.ones(len(numbered), dtype=bool)
        for k, entries in products.items():
            linear[k] = False
            alone = body.only(np.arange(len(linear)) == k)
            self.quadratic_rows.append(
                QuadraticRow(numbered[k][1].name, constraint, numbered[k][0], entries, alone, lower[k], upper[k])
            )
        self.rows += [*reader.epigraph_rows(), _only(rows, linear)]

    def _samples(self, constraint: Any, numbered: list[tuple[int, Any]]) -> Array | None:
        sets = index_sets(constraint)
        places = [place for place, one in enumerate(sets) if is_sample_set(one, self.model)]
        if len(places) != 1 or constraint.dim() != len(sets) or isinstance(constraint, pyo.ConstraintList):
            return None
        return np.array([row.index()[places[0]] if len(sets) > 1 else row.index() for _, row in numbered])


@contextmanager
def _blaming(component: Any) -> Iterator[None]:
    """A traced rule meets its indices only now, so this is where a bad index or a missing value shows."""
    try:
        yield
    except SvmoptError:
        raise
    except (LookupError, ArithmeticError, ValueError, RecursionError) as error:
        raise ModelError(f"{component.name} cannot be evaluated: {error}") from error


def _only(rows: Rows, keep: Array) -> Rows:
    return replace(
        rows,
        body=rows.body.only(keep),
        lower=rows.lower[keep],
        upper=rows.upper[keep],
        positions=rows.positions[keep],
        samples=None if rows.samples is None else rows.samples[keep],
    )
