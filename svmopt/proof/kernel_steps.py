"""A correction may move the kernel term's vector v = P x along one direction, which the system sees as one variable."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmopt._util.arrays import Array, largest, ratio
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import Listed
from svmopt.proof.entries import Entries, joined
from svmopt.proof.kernel_error import product_error
from svmopt.proof.rounding import gamma
from svmopt.proof.system import System

_TIGHT = 1e-7  # of a row's size
_MOST_TIGHT = 2000  # rows, for which a dense system is solved
_RANGE = 1e4  # the longest step, in units of the largest relative violation


class KernelStep(NamedTuple):
    """A direction for v, what a whole step along it adds to some quantities, and the error in that."""

    direction: Array
    effect: Array
    error: Array
    length: float = 1.0  # the step that goes with doubling the rest of the point


def inward_step(system: System, gram: Gram, L: Entries, rows: Array) -> KernelStep | None:
    """A step that takes the tight inequalities inside. The quantities are L K v, and the system has those in `rows`.

    Stretching v serves a hard margin, whose rows all gain by it. It cannot serve a hard tube.
    """
    shortfalls = np.maximum(system.low, -system.high) + system.error
    tight = np.flatnonzero((shortfalls > -_TIGHT * system.sizes) & (system.low < system.high))
    reach = _RANGE * largest(ratio(np.maximum(shortfalls, system.error), system.sizes)[tight])
    if not (0 < len(tight) <= _MOST_TIGHT and 0 < reach < 1):
        return None
    B = sp.csr_array(L.tocsr()[rows[tight]])
    points = np.unique(B.indices)
    if not 0 < len(points) <= 2 * _MOST_TIGHT:
        return None
    B = B[:, points]
    wanted = 4 * reach * system.sizes[tight] * np.where(system.low > -system.high, 1.0, -1.0)[tight]
    direction = np.zeros(gram.size)
    direction[points] = (
        B.T @ scipy.linalg.lstsq(B @ (B @ gram.block(points, points)).T, wanted, lapack_driver="gelsy")[0]
    )
    if not np.isfinite(direction).all():
        return None
    scores = gram @ direction
    error = L.sizes(product_error(gram, np.abs(direction)) + gamma(L.counts.max()) * np.abs(scores))
    return KernelStep(direction, L @ scores, error, 1 / reach)


def with_step(system: System, step: KernelStep, rows: Array) -> System:
    """The system with one more variable t in [-1, 1], which adds t * step.direction to v."""
    M, column, error = system.M, step.effect[rows], step.error[rows]
    used = np.flatnonzero(column)
    entries = joined([Listed(M.row, M.col, M.data), Listed(used, np.full(len(used), M.shape[1]), column[used])])
    return replace(
        system,
        M=Entries(*entries, (M.shape[0], M.shape[1] + 1), M.block, M.block_rows, M.block_columns),
        point=np.append(system.point, step.length),
        down=np.append(system.down, -1.0),
        up=np.append(system.up, 1.0),
        prices=np.append(system.prices, 0.0),
        error=system.error + error,
        limits=(np.where(error > 0, np.nan, system.limits[0]), np.where(error > 0, np.nan, system.limits[1])),
        rounded_column=M.shape[1],
    )
