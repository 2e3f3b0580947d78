"""Solve a program of very many rows through a few much smaller ones.

At the optimum nearly every row is plainly satisfied, with multiplier 0, or plainly violated, with its
multiplier equal to its slack's price. A solution on a random sample tells which. Satisfied rows are
dropped, violated ones become a linear term, and only the doubtful ones go to the interior-point method.
If its answer puts every other row on the side assumed, it is the optimum of the whole program.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svmopt._util.arrays import Array
from svmopt.program.matrix import Matrix
from svmopt.program.program import Program, Solution
from svmopt.program.slacks import find_slacks

# From a program and a gap to a solution, or None if the gap was not reached.
Solve = Callable[[Program, float], Solution | None]

_THINNING = 10
_ROWS_PER_COLUMN = 300  # with fewer, a sample says too little
_ROUNDS = 6


class _Sieve:
    def __init__(self, program: Program) -> None:
        self.program = program
        slacks = find_slacks(program)
        own = (program.A.column_counts[slacks.columns] == 1) & (program.lower[slacks.columns] == 0)
        self.rows, self.columns, self.coefficients = (part[own] for part in slacks)
        self.shared = np.ones(program.size, dtype=bool)
        self.shared[self.columns] = False
        one_sided = np.isfinite(program.row_lower) != np.isfinite(program.row_upper)
        self.sign = np.where(np.isfinite(program.row_lower), 1.0, -1.0)
        self.bound = np.where(self.sign > 0, program.row_lower, program.row_upper)
        # A row with some other private column, such as a squared slack, has no fixed price.
        private = self.shared & (program.A.column_counts < program.rows // 4) & (program.lower < program.upper)
        self.siftable = one_sided & (abs(program.A.sparse) @ private == 0)
        self.price = np.full(program.rows, np.inf)
        self.price[self.rows] = program.cost[self.columns] / np.abs(self.coefficients)

    def solve_part(self, solve: Solve, gap: float, keep: Array, y: Array, emphasis: float = 1.0) -> Solution | None:
        """Solve on the rows in `keep`, with the other rows' multipliers held at y."""
        program, A = self.program, self.program.A
        used = self.shared.copy()
        used[self.columns] = keep[self.rows]
        cost = np.where(self.shared, program.cost - A.adjoint(y), program.cost)
        cost[self.columns[self.siftable[self.rows]]] *= emphasis
        rows = np.flatnonzero(keep)
        part = Program(
            program.Q[used][:, used], cost[used], float(y[y != 0] @ self.bound[y != 0]),
            Matrix(A.sparse[rows][:, used], A.panel[rows], (np.cumsum(used) - 1)[A.columns]),
            program.row_lower[rows], program.row_upper[rows],
            program.lower[used], program.upper[used], program.integer[used],
        )  # fmt: skip
        if (found := solve(part, gap)) is None:
            return None
        x, y = np.zeros(program.size), y.copy()
        x[used], y[rows] = found.x, found.y
        return replace(found, x=x, y=y)

    def excess(self, x: Array) -> Array:
        """How far each row is from needing its slack."""
        return np.asarray(self.sign * (self.program.A @ (x * self.shared) - self.bound))


def sifted(program: Program, solve: Solve, gap: float) -> Solution | None:
    """None if the program is too small or of the wrong shape for this, or the guesses do not settle."""
    width = max(len(program.A.columns), 20)
    if program.rows < _ROWS_PER_COLUMN * width or not program.A.panel.size:
        return None
    sieve = _Sieve(program)
    if sieve.siftable.mean() < 0.9:
        return None
    sample = ~sieve.siftable | (np.random.default_rng(0).random(program.rows) < 1 / _THINNING)

    def roughly(part: Program, gap: float) -> Solution | None:
        return sifted(part, solve, gap) or solve(part, gap)

    solution = sieve.solve_part(roughly, 1e-3, sample, np.zeros(program.rows), _THINNING)
    # The sample's scores are off by about sqrt(width / its size), which sets the share of doubtful rows.
    doubtful = int(min(0.4, 3 * np.sqrt(width * _THINNING / program.rows)) * program.rows)
    keep = ~sieve.siftable
    for attempt in range(_ROUNDS):
        if solution is None:
            return None
        excess = sieve.excess(solution.x)
        if attempt > 0:
            wrong = ~keep & np.where(solution.y == 0, excess < 0, excess > 0)
            if gap > 1e-4 or not wrong.any():
                rest = ~keep[sieve.rows]
                solution.x[sieve.columns[rest]] = np.maximum(-excess[sieve.rows] / np.abs(sieve.coefficients), 0)[rest]
                return solution
            # A few wrong rows move the answer little, so the next band can be narrow.
            doubtful = min(max(20 * int(wrong.sum()), 30 * width * attempt**2), 2 * doubtful, program.rows - 1)
            keep = ~sieve.siftable | wrong | (keep & (attempt > 2))
        distance = np.where((excess < 0) & np.isinf(sieve.price), 0, np.abs(excess))
        keep |= distance <= np.partition(distance, doubtful)[doubtful]
        held = np.where(excess < 0, sieve.sign * sieve.price, 0)
        solution = sieve.solve_part(solve, gap, keep, np.where(keep, 0, held))
        if solution is None and 6 * doubtful < program.rows:  # too few rows were left to hold the answer in place
            keep |= distance <= np.partition(distance, 3 * doubtful)[3 * doubtful]
            solution = sieve.solve_part(solve, gap, keep, np.where(keep, 0, held))
    return None
