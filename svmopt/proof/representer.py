"""Recognise a representer form that reached the program multiplied out.

Its Hessian H is singular to working precision and its coefficients are free, so neither curvature nor bounds pay for
their slopes. But each row is a multiple of a row of H, so the slopes are H times a small vector, which H does pay for.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, dense, ratio, rescaled
from svmopt.kernels import Precomputed
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import Matrix, selection, triplets
from svmopt.program.program import KernelTerm, Program, cached_on_program

_LARGEST = 3000  # coefficients
_SAME = 64 * EPS  # entries that differ by this share of their row's scale are one number, rounded in two ways


@cached_on_program
def as_representer(program: Program) -> Program | None:
    """The same program with a kernel term in representer form, or None if it is not of that form."""
    columns = np.flatnonzero(program.has_cross_terms)
    is_plain = program.free[columns].all() and not (program.cost[columns].any() or program.in_cones[columns].any())
    if program.is_representer or not is_plain or not 0 < len(columns) <= _LARGEST or program.rows > 4 * _LARGEST:
        return None
    H, rows = dense(program.Q[columns][:, columns]), dense(program.A.take(columns))
    if (term := program.kernel) is not None:
        P = term.P[:, columns]
        H = H + term.weight * (P.T @ (P.T @ term.gram.dense()).T)
    lengths, roots = np.linalg.norm(H, axis=1), np.sqrt(np.abs(H.diagonal()))
    overlaps = ratio(rows @ H.T, lengths)
    points = np.abs(overlaps).argmax(axis=1)
    pivots = np.abs(H).argmax(axis=1)[points]
    factors = ratio(rows[np.arange(len(rows)), pivots], H[points, pivots])
    allowed = _SAME * np.outer(np.abs(factors) * roots[points], roots)
    if not (np.abs(rows - factors[:, None] * H[points]) <= allowed).all():
        return None
    others = (~program.has_cross_terms).astype(float)
    Q, rest = rescaled(program.Q, others, others), rescaled(program.A.tocsr(), None, others)
    Q.eliminate_zeros()
    rest.eliminate_zeros()
    R = triplets(np.arange(len(rows)), points, factors, (len(rows), len(columns)))
    A = Matrix(sp.csr_array(rest), np.zeros((len(rows), 0)), np.zeros(0, dtype=int))
    return replace(
        program, Q=Q, A=A, kernel=KernelTerm(Gram(Precomputed(), H), selection(columns, program.size), 1.0, R)
    )
