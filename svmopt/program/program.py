"""What solvers see: arrays, with no names and no Pyomo.

    min  1/2 x'Qx + cost.x + constant
    s.t. row_lower <= A x <= row_upper,  lower <= x <= upper,  cones,  epigraphs,  integrality

A row's multiplier y is positive at its lower bound and negative at its upper one, so the reduced cost is
Qx + cost - A'y.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from svmopt._util.arrays import Array, Sparse, dense
from svmopt.kernels.gram import Gram, negative_eigenvalue
from svmopt.kernels.stack import StackedGram
from svmopt.program.cones.cone import ConeRows
from svmopt.program.matrix import Matrix, is_diagonal
from svmopt.program.reals import Reals, where

if TYPE_CHECKING:  # importing it would load Pyomo, which predicting does without
    from svmopt.modelling.convex import ConvexFunction

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class KernelTerm:
    """Adds weight P'KP to Q and, in a representer form, R K P to A.

    With R, P only selects the representer's coefficients, which are free and appear nowhere else.
    """

    gram: Gram
    P: Sparse
    weight: float
    R: Sparse | None = None

    def coefficients(self, y: Array) -> Array:
        """A representer form's coefficients, which stationarity gives from the rows' multipliers: R'y / weight."""
        assert self.R is not None
        return np.asarray(self.R.T @ y / self.weight)

    def written_R(self) -> Sparse:
        """The rows' coefficients on each weight vector's own scores K a. For a stack, R holds them times M^-1."""
        assert self.R is not None
        if not isinstance(self.gram, StackedGram):
            return self.R
        mixing = sp.block_diag([sp.kron(part.M, sp.eye_array(part.gram.size)) for part in self.gram.parts])
        return sp.csr_array(self.R @ mixing)


class Epigraph(NamedTuple):
    """Smooth terms of one function: x[values] >= f(x[arguments]).

    An argument's column has no cost, and stands only in the row that defines it.
    """

    function: "ConvexFunction"
    values: Array
    arguments: Array


@dataclass(frozen=True, eq=False)
class Solution:
    """A point and its multipliers, with what the solver said of them."""

    x: Array
    y: Array  # one multiplier per row
    z: tuple[Array, ...] = ()  # the multipliers of each of the program's `cones`
    claim: str = ""  # the solver's own verdict, which decides nothing
    bound: float | None = None  # a mixed-integer solver's bound on the optimum
    timed_out: bool = False
    exact_support: bool = False  # whether inactive multipliers and active bounds hold exactly
    iterations: int = 0  # as the solver counts them


