"""Read each active component of a model, by the fast path where it has a template."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array
from svmopt.compiler.columns import Columns, index_sets, is_sample_set
from svmopt.compiler.compiled import Path
from svmopt.compiler.constants import NotLowerable
from svmopt.compiler.forms import ConstraintRows, Entries, Quadratic
from svmopt.compiler.lowering import Lowering
from svmopt.compiler.monomials import TooManyMonomials
from svmopt.compiler.scalar import ScalarReader
from svmopt.errors import ModelError, SvmoptError
from svmopt.modelling.lazy import TracedConstraints, check_model, template_of, why_untraced
from svmopt.modelling.terms import Template

T = TypeVar("T")

_SUPPORTED_COMPONENTS = {
    *(pyo.Var, pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Expression, pyo.Constraint, pyo.Objective),
    *(pyo.Block, pyo.Suffix, pyo.BuildAction, pyo.BuildCheck),
}


class ModelReader:
    """After construction, holds the model's columns, objective and rows."""

    def __init__(self, model: Any, *, fast: bool, lift_squares: bool) -> None:
        check_model(model)
        unsupported = {component.ctype for component in model.component_objects(active=True)} - _SUPPORTED_COMPONENTS
        if unsupported:
            kind = unsupported.pop().__name__
            raise ModelError(f"svmopt cannot compile {kind} components. Transform or deactivate them.")
        self.model = model
        self.fast = fast
        self.columns = Columns(model)
        self.paths: list[Path] = []
        self.rows: list[ConstraintRows] = []
        self.quadratic_rows: list[tuple[ConstraintRows, Entries]] = []  # one row each, with its products
        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) != 1:
            names = ", ".join(objective.name for objective in objectives) or "none"
            raise ModelError(f"The model needs exactly one active objective, but has: {names}.")
        self.sense = 1 if objectives[0].sense == pyo.minimize else -1
        with _errors_named_after(objectives[0]):
            self.objective = self._objective(objectives[0], lift_squares)
        for constraint in model.component_objects(pyo.Constraint, active=True):
            if not constraint.is_reference():
                with _errors_named_after(constraint):
                    self._constraint(constraint)

    def _lowered(self, component: Any, lower: Callable[[Lowering, Template], T], lift_squares: bool) -> T | None:
        """The component as read by a method of Lowering, or None if it must take the scalar path."""
        template = template_of(component)
        if template is None or not self.fast:
            self.paths.append(
                Path(component.name, len(component), False, why_untraced(component), "Write it as a rule.")
            )
            return None
        before = len(self.columns.variables)
        lowering = Lowering(self.model, self.columns, lift_squares=lift_squares)
        try:
            with np.errstate(all="ignore"):  # assembly reports what is not finite, by name
                result = lower(lowering, template)
        except (NotLowerable, TooManyMonomials):
            self.columns.truncate(before)
            self.paths.append(
                Path(component.name, len(component), False, "it is not linear", "Write it as a linear rule.")
            )
            return None
        self.paths.append(Path(component.name, len(component), True))
        self.rows += lowering.added
        return result

    def _objective(self, objective: Any, lift_squares: bool) -> Quadratic:
        if (form := self._lowered(objective, Lowering.objective, lift_squares)) is not None:
            return form
        reader = ScalarReader(objective.name, self.columns, self.model)
        linear, products = reader.read([objective.expr])
        self.rows += reader.epigraph_rows()
        return Quadratic(linear, list(products.values()))

    def _constraint(self, constraint: Any) -> None:
        rows = self._lowered(constraint, partial(Lowering.constraint, component=constraint), lift_squares=False)
        if rows is None:
            self._scalar_rows(constraint, list(enumerate(constraint.values())))
        elif isinstance(constraint, TracedConstraints):  # single rows may have been deactivated or edited
            keep = np.full(len(constraint), constraint.rows_active)
            edited = constraint.edited()
            for index, row in constraint.made().items():
                keep[constraint.position(index)] = row.active and index not in edited
            self.rows.append(rows if keep.all() else rows.only(keep))
            self._scalar_rows(constraint, [(constraint.position(index), row) for index, row in edited.items()])
        else:
            self.rows.append(rows)

    def _scalar_rows(self, constraint: Any, numbered: list[tuple[int, Any]]) -> None:
        """Read the active ones of these (position, entry) pairs of a constraint by the scalar path."""
        numbered = [(position, row) for position, row in numbered if row.active]
        if not numbered:
            return
        sides = [row.to_bounded_expression() for _, row in numbered]
        lower = np.array([-np.inf if side[0] is None else pyo.value(side[0]) for side in sides], dtype=float)
        upper = np.array([np.inf if side[2] is None else pyo.value(side[2]) for side in sides], dtype=float)
        reader = ScalarReader(constraint.name, self.columns, self.model)
        body, products = reader.read([side[1] for side in sides])
        positions = np.array([position for position, _ in numbered])
        samples = self._samples(constraint, numbered)
        rows = ConstraintRows(constraint.name, constraint, body, lower, upper, positions, samples)
        for k, entries in products.items():
            row = replace(rows.only(positions == positions[k]), name=numbered[k][1].name)
            self.quadratic_rows.append((row, entries))
        self.rows += [*reader.epigraph_rows(), rows.only(~np.isin(np.arange(rows.count), list(products)))]

    def _samples(self, constraint: Any, numbered: list[tuple[int, Any]]) -> Array | None:
        """Each entry's member of I, if exactly one of the constraint's indices runs over the samples."""
        sets = index_sets(constraint)
        places = [place for place, one in enumerate(sets) if is_sample_set(one, self.model)]
        if len(places) != 1 or constraint.dim() != len(sets) or isinstance(constraint, pyo.ConstraintList):
            return None
        return np.array([row.index()[places[0]] if len(sets) > 1 else row.index() for _, row in numbered])


@contextmanager
def _errors_named_after(component: Any) -> Iterator[None]:
    """Report a bad index or a missing value as a ModelError. A traced rule is first evaluated here."""
    try:
        yield
    except SvmoptError:
        raise
    except (LookupError, ArithmeticError, ValueError, RecursionError) as error:
        raise ModelError(f"{component.name} cannot be evaluated: {error}") from error
