"""Equations that are linear combinations of others: a factorisation suggests them, and exact arithmetic checks them."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, dense, pivoted_rows
from svmopt.program.entries import Entries, totals
from svmopt.program.matrix import Listed, triplets
from svmopt.program.reals import Reals
from svmopt.proof.enclosure.equations import normal_matrix, symmetric_lu
from svmopt.proof.exact.rational import Terms, joined_terms

_RIDGE = 1e-13  # keeps the factorisation of a singular B B' going
_DEPENDENT_PIVOT = 1e-9  # of B B' with rows of unit length
_MOST_WEIGHTS = 30_000_000  # dependent rows times the others
_MOST_QR_WORK = 2e10  # rows times columns squared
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
        # With the weights first, Reals sees at any size that powers of two round nothing.
        sums = (Reals(w.data[each]) * B.data[places.indices]).totals(groups, len(codes))
        known = fixed[column]
        constants = (sums[known] * values[column[known]]).totals(owner[known], count)
        holds = constants.equals((limits[w.col] * w.data).totals(w.row, count))
        holds[owner[~known][~sums[~known].equals(0.0)]] = False
        return Dependencies(self.rows[holds], self.weights[holds])


def spanning_rows(B: Terms, limits: Reals, fixed: Array, values: Reals) -> Array | None:
    """Rows that imply all of B u = limits if they are independent, for equations that outnumber their variables.

    Such rows depend on each other with weights that are no simple fractions. But the columns of [B, limits] often do,
    and those that are left bound its rank. Arguments are as for `Dependencies.exact`. None if no row is saved.
    """
    count, known = len(limits), fixed[B.col]
    used, columns = np.unique(B.col[~known], return_inverse=True)
    if not 0 < len(used) < count or count * len(used) ** 2 > _MOST_QR_WORK:
        return None
    rest = limits - (B.data[known] * values[B.col[known]]).totals(B.row[known], count)
    last = np.flatnonzero(rest.nonzero)
    whole = joined_terms([Terms(columns, B.row[~known], B.data[~known]), Terms(0 * last + len(used), last, rest[last])])
    none = np.zeros(count, dtype=bool)
    row, col, data = whole.at(whole.data.value != 0)
    found = likely_dependencies(Listed(row, col, data.value), len(used) + 1)
    rank = len(used) + 1 - len(found.exact(whole, Reals(np.zeros(len(used) + 1)), none, Reals(none)).rows)
    table = dense(triplets(B.row[~known], columns, B.data.value[~known], (count, len(used))))
    return pivoted_rows(table)[0][:rank] if rank <= len(used) else None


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
