"""The program's columns: where each Pyomo variable sits, and its bounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt._util.arrays import Array
from svmopt.errors import ModelError
from svmopt.modelling.lazy import LazyVar
from svmopt.modelling.params import range_shape


@dataclass(frozen=True, eq=False)
class Variable:
    """A run of columns: a Pyomo Var, or (with no component) one that the compiler added."""

    name: str
    component: Any
    start: int
    shape: tuple[int, ...]
    keys: dict[Any, int] | None  # the position of each index; None if the indices are the positions
    per_sample: bool

    @property
    def columns(self) -> Array:
        """The numbers of all its columns."""
        return self.start + np.arange(int(np.prod(self.shape)))

    def column(self, index: Any) -> int:
        """The column of the entry with this Pyomo index."""
        if self.keys is not None:
            return self.start + self.keys[index]
        if not self.shape:
            return self.start
        return self.start + int(np.ravel_multi_index(tuple(np.atleast_1d(index).astype(int)), self.shape))


def index_sets(component: Any) -> list[Any]:
    """The sets that a component is indexed by; none for a scalar one."""
    if not component.is_indexed():
        return []
    return list(component.index_set().subsets(expand_all_set_operators=False))


def is_sample_set(members: Any, model: Any) -> bool:
    """Whether the members are row numbers: I itself, a set within I, or a copy of I that cannot be taken for J or L."""
    samples = model.component("I")
    if samples is None:
        return False
    if members is samples or getattr(members, "domain", None) is samples:
        return True
    in_model = hasattr(members, "parent_block") and members.parent_block() is not None
    is_features = in_model and members.local_name in ("J", "L")
    if is_features or (hasattr(members, "isfinite") and not members.isfinite()):
        return False
    as_many_features = len(samples) == len(model.component("J") or ())
    return len(members) == len(samples) and not as_many_features and list(members) == list(samples)


def _limits(entry: Any) -> tuple[float, float, bool]:
    """The lower bound, upper bound and integrality of one entry of a Var."""
    if entry.fixed:
        if entry.value is None:
            raise ModelError(f"{entry.name} is fixed but has no value. Use {entry.name}.fix(value).")
        return entry.value, entry.value, False
    if not entry.is_continuous() and not entry.is_integer():
        raise ModelError(f"{entry.name} has the domain {entry.domain}. Use reals, integers or binaries.")
    lower, upper = entry.bounds
    return -np.inf if lower is None else lower, np.inf if upper is None else upper, entry.is_integer()


class Columns:
    """Numbers the entries of a model's variables. The first `declared` columns are these; the compiler's follow."""

    def __init__(self, model: Any) -> None:
        self.variables: list[Variable] = []
        self._by_component: dict[int, Variable] = {}
        self._limits: list[Array] = []
        self._known: dict[int, int] = {}
        self.size = 0
        for component in model.component_objects(pyo.Var):
            if not component.is_reference():
                self._add_component(component, model)
        self.declared = self.size

    def _add_component(self, component: Any, model: Any) -> None:
        keys = None
        shape: tuple[int, ...] | None
        if isinstance(component, LazyVar):
            shape = component.shape
            limits = np.tile(_limits(component.prototype), (len(component), 1))
            for index, entry in component.made().items():
                limits[component.position(index)] = _limits(entry)
        else:
            indices = list(component.keys(sort=True) if range_shape(component) else component.keys())
            limits = np.array([_limits(component[index]) for index in indices], dtype=float).reshape(-1, 3)
            shape = range_shape(component) if component.is_indexed() else ()
            if shape is None or np.prod(shape) != len(indices):
                shape = (len(indices),)
                keys = {index: position for position, index in enumerate(indices)}
        per_sample = any(is_sample_set(one, model) for one in index_sets(component))
        self._append(Variable(component.name, component, self.size, shape, keys, per_sample), limits)
        self._by_component[id(component)] = self.variables[-1]

    def _append(self, variable: Variable, limits: Array) -> None:
        self.variables.append(variable)
        self._limits.append(limits)
        self.size += len(limits)

    def add(self, name: str, count: int, *, lower: Array | float = -np.inf, per_sample: bool = False) -> Array:
        """Add continuous columns with no upper bound."""
        limits = np.column_stack([np.broadcast_to(lower, count), np.full(count, np.inf), np.zeros(count)])
        self._append(Variable(name, None, self.size, (count,), None, per_sample), limits)
        return self.variables[-1].columns

    def truncate(self, count: int) -> None:
        """Keep the first `count` variables."""
        del self.variables[count:], self._limits[count:]
        self.size = sum(map(len, self._limits))

    def of(self, component: Any) -> Variable | None:
        """The columns of a Pyomo Var, or None if it is not part of the model."""
        return self._by_component.get(id(component))

    def column(self, entry: Any) -> int:
        """The column of one entry of a Pyomo Var."""
        if id(entry) not in self._known:
            variable = self.of(entry.parent_component())
            if variable is None or (variable.keys is not None and entry.index() not in variable.keys):
                raise ModelError(f"The model uses the variable {entry.name}, which is not part of it.")
            self._known[id(entry)] = variable.column(entry.index())
        return self._known[id(entry)]

    def limits(self) -> tuple[Array, Array, Array]:
        """Lower bounds, upper bounds and integrality."""
        table = np.vstack([np.zeros((0, 3)), *self._limits])
        return table[:, 0].copy(), table[:, 1].copy(), table[:, 2] == 1


def load(variables: list[Variable], values_by_name: Mapping[str, Array]) -> None:
    """Put a solution into the Pyomo variables."""
    for variable in variables:
        component = variable.component
        if component is None:
            continue
        values = values_by_name[variable.name].ravel()
        if isinstance(component, LazyVar):
            component.loaded = values
        for index, entry in (component.made() if isinstance(component, LazyVar) else component).items():
            if not entry.fixed:
                entry.set_value(float(values[variable.column(index) - variable.start]), skip_validation=True)
