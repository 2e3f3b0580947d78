"""The interface that every solver implements, its settings, and helpers that several solvers share."""

import importlib.util
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse
from svmopt._util.console import Progress
from svmopt.errors import InputError
from svmopt.program.cones.cone import Cone
from svmopt.program.cones.second_order import SecondOrderCone
from svmopt.program.matrix import selection
from svmopt.program.program import Program, Solution, cached_on_program
from svmopt.solvers.tall.partition import partition

_SMALL_SPARSE = 2000  # entries; fewer cannot fill in enough to matter
_PROGRESS_SECONDS = 5.0
_LARGEST_C_INT = 2**31 - 1
BRIEF_WORK = 3e8  # a solve with less arithmetic per factorisation is over in a second or two


@dataclass(frozen=True)
class Settings:
    """The user's arguments for one solve."""

    tol: float = 1e-6
    deadline: float = math.inf  # on time.monotonic's clock
    options: Mapping[str, Any] = field(default_factory=dict)
    log: bool = False
    start: Solution | None = None
    patience: float = math.inf  # seconds of estimated work after which "auto" would rather try its next solver
    max_iter: int | None = None  # as each solver counts them; reaching it counts as running out of time
    counts_passes: bool = False  # whether a decomposition solver's iteration is one step for each variable
    cache_size: float | None = None  # megabytes of kernel values that a solver may keep
    is_rough: bool = False  # whether the tolerance is all that matters, so that an exact finish would be wasted

    @property
    def seconds_left(self) -> float:
        """Until the deadline; 0 once it has passed."""
        return max(self.deadline - time.monotonic(), 0.0)

    def iteration_limit(self, *names: str) -> dict[str, int]:
        """`max_iter` under a library's own names for it, or nothing if there is no limit."""
        return {} if self.max_iter is None else dict.fromkeys(names, min(self.max_iter, _LARGEST_C_INT))

    def progress(self, solver: str) -> Progress:
        """The reporter for one of svmopt's own solvers."""
        return Progress(solver, log=self.log, interval=_PROGRESS_SECONDS)

    def own_options(self, solver: str, **defaults: Any) -> dict[str, Any]:
        """`defaults`, overridden by the user's options, for one of svmopt's own solvers."""
        if unknown := self.options.keys() - defaults.keys():
            raise InputError(f"{solver} has no option {min(unknown)!r}. Its options are {', '.join(defaults)}.")
        return defaults | dict(self.options)


