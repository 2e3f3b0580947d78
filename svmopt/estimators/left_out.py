"""The decision value that a refit without each row would give it, from one solve of each member of a family.

A member without a row has the same dual, with that row's box shrunk to 0 (Cauwenberghs and Poggio, 2000). Any other
change in the dual, as from `C / len(y)`, moves along with it. The homotopy follows the optimum there, and each end
point gets the certificate of any member.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt._util import inputs
from svmopt._util.arrays import Array
from svmopt._util.threads import single_threaded_blas
from svmopt.estimators.arguments import Arguments
from svmopt.estimators.attributes import FittedSVM
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.family import Family
from svmopt.estimators.fitting import fit, penalty_of, pose
from svmopt.estimators.members import FamilySolver
from svmopt.estimators.reuse import Reuse, Share, is_pure
from svmopt.estimators.shared_dual import INTERCEPT, SharedDual
from svmopt.kernels.arguments import KERNELS_WITH_GAMMA
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import selection
from svmopt.program.member_duals import MemberDuals, MemberSolutions
from svmopt.program.program import KernelTerm, Program, Solution
from svmopt.proof.box import certify_members
from svmopt.reductions.kernel_dual import without_panel
from svmopt.sensitivity.homotopy import Direction, Homotopy, PathEnds

_GAP = 1e-9  # relative: a larger one means that pivoting has lost digits, so the row is refitted
_BATCH = 64  # rows whose kernel products are computed together


def fit_leaving_out(svm: FittedSVM, X: Any, y: Any, sample_weight: Any, row_data: Arguments) -> Array | None:
    """Fit, and return what each problem's decision function gives each row without it: NaN if that takes a refit.

    If every row takes one, nothing is fitted and None is returned.
    """
    values = _left_out_values(svm, pose(svm, X, y, sample_weight, row_data), penalty_of(svm))
    if np.isnan(values).any(axis=1).all():
        return None
    fit(svm, X, y, sample_weight, row_data)
    whole = svm._values(X, row_data)
    return np.where(np.isinf(values), whole.reshape(values.shape), values).reshape(whole.shape)


def knowing(svm: BaseSVM, X: Any, values: Array) -> BaseSVM:
    """A copy of a fitted estimator that gives these rows these decision values."""
    other = copy.copy(svm)
    other._scored = inputs.checked_table(X), values, {}
    return other


def takes_gram(svm: FittedSVM) -> bool:
    """Whether the estimator's X is a Gram matrix."""
    return svm._takes_gram


def needed_row_data(svm: FittedSVM, row_data: Arguments) -> Arguments:
    """That of the row data which a fitted estimator predicts from."""
    return {name: row_data[name] for name in svm._predictor.needs}


def _left_out_values(svm: FittedSVM, family: Family, C: float | None) -> Array:
    """A column for each member, with NaN where a row must be refitted.

    Where a member does not have the row, the entry is infinite: its value is that of the whole fit.
    """
    values, reuse = np.full((len(family.weight), len(family)), np.inf), Reuse()
    for member, (rows, _) in enumerate(family.parts):
        values[rows, member] = np.nan
    kernel = svm._chosen_kernel
    reads_rows = svm.gamma == "scale" and isinstance(kernel, str) and kernel in KERNELS_WITH_GAMMA
    if reads_rows or isinstance(getattr(svm, "class_weight", None), str):
        return np.full(values.shape, np.nan)
    if np.inf == C or FamilySolver(family, [C], reuse, repeats=len(values)).obstacle is not None:
        return np.full(values.shape, np.nan)
    from svmopt.kernels.rows import Factors  # loads Numba

    factors = Factors(family.whole.kernel, family.whole.X)  # type: ignore[arg-type]
    with single_threaded_blas():
        for member, share in enumerate(
            reuse.shares(family, list(range(len(family))), C) if factors.is_accurate else ()
        ):
            rows = family.parts[member][0]
            try:
                if share is not None:
                    shares = _shares_without(family, member, share, reuse, C)
                    values[rows, member] = _Member(svm, rows, share, factors).values(shares)
            except PathEnds:
                continue
    return values


def _shares_without(family: Family, member: int, whole: Share, reuse: Reuse, C: float | None) -> Iterator[Share | None]:
    """The member's share without each of its rows. A user's formulation is called for each."""
    for place, row in enumerate(family.parts[member][0]):
        if is_pure(family):
            yield whole._replace(kinds=np.delete(whole.kinds, place))
        else:
            yield reuse.shares(replace(family, kept=family.kept[family.kept != row]), [member], C)[0]


