"""A program together with the names that tie it to its model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from svmopt._util.arrays import Array, Sparse
from svmopt.compiler.columns import Variable
from svmopt.compiler.entries import index_at
from svmopt.modelling.dataset import Dataset
from svmopt.program.program import KernelTerm, Program, Solution


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows of the program that come from one constraint, or (with no component) from the compiler."""

    name: str
    component: Any
    positions: Array  # among the component's entries
    rows: Array
    samples: Array | None
    signs: Array


@dataclass(frozen=True, eq=False)
class BoundBlock:
    """A constraint on one variable per row, which the program holds as the bounds `lower` and `upper`."""

    name: str
    component: Any
    positions: Array
    columns: Array
    coefficients: Array
    lower: Array
    upper: Array
    signs: Array


@dataclass(frozen=True, eq=False)
class ConeBlock:
    """The row x'Qx + linear.x <= constant of a constraint, which the program holds as a cone."""

    name: str
    component: Any
    position: int
    Q: Sparse
    linear: Sparse
    positions: Array
    factors: Array
    signs: Array


class Path(NamedTuple):
    """How an objective or a constraint was read."""

    name: str
    rows: int
    fast: bool
    reason: str = ""  # why it took the scalar path, as a clause that can follow "because"
    cure: str = ""  # a sentence


@dataclass(frozen=True, eq=False)
class Compiled:
    """A program, and where each of the model's variables and constraints lies in it."""

    program: Program
    sense: int  # +1 if the model minimises and -1 if it maximises; the program always minimises
    variables: list[Variable]
    row_blocks: list[RowBlock]
    bound_blocks: list[BoundBlock]
    cone_blocks: list[ConeBlock]
    dataset: Dataset | None
    kernel: KernelTerm | None  # as written, even where the program holds a linear kernel as `features`
    features: Array | None  # the columns that hold X'Px for a linear kernel
    paths: list[Path]

    @property
    def replaced_columns(self) -> Array:
        """The columns that do not hold their variable's value, which `model_values` restores."""
        k = self.kernel
        return k.P.indices if k is not None and k.R is not None and self.features is not None else np.zeros(0, int)

    def variable(self, name: str) -> Variable | None:
        """The model's variable of this name, if it has one."""
        return next((v for v in self.variables if v.name == name and v.component is not None), None)

    def conventional(self, name: str) -> tuple[Variable | None, float]:
        """The variable that plays a conventional part such as "w" or "b", and its sign."""
        actual = self.dataset.names.get(name, name) if self.dataset else name
        return self.variable(actual.removeprefix("-")), -1.0 if actual.startswith("-") else 1.0

    def model_values(self, solution: Solution) -> Array:
        """x, with the representer coefficients that a linear kernel's features replaced."""
        x = solution.x.copy()
        if (k := self.kernel) is not None and k.R is not None and self.features is not None:
            x[k.P.indices] = k.coefficients(solution.y)
        return x

    def row_name(self, row: int) -> str:
        """Such as "margin[3]"."""
        block = next(block for block in self.row_blocks if row in block.rows)
        position = int(block.positions[np.flatnonzero(block.rows == row)[0]])
        if block.component is None or not block.component.is_indexed():
            return block.name
        index = index_at(block.component, position)
        return f"{block.name}[{str(index).strip('()')}]"

    def column_name(self, column: int) -> str:
        """Such as "w[0]"."""
        variable = next(v for v in reversed(self.variables) if v.start <= column and len(v.columns))
        position = column - variable.start
        if variable.keys is not None:
            return f"{variable.name}[{list(variable.keys)[position]}]"
        index = ", ".join(map(str, np.unravel_index(position, variable.shape)))
        return f"{variable.name}[{index}]" if index else variable.name
