"""Equations that are linear combinations of others: a factorisation suggests them, and exact arithmetic checks them."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, dense, pivoted_rows
from svmopt.program.entries import Entries, totals
from svmopt.program.matrix import Listed, triplets
from svmopt.program.reals import Reals
from svmopt.proof.enclosure.equations import normal_matrix, symmetric_lu
from svmopt.proof.exact.rational import Terms, independent_columns, joined_terms, rational_table

_RIDGE = 1e-13  # keeps the factorisation of a singular B B' going
_DEPENDENT_PIVOT = 1e-9  # of B B' with rows of unit length
_MOST_WEIGHTS = 30_000_000  # dependent rows times the others
_MOST_ENTRIES, _MOST_EXACT_WORK = 1e7, 4e9  # of a table in rational arithmetic, and for its echelon form
_FIRST_ROWS = 8  # that are checked before the others, since a dependence that is not exact nearly always shows at once
_MOST_VALUES = 2000  # among the weights; with more they are not simple fractions
_LARGEST_DENOMINATOR = 4096
_DIGITS = 8  # to which the weights are believed


class Dependencies(NamedTuple):
    """Row k of `weights` is a w with w'B = 0, in which `rows[k]` is the only one of the `rows` to have a weight."""

    rows: Array
    weights: Sparse

    def exact(self, B: Terms, limits: Reals, fixed: Array, values: Reals) -> "Dependencies":
        """Those for which w'(B u - limits) is exactly 0 at every u that has these `values` in the mask `fixed`."""
        count, w = len(self.rows), Entries.of(self.weights)
        places = triplets(B.row, np.arange(len(B.row)), np.ones(len(B.row)), (len(limits), len(B.row)))[w.col]
        each = np.repeat(np.arange(len(w.row)), np.diff(places.indptr))
        codes, groups = np.unique(w.row[each] * len(fixed) + B.col[places.indices], return_inverse=True)
        owner, column = np.divmod(codes, len(fixed))
        sums = (B.data[places.indices] * w.data[each]).totals(groups, len(codes))
        known = fixed[column]
        constants = (sums[known] * values[column[known]]).totals(owner[known], count)
        holds = constants.equals((limits[w.col] * w.data).totals(w.row, count))
        holds[owner[~known][~sums[~known].equals(0.0)]] = False
        return Dependencies(self.rows[holds], self.weights[holds])


def spanning_rows(B: Terms, limits: Reals, fixed: Array, values: Reals) -> Array | None:
    """A mask of a few rows from which all of B u = limits follow exactly, or None if there are not so few.

    This is for equations that far outnumber their variables, whose weights on each other are no simple fractions.
    Arguments are as for `Dependencies.exact`.
    """
    count, known = len(limits), fixed[B.col]
    used, columns = np.unique(B.col[~known], return_inverse=True)
    width = len(used) + 1
    if not 1 < width <= count or count * width > _MOST_ENTRIES or B.data.work > _MOST_ENTRIES:
        return None
    rest = limits - (B.data[known] * values[B.col[known]]).totals(B.row[known], count)
    moving = Terms(B.row[~known], columns, B.data[~known])
    whole = joined_terms([moving, Terms(np.arange(count), np.full(count, width - 1), rest)])
    order, distances = pivoted_rows(dense(triplets(moving.row, columns, moving.data.value, (count, width - 1))))
    rank = np.count_nonzero(distances > _DEPENDENT_PIVOT)
    if 2 * rank > count or rank**3 * width > _MOST_EXACT_WORK or not rest.work < math.inf:
        return None

    def table(rows: Array, wanted: Array) -> Any:
        return rational_table(whole.within(rows, wanted), (int(rows.sum()), int(wanted.sum())))

    basis, others = (np.isin(np.arange(count), rows) for rows in (order[:rank], order[rank : rank + _FIRST_ROWS]))
    every = np.ones(width, dtype=bool)
    pivots, echelon = independent_columns(table(basis, every))
    if len(pivots) < rank:
        return None
    # A row is in the span exactly if it is its own pivot entries times the reduced row echelon form.
    is_pivot = np.isin(np.arange(width), pivots)
    return basis if all(table(rows, is_pivot) * echelon == table(rows, every) for rows in (others, ~basis)) else None