@dataclass(frozen=True, eq=False)
class Program:
    """The arrays in this module's formula. The masks below have one entry per column."""

    Q: Sparse
    cost: Array
    constant: float
    A: Matrix
    row_lower: Array
    row_upper: Array
    lower: Array
    upper: Array
    integer: Array
    kernel: KernelTerm | None = None
    cones: tuple[ConeRows, ...] = ()
    epigraphs: tuple[Epigraph, ...] = ()
    maxima: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # columns that stand for a max(...)
    absorbed: float = 0.0  # the share of `constant` that is the other terms' value at an origin that has been moved
    written: tuple[tuple[Any, Reals], ...] = ()  # each part that compiling has rounded, and the numbers it stands for

    def reals(self, part: Array | Sparse | float) -> Reals:
        """The model's own numbers for one of the program's arrays, sparse matrices (their `data`) or scalars.

        Parts are known by identity, so one that `replace` has put in is exact, and the others keep their radii.
        """
        found = next((numbers for floats, numbers in self.written if floats is part), None)
        return Reals(part.data if sp.issparse(part) else part) if found is None else found

    def with_bounds(self, lower: Array, upper: Array) -> "Program":
        """The program with other bounds on its columns. Those that change are exact, and the rest keep their radii."""
        sides = [where(new == old, self.reals(old), new) for new, old in ((lower, self.lower), (upper, self.upper))]
        rounded = tuple((side.value, side) for side in sides if side.radius is not None)
        return replace(self, lower=sides[0].value, upper=sides[1].value, written=self.written + rounded)

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.cost)

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.row_lower)

    @property
    def is_representer(self) -> bool:
        """Whether K stands in the rows as well as in the objective, as in a kernelised primal."""
        return self.kernel is not None and self.kernel.R is not None

    def hessian_times(self, x: Array) -> Array:
        """Q x, with the kernel term."""
        product: Array = self.Q @ x
        if (k := self.kernel) is not None:
            product += k.weight * (k.P.T @ (k.gram @ (k.P @ x)))
        return product

    def objective(self, x: Array) -> float:
        """The objective's value at x."""
        return float(x @ (0.5 * self.hessian_times(x) + self.cost) + self.constant)

    def activity(self, x: Array) -> Array:
        """A x, with the kernel term."""
        values = self.A @ x
        if (k := self.kernel) is not None and k.R is not None:
            values += k.R @ (k.gram @ (k.P @ x))
        return values

    def reduced_costs(self, solution: Solution) -> Array:
        """The gradient of the Lagrangian, without the multipliers of the columns' bounds."""
        costs = self.hessian_times(solution.x) + self.cost - self.A.adjoint(solution.y)
        if (k := self.kernel) is not None and k.R is not None:
            costs -= k.P.T @ (k.gram @ k.coefficients(solution.y)) * k.weight
        for cone, z in zip(self.cones, solution.z, strict=True):
            costs -= cone.G.T @ z
        return np.asarray(costs)

    def with_coefficients(self, solution: Solution) -> Solution:
        """The solution with a representer form's coefficients set from its multipliers."""
        if self.kernel is None or self.kernel.R is None:
            return solution
        x = solution.x.copy()
        x[self.kernel.P.indices] = self.kernel.coefficients(solution.y)
        return replace(solution, x=x)

    def dense_block(self, columns: Array) -> Array:
        """Q on these columns, without the kernel term."""
        return (
            dense(self.Q[columns][:, columns])
            if self.has_cross_terms[columns].any()
            else np.diag(self.curvature[columns])
        )

    def start(self) -> Solution:
        """The point within the bounds that is nearest the origin."""
        z = tuple(np.zeros(len(cone.h)) for cone in self.cones)
        return Solution(np.clip(0.0, self.lower, self.upper), np.zeros(self.rows), z)

    @cached_property
    def curvature(self) -> Array:
        """The diagonal of Q, without the kernel term."""
        return np.asarray(self.Q.diagonal())

    @cached_property
    def Q_sizes(self) -> Sparse:
        """|Q|, entry by entry."""
        return abs(self.Q)

    @cached_property
    def has_cross_terms(self) -> Array:
        """Columns that the objective multiplies by another column."""
        mask: Array = np.diff(self.Q.indptr) > (self.curvature != 0)
        if self.kernel is not None:
            mask[self.kernel.P.indices] = True
        return mask

    @cached_property
    def is_linear(self) -> Array:
        """Columns in which the objective is linear."""
        return np.asarray(~self.has_cross_terms & (self.curvature == 0))

    @cached_property
    def free(self) -> Array:
        """Columns with no bound."""
        return np.asarray(np.isinf(self.lower) & np.isinf(self.upper))

    @cached_property
    def unpenalised(self) -> Array:
        """Free continuous columns with no curvature and in no cone, such as an intercept."""
        return np.asarray(self.is_linear & self.free & ~self.integer & ~self.in_cones)

    @cached_property
    def has_only_equalities(self) -> bool:
        """Whether there is no active set to find, so that one linear system gives the optimum."""
        is_plain = (self.free | (self.lower == self.upper)).all() and not self.cones and not self.epigraphs
        return bool(is_plain and (self.row_lower == self.row_upper).all())

    @cached_property
    def in_epigraphs(self) -> Array:
        """The values and arguments of the smooth terms."""
        mask = np.zeros(self.size, dtype=bool)
        for terms in self.epigraphs:
            mask[terms.values] = mask[terms.arguments] = True
        return mask

    @cached_property
    def in_cones(self) -> Array:
        """Columns that some cone or smooth term uses."""
        mask = self.in_epigraphs.copy()
        for cone in self.cones:
            mask[cone.G.indices] = True
        return mask

    @cached_property
    def negative_eigenvalue(self) -> float | None:
        """None if the objective is convex, else an eigenvalue that shows it is not."""
        movable = self.lower < self.upper
        found = lowest_curvature(self.Q if movable.all() else self.Q[movable][:, movable])
        if self.kernel is None:
            return found
        return self.kernel.gram.negative_eigenvalue if found is None else found

    @property
    def kind(self) -> str:
        """The class of the program, such as "QP"."""
        linear = "LP" if self.is_linear.all() else "QP"
        shape = "program with smooth terms" if self.epigraphs else "cone program" if self.cones else linear
        return f"mixed-integer {shape}" if self.integer.any() else shape


def cached_on_program(function: Callable[[Program], T]) -> Callable[[Program], T]:
    """Cache a function's answer on the program, since choosing a solver and running it both ask for it."""

    @wraps(function)
    def ask(program: Program) -> T:
        answers = vars(program).setdefault("_answers", {})
        if function not in answers:
            answers[function] = function(program)
        return cast(T, answers[function])

    return ask


def lowest_curvature(Q: Sparse) -> float | None:
    """A negative eigenvalue of Q, or None. Each connected block of Q is examined by itself."""
    diagonal = Q.diagonal()
    if is_diagonal(Q):
        return float(diagonal.min()) if (diagonal < 0).any() else None
    _, groups = connected_components(sp.csr_array(Q), directed=False)
    sizes = np.bincount(groups)
    found = [diagonal[(sizes[groups] == 1) & (diagonal < 0)].min(initial=0.0)]
    for members in np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1]):
        if len(members) > 1:
            found.append(negative_eigenvalue(dense(Q[members][:, members])) or 0.0)
    return float(min(found)) or None
