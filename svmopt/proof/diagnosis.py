"""When no solver's answer can be certified, find out whether the model has an optimum at all."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from svmopt._util.arrays import EPS, Array, finite_part, largest
from svmopt.compiler.compiled import Compiled
from svmopt.errors import InfeasibleError, UnboundedError
from svmopt.program.program import Program, Solution
from svmopt.proof.exact import Ray, try_exactly
from svmopt.proof.rays import (
    directions_of,
    is_improving,
    is_nearly_feasible,
    proves_infeasible,
    typing_error,
    without_objective,
)
from svmopt.proof.residuals import Residuals
from svmopt.reductions.chain import Chain
from svmopt.reductions.conditioning import CONDITIONING, Equilibrate
from svmopt.solvers import by_cost
from svmopt.solvers.interface import Settings

_NEGLIGIBLE, _CANCELLED = 1e-9, 1e-7  # shares of a ray, and of a sum's terms, too small to name in a message
_MOST_NAMES = 6  # listed in a message
_LARGEST = 5_000_000  # coefficients; a larger LP would not be solved in the time that a diagnosis may take


def _listed(name: Callable[[int], str], members: Array) -> str:
    more = len(members) - _MOST_NAMES
    return ", ".join(map(name, members[:_MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def diagnose(compiled: Compiled, found: Solution | None, deadline: float) -> None:
    """Raises InfeasibleError or UnboundedError, with a checked ray, or returns if neither can be shown.

    `found` is what a solver gave, which for a cone program with no optimum is often the ray itself.
    """
    program = compiled.program
    if program.A.entries + program.Q.nnz > _LARGEST or time.monotonic() > deadline:
        return
    relaxed = replace(program, integer=np.zeros(program.size, dtype=bool))
    constraints = without_objective(relaxed)
    chain = Chain(constraints, CONDITIONING)
    weights, point = _conflict(chain.program, deadline)
    rays = [] if weights is None else [chain.invert(replace(chain.program.start(), y=weights))]
    for ray in rays + ([found] if found is not None and program.cones else []):
        if proves_infeasible(relaxed, ray, deadline):
            _raise_conflict(compiled, constraints, ray)

    directions = directions_of(relaxed)
    scaled = Chain(directions, [Equilibrate])
    moves = [scaled.invert(replace(scaled.program.start(), x=move)).x for move in _improving(scaled.program, deadline)]
    moves += [found.x] if found is not None and program.cones else []
    for move in moves:
        if is_improving(directions, move, deadline):
            guesses = _feasible_guesses(chain, point, found, deadline)
            if any(is_nearly_feasible(program, x, deadline) for x in guesses):
                _raise_unbounded(compiled, move)

    outcome = try_exactly(relaxed, None, deadline) if rays or moves else None
    if isinstance(outcome, Ray):
        raise_for(compiled, outcome)


def raise_for(compiled: Compiled, ray: Ray) -> None:
    """Raise what an exact ray of the relaxation proves, unless rounding in the model's own numbers could explain it."""
    program = compiled.program
    if ray.is_conflict:
        y, combination = ray.entries, program.A.adjoint(ray.entries)
        rows = y @ finite_part(np.where(y > 0, program.row_lower, program.row_upper))
        if rows - combination @ finite_part(np.where(combination > 0, program.upper, program.lower)) > typing_error(
            program, y
        ):
            _raise_conflict(compiled, program, replace(program.start(), y=y))
    elif not program.integer.any() and program.cost @ ray.entries < -4 * EPS * np.abs(program.cost) @ np.abs(
        ray.entries
    ):
        _raise_unbounded(compiled, ray.entries)


def _feasible_guesses(chain: Chain, point: Array | None, found: Solution | None, deadline: float) -> Iterator[Array]:
    """Points that may satisfy the constraints, which are the chain's source."""
    yield chain.source.start().x
    if point is not None:
        yield chain.invert(replace(chain.program.start(), x=point)).x
    if found is not None:
        yield found.x
    if chain.source.cones and time.monotonic() < deadline:
        solver = next(solver for solver in by_cost(chain.program) if solver.takes_cones and solver.is_native)
        yield chain.invert(solver.solve(chain.program, Settings(deadline=deadline))).x


