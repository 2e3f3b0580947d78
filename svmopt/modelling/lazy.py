"""A ConcreteModel whose scalar variables and rows come into being when someone asks for them.

Rules are traced when they are added, so they see the values that an ordinary model would see. Rows are
expanded from the template. This file and params.py hold all use of Pyomo's private attributes.
"""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.constraint import AbstractScalarConstraint, IndexedConstraint, ScalarConstraint
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.base.objective import AbstractScalarObjective, ScalarObjective
from pyomo.core.base.var import IndexedVar, VarData

from svmopt._util.arrays import Array, require_memory
from svmopt._util.hooks import call_hook
from svmopt.errors import InputError, ModelError
from svmopt.kernels import Function
from svmopt.modelling.dataset import Dataset
from svmopt.modelling.params import ArrayParam, KernelBlocks, range_shape
from svmopt.modelling.terms import Relation, Template, expand, template_size
from svmopt.modelling.tracing.symbols import Untraceable
from svmopt.modelling.tracing.tracer import trace

_WORDS_PER_OPERAND = 6  # about what a Pyomo expression takes


def _require_memory_to_expand(component: Any) -> None:
    """Raise TooLargeError unless the component's scalar expressions fit in memory."""
    require_memory(
        _WORDS_PER_OPERAND * template_size(component.template),
        f"Expanding {component.name} into scalar Pyomo expressions",
        'svmopt.solve with solver="auto" needs no expansion of a rule that is left as written.',
    )


class _OnDemand(IndexedComponent):  # type: ignore[misc]
    """An indexed component that holds only the entries asked for so far, and answers as if it held all."""

    _data: dict[Any, Any]
    _index_set: Any
    _stock_class: type

    def _indices(self) -> Iterator[Any]:
        yield from self._index_set

    def made(self) -> dict[Any, Any]:
        """The entries that exist so far, by index."""
        return self._data

    def _as_stock(self) -> Any:
        """Make every entry and turn into the stock class."""
        made, make = self._data, self._getitem_when_not_present
        self._data = {index: made[index] if index in made else make(index) for index in self._indices()}
        self.__class__ = self._stock_class
        return self

    def __delitem__(self, index: Any) -> None:
        del self._as_stock()[index]

    def clear(self) -> None:
        self._as_stock().clear()


