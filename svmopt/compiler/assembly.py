"""Compile a model: put what was read from it together as one program."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import EPS, Array, Sparse
from svmopt.compiler import forms, kernel_terms
from svmopt.compiler.compiled import BoundBlock, Compiled, ConeBlock, RowBlock
from svmopt.compiler.cones import as_cone
from svmopt.compiler.epigraphs import NotConvexPosition, check_convex_positions
from svmopt.compiler.forms import ConstraintRows, Entries, hessian, sparse_from, with_starts
from svmopt.compiler.model_reader import ModelReader
from svmopt.errors import InfeasibleError, ModelError
from svmopt.program.matrix import Matrix, resized
from svmopt.program.program import Cone, KernelTerm, Program

_ROUNDING = 8 * EPS  # the relative error that a few additions may leave in a row's constant


def compile_model(model: Any, *, fast: bool = True, keep_rows: bool = False) -> Compiled:
    """The program that the model states now.

    `fast=False` sends every rule down the scalar path. `keep_rows=True` turns no constraint into bounds.
    """
    reader = ModelReader(model, fast=fast, lift_squares=True)
    try:
        compiled = _assemble(reader, keep_rows)
    except NotConvexPosition:
        lower, upper, _ = reader.columns.limits()
        if not fast or not (lower == upper).any():
            raise
        # Only the scalar path knows that a max of fixed variables is a constant, which may stand anywhere.
        return compile_model(model, fast=False, keep_rows=keep_rows)
    lifted = any(variable.component is None and variable.name == "square" for variable in compiled.variables)
    if lifted and compiled.program.negative_eigenvalue is not None:
        # A difference of squares may be convex once multiplied out, though it is not in the lifted variables.
        return _assemble(ModelReader(model, fast=fast, lift_squares=False), keep_rows)
    return compiled


def _assemble(reader: ModelReader, keep_rows: bool) -> Compiled:
    for rows in reader.rows:
        _move_constant_to_bounds(rows)
    lower, upper, integer = reader.columns.limits()
    blocks = [rows for rows in reader.rows if rows.count]
    bounds = [] if keep_rows else _extract_bounds(blocks, lower, upper, reader.columns.declared)
    kernel, features = _kernel_term(reader, blocks, np.isinf(lower) & np.isinf(upper) & ~integer)
    size, sense = reader.columns.size, reader.sense

    Q = hessian(reader.objective.products, sense, size)
    if kernel is not None and features is not None:  # the features are new columns, free and continuous
        unbounded = np.full(len(features), np.inf)
        lower, upper = np.append(lower, -unbounded), np.append(upper, unbounded)
        integer = np.append(integer, np.zeros(len(features), dtype=bool))
        Q = Q + sparse_from([(features, features, np.full(len(features), kernel.weight))], (size, size))
        if kernel.R is not None:
            lower[kernel.P.indices] = upper[kernel.P.indices] = 0.0
    cost = sense * reader.objective.linear.sparse(size).toarray()[0]
    constant = sense * float(reader.objective.linear.constant[0])
    if not all(np.isfinite(part).all() for part in (Q.data, cost, constant)):
        raise ModelError("The objective has a coefficient that is infinite or NaN. Check the params that it uses.")
    Q, cost, constant = _without_fixed(Q, cost, constant, lower, upper)

    cones = [_cone(row, products, size, lower) for row, products in reader.quadratic_rows]
    maxima = [v.columns for v in reader.columns.variables if v.component is None and v.name == "max"]
    program = Program(
        Q=Q,
        cost=cost,
        constant=constant,
        A=_matrix(blocks, size),
        row_lower=_joined([rows.lower for rows in blocks]),
        row_upper=_joined([rows.upper for rows in blocks]),
        lower=lower,
        upper=upper,
        integer=integer,
        kernel=kernel if features is None else None,
        cones=tuple(cone for cone, _ in cones),
        maxima=_joined(maxima).astype(int),
    )
    row_blocks = [
        RowBlock(
            rows.name,
            rows.component,
            rows.positions,
            start + np.arange(rows.count),
            rows.samples,
            np.full(rows.count, rows.sign),
        )
        for start, rows in with_starts(blocks)
    ]
    variables, cone_blocks = reader.columns.variables, [block for _, block in cones]
    dataset = getattr(reader.model, "dataset", None)
    compiled = Compiled(
        program, sense, variables, row_blocks, bounds, cone_blocks, dataset, kernel, features, reader.paths
    )
    _check_names(compiled)
    _check_limits(compiled)
    check_convex_positions(compiled, blocks)
    return compiled


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0), *parts])


def _shifted_bound(bound: Array, constant: Array, absent: float) -> Array:
    """bound - constant, or 0 if they differ only by rounding, which must not make a row of fixed variables fail."""
    with np.errstate(invalid="ignore"):
        shifted = np.where(bound == absent, absent, bound - constant)
    return np.where(np.abs(shifted) < _ROUNDING * np.abs(constant), 0.0, shifted)


def _move_constant_to_bounds(rows: ConstraintRows) -> None:
    """Subtract the body's constant from the bounds, and refuse what is not finite. Only the bounds count after."""
    body = rows.body
    rows.lower = _shifted_bound(rows.lower, body.constant, absent=-np.inf)
    rows.upper = _shifted_bound(rows.upper, body.constant, absent=np.inf)
    values = [entries[2] for entries in body.entries] + [panel for panel, _ in body.panels]
    values += [scores.scale for scores in body.scores]
    if not ((rows.lower < np.inf) & (rows.upper > -np.inf)).all() or not all(np.isfinite(v.sum()) for v in values):
        raise ModelError(f"{rows.name} has a coefficient or bound that is infinite or NaN. Check its params.")


