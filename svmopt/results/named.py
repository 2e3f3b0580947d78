"""A solution by the model's own names."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, frozen
from svmopt.compiler.compiled import Compiled
from svmopt.modelling.params import range_shape
from svmopt.program.program import Solution


def values_by_name(compiled: Compiled, solution: Solution) -> dict[str, Array]:
    """Each variable's values, in the shape of its index sets."""
    x = compiled.model_values(solution)
    return {v.name: frozen(x[v.columns].reshape(v.shape)) for v in compiled.variables if v.component is not None}


def multipliers_by_name(compiled: Compiled, solution: Solution, *, as_compiled: bool = False) -> dict[str, Array]:
    """Each active constraint's multipliers, signed as in Result.multipliers or, if `as_compiled`, as in the program."""
    program = compiled.program
    found: dict[str, Array] = {}

    def put(block: Any, positions: Any, values: Any) -> None:
        component = block.component
        shape = (range_shape(component) or (-1,)) if component.is_indexed() else ()
        shape = shape if np.prod(shape) == len(component) else (len(component),)
        found.setdefault(block.name, np.zeros(shape)).flat[positions] = values

    for rows in compiled.row_blocks:
        if rows.component is not None:
            y = solution.y[rows.rows]
            equal = program.row_lower[rows.rows] == program.row_upper[rows.rows]
            signs = np.sign(y)
            signs[equal] = _last_signs(compiled, rows.rows[equal])
            put(rows, rows.positions, y if as_compiled else signs * y)
    reduced = program.reduced_costs(solution) if compiled.bound_blocks else np.zeros(0)
    for bounds in compiled.bound_blocks:
        r, columns = reduced[bounds.columns], bounds.columns
        binding = np.where(r > 0, bounds.lower == program.lower[columns], bounds.upper == program.upper[columns])
        if solution.exact_support:
            binding &= solution.x[columns] == np.where(r > 0, bounds.lower, bounds.upper)
        reduced[columns[binding]] = 0  # a second constraint with the same bound gets a multiplier of 0
        y = binding * r / bounds.coefficients
        signs = np.where(bounds.lower == bounds.upper, np.sign(bounds.coefficients), np.sign(y))
        put(bounds, bounds.positions, y if as_compiled else signs * y)
    for block, cone, z in zip(compiled.cone_blocks, program.cones, solution.z, strict=True):
        gradient = np.linalg.norm(2 * block.Q @ solution.x + block.linear.toarray()[0])
        put(block, block.position, np.linalg.norm(cone.G.T @ z) / gradient if gradient else np.nan)
    return {name: frozen(values + 0.0) if values.ndim else values for name, values in found.items()}


def _last_signs(compiled: Compiled, rows: Array) -> Array:
    """The sign of each row's coefficient on its last variable, which no spelling of an equality changes."""
    if not len(rows):
        return np.zeros(0)
    declared = max(v.start + len(v.columns) for v in compiled.variables if v.component is not None)
    A = sp.csr_array(compiled.program.A.rows(rows).tocsr()[:, :declared]).sorted_indices()
    return np.where(np.diff(A.indptr) > 0, np.sign(np.r_[1.0, A.data][A.indptr[1:]]), 1.0)
