"""Check a template against the real rule at a few indices, by evaluating both at one arbitrary point."""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.relational_expr import EqualityExpression, RelationalExpression

from svmopt.modelling.evaluation.interpreter import evaluate
from svmopt.modelling.expressions import Kind, chosen_branch, expand, translate
from svmopt.modelling.functions import MultiplierValue
from svmopt.modelling.members import Grid, flattened
from svmopt.modelling.on_demand import leaving_no_entries
from svmopt.modelling.terms import (
    COMPARISONS,
    Apply,
    Cases,
    Index,
    Item,
    Keyed,
    Lookup,
    Multiplier,
    Relation,
    Template,
    TemplateError,
    expanded_size,
    free_indices,
    is_condition,
    template_size,
    walk,
)
from svmopt.modelling.traced import with_formulas
from svmopt.modelling.tracing.sampling import NotSampled, Sample, samples
from svmopt.modelling.tracing.stand_ins import Untraceable

_BUDGET = 2000  # operands that a check may expand, about 10 ms, before it samples the sums and stops adding rows
_LARGEST_ROW = 20_000  # operands of a row that is checked whole if its sums cannot be sampled
_LARGEST_DOUBTED_ROW = 1_000_000  # the same after a sample has differed; the alternative, Pyomo's route, is as slow
_LARGEST_GRID = 1_000_000  # index values among which those nearest a threshold are looked for
_TOLERANCE = 1e-9  # relative; the two sides add in different orders
_MOST_REMEMBERED = 10_000
_checked: dict[Hashable, str] = {}  # rules whose shape does not depend on the data, so that a search checks each once


def require_agreement(rule: Any, code: Hashable, component: Any, written: Template, inlined: Template) -> str:
    """Raise Untraceable if `rule(block, *index)` and the template differ, and otherwise say what was compared.

    `code` identifies the rule's code.
    """
    nodes = list(walk(written.body))
    key = code, tuple(map(_shape, nodes))
    if key in _checked:
        return f"{_checked[key]}, when the same rule was first traced"
    block = component.parent_block()
    with leaving_no_entries(block.model()):
        report = _compared(rule, block, written, _cost(inlined))
    if report is None:
        return "not compared with its rule, whose long sums cannot be sampled"
    # A param's values are Python's own numbers. An array's may be of a type in which a threshold falls otherwise.
    tested = [
        inner for node in nodes if is_condition(node) for inner in walk(node) if isinstance(inner, Lookup | Keyed)
    ]
    if not tested and not any(isinstance(node, Lookup) and node.formula for node in nodes):
        if len(_checked) > _MOST_REMEMBERED:
            _checked.clear()
        _checked[key] = report
    return report


