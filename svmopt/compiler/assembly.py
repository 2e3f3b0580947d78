"""Compile a model: put what was read from it together as one program."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, Sparse
from svmopt.compiler import kernel_terms
from svmopt.compiler.compiled import BoundBlock, Compiled, ConeBlock, RowBlock
from svmopt.compiler.cones import as_cone
from svmopt.compiler.epigraphs import NotConvexPosition, check_maxima
from svmopt.compiler.forms import Entries, Rows, hessian, panel_entries, stacked
from svmopt.compiler.reading import ModelReader, QuadraticRow
from svmopt.errors import InfeasibleError, ModelError
from svmopt.program.matrix import Matrix, resized
from svmopt.program.program import Cone, KernelTerm, Program


def compile_model(model: Any, *, fast: bool = True, keep_rows: bool = False) -> Compiled:
    """The program that the model states now.

    `fast=False` sends every rule down the scalar path. `keep_rows=True` turns no constraint into bounds.
    """
    reader = ModelReader(model, fast=fast, name_squares=True)
    try:
        compiled = _assemble(reader, keep_rows)
    except NotConvexPosition:
        lower, upper, _ = reader.columns.limits()
        if not fast or not (lower == upper).any():
            raise
        # A max of fixed variables is a constant, which only the scalar path sees.
        return compile_model(model, fast=False, keep_rows=keep_rows)
    named = any(variable.component is None and variable.name == "square" for variable in compiled.variables)
    if named and compiled.program.negative_eigenvalue is not None:
        # A difference of squares may be convex as a whole.
        return _assemble(ModelReader(model, fast=fast, name_squares=False), keep_rows)
    return compiled


def _assemble(reader: ModelReader, keep_rows: bool) -> Compiled:
    for rows in reader.rows:
        _settle_constant(rows)
    lower, upper, _ = reader.columns.limits()
    blocks = [rows for rows in reader.rows if len(rows.lower)]
    blocks, bounds = (blocks, []) if keep_rows else _split_bounds(blocks, lower, upper, reader.columns.declared)
    kernel, features = _kernel_term(reader, blocks, np.isinf(lower) & np.isinf(upper))
    size, sense = reader.columns.size, reader.sense
    all_lower, all_upper, integer = reader.columns.limits()
    all_lower[: len(lower)], all_upper[: len(upper)] = lower, upper
    lower, upper = all_lower, all_upper

    Q = hessian(reader.objective.products, sense, size)
    if kernel is not None and features is not None:
        Q = Q + stacked([(features, features, np.full(len(features), kernel.weight))], (size, size))
        if kernel.R is not None:
            lower[kernel.P.indices] = upper[kernel.P.indices] = 0.0
    cost = sense * reader.objective.linear.sparse(size).toarray()[0]
    constant = sense * float(reader.objective.linear.constant[0])
    if not all(np.isfinite(part).all() for part in (Q.data, cost, constant)):
        raise ModelError("The objective has a coefficient that is infinite or NaN. Check the params that it uses.")
    Q, cost, constant = _without_fixed(Q, cost, constant, lower, upper)

    cones = [_cone(row, size, lower) for row in reader.quadratic_rows]
    maxima = [v.columns for v in reader.columns.variables if v.component is None and v.name == "max"]
    row_lower, row_upper = _joined([r.lower for r in blocks]), _joined([r.upper for r in blocks])
    program = Program(
        Q, cost, constant, _matrix(blocks, size), row_lower, row_upper, lower, upper, integer,
        kernel if features is None else None, tuple(cone for cone, _ in cones), _joined(maxima).astype(int),
    )  # fmt: skip
    starts = np.cumsum([0, *(len(rows.lower) for rows in blocks)])
    row_blocks = [
        RowBlock(rows.name, rows.component, rows.positions, start + np.arange(len(rows.lower)), rows.samples)
        for rows, start in zip(blocks, starts, strict=False)
    ]
    compiled = Compiled(
        program, sense, reader.columns.variables, row_blocks, bounds, [block for _, block in cones],
        getattr(reader.model, "dataset", None), kernel, features,
    )  # fmt: skip
    _check_names(compiled)
    _check_limits(compiled)
    check_maxima(compiled, blocks)
    return compiled


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0), *parts])


def _net(bound: Array, constant: Array) -> Array:
    """bound - constant. Rounding must not make a row of fixed variables infeasible."""
    net = bound - constant
    return np.where(np.abs(net) < 8 * EPS * np.abs(constant), 0.0, net)


def _settle_constant(rows: Rows) -> None:
    """Move the body's constant into the bounds, and refuse what is not finite."""
    body = rows.body
    with np.errstate(invalid="ignore"):
        rows.lower = np.where(rows.lower == -np.inf, -np.inf, _net(rows.lower, body.constant))
        rows.upper = np.where(rows.upper == np.inf, np.inf, _net(rows.upper, body.constant))
    values = [entries[2] for entries in body.entries] + [panel for panel, _ in body.panels]
    values += [scores.scale for scores in body.scores]
    if not ((rows.lower < np.inf) & (rows.upper > -np.inf)).all() or not all(np.isfinite(v.sum()) for v in values):
        raise ModelError(f"{rows.name} has a coefficient or bound that is infinite or NaN. Check its params.")
    body.constant = np.zeros_like(body.constant)


