"""A template is compared with its rule at any size, and the certificate says how."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest

import svmopt
from svmopt.modelling import Model, lazy, self_check
from svmopt.modelling.lazy import template_of, why_untraced
from svmopt.modelling.tracing import agreement, bytecode, symbols

SIZE = 5000
LEVEL = np.random.default_rng(0).uniform(0, 0.5, SIZE)
LEVEL[3210] = 0.75  # the only one at the threshold
TABLE = np.random.default_rng(1).uniform(0, 1, (SIZE, 12))
NARROW, CHOSEN = TABLE.astype(np.float32), np.flatnonzero(LEVEL > 0.1)
PRICES = {i: LEVEL[i] for i in CHOSEN.tolist()}


def accumulated(m):
    total = 0
    for i in m.I:
        total += 1 - m.v[i]
    return total


RULES = {
    "set": lambda m: sum(1 - m.v[i] for i in m.I),
    "range": lambda m: sum(1 - m.v[k] for i in range(SIZE - 2) for k in range(i, i + 3)),
    "enumerate": lambda m: sum(level * (1 - m.v[i]) for i, level in enumerate(LEVEL)),
    "product": lambda m: sum(m.v[k] * (1 - m.v[i]) for i, k in itertools.product(m.I, m.I)),
    "cross": lambda m: sum(m.v[k] * (1 - m.v[i]) for i, k in m.I * m.I),
    "values": lambda m: sum(1 - v for v in m.v.values()),
    "for": accumulated,
    "list": lambda m: sum(m.v[k] * (1 - m.v[i]) for i in CHOSEN for k in CHOSEN),
    "dict": lambda m: sum(price * (1 - m.v[i]) for i, price in PRICES.items()),
    "dot": lambda m: sum(np.dot(TABLE[i], TABLE[k]) * m.v[k] * (1 - m.v[i]) for i in m.I for k in m.I),
    "mean": lambda m: sum((LEVEL[i] - sum(LEVEL) / SIZE) * (1 - m.v[i]) for i in m.I),
    "row": lambda m: sum(sum(TABLE[i]) * (1 - m.v[i]) for i in m.I),
    "float32 row": lambda m: sum(sum(NARROW[i, j] for j in range(12)) * (1 - m.v[i]) for i in m.I),
    "threshold": lambda m: sum(1 - m.v[i] if LEVEL[i] >= 0.75 else m.v[i] for i in m.I),
}


def built(rule):
    m = Model()
    m.I = pyo.RangeSet(0, SIZE - 1)
    m.v = pyo.Var(m.I, bounds=(0, 1))
    m.cost = pyo.Objective(rule=rule)
    return m


@pytest.mark.parametrize("name", RULES)
def test_a_wrong_trace_of_a_long_sum_is_caught(name, monkeypatch):
    monkeypatch.setattr(agreement, "_checked", {})
    assert "on a sample" in built(RULES[name]).cost.trace_check
    monkeypatch.setattr(agreement, "_checked", {})
    monkeypatch.setattr(symbols.Symbol, "__rsub__", symbols.Symbol.__sub__)
    monkeypatch.setattr(pyo.Objective, "construct", lambda self, data=None: None)  # Pyomo would now expand the rule
    assert "differs from the rule itself" in why_untraced(built(RULES[name]).cost)


def test_the_certificate_says_what_was_checked(blobs):
    checks = svmopt.solve(svmopt.formulations.soft_margin(*blobs)).certificate.checks
    assert checks[0] == "evaluated at the answer: the objective, and every row, bound and fixed value"
    assert {line.split(":")[0] for line in checks[1:]} == {"decision", "objective", "margin"}


def test_a_rule_that_cannot_be_sampled_says_so():
    pairs = [(i, (7 * i) % SIZE) for i in range(SIZE)] * 3
    result = svmopt.solve(built(lambda m: sum(m.v[i] + m.v[k] for i, k in pairs)))
    assert "cost: not compared with its rule, whose long sums cannot be sampled" in result.certificate.checks


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (self_check, "NEWEST_PYTHON", (3, 10)),
        (bytecode, "starts_loop", lambda frame: False),
        (bytecode, "in_yielding_loop", lambda frame: False),
    ],
)
def test_the_tracer_steps_aside_on_a_python_that_it_may_misread(module, name, value, monkeypatch):
    monkeypatch.setattr(module, name, value)
    lazy._tracing_works.cache_clear()
    try:
        with pytest.warns(svmopt.SvmoptWarning, match="row by row"):
            model = built(RULES["set"])
        assert template_of(model.cost) is None and svmopt.solve(model).objective == pytest.approx(0, abs=1e-6)
    finally:
        lazy._tracing_works.cache_clear()
