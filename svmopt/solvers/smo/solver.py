"""A decomposition (SMO) solver for box-constrained duals. It never forms the Gram matrix.

It works on three levels:

1. A *step* moves two variables along their equality to the best point (smo_loops.py).
2. A *working set* of the worst offenders gets many steps on its own small block of K. Then one product
   with their kernel rows (smo_kernel.py) brings every active gradient up to date.
3. A *round* repeats that, and *shrinks* the active set by setting aside variables that press against a
   bound. It ends with the whole gradient computed afresh in float64, which gives the true duality gap.

Once few variables are active, Newton steps on the free ones (smo_newton.py) finish the job exactly.
On sparse data with a linear kernel, coordinate descent (smo_sweeps.py) does most of the work first.

Gradient updates within a round use float32 kernel rows where that is safe. Their error is in proportion
to the round's movement, so each round corrects the last, as in iterative refinement.
"""

from __future__ import annotations

from dataclasses import replace

from svmopt._util import checks
from svmopt.program.program import Program, Solution
from svmopt.reductions.box_dual import NotBoxDual, box_dual
from svmopt.solvers.settings import Settings


def refusal(program: Program) -> str | None:
    if program.is_representer and (eigenvalue := program.negative_eigenvalue) is not None:
        return f"a primal needs a feature space, and a kernel with the negative eigenvalue {eigenvalue:.6g} has none"
    try:
        box_dual(program)
    except NotBoxDual as reason:
        return str(reason)
    return None


def solve(program: Program, settings: Settings) -> Solution:
    from svmopt.solvers.smo.search import Search

    options = settings.own_options("smo", cache_size=200, max_iter=None)
    dual = box_dual(program)
    most = max(10_000_000, 1000 * len(dual.cost)) if options["max_iter"] is None else options["max_iter"]
    search = Search(
        dual,
        settings,
        checks.positive("cache_size", options["cache_size"]),
        checks.count("max_iter", most),
        settings.start and dual.from_solution(settings.start),
    )
    multipliers, gap = search.run()
    return replace(
        dual.to_solution(search.u, multipliers),
        claim=f"gap {gap:.1e} after {search.steps:,} steps",
        timed_out=settings.seconds_left == 0,
        exact_support=True,
    )
