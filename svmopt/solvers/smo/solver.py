"""A decomposition (SMO) solver for box-constrained duals. It never forms the Gram matrix.

It works on three levels:

1. A *step* moves two variables along their equality to the best point (loops.py).
2. A *working set* of the worst KKT violators gets many steps on its own small block of K. Then one product
   with their kernel rows (kernel_rows.py) brings every active gradient up to date.
3. A *round* repeats that, and *shrinks* the active set by setting aside variables that are firmly at a
   bound. It ends with the whole gradient computed afresh in float64, which gives the true duality gap.

Once few variables are active, Newton steps on the free ones (newton.py) finish the job exactly.
On sparse data with a linear kernel, coordinate descent (sweeps.py) does most of the work first.

Gradient updates within a round use float32 kernel rows where that is safe. Their error is in proportion
to the round's movement, so each round corrects the last, as in iterative refinement.
"""

from dataclasses import replace

from svmopt._util import checks
from svmopt.program.program import Program, Solution
from svmopt.reductions.box_dual import box_dual
from svmopt.reductions.chain import NotReducible
from svmopt.solvers.interface import Settings, Solver, factorisation_work
from svmopt.solvers.tall.partition import partition

_NUMBA_SECONDS = 0.17  # to load the compiled loops: what a dense solver takes on 500 kernel variables
_WIDE = 1000  # coupled variables; with fewer, a linear kernel has low rank and SMO zigzags


class Smo(Solver):
    name, package = "smo", "numba"
    takes = "box-constrained duals, and the primals behind them"
    takes_start = True
    needs_convexity = needs_dense_kernel = is_polished = is_native = False

    def refusal(self, program: Program) -> str | None:
        if program.is_representer and program.negative_eigenvalue is not None:
            return super().refusal(program)
        try:
            box_dual(program)
        except NotReducible as reason:
            return str(reason)
        return None

    def cost(self, program: Program, repeated: bool) -> float:
        if program.kernel is not None:
            return (0.0 if repeated else _NUMBA_SECONDS) + 1e-9 * program.kernel.P.nnz**2
        if program.size + program.rows <= _WIDE or partition(program).width <= _WIDE:
            return 1 + 1e-6 * factorisation_work(program)
        if program.A.panel.size:
            return 4e-3 + 2e-9 * factorisation_work(program)
        return 4e-3 + 5e-8 * program.A.entries  # coordinate descent reads each entry a few dozen times

    def solve(self, program: Program, settings: Settings) -> Solution:
        from svmopt.solvers.smo.search import Search  # loads Numba

        chain, dual = box_dual(program)
        options = settings.own_options(self.name, cache_size=200, max_iter=None)
        if options["max_iter"] is None:
            options["max_iter"] = max(10_000_000, 1000 * chain.program.size)
        cache_size = checks.positive("cache_size", options["cache_size"])
        search = Search(dual, settings, cache_size * 2**20, checks.count("max_iter", options["max_iter"]))
        found, gap = search.run(None if settings.start is None else chain.carry(settings.start))
        claim = f"gap {gap:.1e} after {search.steps:,} steps"
        return chain.invert(replace(found, claim=claim, timed_out=settings.seconds_left == 0, iterations=search.steps))
