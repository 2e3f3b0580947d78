"""Run one solver: reduce the program, solve it, polish the answer, and map each version of it back."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from svmopt._util.arrays import require_memory
from svmopt.errors import TooLargeError
from svmopt.program.program import Program, Solution
from svmopt.proof.polish import polished
from svmopt.proof.residuals import Residuals, tidied
from svmopt.reductions.chain import Chain, Reduction
from svmopt.reductions.conditioning import CONDITIONING
from svmopt.reductions.explicit import EXPLICIT
from svmopt.solvers.interface import Settings, Solver
from svmopt.solvers.isolation import in_child_process

_MOST_DENSE_VARIABLES = 12_000  # a general solver needs hours beyond this
# With cones, the polish of a larger program takes longer than its solve, so it is done only if needed.
_MOST_POLISHED_LINES, _MOST_POLISHED_ENTRIES = 10_000, 200_000

Steps = Sequence[type[Reduction]]


def candidates(solver: Solver, program: Program, settings: Settings, first: Steps = ()) -> list[Solution]:
    """The solver's answer, and then its polished versions. `first` are reductions to apply before the usual ones."""
    if settings.seconds_left == 0:
        return [replace(program.start(), claim="no time was left", timed_out=True)]
    steps = list(first)
    if solver.needs_dense_kernel:
        steps.extend(EXPLICIT)
        steps.extend(CONDITIONING)
    if solver.is_native:
        _check_size(solver.name, program)
    if not solver.is_native or solver.is_brief(program):
        return _run(solver, program, steps, settings)
    here = Chain(program, EXPLICIT if program.kernel and not _can_travel(program) else ())
    found = in_child_process(partial(_run, solver, _plain(here.program), steps), settings)
    if found is None:
        return [replace(program.start(), claim="stopped at the time limit", timed_out=True)]
    return [here.invert(solution) for solution in found]


def _plain(program: Program) -> Program:
    """The program without what is cached on it."""
    return replace(program, A=replace(program.A))


def _can_travel(program: Program) -> bool:
    """Whether another process can unpickle the kernel: a user's function or class may exist only in this one."""
    try:
        pickled = pickle.dumps(program.kernel)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return b"__main__" not in pickled and b"Function" not in pickled


def _run(solver: Solver, program: Program, steps: Steps, settings: Settings) -> list[Solution]:
    chain = Chain(program, steps)
    found = solver.solve(chain.program, settings)
    if settings.max_iter is not None and found.iterations >= settings.max_iter:
        found = replace(found, timed_out=True)
    return with_polished(chain, found, settings) if solver.is_polished else [chain.invert(found)]


@np.errstate(all="ignore")  # a wrong guess at the active set may overflow; its certificate says so
def with_polished(chain: Chain, found: Solution, settings: Settings) -> list[Solution]:
    """`found`, which solves the chain's reduced program, and its polished versions, as solutions of the source."""
    reduced = chain.program
    found = tidied(reduced, found)
    is_large = reduced.size + reduced.rows > _MOST_POLISHED_LINES or reduced.A.entries > _MOST_POLISHED_ENTRIES
    skip = (
        found.timed_out
        or reduced.integer.any()
        or (reduced.cones and is_large and Residuals(reduced, found).estimate < settings.tol / 100)
    )
    sharper = () if skip else polished(reduced, found, settings.deadline)
    return [chain.invert(solution) for solution in (found, *sharper)]


def _check_size(name: str, program: Program) -> None:
    side = 0 if program.kernel is None else program.kernel.P.nnz
    advice = 'Use fewer rows, or a solver that never forms the matrix, as solver="auto" does where it can.'
    if side > _MOST_DENSE_VARIABLES:
        raise TooLargeError(
            f"{name} would factor a dense {side:,} x {side:,} matrix ({8e-9 * side**2:,.1f} GB) at each step; "
            f"the limit is {_MOST_DENSE_VARIABLES:,}. {advice}"
        )
    # The multiples count the copies that we and the solver make, in dense and in sparse form.
    require_memory(solver_entries(side, program), f"Solving this with {name}", advice)


def solver_entries(side: int, program: Program) -> float:
    """The peak memory of a general solver, in float64 numbers."""
    return 16 * (side**2 + program.Q.nnz) + 24 * program.A.entries