def _may_be_bounds(rows: ConstraintRows, size: int) -> bool:
    """A cheap test that spares building a large sparse matrix: bounds use no more columns than they have rows."""
    if rows.component is None or rows.body.panels or rows.body.scores:
        return False
    used = np.zeros(size, dtype=bool)
    for _, columns, values in rows.body.entries:
        used[columns[values != 0]] = True
    return 0 < int(used.sum()) <= rows.count


def _extract_bounds(blocks: list[ConstraintRows], lower: Array, upper: Array, declared: int) -> list[BoundBlock]:
    """Take each constraint that limits one variable per row out of `blocks`, and into `lower` and `upper`.

    A limit on a max(...), whose columns follow the `declared` ones, stays a row so that its side is checked.
    """
    bounds = []
    for rows in list(blocks):
        if _may_be_bounds(rows, len(lower)):
            A = rows.body.sparse(len(lower))
            if forms.one_column_per_row(A) and A.indices.max() < declared:
                low, high = np.sort([rows.lower / A.data, rows.upper / A.data], axis=0)
                tight = np.maximum(lower[A.indices], low), np.minimum(upper[A.indices], high)
                # A conflict stays a row, so that the diagnosis can name it.
                if (tight[0] <= tight[1]).all() and (rows.lower <= rows.upper).all():
                    lower[A.indices], upper[A.indices] = tight
                    bounds.append(
                        BoundBlock(
                            rows.name,
                            rows.component,
                            rows.positions,
                            A.indices,
                            A.data,
                            low,
                            high,
                            np.full(rows.count, rows.sign),
                        )
                    )
                    blocks.remove(rows)
    return bounds


def _used_outside_kernel(reader: ModelReader, blocks: list[ConstraintRows]) -> Array:
    """A mask of the columns that appear anywhere but in kernel scores and kernel products."""
    used = np.zeros(reader.columns.size, dtype=bool)
    for left, right, _ in reader.objective.products + [products for _, products in reader.quadratic_rows]:
        used[left] = used[right] = True
    for body in (reader.objective.linear, *(r.body for r in blocks), *(r.body for r, _ in reader.quadratic_rows)):
        for columns in [columns for _, columns, _ in body.entries] + [columns for _, columns in body.panels]:
            used[columns] = True
    return used