class Solver(ABC):
    """One way from a program to a solution. The defaults describe a library that solves convex QPs.

    Attributes
    ----------
    name, takes : str
        What users call it, and what it takes in a few words.
    package : str or None
        What must be importable.
    takes_cones, takes_integers, needs_integers, needs_convexity : bool
        The classes of program that it accepts.
    takes_epigraphs : bool
        Whether it takes smooth terms as they are. Any other solver gets the QPs of Newton's method.
    takes_smooth : bool
        Whether naming it sends a model that is no LP, QP or cone program to smooth.py.
    takes_start : bool
        Whether it uses `Settings.start`.
    needs_dense_kernel : bool
        Whether it gets K as explicit coefficients, in a program that is centred and scaled.
    is_polished : bool
        Whether its answer is sharpened on the active set before it is certified.
    is_native : bool
        Whether it is compiled code that ignores Ctrl-C, so that a long solve needs a child process.
    has_clock : bool
        Whether it stops by itself at the deadline.
    setup_seconds, seconds_per_work : float
        The two terms of the default `cost`.
    """

    name: str
    takes: str
    package: str | None = None
    takes_cones = takes_epigraphs = takes_integers = needs_integers = takes_start = takes_smooth = False
    cone_type: type[Cone] = SecondOrderCone  # the cones that `takes_cones` means
    needs_convexity = needs_dense_kernel = is_polished = is_native = has_clock = True
    setup_seconds = seconds_per_work = math.inf

    @abstractmethod
    def solve(self, program: Program, settings: Settings) -> Solution:
        """The best point found. Its claim decides nothing: the caller certifies it."""

    @property
    def label(self) -> str:
        """The name in a result."""
        return self.name

    def missing(self) -> str | None:
        """How to get the solver, if it is not installed."""
        if self.package is None or importlib.util.find_spec(self.package):
            return None
        return f"it is not installed (pip install {self.package})"

    def refusal(self, program: Program) -> str | None:
        """Why the solver cannot take the program, or None if it accepts it."""
        if self.needs_integers and not program.integer.any():
            return "it gives no multipliers, so it serves only models with integer variables"
        if program.integer.any() and not self.takes_integers:
            return "it takes no integer variables"
        if program.cones and not self.takes_cones:
            return "it takes no quadratic or cone constraints"
        if not all(isinstance(cone.kind, self.cone_type) for cone in program.cones):
            return "it takes only second-order cones"
        if not (self.needs_convexity or program.is_representer) or program.negative_eigenvalue is None:
            return None
        eigenvalue = f"the negative eigenvalue {program.negative_eigenvalue:.6g}"
        if self.needs_convexity:
            return f"it needs a convex problem, but the kernel or objective has {eigenvalue}"
        return f"a primal needs a feature space, and a kernel with {eigenvalue} has none"

    def cost(self, program: Program) -> float:
        """Roughly the seconds to a certified answer, by which "auto" orders the solvers. It omits an infinite one."""
        return self.setup_seconds + self.seconds_per_work * factorisation_work(program)

    def is_brief(self, program: Program) -> bool:
        """Whether the solve hears Ctrl-C and the clock soon enough to need no process of its own."""
        return not self.is_native or worst_work(program) < BRIEF_WORK

    def memory(self, program: Program) -> float:
        """Roughly how many more float64 numbers the solve and its proof hold at once.

        The multiples count the copies that we and a general solver make, in dense and in sparse form.
        """
        if not self.is_native:
            return 6 * program.A.entries + 35 * (program.rows + program.size)
        side = 0 if program.kernel is None else program.kernel.P.nnz
        return 16 * (side**2 + program.Q.nnz) + 24 * program.A.entries

    def bad_option(self, name: str, value: object) -> InputError:
        """The refusal of an option that the library rejected."""
        return InputError(
            f"{self.name} does not accept the option {name}={value!r}. See {self.name}'s own list of options."
        )


@cached_on_program
def factorisation_work(program: Program) -> float:
    """Roughly the arithmetic in one factorisation of the KKT system, and in the products that go with it."""
    dense_columns = float(program.has_cross_terms.sum())
    entries = program.A.entries + sum(cone.G.nnz for cone in program.cones)
    if program.is_representer:  # the scores become dense features, in a sparse solver
        entries += 4 * program.rows * int(dense_columns)
    rows = program.rows + sum(len(cone.h) for cone in program.cones)
    row_length = min(entries / max(rows, 1), rows, program.size)
    # With over 8 entries for each coupled unknown, a sparse factor fills in almost completely.
    width = partition(program).width if program.kernel is None and program.A.sparse.nnz > _SMALL_SPARSE else 0
    filled_in = float(width) if program.A.sparse.nnz > 8 * width else 0.0
    if filled_in and (blocks := np.count_nonzero(partition(program).local)):
        row_length = max(row_length, min(entries / blocks, filled_in))  # eliminating a slack merges all its rows
    return dense_columns**3 / 3 + entries * (row_length + 100) + filled_in**3 / 3


def worst_work(program: Program) -> float:
    """`factorisation_work` if a sparse factor fills in, as it can with as few as three scattered entries in a row."""
    entries = program.A.listed
    scattered = program.A.column_counts[entries.col]
    linking = np.count_nonzero((scattered > 2) & (scattered < program.rows / 4))  # neither slacks nor intercepts
    side = min(program.rows, program.size, linking / 2)
    return factorisation_work(program) + float(side) ** 3 / 3


class Sides(NamedTuple):
    """Rows and bounds as one list. The first `program.rows` entries of a multiplier are the rows'."""

    A: Sparse
    lower: Array
    upper: Array

    @property
    def equal(self) -> Array:
        return np.asarray(self.lower == self.upper)


def rows_and_bounds(program: Program, columns: Array) -> Sides:
    """The rows, followed by the bounds of the columns in the mask."""
    if not columns.any():
        return Sides(program.A.tocsr(), program.row_lower, program.row_upper)
    A = sp.vstack([program.A.tocsr(), selection(np.flatnonzero(columns), program.size)], format="csr")
    return Sides(A, np.r_[program.row_lower, program.lower[columns]], np.r_[program.row_upper, program.upper[columns]])