class _Member:
    """One member's dual on all its `rows`, with its optimum."""

    def __init__(self, svm: FittedSVM, rows: Array, share: Share, factors: Any) -> None:
        from svmopt.solvers.smo.members import solve_members

        self.svm, self.rows, self.factors = svm, rows, factors
        self.dual, self.owners = dual, _ = share.dual.select(rows, share.kinds, np.array([len(rows)]))
        (found,), size, groups = solve_members([dual], factors, np.empty, _GAP), len(dual.cost), dual.totals.shape[1]
        edges, totals = dual.edges[0], dual.totals[0]
        sums = sp.csr_array(
            (np.ones(edges[groups]), np.arange(edges[groups]), edges[: groups + 1]), shape=(groups, size)
        )
        gram = Gram(factors.kernel, svm._X[rows] if isinstance(svm._X, np.ndarray) else svm._X[rows].toarray())
        kernel = KernelTerm(gram, sp.csr_array(selection(self.owners, len(rows)).T), 1.0)
        limits = (totals, totals, dual.lower, dual.upper, np.zeros(size, dtype=bool))
        program = Program(sp.csr_array((size, size)), dual.cost, 0.0, without_panel(sums), *limits, kernel)
        self.optimum = Homotopy(program, Solution(found.u, found.multipliers[0, :-1], exact_support=True))
        self.K = factors.blocks(rows[None])[0]

    def values(self, shares: Iterator[Share | None]) -> Array:
        """Each row's decision value without it, or NaN. `shares` has the member without each row in turn."""
        values, batch = np.full(len(self.rows), np.nan), []
        for place, share in enumerate(shares):
            if share is not None and (dual := self._aligned(place, share)) is not None:
                with suppress(PathEnds):
                    batch.append((place, share.dual, dual, self._moved_to(dual)))
            if batch and (len(batch) == _BATCH or place == len(values) - 1):
                places, shared, duals, points = zip(*batch, strict=True)
                values[list(places)], batch = self._certified(places, shared, duals, np.array(points)), []
        return values

    def _aligned(self, place: int, share: Share) -> MemberDuals | None:
        """The dual without a row, on the whole member's variables. None if it has others."""
        whole, kept = self.dual, self.owners != place
        own = share.dual.select(np.delete(self.rows, place), share.kinds, np.array([len(self.rows) - 1]))[0]
        edges = np.r_[0, np.cumsum(kept)][whole.edges]
        if not np.array_equal(own.points, whole.points[kept]) or not np.array_equal(own.edges, edges):
            return None
        cost, lower, upper = whole.cost.copy(), np.zeros(len(kept)), np.zeros(len(kept))
        cost[kept], lower[kept], upper[kept] = own.cost, own.lower, own.upper
        return whole._replace(cost=cost, lower=lower, upper=upper, totals=own.totals)

    def _moved_to(self, dual: MemberDuals) -> Array:
        """The optimum of another dual on the same variables."""
        whole, size = self.dual, len(dual.cost)
        totals = (dual.totals - whole.totals)[0]
        shift = np.r_[dual.cost - whole.cost, 0 * totals]
        lower, upper = (np.r_[new - old, totals] for new, old in ((dual.lower, whole.lower), (dual.upper, whole.upper)))
        u, is_changed = self.optimum.values[:size], (lower != 0)[:size] | (upper != 0)[:size]
        if shift.any() or totals.any() or u[is_changed].any() or (dual.upper != dual.lower)[is_changed].any():
            (optimum := self.optimum.copy()).move(Direction(shift, lower, upper), 1.0)
            u = optimum.values[:size]
        return np.asarray(np.clip(u, dual.lower, dual.upper))

    def _certified(
        self, places: tuple[int, ...], shared: tuple[SharedDual, ...], duals: tuple[MemberDuals, ...], points: Array
    ) -> Array:
        """For each of these optima, the decision value at its place. NaN if its certificate does not hold."""
        from svmopt.loops.members import measure

        (count, size), owners = points.shape, self.owners
        by_row = selection(owners, len(self.rows))
        sums, weights = points @ by_row, np.abs(points) @ by_row
        K = self.K[support := np.flatnonzero(weights.any(axis=0))]
        scores, sizes = sums[:, support] @ K, weights[:, support] @ np.abs(K)
        multipliers, edges = np.zeros((count, self.dual.edges.shape[1] - 1)), self.dual.edges
        for dual, u, own, found in zip(duals, points, scores, multipliers, strict=True):
            measure((owners.astype(np.int64), *dual[1:4], edges[0]), u, own, np.empty(size), found)
        joined = MemberDuals(*map(np.concatenate, zip(*duals, strict=True)))
        joined = joined._replace(edges=edges + size * np.arange(count)[:, None])
        solved = MemberSolutions(
            points.ravel(), scores[:, owners].ravel(), sizes[:, owners].ravel(), multipliers, np.zeros(count)
        )
        errors = self.factors.errors(joined.points, joined.edges[:, 0], np.abs(solved.u), solved.sizes)
        certificates = certify_members(joined, solved, errors, self.factors.diagonal[joined.points], 1.0)[1]
        values = np.full(count, np.nan)
        for k, (place, own, certificate) in enumerate(zip(places, shared, certificates, strict=True)):
            if certificate.holds(self.svm.tol) and certificate.complementarity <= _GAP:
                scalars = {name: float(multipliers[k, :-1] @ reading) for name, reading in own.readings.items()}
                value = own.expansion_factor * scores[k, place] + scalars[INTERCEPT]
                is_zero = abs(value) <= _GAP * abs(own.expansion_factor) * sizes[k, place] / 1000
                values[k] = 0.0 if is_zero else value * self.svm._factor(SimpleNamespace(value=scalars.__getitem__))
        return values