def _raise_unbounded(compiled: Compiled, ray: Array) -> None:
    variables = [v for v in compiled.variables if v.component is not None]
    moving = [v.name for v in variables if largest(ray[v.columns]) > _NEGLIGIBLE * largest(ray)] or ["a variable"]
    raise UnboundedError(
        f"The model is unbounded: the objective improves without limit as {', '.join(moving)} "
        f"{'moves' if len(moving) == 1 else 'move'}. Check the signs and parameters in the objective, "
        "or add a constraint."
    )


def _conflict(program: Program, deadline: float) -> tuple[Array | None, Array | None]:
    """The multipliers, if a violation is left, and the point of the LP that minimises the worst violation."""
    above = np.flatnonzero(np.isfinite(program.row_lower))
    below = np.flatnonzero(np.isfinite(program.row_upper))
    if not len(above) + len(below):
        return None, None
    A, limits = program.A.tocsr(), np.r_[-program.row_lower[above], program.row_upper[below]]
    unit = largest(limits) or 1.0
    elastic = sp.hstack([sp.vstack([-A[above], A[below]]), sp.csr_array(-np.ones((len(limits), 1)))], format="csr")
    bounds = np.c_[np.r_[program.lower / unit, 0], np.r_[program.upper / unit, np.inf]]
    cost = np.r_[np.zeros(program.size), 1]
    found: Any = linprog(cost, cast(Array, elastic), limits / unit, bounds=bounds, options=_until(deadline))
    if not found.success:
        return None, None
    signs = np.r_[-np.ones(len(above)), np.ones(len(below))]
    weights = np.bincount(np.r_[above, below], signs * found.ineqlin.marginals, program.rows)
    return weights if found.fun > 0 else None, unit * found.x[:-1]


def _until(deadline: float) -> Any:
    return {"time_limit": max(deadline - time.monotonic(), 1e-3)}


def _raise_conflict(compiled: Compiled, program: Program, ray: Solution) -> None:
    y, sizes = ray.y, Residuals(program, ray).price_sizes
    heads = [z.reshape(cone.count, -1)[:, 0].max() for cone, z in zip(program.cones, ray.z, strict=True)]
    least = (_NEGLIGIBLE if program.cones else EPS) * max([largest(y), *heads])
    names = [_listed(compiled.row_name, np.flatnonzero(np.abs(y) > least))]
    names += [block.name for block, head in zip(compiled.cone_blocks, heads, strict=True) if head > least]
    combination = program.A.adjoint(y) + sum(cone.G.T @ z for cone, z in zip(program.cones, ray.z, strict=True))
    columns = np.flatnonzero((np.abs(combination) > _CANCELLED * sizes) & ~program.free)
    message = f"The model is infeasible. These cannot all hold: {', '.join(filter(None, dict.fromkeys(names)))}"
    if len(columns):
        sources = [block.name for block in compiled.bound_blocks if np.isin(block.columns, columns).any()]
        message += f", with the bounds on {_listed(compiled.column_name, columns)}"
        if sources:
            message += f" (from {', '.join(sources)})"
    raise InfeasibleError(message + ". Relax or remove one of them.")


def _improving(directions: Program, deadline: float) -> list[Array]:
    """The direction within the unit box that lowers the cost most, if one does. Cones are left out."""
    A, unit = directions.A.tocsr(), largest(directions.cost) or 1.0
    sides: Any = sp.vstack([-A[directions.row_lower == 0], A[directions.row_upper == 0]], format="csr")
    bounds = np.clip(np.c_[directions.lower, directions.upper], -1, 1)
    found: Any = linprog(
        directions.cost / unit, sides, np.zeros(sides.shape[0]), bounds=bounds, options=_until(deadline)
    )
    return [found.x] if found.success and found.fun < 0 else []