def _compared(rule: Any, block: Any, written: Template, size: int) -> str | None:
    """Compare on samples of the long sums, and failing that whole. None if neither can be done.

    A sample may differ only because it cut down a loop in the template and not in the rule, or the reverse. So a
    difference counts once no wider comparison has cleared it.
    """
    grid, telling = Grid(index.members for index in written.indices), _telling_positions(written)
    rows = [grid.members_at(position) for position in _positions(written, grid, telling)]
    differing, largest = None, _LARGEST_ROW

    def report(what: str) -> str:
        return f"compared with its rule {what}" + f" at {len(rows)} of {len(grid):,} rows" * bool(written.indices)

    for sample in samples(written.body, telling) if size > _BUDGET else ():
        try:
            cut = Template(written.indices, sample.term(written.body))
            if expanded_size(cut.body) > largest:
                continue
            differing = _differing_row(sample.view(rule), sample.view(block), cut, rows, sample)
        except (NotSampled, Untraceable, TemplateError, AttributeError):
            continue
        if differing is None:
            return report("on a sample of the terms of its long sums")
        largest = _LARGEST_DOUBTED_ROW
    if size <= largest:
        rows = [differing] if differing is not None else rows[: max(1, _BUDGET // size)]
        if (differing := _differing_row(rule, block, written, rows)) is None:
            return report("whole")
    if differing is not None:
        raise Untraceable(
            f"its trace differs from the rule itself at the index {list(flattened(differing))}",
            "the rule is used as it is, but please report this as a fault in svmopt",
        )
    return None


def _differing_row(
    rule: Any, block: Any, template: Template, rows: list[list[Any]], sample: Sample | None = None
) -> list[Any] | None:
    """The first of these rows at which the rule and the template differ."""
    for members in rows:
        point = _Point()
        if sample:
            sample.reads = 0
        expected, found = point.readings(rule, block, template, members)
        if _agree(expected, found):
            continue
        if sample and (expected == "failed" or point.leaves[0] - point.leaves[1]):
            raise NotSampled  # the rule met members outside the sample
        return members
    return None


def _cost(template: Template) -> int:
    """The operands that the real rule expands for one row. `multiplier(m.c[p])` makes the rows of c too."""
    constraints = [node.constraint for node in walk(template.body) if isinstance(node, Multiplier) and node.indices]
    rows = sum(template_size(one.template) for one in constraints if hasattr(one, "template"))
    return expanded_size(template.body) + rows


def _shape(node: Any) -> object:
    if isinstance(node, Item):
        return type(node.component)
    return node.function if isinstance(node, Apply) else node.sense if isinstance(node, Relation) else type(node)


def _telling_positions(template: Template) -> list[dict[Index, int]]:
    """For each comparison of data, the index values that are nearest its threshold from either side."""
    found = []
    for node in walk(with_formulas(template.body)):
        if not isinstance(node, Apply) or node.function not in COMPARISONS:
            continue
        indices = free_indices(node)
        shape = [len(index.members) for index in indices]
        if not indices or not 0 < math.prod(shape) <= _LARGEST_GRID:
            continue
        try:
            with np.errstate(all="ignore"):
                distances = np.broadcast_to(evaluate(Apply("-", node.arguments), indices), shape)
        except (
            TemplateError,
            LookupError,
            TypeError,
            ValueError,
        ):  # it compares text, or exists only under a condition
            continue
        for side in (distances >= 0, distances < 0):
            nearest = np.unravel_index(np.where(side, np.abs(distances), np.inf).argmin(), shape)
            found.append(dict(zip(indices, map(int, nearest), strict=True)))
    return found


def _positions(template: Template, grid: Grid, telling: list[dict[Index, int]]) -> list[int]:
    """A row of each case, those nearest a threshold, and then the last, the first and one between."""
    positions = []
    for condition in template.body.conditions if isinstance(template.body, Cases) else ():
        positions.append(int(np.broadcast_to(evaluate(condition, template.indices), grid.shape).argmax()))
    for found in telling if template.indices else ():
        positions.append(int(np.ravel_multi_index([found.get(index, 0) for index in template.indices], grid.shape)))
    return list(dict.fromkeys([*positions, len(grid) - 1, 0, len(grid) // 2]))


def _agree(left: list[float] | str, right: list[float] | str) -> bool:
    if isinstance(left, str) or isinstance(right, str):
        return left == right
    return len(left) == len(right) and np.allclose(left, right, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)


class _Point(Kind):
    """Gives each variable, mutable param and multiplier an arbitrary value of its own."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._values: dict[Hashable, float] = {}
        self.leaves: list[set[Hashable]] = []  # those that each reading has met

    def readings(self, rule: Any, block: Any, template: Template, members: list[Any]) -> list[list[float] | str]:
        """The rule's reading at one index, and the template's."""
        at = dict(zip(template.indices, members, strict=True))
        return [self._reading(rule, block, *flattened(members)), self._reading(expand, template.body, at)]

    def _reading(self, function: Callable[..., Any], *arguments: Any) -> list[float] | str:
        """Numbers that are equal for two results of a rule if these mean the same, or a word for what it did."""
        self.leaves.append(set())
        try:
            result = function(*arguments)
            if result is pyo.Constraint.Skip:
                return "skipped"
            if result is pyo.Constraint.Feasible:
                return [1.0]  # as for True
            if isinstance(result, tuple) and len(result) == 2:
                return [abs(self._value(result[0]) - self._value(result[1]))]
            if isinstance(result, tuple):
                return list(np.diff([self._value(side) for side in result if side is not None]))
            if isinstance(result, RelationalExpression):
                gaps = np.diff([self._value(side) for side in result.args if side is not None])
                return list(np.abs(gaps) if isinstance(result, EqualityExpression) else gaps)
            return [self._value(result)]
        except (LookupError, ArithmeticError, ValueError, TypeError):
            return "failed"  # if both fail, the compiler names the fault

    def _value(self, expression: Any) -> float:
        return float(translate(expression, self))

    def operands(self, expression: Any, depth: int) -> Sequence[Any] | None:
        return None if expression.is_named_expression_type() else chosen_branch(expression)  # it has its own check

    def leaf(self, leaf: Any) -> float:
        if not hasattr(leaf, "is_constant") or leaf.is_constant():
            return float(pyo.value(leaf))
        key = (id(leaf.constraint), leaf.index) if isinstance(leaf, MultiplierValue) else id(leaf)
        self.leaves[-1].add(key)
        if key not in self._values:
            self._values[key] = self._random.uniform(1, 2)
        return self._values[key]

    def apply(self, function: str, arguments: list[Any]) -> float:
        try:
            return float(super().apply(function, arguments))
        except (ArithmeticError, ValueError, TypeError):  # such as the root of a negative number
            return math.nan