class LazyVar(_OnDemand, IndexedVar):  # type: ignore[misc]
    """A Var over RangeSets whose entries all start alike."""

    _stock_class = IndexedVar

    def _start(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.loaded: Array | None = None
        first = next(iter(self._index_set))
        IndexedVar._getitem_when_not_present(self, first)
        self.prototype = self._data.pop(first)

    def __len__(self) -> int:
        return len(self._index_set)

    def __contains__(self, index: Any) -> bool:
        return index in self._index_set

    def _getitem_when_not_present(self, index: Any) -> Any:
        # The first request may spell the index as 2.0, which must not become the entry's name.
        index = tuple(map(int, index)) if isinstance(index, tuple) else int(index)
        entry = self._data[index] = VarData.copy(self.prototype)
        entry._index = index
        if self.loaded is not None:
            entry.set_value(float(self.loaded.flat[self.position(index)]), skip_validation=True)
        return entry

    def position(self, index: Any) -> int:
        """The entry's place in row-major order."""
        if isinstance(index, tuple):
            return int(np.ravel_multi_index(tuple(map(int, index)), self.shape))
        return int(index)

    def get_values(self, include_fixed_values: bool = True) -> Any:
        return {index: v.value for index, v in self.items() if include_fixed_values or not v.fixed}

    extract_values = get_values


class TracedConstraints(_OnDemand, IndexedConstraint):  # type: ignore[misc]
    """One row for each member that the index sets had when the rule was traced. A Set may change later."""

    _stock_class = IndexedConstraint
    template: Template

    def _start(self) -> None:
        self.rows_active = True  # the state of rows not made yet
        self._written: dict[Any, Any] = {}
        self._places = [
            members if isinstance(members, range) else {member: at for at, member in enumerate(members)}
            for members in (index.members for index in self.template.indices)
        ]

    def _indices(self) -> Iterator[Any]:
        return itertools.product(*self._places) if len(self._places) > 1 else iter(self._places[0])

    def __len__(self) -> int:
        return math.prod(map(len, self._places))

    def __contains__(self, index: Any) -> bool:
        members = index if isinstance(index, tuple) else (index,)
        # A range searches itself from end to end for anything but an int.
        members = tuple(int(member) if isinstance(member, np.integer) else member for member in members)
        hashable = all(isinstance(member, Hashable) for member in members)
        fits = hashable and len(members) == len(self._places)
        return fits and all(map(operator.contains, self._places, members))

    def _numbers(self, index: Any) -> list[int]:
        pairs = zip(self._places, index if isinstance(index, tuple) else (index,), strict=True)
        return [places[member] if isinstance(places, dict) else int(member) for places, member in pairs]

    def position(self, index: Any) -> int:
        """The row's place in row-major order."""
        return int(np.ravel_multi_index(self._numbers(index), [len(places) for places in self._places]))

    def keys(self, *args: Any, **keywords: Any) -> Any:
        for index in self.template.indices:
            if not isinstance(index.over, pyo.RangeSet) and tuple(index.over) != tuple(index.members):
                return self._as_stock().keys(*args, **keywords)
        return super().keys(*args, **keywords)

    def _getitem_when_not_present(self, index: Any) -> Any:
        if index not in self:
            return self._as_stock()[index]
        members = [one.members[at] for one, at in zip(self.template.indices, self._numbers(index), strict=True)]
        index = tuple(members) if len(members) > 1 else members[0]
        expression = expand(self.template.body, dict(zip(self.template.indices, members, strict=True)))
        row = self._setitem_when_not_present(index, expression)
        row._active = self.rows_active
        self._written[index] = row.expr
        return row

    def __setitem__(self, index: Any, value: Any) -> Any:
        if index in self:
            self[index]  # Pyomo edits or deletes a row that exists, but would ignore Skip for an absent one
        else:
            self._as_stock()
        return IndexedConstraint.__setitem__(self, index, value)

    def values(self, *args: Any, **keywords: Any) -> Any:
        self._check_memory()
        return super().values(*args, **keywords)

    def items(self, *args: Any, **keywords: Any) -> Any:
        self._check_memory()
        return super().items(*args, **keywords)

    def _check_memory(self) -> None:
        if len(self._data) < len(self):
            _require_memory_to_expand(self)

    def display(self, *args: Any, **keywords: Any) -> None:
        self._data = dict(self.items())
        IndexedConstraint.display(self, *args, **keywords)

    def activate(self) -> None:
        self._set_active(True)

    def deactivate(self) -> None:
        self._set_active(False)

    def _set_active(self, active: bool) -> None:
        self._active = self.rows_active = active
        for row in self._data.values():
            row._active = active

    def edited(self) -> dict[Any, Any]:
        """The rows that no longer say what the template says."""
        return {index: row for index, row in self._data.items() if row.expr is not self._written.get(index)}


class TracedConstraint(ScalarConstraint):  # type: ignore[misc]
    """A single constraint whose expression is expanded from its template on first use."""

    template: Template
    _expr: Any

    def _start(self) -> None:
        self._data[None] = self
        self._written = None

    def _expand(self) -> None:
        if self._expr is None:
            _require_memory_to_expand(self)
            self.set_value(expand(self.template.body, {}))
            self._written = self._expr

    @property
    def expr(self) -> Any:
        self._expand()
        return self._expr

    def to_bounded_expression(self, evaluate_bounds: bool = False) -> Any:
        self._expand()
        return super().to_bounded_expression(evaluate_bounds)

    def as_written(self) -> bool:
        return bool(self._data) and self._expr is self._written


class TracedObjective(ScalarObjective):  # type: ignore[misc]
    """An objective whose expression is expanded from its template on first use."""

    template: Template
    _arg: Any

    def _start(self) -> None:
        self._data[None] = self
        self._written = None
        self.set_sense(self._init_sense(self.parent_block(), None))

    @property
    def args(self) -> tuple[Any]:
        if self._arg is None:
            _require_memory_to_expand(self)
            self._arg = self._written = expand(self.template.body, {})
        return (self._arg,)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        self.arg(0)
        return super().__call__(*args, **keywords)

    def as_written(self) -> bool:
        return bool(self._data) and self._arg is self._written


_TRACED = {
    IndexedConstraint: TracedConstraints,
    AbstractScalarConstraint: TracedConstraint,
    AbstractScalarObjective: TracedObjective,
}


def template_of(component: Any) -> Template | None:
    """The template of a constraint or objective. An indexed one may also have `edited()` rows."""
    if isinstance(component, TracedConstraints):
        return component.template
    if isinstance(component, TracedConstraint | TracedObjective) and component.as_written():
        return component.template
    return None


def why_untraced(component: Any) -> str:
    """Why a constraint or objective has no template, as a clause for a message."""
    return str(getattr(component, "_untraced", "it has no rule, or was edited"))


class Model(pyo.ConcreteModel):  # type: ignore[misc]
    """A Pyomo ConcreteModel that makes scalar variables and constraints only when something asks for them.

    Get one from `classification_model` or another builder, and use it as any ConcreteModel.

    Attributes
    ----------
    dataset : Dataset
        The checked data that the model was built from.
    """

    dataset: Dataset
    uses_multipliers = False

    if TYPE_CHECKING:

        def Objective(self, *sets: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]: ...
        def Constraint(self, *sets: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]: ...

    def feature(self, name: str) -> int:
        """Find the member of J for a named column of X.

        Parameters
        ----------
        name : str
            The column's name in the DataFrame.

        Returns
        -------
        int
            Its index, as in `m.w[m.feature("age")]`.

        Raises
        ------
        InputError
            If there is no such column, X had no column names, or the model uses basis functions.
        """
        names = self.dataset.feature_names
        if names is None or self.dataset.phi is not None:
            raise InputError("The features have no names. Pass X as a DataFrame, without basis functions.")
        if name not in names:
            raise InputError(f"X has no column {name!r}. Its columns are {', '.join(names)}.")
        return names.index(name)

    def _repr_latex_(self) -> Any:
        return call_hook("model_latex", self)

    def add_component(self, name: str, component: Any) -> None:
        """Add a component, tracing its rule if it has one. `m.name = component` calls this.

        Parameters
        ----------
        name : str
            The component's name in the model.
        component : Pyomo component
            The component to add.
        """
        kind = type(component)
        if (kind is not IndexedVar and kind not in _TRACED) or component._constructed:
            super().add_component(name, component)
            return
        self._attach(name, component)
        if kind is IndexedVar:
            _defer_variable(component)
        elif hasattr(component.rule, "_fcn"):
            try:
                _adopt(component, self._trace(component))
            except Untraceable as reason:
                component._untraced = str(reason)
        component.construct()

    def _attach(self, name: str, component: Any) -> None:
        component._constructed = True  # so that Pyomo leaves the construction to us
        try:
            super().add_component(name, component)
        finally:
            component._constructed = False
        for anonymous in component._anonymous_sets or ():
            anonymous.construct()

    def _trace(self, component: Any) -> Template:
        sets = list(component.index_set().subsets(expand_all_set_operators=False)) if component.is_indexed() else []
        if not all(one.isfinite() and len(one) for one in sets):
            raise Untraceable("its index set is empty or infinite")
        template = trace(component.rule._fcn, self, sets)
        if isinstance(template.body, Relation) != (component.ctype is pyo.Constraint):
            raise Untraceable("it returns the wrong kind of expression")
        return template

    def add_template(self, name: str, component: Any, template: Template) -> None:
        """Add a constraint or objective that is given by a template. svmopt uses this for the models it derives.

        Parameters
        ----------
        name : str
            The component's name in the model.
        component : Constraint or Objective
            A component without a rule.
        template : Template
            Its expression, for every index.
        """
        self._attach(name, component)
        _adopt(component, template)


def _adopt(component: Any, template: Template) -> None:
    """Turn a stock constraint or objective into its traced counterpart."""
    component.__class__ = _TRACED[type(component)]
    component._constructed = True
    component.template = template
    component._start()


def _defer_variable(variable: Any) -> None:
    """Turn a Var into a LazyVar, if all its entries would start alike."""
    rules = (variable._rule_domain, variable._rule_bounds, variable._rule_init)
    shape = range_shape(variable)
    if shape and variable._dense and all(rule is None or rule.constant() for rule in rules):
        variable.__class__ = LazyVar
        variable._constructed = True
        variable._start(shape)


def check_model(model: Any) -> None:
    """Raise ModelError unless `model` is a constructed Pyomo model."""
    if not isinstance(model, pyo.Block) or not model.is_constructed():
        raise ModelError(f"Expected a Pyomo ConcreteModel, such as soft_margin(X, y), not {type(model).__name__}.")
    for param in model.component_objects(pyo.Param):
        if isinstance(param, ArrayParam):
            values = param.source.values
            for gram in values.grams if isinstance(values, KernelBlocks) else [values]:
                if isinstance(kernel := getattr(gram, "kernel", None), Function):
                    kernel.require_unchanged()
