"""The same random components and edits, on svmopt's Model and on a plain ConcreteModel, must give the same model.

Set SVMOPT_STATEFUL_EXAMPLES for a longer run.
"""

import logging
import os
import pickle
import random

import pyomo.environ as pyo
from hypothesis import HealthCheck, Phase, seed, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from workbench import COEFFICIENTS, SUMS, Workbench, assert_same, reading

from svmopt.modelling import Model
from svmopt.modelling.lazy import template_of, why_untraced

EXAMPLES = int(os.environ.get("SVMOPT_STATEFUL_EXAMPLES", 120))

# Each index set, with the rule's parameters. The first is always a row, i.
INDEX_SETS = [("m.I", "i"), ("m.P", "i"), ("m.N", "i"), ("m.R", "i"), ("m.E", "i, n"), ("m.P, m.J", "i, n")]
CONDITIONS = [
    *("m.y[i] > 0", "i != 2", "i in m.P", "i not in chosen", "mask[i]", "m.colour[i] == 'red'", "m.x[i, 0]"),
    *("i > 0 and m.y[i - 1] < 0", "i == m.I.last() or listed[i] < 1", "not series[i] > 2", "(i, 2) in m.E"),
]
RELATIONS = ["{0} <= {1}", "{0} >= {1}", "{0} == {1}", "(-1, {0}, m.C)", "pyo.inequality(None, {0}, 2)"]

NUMBERS = ["0", "1", "-1", "0.5", "-0.25", "3"]
ENTRIES = ["m.a[0]", "m.a[3.0]", "m.w[1]", "m.b", "m.v[1, 1]", "m.v[3, 0]", "m.u['red']", "m.z[3, 2]", "m.s[3]"]
VARIABLES = ["m.a", "m.w", "m.v", "m.u", "m.z", "m.s", "m.v[0, :]"]
EDITS = [
    *("{entry}.setub({number})", "{entry}.setlb({number})", "{entry}.setub(None)", "{entry}.setlb(-m.C)"),
    *("{entry}.fix({number})", "{entry}.unfix()", "{entry}.value = {number}", "{entry}.bounds = (-2, {number})"),
    *("{entry}.domain = pyo.{domain}", "{variable}.domain = pyo.{domain}", "{variable}.setub({number})"),
    *("{variable}.setlb(None)", "{variable}.setlb(-m.C)"),
    *("{variable}.fix({number})", "{variable}.unfix()"),
    *("m.C = {number}", "m.p[1] = {number}", "m.late[2] = {number}", "m.q.set_default({number})", "scale += 1"),
    *("m.{row}.deactivate()", "m.{row}.activate()", "some(m.{row}).deactivate()", "some(m.{row}).activate()"),
    *("some(m.{row}).set_value(m.b <= {number})", "m.{row}[some(m.{row}).index()] = Skip", "some(m.{row}).body"),
    *("del m.{row}[some(m.{row}).index()]", "m.del_component('{row}')", "m.{row}[1] = m.a[1] >= {number}"),
    *("m.f[2] = 2 * m.b", "m.f[0].expr += m.a[0]", "m.total.set_value(m.w[0])", "m.g[0, 1]", "del m.f[1]"),
    *("m.goal.expr += {number} * m.b", "m.goal.sense = pyo.maximize", "m.goal.deactivate()"),
    "m.cap = pyo.Constraint(expr=m.total - m.f[1] <= {number} * m.C)",
    *("m.P.add(1)", "m.P.remove(3)", "m.E.add((1, 1))", "m.G[1].add(2)", "del m.a[2]; m.a[2]"),
]


def _linear(pick, depth=1):
    form = pick.choice([0, 0, 1, 1, 2, 3] if depth else [0, 1])
    if form == 0:
        return f"{pick.choice(COEFFICIENTS)} * m.a[i]"
    if form == 1:
        return f"({pick.choice(SUMS)})"
    if form == 2:
        return f"({_linear(pick, 0)} if {pick.choice(CONDITIONS)} else {pick.choice([_linear(pick, 0), '0'])})"
    return f"sum({_linear(pick, 0)} for i in m.{pick.choice('PNR')} if {pick.choice(CONDITIONS)})"


def _relation(pick):
    return pick.choice(RELATIONS).format(f"{_linear(pick)} + m.b", pick.choice(["m.w[0]", "m.p[i]", "m.f[i]", "1"]))


