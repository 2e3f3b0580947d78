"""Write arrays back as the terms of a readable model. None stands for a term that is zero."""

from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from pyomo.common.modeling import unique_component_name

from svmopt._util.arrays import Array, Table, dense, equal_tables, largest, scale_rows
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import Dataset
from svmopt.modelling.lazy import Model
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Index, Item, Number, Term
from svmopt.symbolic.writing import product, summed, total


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

    def param(self, name: str, values: Table | Gram, *sets: Any, shared: bool = False) -> Any:
        """Add a param over `sets`. A `shared` one is added once, and returned again on later calls."""
        if not shared or name not in self._params:
            self._params[name] = ArrayParam(*sets, values=values, doc=_meaning(name))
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
            return summed([i], product(self.vector_term(name, dense(M).ravel(), i or at), entry))
        if M.shape[0] == M.shape[1] and sp.csr_array(M).count_nonzero() == np.count_nonzero(M.diagonal()):
            return product(self.vector_term(name, M.diagonal(), at), Item(variable, (at,)))
        if (dataset := self.dataset) and i.over is self.m.component("I") and at.over is self.m.component("J"):
            for scale in (sign * base for base in (np.ones(len(dataset.y)), dataset.y) for sign in (1, -1)):
                if equal_tables(scale_rows(scale, dataset.X), M):
                    x = Item(self.param("x", dataset.X, i.over, at.over, shared=True), (i, at))
                    return summed([i], product(entry, self.vector_term(name, scale, i), x))
        return summed([i], product(Item(self.param(name, M, i.over, at.over), (i, at)), entry))


def _meaning(name: str) -> str | None:
    """What a table of the dual holds, from its name: a letter for its part in the primal, and whose it is."""
    letter, _, owner = name.partition("_")
    return {
        "A": f"the primal's coefficients, by variable and constraint ({owner})",
        "c": f"the costs of {owner} in the primal",
        "h": f"the constants of {owner} in the primal",
        "q": f"1 over the curvature of {owner} in the primal",
        "Q": "the primal objective's second derivatives",
        "v": f"the coefficients of the kernel's scores in {owner}",
    }.get(letter)
