"""Add components to a derived model, and swap a component's rule for another."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp

from svmopt._util.arrays import Table, dense
from svmopt.compiler.columns import index_sets
from svmopt.modelling.lazy import Model, TracedConstraints
from svmopt.modelling.members import Grid, counts_from_zero, members_of, width_of
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Index, Item, Member, Number, Template, Term, key_terms


def free_name(m: Any, *wanted: str, taken: Collection[str] = ()) -> str:
    """The first of the names that the model does not have yet, or else the last one with a number."""
    names = [re.sub(r"\W+", "_", name).strip("_") for name in wanted]
    numbered = (f"{names[-1]}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain(names, numbered) if not hasattr(m, name) and name not in taken)


def add(m: Model, name: str, component: Any) -> Any:
    """Add a component under this name, or a numbered one if it is taken."""
    m.add_component(free_name(m, name), component)
    return component


def indices_of(component: Any) -> tuple[Index, ...]:
    """A new index over each of the component's sets."""
    if not all(one.isfinite() for one in index_sets(component)):
        return (Index(None, members_of(list(component))),)
    return tuple(Index(one, members_of(one)) for one in index_sets(component))


def sets_of(m: Model, name: str, indices: Sequence[Index]) -> list[Any]:
    """A named set of the model for each index. One is added, named after `name`, where the index has none."""
    sets = []
    for index in indices:
        over = index.over
        is_named = over is not None and m.find_component(over.name) is over
        if not is_named or not (counts_from_zero(over) or tuple(over) == tuple(index.members)):
            if index.members and index.members == range(len(index.members)):
                over = pyo.RangeSet(0, len(index.members) - 1)
            else:
                over = pyo.Set(initialize=list(index.members), dimen=width_of(index.members))
            add(m, f"{name}_index", over)
        sets.append(over)
    return sets


def new_variable(m: Model, name: str, indices: Sequence[Index], doc: str | None, **options: Any) -> Item:
    """The entry at `indices` of a new variable over their sets."""
    return Item(add(m, name, pyo.Var(*sets_of(m, name, indices), doc=doc, **options)), key_terms(indices))


def new_rule(m: Model, name: str, kind: Any, template: Template) -> Any:
    """A new Constraint or Expression with this template."""
    component = kind(*sets_of(m, name, template.indices))
    m.add_template(free_name(m, name), component, template)
    return component


def new_table(m: Model, name: str, indices: Sequence[Index], values: Table, doc: str) -> Term:
    """The entry at `indices` of a table whose values are in row-major order: a number if all are equal."""
    if not sp.issparse(values) and (np.asarray(values) == np.ravel(values)[0]).all():
        return Number(float(np.ravel(values)[0]))
    sets, grid = sets_of(m, name, indices), Grid(index.members for index in indices)
    if len(sets) <= 2 and all(map(counts_from_zero, sets)):
        values = values if values.shape == grid.shape else dense(values).reshape(grid.shape)
        param = ArrayParam(*sets, values=values, doc=doc)
    else:
        entries = {index: value for index, value in zip(grid, dense(values).ravel().tolist(), strict=True) if value}
        param = pyo.Param(*sets, initialize=entries, default=0.0, doc=doc)
    return Item(add(m, name, param), key_terms(indices))


def among(m: Model, name: str, indices: Sequence[Index], keys: Sequence[Any], doc: str) -> Term:
    """The condition that the indices are at one of these keys. Many keys become a set of the model."""
    if len(keys) > 4:  # more are not printed in full
        name = add(m, name, pyo.Set(initialize=list(keys), doc=doc)).name
    return Member(name if len(keys) > 4 else "", members_of(list(keys)), key_terms(indices))


def replace_template(m: Model, component: Any, template: Template) -> Any:
    """Swap a component for one with this template, keeping its name and which of its rows are active."""
    name, sets = component.name, index_sets(component)
    if component.ctype is pyo.Objective:
        new = pyo.Objective(sense=component.sense)
    else:
        new = component.ctype(*sets_of(m, name, template.indices)) if sets else component.ctype()
    made = component.made() if isinstance(component, TracedConstraints) else {}
    states = {index: row.active for index, row in made.items()}
    m.del_component(component)
    m.add_template(name, new, template)
    if not getattr(component, "rows_active", component.active):
        new.deactivate()
    for index, active in states.items():
        if active:
            new[index].activate()
        else:
            new[index].deactivate()
    return new