def likely_dependencies(B: Listed, count: int) -> Dependencies:
    """The rows that seem to be combinations of the others with simple fractions for weights. An empty row is one."""
    peaks = np.zeros(B.col.max(initial=0) + 1)
    np.maximum.at(peaks, B.col, np.abs(B.data))
    lengths = np.sqrt(totals(B.row, (B.data / peaks[B.col]) ** 2, count))
    full, empty = np.flatnonzero(lengths > 0), np.flatnonzero(lengths == 0)
    dependent, shares = _shares(Listed(np.searchsorted(full, B.row), B.col, B.data / peaks[B.col]), lengths[full])
    rows, row, col = full[dependent], full[dependent[shares.row]], full[shares.col]
    # Rows may be in units that differ by any power of two, which the fractions should not have to express.
    sizes = np.zeros(count)
    np.maximum.at(sizes, B.row, np.abs(B.data))
    units = np.exp2(np.frexp(sizes)[1])
    ratios = shares.data * (lengths / units)[row] / (lengths / units)[col]
    numerators, denominators = _whole_numbers(ratios, shares.row, len(rows))
    weights = triplets(
        np.r_[shares.row, np.arange(len(rows) + len(empty))],
        np.r_[col, rows, empty],
        np.r_[numerators / units[col], -denominators / units[rows], np.ones(len(empty))],
        (len(rows) + len(empty), count),
    )
    is_simple = np.r_[denominators > 0, np.ones(len(empty), dtype=bool)]
    return Dependencies(np.r_[rows, empty][is_simple], weights[is_simple])


def _shares(B: Listed, lengths: Array) -> tuple[Array, Listed]:
    """The rows whose pivots vanish in a factorisation of B B', and the share of each other row in each of them.

    The shares are for rows of unit length. There are none if B is too large.
    """
    none, count = np.zeros(0, dtype=int), len(lengths)
    nothing = none, Listed(none, none, np.zeros(0))
    if count < 2 or (normal := normal_matrix(B, lengths)) is None:
        return nothing
    N = sp.csr_array(normal[0])
    if (lu := symmetric_lu(N + _RIDGE * sp.eye_array(count))) is None:
        return nothing
    is_dependent = lu.U.diagonal()[lu.perm_r] < _DEPENDENT_PIVOT * np.sqrt(count)
    dependent, others = np.flatnonzero(is_dependent), np.flatnonzero(~is_dependent)
    if not 0 < len(dependent) * len(others) <= _MOST_WEIGHTS or (lu := symmetric_lu(N[others][:, others])) is None:
        return nothing
    shares = lu.solve(dense(N[others][:, dependent])).T
    row, col = np.nonzero(np.abs(shares) > 10.0**-_DIGITS)
    return dependent, Listed(row, others[col], shares[row, col])


def _whole_numbers(ratios: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """The ratios as fractions: their numerators, and for each group one denominator, or 0 if none is small."""
    values, places = np.unique(np.round(ratios, _DIGITS), return_inverse=True)
    if len(values) > _MOST_VALUES or not np.isfinite(values).all():
        return np.zeros(len(ratios)), np.zeros(count)
    own = np.array([Fraction(value).limit_denominator(_LARGEST_DENOMINATOR).denominator for value in values], dtype=int)
    common = np.ones(count, dtype=int)
    for group, denominator in np.unique(np.c_[groups, own[places]], axis=0).tolist():
        multiple = math.lcm(common[group], denominator)
        common[group] = multiple if multiple <= _LARGEST_DENOMINATOR**2 else 0
    return np.round(ratios * common[groups]), common.astype(float)
