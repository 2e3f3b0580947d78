"""Loops that add up terms without `sum(... for ...)`. These rules are in a file, since their source is read."""

import pyomo.environ as pyo
import pytest
from workbench import Workbench, assert_same

from svmopt.modelling import Model
from svmopt.modelling.lazy import template_of, why_untraced
from svmopt.modelling.terms import Sum, walk


def listed(m, i):
    return sum([m.w[j] * m.x[i, j] for j in m.J]) + pyo.quicksum([m.a[k] for k in m.I if k != i]) <= 1


def accumulated(m, i):
    total = m.b
    for k in m.I:
        if k == i:
            continue
        product = 0
        for j in m.J:
            product += m.x[i, j] * m.x[k, j]
        if m.y[k] > 0:
            total = total + product * m.a[k] - 1
        else:
            total -= m.a[k]
    for h, k in m.E:
        total += m.z[h, k]
    return total <= 1


def appended(m, i):
    terms = [m.b]
    for k in m.I:
        for j in m.J:
            if m.x[k, j]:
                terms.append(m.v[k, j])
    others = [m.a[k] for k in m.I]
    return sum(terms) <= sum(others) + i


def reads_the_last_turn(m, i):
    total, j = 0, 0
    for j in m.J:
        total += m.w[j]
    return total <= m.v[i, j]


def carries_a_value(m, i):
    total, previous = 0, 1
    for k in m.I:
        total += previous * m.a[k]
        previous = m.y[k]
    return total <= i


def counts_as_it_goes(m, i):
    total, count = 0, 0
    for k in m.I:
        count += 1  # noqa: SIM113
        total += count * m.a[k]
    return total <= i


def watches_the_total(m, i):
    def so_far():
        return total

    total = m.b
    for _ in m.J:
        total += so_far()
    return total <= i


def reads_the_loop_variable_from_outside(m, i):
    def entry():
        return m.w[j]

    total, j = 0, 0
    for j in m.J:  # noqa: B007
        total += entry()
    return total <= i


def stops_early(m, i):
    total = m.b
    for k in m.I:
        if k > i:
            break
        total += m.a[k]
    return total <= 1


def has_its_own_sum(m, i):
    def sum(terms):
        return terms[-1]

    return sum([m.a[k] for k in m.I]) <= i


SUMS = {listed: 2, accumulated: 3, appended: 3}
UNROLLED = [
    *(reads_the_last_turn, carries_a_value, counts_as_it_goes, watches_the_total),
    *(reads_the_loop_variable_from_outside, stops_early, has_its_own_sum),
]


@pytest.mark.parametrize("rule", [*SUMS, *UNROLLED])
def test_a_loop_is_symbolic_only_where_that_means_the_same(rule):
    plain, model = Workbench(pyo.ConcreteModel()), Workbench(Model())
    for bench in (plain, model):
        bench.run("m.a, m.b, m.v, m.w, m.x, m.y, m.z")
        bench.m.row = pyo.Constraint(bench.m.I, rule=rule)
    template = template_of(model.m.row)
    assert template, why_untraced(model.m.row)
    assert sum(isinstance(node, Sum) for node in walk(template.body)) == SUMS.get(rule, 0)
    assert_same(plain.m, model.m)


def test_source_that_has_changed_is_not_used(tmp_path):
    path = tmp_path / "rules.py"
    source = "def rule(m):\n    return sum([{} * m.a[k] for k in m.I]) <= 1\n"
    path.write_text(source.format(3))
    bench = Workbench(Model())
    bench.run("m.a")
    exec(compile(source.format(2), str(path), "exec"), bench.names)
    bench.m.row = pyo.Constraint(rule=bench.names["rule"])
    assert template_of(bench.m.row) and str(bench.m.row.body).startswith("2*a[0]")
