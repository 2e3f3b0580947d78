"""The positions of a constraint's rows: in its full grid of indices if it is traced, and otherwise in its order."""

import math
from typing import Any

import numpy as np

from svmopt._util.arrays import Array
from svmopt.modelling.lazy import TracedConstraints, template_of
from svmopt.modelling.members import joined_key
from svmopt.modelling.params import range_shape
from svmopt.modelling.terms import cases_of, expand


def layout(constraint: Any) -> tuple[int, ...]:
    """The shape of an array with a place for each position."""
    if not constraint.is_indexed():
        return ()
    if isinstance(constraint, TracedConstraints):
        return constraint.grid.shape
    shape = range_shape(constraint)
    return shape if shape and math.prod(shape) == len(constraint) else (len(constraint),)


def numbered_entries(constraint: Any) -> list[tuple[int, Any]]:
    """Each row of a constraint, after its position. This makes every row of a traced one."""
    entries = list(constraint.items())
    if isinstance(constraint, TracedConstraints):
        return [(constraint.position(index), row) for index, row in entries]
    return [(position, row) for position, (_, row) in enumerate(entries)]


def index_at(constraint: Any, position: int) -> Any:
    """The Pyomo index of the row at a position."""
    if not isinstance(constraint, TracedConstraints):
        return next(index for number, index in enumerate(constraint.keys()) if number == position)
    return joined_key(constraint.grid.members_at(position))


def row_name(constraint: Any, position: int) -> str:
    """Such as "margin[3]"."""
    if not constraint.is_indexed():
        return str(constraint.name)
    return f"{constraint.name}[{str(index_at(constraint, position)).strip('()')}]"


def swapped_equalities(constraint: Any, positions: Array) -> Array:
    """Which of these rows, each traced as a == b, Pyomo holds as b == a.

    Python asks b first if its class derives from a's, and the classes are known only once the sides are expanded.
    """
    template = template_of(constraint)
    assert template is not None
    swapped = []
    for position in positions:
        at = (
            dict(zip(template.indices, constraint.grid.members_at(int(position)), strict=True))
            if template.indices
            else {}
        )
        relation = next(one for condition, one in cases_of(template.body) if condition is None or expand(condition, at))
        left, right = (expand(side, at) for side in relation.sides)
        swapped.append(type(right) is not type(left) and isinstance(right, type(left)))
    return np.array(swapped, dtype=bool)