def _may_be_bounds(rows: Rows, size: int) -> bool:
    """Bounds use no more columns than rows. Asking first spares building a large sparse matrix twice."""
    if rows.component is None or rows.body.panels or rows.body.scores:
        return False
    used = np.zeros(size, dtype=bool)
    for _, columns, values in rows.body.entries:
        used[columns[values != 0]] = True
    return 0 < int(used.sum()) <= len(rows.lower)


def _split_bounds(read: list[Rows], lower: Array, upper: Array, declared: int) -> tuple[list[Rows], list[BoundBlock]]:
    """Turn each constraint that limits one variable per row into bounds, tightening `lower` and `upper`.

    A limit on a max(...), whose columns follow the `declared` ones, stays a row so that its side is checked.
    """
    blocks, bounds = [], []
    for rows in read:
        if _may_be_bounds(rows, len(lower)):
            A = rows.body.sparse(len(lower))
            if (np.diff(A.indptr) == 1).all() and np.bincount(A.indices).max() == 1 and A.indices.max() < declared:
                low, high = np.sort([rows.lower / A.data, rows.upper / A.data], axis=0)
                tight = np.maximum(lower[A.indices], low), np.minimum(upper[A.indices], high)
                # A conflict stays a row, so that the diagnosis can name it.
                if (tight[0] <= tight[1]).all() and (rows.lower <= rows.upper).all():
                    lower[A.indices], upper[A.indices] = tight
                    bounds.append(BoundBlock(rows.name, rows.component, rows.positions, A.indices, A.data, low, high))
                    continue
        blocks.append(rows)
    return blocks, bounds


def _kernel_term(reader: ModelReader, blocks: list[Rows], free: Array) -> tuple[KernelTerm | None, Array | None]:
    """The kernel term, and for a linear kernel the columns added for its features."""
    objective, columns = reader.objective, reader.columns
    term = kernel_terms.merged(objective.kernel_products, reader.sense, columns.size)
    if term is None:
        objective.products += map(kernel_terms.spelled_out, objective.kernel_products)
    elif any(rows.body.scores for rows in blocks):
        unused = free & ~columns.limits()[2]
        for row in reader.quadratic_rows:
            unused[np.r_[row.products[0], row.products[1]]] = False
        for body in (
            objective.linear,
            *(rows.body for rows in blocks),
            *(r.linear for r in reader.quadratic_rows),
        ):
            unused[_joined([e[1] for e in body.entries] + [p[1] for p in body.panels]).astype(int)] = False
        unused[_joined([side for entries in objective.products for side in entries[:2]]).astype(int)] = False
        term = replace(term, R=kernel_terms.score_map(term, blocks, unused))
    if term is None or term.R is None:
        for rows in blocks:
            kernel_terms.spell_out_scores(rows.body)
    if term is None or not term.gram.is_linear:
        return term, None
    features = columns.add("features", term.gram.X.shape[1])
    if term.R is None:
        blocks.append(kernel_terms.feature_rows(term, features))
    for rows in blocks:
        kernel_terms.replace_scores(rows.body, features)
    return replace(term, P=resized(term.P, term.gram.size, columns.size)), features


