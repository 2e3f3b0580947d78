"""A solution's multipliers, by the model's own constraints and variables."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import Array, frozen, ratio
from svmopt.compiler.compiled import BoundBlock, Compiled, ConeBlock, RowBlock
from svmopt.compiler.entries import layout, swapped_equalities
from svmopt.program.program import Solution


class Multipliers(NamedTuple):
    """For each row of a block, the rate at which the program's minimum changes with the row's bound.

    So it is positive at a lower bound and negative at an upper one.
    """

    block: RowBlock | BoundBlock | ConeBlock
    values: Array


def block_multipliers(compiled: Compiled, solution: Solution) -> Iterator[Multipliers]:
    """The multipliers of the model's own constraints, whether the program holds them as rows, bounds or cones."""
    for rows in compiled.row_blocks:
        if rows.component is not None:
            yield Multipliers(rows, solution.y[rows.rows])
    if compiled.bound_blocks:
        yield from _share_reduced_costs(compiled, solution)[0]
    for block, cone, z in zip(compiled.cone_blocks, compiled.program.cones, solution.z, strict=True):
        if block.component is not None:
            # At the cone's boundary z = (z0 / s0) (s0, -s1), so G'z is z0 / (2 s0) times the gradient of
            # s0^2 - |s1|^2. At its tip that gradient vanishes, and a row that binds there has no multiplier.
            heads = (cone.G @ solution.x + cone.h).reshape(cone.count, -1)[:, 0]
            values = block.factors * ratio(z.reshape(cone.count, -1)[:, 0], 2 * np.maximum(heads, 0))
            yield Multipliers(block, np.where(np.isfinite(values), values, np.nan))


def _share_reduced_costs(compiled: Compiled, solution: Solution) -> tuple[list[Multipliers], Array]:
    """Give each column's reduced cost to the first constraint that sets its binding bound. Returns the rest too."""
    program = compiled.program
    reduced, found = program.reduced_costs(solution), []
    for bounds in compiled.bound_blocks:
        r, columns = reduced[bounds.columns], bounds.columns
        binding = np.where(r > 0, bounds.lower == program.lower[columns], bounds.upper == program.upper[columns])
        binding &= np.isfinite(np.where(r > 0, bounds.lower, bounds.upper))
        if solution.exact_support:
            binding &= solution.x[columns] == np.where(r > 0, bounds.lower, bounds.upper)
        taken, first = np.unique(columns[binding], return_index=True)
        rows, values = np.flatnonzero(binding)[first], np.zeros(len(columns))
        values[rows] = r[rows] / bounds.coefficients[rows]
        reduced[taken] = 0
        found.append(Multipliers(bounds, values))
    return found, reduced


def pyomo_duals(compiled: Compiled, solution: Solution, names: Collection[str] | None = None) -> dict[str, Array]:
    """What Pyomo's dual Suffix holds for each active constraint, or for those in `names`.

    Pyomo reads a row as lower <= body <= upper, and a dual is the optimum's rate of change with the bound. Each array
    has the constraint's `layout`, with 0 for a row that is skipped or deactivated.
    """
    found: dict[str, Array] = {}
    for block, values in block_multipliers(compiled, solution):
        if names is None or block.name in names:
            signs = np.where(block.signs == 0, 1.0, block.signs)
            if (unknown := block.signs == 0).any():
                signs[unknown] = 1 - 2 * swapped_equalities(block.component, block.positions[unknown])
            if block.name not in found:
                found[block.name] = np.zeros(layout(block.component))
            found[block.name].flat[block.positions] = compiled.sense * signs * values + 0.0  # turns -0.0 into 0.0
    return {name: frozen(values) for name, values in found.items()}


def pyomo_reduced_costs(compiled: Compiled, solution: Solution) -> dict[str, Array]:
    """What Pyomo's rc Suffix holds for each variable: the optimum's rate of change with its own binding bound."""
    reduced = compiled.sense * _share_reduced_costs(compiled, solution)[1] + 0.0
    reduced[compiled.replaced_columns] = 0.0  # these variables are free, whatever their columns now hold
    return {v.name: frozen(reduced[v.columns].reshape(v.shape)) for v in compiled.variables if v.component is not None}
