"""A model's objectives, constraints and bounds as lines of maths, including edits and fixed variables."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyomo.environ as pyo

from svmopt.compiler.columns import index_sets
from svmopt.display.expressions import as_relation, as_term, members_of
from svmopt.display.notation import Notation, Scope
from svmopt.modelling.lazy import LazyVar, TracedConstraints, template_of
from svmopt.modelling.params import counts_from_zero
from svmopt.modelling.terms import Index, Item, Number, Relation

_MOST_LINES = 6  # for one component
_MOST_MEMBERS = 5  # listed for one set
_MOST_NAMES = 3  # listed for one constraint's deactivated rows
_KNOWN_COMPONENTS = {  # any other kind is reported as not shown
    *(pyo.Var, pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Expression, pyo.Constraint, pyo.Objective),
    *(pyo.Block, pyo.Suffix, pyo.BuildAction, pyo.BuildCheck),
}


class Line(NamedTuple):
    """One statement, in chunks between which it may be broken."""

    chunks: list[str]
    scope: str = ""  # such as "for all i"
    name: str = ""


class _Limits(NamedTuple):
    """What restricts one entry of a variable. Entries with equal limits share a line."""

    bounds: tuple[float | None, float | None]
    domain: str
    fixed: bool


_FREE = _Limits((None, None), "real", False)


def _limits(entry: Any) -> _Limits:
    if entry.fixed:
        return _Limits((entry.value, entry.value), "real", True)
    if entry.is_binary() and entry.bounds == (0, 1):
        return _Limits((None, None), "binary", False)
    domain = "real" if entry.is_continuous() else "integer" if entry.is_integer() else str(entry.domain)
    return _Limits(entry.bounds, domain, False)


def _index_over(members: Any) -> Index:
    return Index(members, range(len(members)) if counts_from_zero(members) else members)


class ModelLines:
    """The lines that state a model in a given notation, and notes on what they leave out."""

    def __init__(self, model: Any, notation: Notation) -> None:
        self.notation = notation
        self.n_constraints = 0  # active ones only
        self.notes: list[str] = []
        self.objectives = [
            (objective.sense == pyo.minimize, self._objective(objective))
            for objective in model.component_data_objects(pyo.Objective, active=True)
        ]
        active = [c for c in model.component_objects(pyo.Constraint, active=True) if not c.is_reference()]
        self.variables = [v for v in model.component_objects(pyo.Var) if not v.is_reference()]
        self.conditions = [line for constraint in active for line in self._constraint(constraint)]
        self.conditions += [line for variable in self.variables for line in self._variable(variable)]
        parts = model.component_objects((pyo.Objective, pyo.Constraint, pyo.Block))
        if off := [part.name for part in parts if not part.active]:
            self.notes.append(f"deactivated: {', '.join(off)}")
        kinds = {component.ctype for component in model.component_objects(active=True)}
        if others := sorted(kind.__name__ for kind in kinds - _KNOWN_COMPONENTS):
            self.notes.append(f"not shown: {', '.join(others)} components")

    def _objective(self, objective: Any) -> Line:
        template = template_of(objective)
        return Line(self.notation.chunks(template.body if template else as_term(objective.expr), {}))

    def _index_values(self, keys: Sequence[Any], indices: Sequence[Index], scope: Scope) -> str:
        """The values that the indices take, such as "i in {3, 5}"."""
        n = self.notation

        def one(key: Any) -> str:
            if len(indices) == 1:
                return n.member(key, indices[0].over)
            overs = [index.over for index in indices] if len(key) == len(indices) else [None] * len(key)
            return f"({', '.join(map(n.member, key, overs))})"

        letters = ", ".join(scope[index] for index in indices)
        letters = letters if len(indices) == 1 else f"({letters})"
        if len(keys) == 1:
            return f"{letters} = {one(keys[0])}"
        count = n.words(f" ({len(keys):,} in all)") if len(keys) > _MOST_MEMBERS else ""
        return f"{letters} {n.SIGNS['in']} {n.listed([one(k) for k in keys[:_MOST_MEMBERS]], len(keys))}{count}"

    def _for_all(self, indices: Sequence[Index], scope: Scope, exceptions: Sequence[Any]) -> str:
        n = self.notation
        text = n.SIGNS["all"] + n.ranging(indices, scope) if indices else ""
        return text + n.words(" except ") + self._index_values(exceptions, indices, scope) if exceptions else text

    def _constraint(self, constraint: Any) -> Iterator[Line]:
        """One line for the rule, and one for each row that was edited or has no traced rule."""
        n, template = self.notation, template_of(constraint)
        indexed = isinstance(constraint, TracedConstraints)
        entries = constraint.made() if indexed else constraint
        separate = [row for row in entries.values() if row.active]
        off = [key for key, row in entries.items() if not row.active]
        if template is not None and getattr(constraint, "rows_active", True):
            edited = constraint.edited() if indexed else {}
            separate = [row for row in edited.values() if row.active]
            exceptions = sorted({*off, *edited})
            scope = n.bind(template.indices, {})
            self.n_constraints += len(constraint) - len(exceptions)
            for_all = self._for_all(template.indices, scope, exceptions)
            yield Line(n.chunks(template.body, scope), for_all, constraint.name)
        self.n_constraints += len(separate)
        shown = separate if len(separate) <= _MOST_LINES else separate[: _MOST_LINES // 2]
        for row in shown:
            yield Line(n.chunks(as_relation(row.expr), {}), "", row.name)
        if len(shown) < len(separate):
            yield Line([n.words(f"and {len(separate) - len(shown):,} more rows")], "", constraint.name)
        if not getattr(constraint, "rows_active", True):
            self.notes.append(f"deactivated: the other rows of {constraint.name}")
        elif off:
            names = ", ".join(constraint[key].name for key in off[:_MOST_NAMES])
            more = f" and {len(off) - _MOST_NAMES:,} more" if len(off) > _MOST_NAMES else ""
            self.notes.append(f"deactivated: {names}{more}")

    def _variable(self, variable: Any) -> Iterator[Line]:
        """One line for the usual entry, and one for each group of entries that differ from it."""
        n = self.notation
        groups: dict[_Limits, list[Any]] = {}
        for key, entry in (variable.made() if isinstance(variable, LazyVar) else variable).items():
            groups.setdefault(_limits(entry), []).append(key)
        if not len(variable):
            return
        if isinstance(variable, LazyVar) and len(variable.made()) < len(variable):
            usual = variable.prototype
        else:
            commonest = max(groups.values(), key=len)
            usual = variable[commonest[0]] if len(commonest) > 1 or not variable.is_indexed() else None
        sets = index_sets(variable)
        indices = tuple(_index_over(one) if one.isfinite() else Index(None, tuple(variable)) for one in sets)
        groups.pop(_FREE if usual is None else _limits(usual), None)
        if usual is not None and _limits(usual) != _FREE:
            scope = n.bind(indices, {})
            exceptions = [key for keys in groups.values() for key in keys]
            statement = self._domain(Item(variable, indices), usual, scope)
            yield Line(statement, self._for_all(indices, scope, exceptions), "fixed" if usual.fixed else "")
        others = list(groups.values())
        for keys in others[:_MOST_LINES]:
            entry = variable[keys[0]]
            scope = n.bind(indices, {}) if len(keys) > 1 else {}
            item = Item(variable, indices if scope else members_of(keys[0]))
            where = n.SIGNS["for"] + self._index_values(keys, indices, scope) if scope else ""
            yield Line(self._domain(item, entry, scope), where, "fixed" if entry.fixed else "")
        if rest := sum(map(len, others[_MOST_LINES:])):
            yield Line([n.words(f"and {rest:,} more entries of {variable.name} with limits of their own")])

    def _domain(self, item: Item, entry: Any, scope: Scope) -> list[str]:
        """The bounds and domain of one entry of a variable, written for `item`."""
        n, limits = self.notation, _limits(entry)
        if limits.fixed:
            return n.chunks(Relation("==", (item, Number(math.nan if entry.value is None else entry.value))), scope)
        if limits.domain == "binary":
            return [f"{n.text(item, scope)} {n.SIGNS['in']} {n.listed(['0', '1'], 2)}"]
        low = [] if limits.bounds[0] is None else [as_term(entry.lower)]
        high = [] if limits.bounds[1] is None else [as_term(entry.upper)]
        relation = Relation(">=", (item, *low)) if low and not high else Relation("<=", (*low, item, *high))
        text = n.text(relation, scope)
        if limits.domain != "real":
            return [text + n.words(f", {limits.domain}")]
        return [text if low or high else text + n.words(" free")]
