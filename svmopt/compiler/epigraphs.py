"""Check that each max(...) stands where a column that is at least its arguments can replace it."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import largest
from svmopt.compiler.compiled import Compiled
from svmopt.compiler.forms import Rows
from svmopt.errors import ModelError


class NotConvexPosition(ModelError):
    """Something gains from an epigraph column that is larger than its max."""


def check_maxima(compiled: Compiled, blocks: list[Rows]) -> None:
    """An epigraph equals its max only if nothing gains from a larger value."""
    program = compiled.program
    maxima = program.maxima
    if not len(maxima):
        return
    products = program.Q[maxima].tocoo()
    never_negative = (program.lower[products.col] >= 0).all()
    gains = (program.cost[maxima] < 0).any() or (products.data < 0).any() or not never_negative
    if gains or (program.kernel is not None and largest(program.kernel.P[:, maxima].data)):
        raise _refusal("the objective")
    for cone, block in zip(program.cones, compiled.cone_blocks, strict=True):
        squares = block.Q[maxima].tocoo()
        rises = (squares.data > 0).all() and (program.lower[squares.col] >= 0).all()
        if cone.G[:, maxima].nnz and not (rises and (block.linear[:, maxima].data > 0).all()):
            raise _refusal(block.name)
    defines = np.concatenate([np.full(len(r.lower), -1) if r.defines is None else r.defines for r in blocks])
    uses = sp.coo_array(program.A.take(maxima))
    helps = np.isfinite(np.where(uses.data > 0, program.row_lower[uses.row], program.row_upper[uses.row]))
    for row in uses.row[helps & (defines[uses.row] != maxima[uses.col])][:1]:
        raise _refusal(compiled.row_name(row))


def _refusal(place: str) -> NotConvexPosition:
    return NotConvexPosition(
        f"A max(...) or abs(...) in {place} is not in a convex position. It must be minimised or bounded "
        "from above, with a coefficient of 0 or more."
    )
