"""Linear constraints on a small correction to a point that nearly satisfies them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import Array, largest
from svmopt.program.cones.product import ConeProduct
from svmopt.program.entries import Entries, joined
from svmopt.program.matrix import Listed
from svmopt.program.reals import Reals
from svmopt.program.rounding import SAFETY, Enclosed, gamma
from svmopt.proof.exact.rational import Terms

_FURTHEST = 1e9  # times the point's largest entry
_FIRST_ALLOWANCE = 1e-3  # of a row's error


class Effort(NamedTuple):
    """Which of the costlier methods may be used. Without a deadline no LP is solved."""

    allowance: float = math.inf  # the most that correcting one row by its own variable may add to the gap
    pins: bool = False  # whether tight inequalities may be treated as equalities
    deadline: float | None = None
    steers_kernel: bool = False  # whether directions for the kernel term are computed from the tight rows
    is_exact: bool = False  # whether the step is found in rational arithmetic


class Correction(NamedTuple):
    """Some correction within `radius` of `step`, entry by entry, satisfies the system exactly."""

    step: Array
    radius: Array

    @property
    def reach(self) -> Array:
        """A bound on the correction's magnitudes."""
        return np.asarray(np.abs(self.step) + self.radius)


class Written(NamedTuple):
    """A system's first rows and columns in the model's own numbers: `limits` on M u, and `bounds` on u = point + d.

    `is_complete` marks the rows that have no terms besides those in M, such as a kernel's. Without `bounds`, the
    system's `down` and `up` are exact.
    """

    M: Terms
    limits: tuple[Reals, Reals]
    is_complete: Array
    bounds: tuple[Reals, Reals] | None


@dataclass(eq=False)
class System:
    """Find d with down <= d <= up and low <= M d <= high, where the true `low` and `high` are within `error`.

    Attributes
    ----------
    point : ndarray
        The point that d corrects.
    sizes : ndarray
        The summed magnitudes of each row's terms at the point.
    prices : ndarray
        Roughly what moving each variable by 1 adds to the gap.
    written : callable
        From a mask of the rows that are needed to their exact form.
    first_rounded : int or None
        From this column on, the entries were rounded, and `error` covers a step of up to 1 in each. Equations in them
        still have an exact solution, by Brouwer's theorem. The first takes no radius, since it moves many rows.
    is_curved : ndarray or None
        The rows that are tangents of cones. They have only a `low`.
    remainder : callable or None
        From bounds on |d| to what each row can lose by the curvature of its cone.
    unsolved : set
        Hashes of the sets of equations for which no solution could be shown. Systems with one M may share it.
    """

    M: Entries
    point: Array
    down: Array
    up: Array
    low: Array
    high: Array
    error: Array
    sizes: Array
    prices: Array
    written: Callable[[Array], Written]
    first_rounded: int | None = None
    is_curved: Array | None = None
    remainder: Callable[[Array], Array] | None = None
    unsolved: set[int] = field(default_factory=set)

    @cached_property
    def furthest(self) -> float:
        """A variable that must move further than this to change a row by its own size is not used to correct it.

        Its coefficient is a rounded 0, such as the sum of a centred column, and the move would ruin the bound.
        """
        return _FURTHEST * largest(self.point) or np.inf

    def rows_at(self, correction: Correction) -> tuple[Array, Array]:
        """M @ step, and how far the truth can be from that."""
        step, radius = correction
        if not (step.any() or radius.any()):
            return np.zeros(len(self.low)), SAFETY * self.error
        spread = self.error + self.M.sizes(radius + gamma(self.M.counts.max(initial=0)) * np.abs(step))
        if self.remainder is not None:
            spread += self.remainder(correction.reach)
        return self.M @ step, SAFETY * spread

    def shortfalls(self, shift: Array, spread: Array) -> Array:
        """The most by which each row can be violated. It is 0 or less where the row surely holds."""
        return np.asarray(np.maximum(self.low - shift, shift - self.high) + spread)

    def units(self, rows: Listed, sizes: Array) -> Array:
        """For each variable, the move that changes one of these rows by its own size. 0 for one that is in none."""
        sizes = np.where(sizes > 0, sizes, sizes.max(initial=0) or 1.0)
        strongest = np.zeros(len(self.point))
        np.maximum.at(strongest, rows.col, np.abs(rows.data) / sizes[rows.row])
        return np.asarray((strongest > 0) / np.where(strongest > 0, strongest, 1.0))


def with_cones(system: System, cones: ConeProduct, s: Enclosed, G: Entries, sizes: Array) -> System:
    """The system with a row for each cone's tangent plane at s, where a correction d moves s by G d."""
    M, normals = system.M, cones.normals(s.value, 0 * s.value)
    tangents = Entries.of(cones.by_cone(normals) @ G.tocsr())
    entries = joined([Listed(M.row, M.col, M.data), Listed(M.shape[0] + tangents.row, tangents.col, tangents.data)])

    def remainder(reach: Array) -> Array:
        return np.append(np.zeros(M.shape[0]), cones.tangent_errors(s.value, G.sizes(reach[: G.shape[1]])))

    def extended(values: Array, added: Array | float) -> Array:
        return np.concatenate([values, np.broadcast_to(added, cones.count)])

    return replace(
        system,
        M=Entries(*entries, (M.shape[0] + cones.count, M.shape[1]), M.block, M.block_rows, M.block_columns),
        low=extended(system.low, -cones.margins(s.value)),
        high=extended(system.high, np.inf),
        error=extended(system.error, cones.margin_errors(s.value, s.radius)),
        sizes=extended(system.sizes, cones.total(sizes)),
        is_curved=extended(np.zeros(M.shape[0]), 1) > 0,
        remainder=remainder,
    )


class Allowance:
    """The rows' errors, with room for the coefficients' radii times a correction, which is not known beforehand."""

    def __init__(self, errors: Array, has_radii: bool) -> None:
        self.errors, self.room = errors, _FIRST_ALLOWANCE * errors if has_radii else 0.0

    def in_turn(self) -> Iterator[Array]:
        """A few to try, each with more room than the last correction was found to need."""
        for _ in range(3):
            yield self.errors + self.room

    def covers(self, needed: Array) -> bool:
        """Whether the room is enough. If not, it is enlarged."""
        if (needed <= self.room).all():
            return True
        self.room = self.room + 4 * needed
        return False
