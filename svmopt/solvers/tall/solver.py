"""An interior-point method for tall programs: Mehrotra's predictor-corrector on a reduced system.

Every inequality, whether a row's side or a bound, has a slack s >= 0 and a multiplier z >= 0. The
optimum is where stationarity and the constraints hold and every product s z is 0. Newton's method is
applied to those equations with s z = mu, while mu is driven to 0:

1. The predictor aims at mu = 0. How far it can go shows how much centring is needed.
2. The corrector aims at that centred mu, and makes up for the predictor's second-order error.
3. If that step is short, Gondzio's corrector pulls in the few products that block it.

All of them share one factorisation, which system.py makes in time linear in the number of rows.
Second-order cones follow the same steps, in the algebra of cones.py.

A program with very many rows is solved by *sifting*. At the optimum nearly every row is strictly satisfied, with
multiplier 0, or uses its slack, with its multiplier equal to the slack's cost. A solution on a random sample predicts
which. Satisfied rows are dropped, violated ones become a linear term, and only a *working set* of rows near their
bounds goes to the interior-point method. If its answer puts every other row on the side predicted, it is optimal.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmopt._util import checks
from svmopt._util.arrays import Array
from svmopt._util.threads import single_threaded_blas
from svmopt.program.matrix import Matrix
from svmopt.program.program import Program, Solution
from svmopt.program.slacks import find_slacks
from svmopt.solvers.interface import Settings, Solver
from svmopt.solvers.tall.iteration import iterate
from svmopt.solvers.tall.partition import partition

WIDEST = 4000  # the side of the dense system, which then takes about a second to factor
_POLISH_GAP = 1e-11  # well past tol, so that the polish can tell which rows are active
_CONE_GAP = 1e-9  # about as far as float64 takes cones in a steady way
_BRIEF_KERNEL, _BRIEF_WIDTH = 2000, 3500
_USUAL_STEPS, _STEPS_FOR_EQUALITIES = 20, 5
_LINE_SECONDS = 8e-8  # in one step, for each row and column
_DENSE_SECONDS, _SPARSE_SECONDS = 4e-11, 1e-9  # for each operation in forming and factoring the dense system
_PART_STEPS, _PART_GAP = 80, 1e-7  # a sifted part that has not reached this gap in these steps is given up
# From a program and a gap to a solution, or None if the gap was not reached.
Solve = Callable[[Program, float], Solution | None]

_SAMPLING = 10  # the sample holds one row in this many
_SAMPLE_GAP = 1e-3  # the sample only predicts, so it is solved roughly
_ROWS_PER_COLUMN = 300  # with fewer, a sample predicts too little
_LEAST_SIFTABLE = 0.9  # of the rows, for sifting to save time
_ROUNDS = 6


class Tall(Solver):
    name = "tall"
    takes = "convex LPs, QPs and cone programs with few coupled variables"
    takes_cones, is_native = True, False
    setup_seconds = 6e-3  # its many NumPy calls make this the largest term on tiny programs

    def refusal(self, program: Program) -> str | None:
        if program.kernel is not None and not program.is_representer:
            return "it takes no nonlinear kernel in a dual"
        reason = super().refusal(program)
        if reason is None and (width := partition(program).width) > WIDEST:
            return f"it takes at most {WIDEST:,} coupled variables and side constraints, and this has {width:,}"
        return reason

    def cost(self, program: Program) -> float:
        if program.integer.any() or (program.kernel is not None and not program.is_representer):
            return math.inf
        A, width = program.A, partition(program).width
        lines = program.rows + program.size + sum(len(cone.h) for cone in program.cones)
        dense_flops = width**3 + width * (A.panel.size + (program.rows * width if program.kernel else 0))
        sparse_entries = A.sparse.nnz + sum(cone.G.nnz for cone in program.cones)
        sparse_flops = sparse_entries * min(sparse_entries / max(lines - width, 1), width / 10)
        step = _LINE_SECONDS * lines + _DENSE_SECONDS * dense_flops + _SPARSE_SECONDS * sparse_flops
        steps = _STEPS_FOR_EQUALITIES if program.has_only_equalities else _USUAL_STEPS
        return (self.setup_seconds + steps * step) * (2.5 if program.cones else 1)

    def memory(self, program: Program) -> float:
        A, kernel = program.A, 0 if program.kernel is None else program.kernel.gram.size
        return 3 * A.panel.size + 8 * A.sparse.nnz + 35 * (program.rows + program.size) + 6 * kernel**2

    def is_brief(self, program: Program) -> bool:
        """Whether each call of LAPACK is, since it hears Ctrl-C and reads the clock between them."""
        return (program.kernel is None or program.kernel.gram.size <= _BRIEF_KERNEL) and partition(
            program
        ).width <= _BRIEF_WIDTH

    def solve(self, program: Program, settings: Settings) -> Solution:
        most = checks.count("max_iter", settings.own_options("tall", max_iter=200)["max_iter"])
        most = min(most, settings.max_iter or most)
        progress = settings.progress("tall")
        gap = min(settings.tol / 10, _CONE_GAP if program.cones else _POLISH_GAP)

        def solve_part(part: Program, gap: float) -> Solution | None:
            solution, reached = iterate(part, gap, min(most, _PART_STEPS), settings, progress)
            return solution if reached < max(gap, _PART_GAP) else None

        with np.errstate(all="ignore"), single_threaded_blas(), progress:  # a program with no optimum diverges
            return sifted(program, solve_part, gap) or iterate(program, gap, most, settings, progress)[0]


class _Sifter:
    """Restricts a program to some of its rows.

    A row is *siftable* if it has one bound, and its multiplier when violated is known: `violated_multiplier`, in
    magnitude, which is infinite for a row with no slack. That excludes a row with any other column of its own (one
    in under a quarter of the rows), such as a squared slack.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        slacks = find_slacks(program)
        own = (program.A.column_counts[slacks.columns] == 1) & (program.lower[slacks.columns] == 0)
        self.slack_rows, self.slacks, self.coefficients = (part[own] for part in slacks)
        self.shared = np.ones(program.size, dtype=bool)
        self.shared[self.slacks] = False
        one_sided = np.isfinite(program.row_lower) != np.isfinite(program.row_upper)
        self.sign = np.where(np.isfinite(program.row_lower), 1.0, -1.0)
        self.bound = np.where(self.sign > 0, program.row_lower, program.row_upper)
        private = self.shared & (program.A.column_counts < program.rows // 4) & (program.lower < program.upper)
        self.siftable = one_sided & (abs(program.A.sparse) @ private == 0)
        self.violated_multiplier = np.full(program.rows, np.inf)
        self.violated_multiplier[self.slack_rows] = program.cost[self.slacks] / np.abs(self.coefficients)

    def solve_part(self, solve: Solve, gap: float, keep: Array, y: Array, weight: float = 1.0) -> Solution | None:
        """Solve on the rows in `keep`, with the others' multipliers fixed at y. `weight` scales the slacks' costs."""
        program, A = self.program, self.program.A
        used = self.shared.copy()
        used[self.slacks] = keep[self.slack_rows]
        cost = np.where(self.shared, program.cost - A.adjoint(y), program.cost)
        cost[self.slacks[self.siftable[self.slack_rows]]] *= weight
        rows = np.flatnonzero(keep)
        part = Program(
            Q=program.Q[used][:, used],
            cost=cost[used],
            constant=float(y[y != 0] @ self.bound[y != 0]),
            A=Matrix(A.sparse[rows][:, used], A.panel[rows], (np.cumsum(used) - 1)[A.columns]),
            row_lower=program.row_lower[rows],
            row_upper=program.row_upper[rows],
            lower=program.lower[used],
            upper=program.upper[used],
            integer=program.integer[used],
            cones=tuple(replace(cone, G=cone.G[:, used]) for cone in program.cones),
        )
        if (found := solve(part, gap)) is None:
            return None
        x, y = np.zeros(program.size), y.copy()
        x[used], y[rows] = found.x, found.y
        return replace(found, x=x, y=y)


def sifted(program: Program, solve: Solve, gap: float) -> Solution | None:
    """Solve by sifting. None if the program is too small or of the wrong shape, or the rounds do not converge.

    The sample's scores are off by about sqrt(columns / sampled rows). The first working set is three times that
    share of the rows, and at most 40%. A few mispredicted rows move the answer little, so later sets take 20 rows
    for each, with a minimum that grows every round and a maximum of twice the last set. From the fourth round no
    row leaves, which prevents cycling. A set that cannot be solved was too small to bound the answer: it is tripled,
    if that leaves it under half of the rows. A sample is itself sifted, but without checking the predictions.
    """
    width = max(len(program.A.columns), 20)
    if program.rows < _ROWS_PER_COLUMN * width or not program.A.panel.size:
        return None
    sifter = _Sifter(program)
    if sifter.siftable.mean() < _LEAST_SIFTABLE:
        return None

    # With no slacks, a price on the shared columns is paid for by rows that a sample may lack, as in SVM+.
    if not len(sifter.slacks) and program.cost.any():
        return None

    def solve_sample(part: Program, gap: float) -> Solution | None:
        return sifted(part, solve, gap) or solve(part, gap)

    keep = ~sifter.siftable
    sample = keep | (np.random.default_rng(0).random(program.rows) < 1 / _SAMPLING)
    solution = sifter.solve_part(solve_sample, _SAMPLE_GAP, sample, np.zeros(program.rows), weight=_SAMPLING)
    size = int(min(0.4, 3 * np.sqrt(width * _SAMPLING / program.rows)) * program.rows)
    for attempt in range(_ROUNDS):
        if solution is None:
            return None
        surplus = sifter.sign * (program.A @ (solution.x * sifter.shared) - sifter.bound)  # < 0 where slack is needed
        if attempt > 0:
            mispredicted = ~keep & np.where(solution.y == 0, surplus < 0, surplus > 0)
            if gap >= _SAMPLE_GAP or not mispredicted.any():
                slack_values = np.maximum(-surplus[sifter.slack_rows] / np.abs(sifter.coefficients), 0)
                left_out = ~keep[sifter.slack_rows]
                solution.x[sifter.slacks[left_out]] = slack_values[left_out]
                return solution
            size = min(max(20 * int(mispredicted.sum()), 30 * width * attempt**2), 2 * size, program.rows - 1)
            keep = mispredicted | (keep if attempt > 2 else ~sifter.siftable)
        distance = np.where((surplus < 0) & np.isinf(sifter.violated_multiplier), 0, np.abs(surplus))
        predicted_y = np.where(surplus < 0, sifter.sign * sifter.violated_multiplier, 0)
        for count in (size, 3 * size):
            keep |= distance <= np.partition(distance, count)[count]
            solution = sifter.solve_part(solve, gap, keep, np.where(keep, 0, predicted_y))
            if solution is not None or 6 * size >= program.rows:
                break
    return None