def _constraint(pick, name):
    sets, parameters = pick.choice(INDEX_SETS)
    body = _relation(pick)
    if pick.random() < 0.5:
        otherwise = pick.choice(["Skip", "Skip", "m.a[i] >= m.C", _relation(pick)])
        body = f"{body} if {pick.choice(CONDITIONS)} else {otherwise}"
    if pick.random() < 0.15:
        return f"m.{name} = pyo.Constraint(rule=lambda m, *, i=1: {body})"
    return f"m.{name} = pyo.Constraint({sets}, rule=lambda m, {parameters}: {body})"


def _outcome(bench, source):
    try:
        bench.run(source)
    except Exception as error:
        return type(error)
    return None


class SameModel(RuleBasedStateMachine):
    """Each step draws one seed, since Hypothesis's own draws would cost more than the tiny models do."""

    def __init__(self):
        super().__init__()
        self.benches = Workbench(pyo.ConcreteModel()), Workbench(Model())
        self.rows, self.sources, self.comparable = [], [], True
        for bench in self.benches:
            bench.names["some"] = lambda component: component[list(component)[-1]]
        logging.disable(logging.ERROR)

    def run(self, source):
        self.sources.append(source)
        plain, own = (_outcome(bench, source) for bench in self.benches)
        return plain, own

    @initialize(number=st.integers(0, 2**32))
    def start(self, number):
        pick = random.Random(number)
        term = pick.choice(["m.f[i] * m.a[i]", "m.a[i] ** 2", "m.a[i] ** 2", _linear(pick, 0)])
        goal = f"sum({term} for i in m.R if {pick.choice(CONDITIONS)}) + m.b"
        for source in (_constraint(pick, "first"), f"m.goal = pyo.Objective(rule=lambda m: {goal})"):
            assert self.run(source) == (None, None), source
        self.rows.append("first")
        for component in (self.benches[1].m.first, self.benches[1].m.goal):
            assert template_of(component) or "skips every row" in why_untraced(component), self.sources

    @rule(number=st.integers(0, 2**32))
    def add_constraint(self, number):
        self.rows.append(f"row{len(self.rows)}")
        plain, own = self.run(_constraint(random.Random(number), self.rows[-1]))
        # After some edits a rule is faulty. svmopt may report that only when it compiles the rule.
        assert own in (plain, None), self.sources
        self.comparable &= plain is None

    @rule(number=st.integers(0, 2**32), count=st.integers(1, 3))
    def edit(self, number, count):
        pick = random.Random(number)
        for _ in range(count if self.comparable else 0):
            choices = {"number": NUMBERS, "entry": ENTRIES, "variable": VARIABLES, "row": self.rows}
            choices["domain"] = ["Binary", "NonNegativeReals", "Integers", "Reals"]
            plain, own = self.run(pick.choice(EDITS).format(**{key: pick.choice(one) for key, one in choices.items()}))
            assert plain == own, self.sources
            if "s" in self.benches[0].added and not len(self.benches[0].m.s):
                self.comparable = False  # its initial value was for a member since removed, so it is half built
                break

    @rule(by_pickle=st.booleans())
    def copy(self, by_pickle):
        """A rule that a pickle left out cannot run again, so the copy is only compared."""
        needs_rules = "late" in self.benches[1].added or any("m.P.remove" in source for source in self.sources)
        if self.comparable and by_pickle and not needs_rules:
            self.compare(pickle.loads(pickle.dumps(self.benches[1].m)), self.benches[0].m)
        elif self.comparable:
            assert self.run("m = m.clone()") == (None, None)

    def compare(self, model, plain):
        try:
            expected = reading(plain)
        except KeyError:  # Pyomo cannot list its own rows once a set has shrunk to just their number
            return
        try:
            assert_same(plain, model, expected)
        except Exception as error:
            error.add_note("\n".join(self.sources))
            raise

    def teardown(self):
        logging.disable(logging.NOTSET)
        if self.comparable:
            self.compare(self.benches[1].m, self.benches[0].m)
            for component in self.benches[1].m.component_objects():
                assert "differs" not in getattr(component, "_untraced", ""), self.sources


TestSameModel = seed(int(os.environ.get("SVMOPT_STATEFUL_SEED", 0)))(SameModel).TestCase
TestSameModel.settings = settings(
    max_examples=EXAMPLES,
    stateful_step_count=3,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