def _without_fixed(Q: Sparse, cost: Array, constant: float, lower: Array, upper: Array) -> tuple[Sparse, Array, float]:
    """Products with a fixed variable are linear. Its own cost becomes its slope, which prices the fixing."""
    fixed = lower == upper
    if fixed.any():
        point = np.where(fixed, lower, 0.0)
        pull = Q @ point
        keep = sp.diags_array((~fixed).astype(float))
        Q, cost, constant = sp.csr_array(keep @ Q @ keep), cost + pull, constant - 0.5 * float(point @ pull)
    Q.eliminate_zeros()
    return Q, cost, constant


def _matrix(blocks: list[Rows], size: int) -> Matrix:
    """The largest panel's columns stay dense, if panels in those columns fill half of the rows."""
    starts = np.cumsum([0, *(len(rows.lower) for rows in blocks)])
    count = int(starts[-1])
    panels = [(start, *panel) for rows, start in zip(blocks, starts, strict=False) for panel in rows.body.panels]
    columns = max(panels, key=lambda found: found[1].size)[2] if panels else np.zeros(0, dtype=int)
    kept = [found for found in panels if np.array_equal(found[2], columns)]
    if 2 * sum(len(found[1]) for found in kept) < count or (np.bincount(columns) > 1).any():
        kept, columns = [], columns[:0]
    if len(kept) == 1 and len(kept[0][1]) == count:
        panel = kept[0][1]
    else:
        panel = np.zeros((count, len(columns)))
        for start, values, _ in kept:
            panel[start : start + len(values)] += values
    pieces: list[Entries] = []
    for rows, start in zip(blocks, starts, strict=False):
        spelled = [panel_entries(*p) for p in rows.body.panels if not (kept and np.array_equal(p[1], columns))]
        pieces += [(start + r, c, v) for r, c, v in rows.body.entries + spelled]
    return Matrix(stacked(pieces, (count, size)), panel, columns)


def _cone(row: QuadraticRow, size: int, lower: Array) -> tuple[Cone, ConeBlock]:
    if np.isfinite(row.lower) == np.isfinite(row.upper):
        raise ModelError(f"The constraint {row.name} is quadratic, so it must have exactly one bound to be convex.")
    sign, limit = (1, row.upper) if np.isfinite(row.upper) else (-1, row.lower)
    Q, linear = hessian([row.products], sign / 2, size), sign * row.linear.sparse(size)
    cone = as_cone(row.name, Q, linear, sign * float(row.linear.constant[0] - limit), lower)
    return cone, ConeBlock(row.component.name, row.component, row.position, Q, linear)


def _check_names(compiled: Compiled) -> None:
    names = compiled.dataset.names if compiled.dataset else {}
    for role, name in names.items():
        replaced = role == "w" and "a" in names  # by kernelize
        if compiled.conventional(role)[0] is None and not replaced:
            raise ModelError(f"names says that {role} is {name!r}, but the model has no such variable.")


def _check_limits(compiled: Compiled) -> None:
    program = compiled.program
    for column in np.flatnonzero(~(program.lower <= program.upper))[:1]:
        raise InfeasibleError(f"The model is infeasible: the bounds of {compiled.column_name(column)} cross.")
    for row in np.flatnonzero(program.row_lower > program.row_upper)[:1]:
        raise InfeasibleError(f"The model is infeasible: the bounds of {compiled.row_name(row)} cross.")
