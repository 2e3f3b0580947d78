"""The KKT conditions as statements, and how far a point is from meeting each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from svmopt.modelling.dataset import dataset_of
from svmopt.modelling.terms import (
    Apply,
    Index,
    Item,
    Number,
    Relation,
    Template,
    Term,
    instantiate,
    is_variable,
    walk,
    with_children,
)
from svmopt.symbolic import algebra
from svmopt.symbolic.algebra import Monomial, Polynomial, scaled, times, written
from svmopt.symbolic.lagrange import Lagrangian
from svmopt.symbolic.standard_form import slack_of
from svmopt.symbolic.stationarity import by_cases, compared, is_all_negative, stationary
from svmopt.symbolic.values import table, with_values
from svmopt.symbolic.writing import all_of, masked, negation


class Statement(NamedTuple):
    """A relation for all values of the indices at which the condition holds. `name` says where it comes from."""

    name: str
    indices: tuple[Index, ...]
    condition: Term | None
    relation: Relation

    def residual(self, values: Mapping[str, Any]) -> float:
        """The largest amount by which these values of the variables and multipliers violate it."""
        sense, sides = self.relation.sense, self.relation.sides
        excess = masked(self.condition, Apply("-", sides[::-1] if sense == ">=" else sides))
        found = table(with_values(excess, values), self.indices)
        return float(np.max(np.abs(found) if sense == "==" else found, initial=0.0)) + 0.0


def stationarity(lagrangian: Lagrangian) -> Iterator[Statement]:
    """That the derivative by each variable is 0, solved for the variable where that is possible."""
    for one in stationary(lagrangian, lagrangian.polynomial):
        value = one.value
        for condition, terms in by_cases(one.gradient if value is None else value, one.indices):
            if value is not None:
                yield Statement(one.variable.name, one.indices, condition, Relation("==", (one.entry, written(terms))))
            elif terms:
                sign = 1 if is_all_negative(scaled(terms, -1)) else -1
                yield Statement(one.variable.name, one.indices, condition, compared(scaled(terms, sign), "=="))


def primal_feasibility(lagrangian: Lagrangian) -> Iterator[Statement]:
    """The model's own constraints and bounds."""
    for row in (priced.row for priced in lagrangian.priced):
        for condition, relation in row.cases:
            yield Statement(row.name, row.indices, condition, relation)


def dual_feasibility(lagrangian: Lagrangian) -> Iterator[Statement]:
    """The multipliers' signs and cones, and that a multiplier is 0 where its constraint has no row."""
    for priced in lagrangian.priced:
        row, absent = priced.row, priced.absent
        for multiplier in [priced.multiplier, *priced.companions] * (row.kind != "equal"):
            yield Statement(row.name, row.indices, absent and negation(absent), Relation(">=", (multiplier, Number(0))))
        if absent is not None:
            yield Statement(row.name, row.indices, absent, Relation("==", (priced.multiplier, Number(0))))
        for condition, cone in priced.cones:
            yield Statement(row.name, row.indices, condition, cone)


def complementary_slackness(lagrangian: Lagrangian) -> Iterator[Statement]:
    """That each inequality's term in the Lagrangian is 0."""
    for priced in lagrangian.priced:
        for condition, term in priced.products * (priced.row.kind != "equal"):
            yield Statement(priced.row.name, priced.row.indices, condition, Relation("==", (term, Number(0))))


def with_bound_multipliers(lagrangian: Lagrangian, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, and for each bound that has none the part of the derivative that has the bound's sign."""
    missing = [priced for priced in lagrangian.priced if priced.multiplier.component.name not in values]
    found: dict[str, Any] = {**values, **{priced.multiplier.component.name: None for priced in missing}}
    for priced in missing:
        row = priced.row
        gradient = algebra.derivative(lagrangian.polynomial, lagrangian.model.find_component(row.source), row.indices)
        term = masked(row.cases[0][0], written(gradient))
        rest = table(with_values(term, found), row.indices) * (-1 if row.kind == "upper" else 1)
        found[priced.multiplier.component.name] = rest if row.kind == "equal" else np.maximum(rest, 0)
    return found


def tight_rows(lagrangian: Lagrangian) -> Iterator[Statement]:
    """What gives the free variables that enter linearly, such as b: the rows that hold as equalities with no slack.

    By complementary slackness those are the rows whose own multiplier, and whose slacks' multipliers, are above 0.
    """
    linear = {one.variable.name for one in stationary(lagrangian, lagrangian.polynomial) if one.is_linear}
    bounds = {p.row.source: p for p in lagrangian.priced if p.row.is_bound}
    for priced in (p for p in lagrangian.priced if not p.row.is_bound and not p.cones):
        for condition, relation in priced.row.cases:
            positive = [priced.multiplier] * (priced.row.kind != "equal")

            def at_bound(node: Any, positive: list[Any] = positive) -> Any:
                bound = bounds.get(node.component.name) if is_variable(node) and node.component.name in linear else None
                if (
                    bound is None
                    or bound.row.cases[0][0] is not None
                    or len(node.indices) != len(bound.multiplier.indices)
                ):
                    return with_children(node, at_bound)
                positive += [Item(bound.multiplier.component, node.indices)] * (bound.row.kind != "equal")
                return instantiate(Template(bound.row.indices, bound.row.cases[0][1].sides[1]), node.indices)

            terms = slack_of(at_bound(relation), lambda _: True)
            free = [one for one in terms if any(item.component.name in linear for item in one.variables)]
            is_local = all(
                index in priced.row.indices for item in positive for index in walk(item) if isinstance(index, Index)
            )
            if free and is_local and not any(monomial.sums for monomial in free):
                where = all_of([condition, *(Apply(">", (item, Number(0))) for item in positive)])
                yield Statement(priced.row.name, priced.row.indices, where, _solved_for(lagrangian, free, terms))


def _solved_for(lagrangian: Lagrangian, free: Polynomial, terms: Polynomial) -> Relation:
    """`terms` = 0 with the monomials `free` alone on the left, divided by the first one's coefficient if it is +-1."""
    first, dataset = free[0], dataset_of(lagrangian.model)
    labels = (
        lagrangian.model.component("y") if dataset and dataset.task == "classification" and len(free) == 1 else None
    )
    signs = tuple(factor for factor in first.factors if isinstance(factor, Item) and factor.component is labels)

    def divided(side: Polynomial) -> Term:
        """A label is its own reciprocal, and its square is 1."""
        side = times([Monomial(1 / first.number, signs)], side)
        return written([replace(one, factors=_without_squares(one.factors, signs)) for one in side])

    return Relation("==", (divided(free), divided(scaled([one for one in terms if one not in free], -1))))


def _without_squares(factors: tuple[Term, ...], signs: tuple[Term, ...]) -> tuple[Term, ...]:
    keys = [algebra.key(factor) for factor in factors]
    even = {key for key in map(algebra.key, signs) if keys.count(key) % 2 == 0}
    return tuple(factor for factor, key in zip(factors, keys, strict=True) if key not in even)
