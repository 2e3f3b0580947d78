"""Which columns of a program are eliminated in small blocks, and which are left in a dense system.

In an SVM most columns are *local*: slacks and the like, which appear only in the rows and small cones of one sample.
Those rows and columns form a *block*. The other columns, such as w and b, are *coupled*. The few rows that would
join many blocks, such as a budget on all slacks, are *side* rows, and the rest are *main* rows. A linear dual is the
same with the parts exchanged: every column is local and every row is a side row.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from svmopt._util.arrays import Array
from svmopt.program.cones.product import cones_of
from svmopt.program.program import Program, cached_on_program

LARGEST_SMALL_CONE = 16  # entries; the columns of a larger cone are all coupled
_BLOCK_ROWS, _BLOCK_COLUMNS = 64, 12  # the most that a block may have
_LONG_ROW = 50  # entries that a side row must exceed; also how many rows may always become side rows for their length
_FEATURE_ROW = 3  # entries in a row about one feature, such as u[j] >= w[j] or w[j] == p[j] - q[j]
_FEW_COLUMNS = 20  # so few short columns are left coupled, without a search for larger blocks


class Partition(NamedTuple):
    """Masks of the local columns, the coupled columns and the side rows. A fixed column is in neither mask."""

    local: Array
    coupled: Array
    side: Array

    @property
    def width(self) -> int:
        """The size of the dense system."""
        return int(self.coupled.sum() + self.side.sum())


def components(units: Array, columns: Array, unit_count: int, column_count: int) -> tuple[Array, Array]:
    """The connected component of each unit and each column, where `units[k]` uses `columns[k]`.

    A *unit* is a row, or all the rows of one cone.
    """
    if np.bincount(units).max(initial=0) <= 1:  # the usual case needs no search
        of_units = column_count + np.arange(unit_count)
        of_units[units] = columns
        return of_units, np.arange(column_count)
    size = unit_count + column_count
    graph = sp.csr_array((np.ones(len(units)), (units, unit_count + columns)), shape=(size, size))
    labels = connected_components(graph, directed=False)[1]
    return labels[:unit_count], labels[unit_count:]


def joins_many_blocks(program: Program) -> Array:
    """A mask of the rows with many short columns. If such rows are common those are rare features, and none counts."""
    entries = program.A.listed
    is_short = program.A.column_counts <= _BLOCK_ROWS
    joins = np.bincount(entries.row[is_short[entries.col]], minlength=program.rows) > _LONG_ROW
    return joins if joins.sum() <= program.rows / _LONG_ROW else np.zeros_like(joins)


@cached_on_program
def partition(program: Program) -> Partition:
    """Split the program as a primal or as a dual, whichever leaves the smaller dense system.

    In a primal, a row is a side row if it is long (over a quarter of the columns), joins many short columns (as
    a budget on one group's slacks does), or is an equality with no local column. On wide data it may be better to make
    every row of data a side row. The blocks are then those of the features, as w[j] and u[j] are in a 1-norm.
    """
    A, movable = program.A, program.lower < program.upper
    alone = _can_pivot(program) & ~program.in_cones
    best = Partition(alone, movable & ~alone, np.ones(program.rows, dtype=bool))

    lengths = np.diff(A.sparse.indptr)
    side = lengths > max(program.size // 4, _LONG_ROW)
    if side.sum() > max(_LONG_ROW, program.rows // 2):
        side[:] = False
    side |= joins_many_blocks(program)
    # A main row has few local columns. On wide data its other entries need more coupled columns than the dual has.
    coupled_entries = np.maximum(lengths[~side] - _BLOCK_COLUMNS, 0).sum() - A.column_counts[~movable].sum()
    if coupled_entries <= 0 or coupled_entries <= np.sort(A.column_counts)[::-1][: best.width].sum():
        best = min(_as_primal(program, side), best, key=lambda choice: choice.width)
    if 0 < 2 * np.count_nonzero(of_data := lengths > _FEATURE_ROW) < best.width:
        best = min(best, _as_primal(program, of_data), key=lambda choice: choice.width)
    return best


def _can_pivot(program: Program) -> Array:
    """The columns with no cross terms whose entry of Q + D is positive."""
    return (program.lower < program.upper) & ~program.has_cross_terms & ~(program.is_linear & program.free)


def _as_primal(program: Program, side: Array) -> Partition:
    """The partition with these side rows. A column can be local if it has no cross terms and is in few main rows."""
    A, cones, movable = program.A, cones_of(program), program.lower < program.upper
    separable = movable & ~program.has_cross_terms
    separable[A.columns] = False
    units, columns = A.listed.row, A.listed.col
    heights = 1 - side  # the main rows in each unit
    if cones.count:
        entries, owner = cones.G, cones.owner[cones.G.row]
        is_small = cones.dimensions[owner] <= LARGEST_SMALL_CONE
        separable[entries.col[~is_small]] = False
        units = np.r_[units, program.rows + owner[is_small]]
        columns, heights = np.r_[columns, entries.col[is_small]], np.r_[heights, cones.dimensions]
    keep = separable[columns] & (heights[units] > 0)
    units, columns = units[keep], columns[keep]
    counts = np.bincount(columns, minlength=program.size)
    is_short = separable & (_can_pivot(program) | (counts > 0))
    is_short &= counts <= min(max(heights.sum() // 4, 1), _BLOCK_ROWS)
    local = _local_columns(units, columns, heights, counts, is_short)
    has_local = np.bincount(units, local[columns], len(heights))[: program.rows] > 0
    return Partition(local, movable & ~local, side | ((program.row_lower == program.row_upper) & ~has_local))


def _local_columns(units: Array, columns: Array, heights: Array, counts: Array, is_short: Array) -> Array:
    """Short columns that fall into small blocks.

    First each unit picks its rarest column, the last on a tie, and a column is local if all its units pick it. If that
    leaves many out, all the short columns of a small component are taken. Rare features of sparse data can join the
    components into one, so a stricter idea of short is tried too.
    """
    ranks = counts[columns].astype(np.int64) * len(counts) - columns
    best = np.full(len(heights), np.iinfo(np.int64).max)
    np.minimum.at(best, units, ranks)
    local = is_short.copy()
    local[columns[ranks != best[units]]] = False
    for most_rows in (_BLOCK_ROWS, 4):
        if np.count_nonzero(is_short & ~local) <= _FEW_COLUMNS:
            break
        tried = local | (is_short & (counts <= most_rows))
        of_units, of_columns = components(units[tried[columns]], columns[tried[columns]], len(heights), len(counts))
        count = len(heights) + len(counts)
        is_small = np.bincount(of_units, heights, count) <= _BLOCK_ROWS
        is_small &= np.bincount(of_columns, minlength=count) <= _BLOCK_COLUMNS
        local |= tried & is_small[of_columns]
    return local