def _kernel_term(
    reader: ModelReader, blocks: list[ConstraintRows], free: Array
) -> tuple[KernelTerm | None, Array | None]:
    """The kernel term, and for a linear kernel the columns added for its features.

    Each use of the kernel that the term does not cover is expanded, in `blocks` and in the objective.
    `free` marks the continuous columns with no bounds.
    """
    objective, columns = reader.objective, reader.columns
    term = kernel_terms.as_one_square(objective.kernel_products, reader.sense, columns.size)
    if term is None:
        objective.products += map(kernel_terms.expanded_product, objective.kernel_products)
    elif any(rows.body.scores for rows in blocks):
        unused = free & ~_used_outside_kernel(reader, blocks)
        term = replace(term, R=kernel_terms.representer_map(term, blocks, unused))
    if term is None or term.R is None:
        for rows in blocks:
            kernel_terms.expand_scores(rows.body)
    if term is None or not term.gram.is_linear:
        return term, None
    features = columns.add("features", term.gram.X.shape[1])
    if term.R is None:
        blocks.append(kernel_terms.feature_rows(term, features))
    for rows in blocks:
        kernel_terms.scores_to_features(rows.body, features)
    return replace(term, P=resized(term.P, term.gram.size, columns.size)), features


def _without_fixed(Q: Sparse, cost: Array, constant: float, lower: Array, upper: Array) -> tuple[Sparse, Array, float]:
    """The objective with the fixed variables put into its products, which makes those linear.

    A fixed variable's cost becomes the objective's slope in it, so that its reduced cost stays right.
    """
    fixed = lower == upper
    if fixed.any():
        point = np.where(fixed, lower, 0.0)
        slope = Q @ point
        keep = sp.diags_array((~fixed).astype(float))
        Q, cost, constant = sp.csr_array(keep @ Q @ keep), cost + slope, constant - 0.5 * float(point @ slope)
    Q.eliminate_zeros()
    return Q, cost, constant


def _matrix(blocks: list[ConstraintRows], size: int) -> Matrix:
    """Stack the rows. The largest panel's columns stay dense if panels in them fill at least half of the rows."""
    count = sum(rows.count for rows in blocks)
    panels = [(start, *panel) for start, rows in with_starts(blocks) for panel in rows.body.panels]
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
    for start, rows in with_starts(blocks):
        expanded = [forms.panel_entries(*p) for p in rows.body.panels if not (kept and np.array_equal(p[1], columns))]
        pieces += [(start + r, c, v) for r, c, v in rows.body.entries + expanded]
    return Matrix(sparse_from(pieces, (count, size)), panel, columns)


def _cone(row: ConstraintRows, products: Entries, size: int, lower: Array) -> tuple[Cone, ConeBlock]:
    if np.isfinite(row.lower[0]) == np.isfinite(row.upper[0]):
        raise ModelError(f"The constraint {row.name} is quadratic, so it must have exactly one bound to be convex.")
    sign, limit = (1, row.upper[0]) if np.isfinite(row.upper[0]) else (-1, row.lower[0])
    Q, linear = hessian([products], sign / 2, size), sign * row.body.sparse(size)
    cone = as_cone(row.name, Q, linear, sign * float(row.body.constant[0] - limit), lower)
    factors = np.array([-sign * (4.0 if linear.nnz else 1.0)])
    return cone, ConeBlock(
        row.component.name, row.component, int(row.positions[0]), Q, linear, row.positions, factors, np.ones(1)
    )


def _check_names(compiled: Compiled) -> None:
    """Refuse a `names` argument of a builder that names a variable which the model does not have."""
    names = compiled.dataset.names if compiled.dataset else {}
    for role, name in names.items():
        replaced = role == "w" and "a" in names  # kernelize replaces w by a
        if compiled.conventional(role)[0] is None and not replaced:
            raise ModelError(f"names says that {role} is {name!r}, but the model has no such variable.")


def _check_limits(compiled: Compiled) -> None:
    program = compiled.program
    if len(columns := np.flatnonzero(~(program.lower <= program.upper))):
        raise InfeasibleError(f"The model is infeasible: the bounds of {compiled.column_name(columns[0])} cross.")
    if len(rows := np.flatnonzero(program.row_lower > program.row_upper)):
        raise InfeasibleError(f"The model is infeasible: the bounds of {compiled.row_name(rows[0])} cross.")
