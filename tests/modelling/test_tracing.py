"""A traced rule must say exactly what the same rule says on a plain ConcreteModel."""

import builtins
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from generated_rules import Grammar, assert_same_as_plain_pyomo, build

import svmopt
from svmopt import formulations
from svmopt.compiler.compile import compile_model
from svmopt.modelling.lazy import template_of

MODELS = int(os.environ.get("SVMOPT_GENERATED_MODELS", 50))


def scalar_components(model):
    """The names of the components that compiling reads one expression at a time."""
    return {path.name for path in compile_model(model).paths if not path.fast}


def test_generated_rules_say_what_plain_pyomo_says():
    slow = 0
    for seed in range(MODELS):
        model = assert_same_as_plain_pyomo(Grammar(seed).model(), "sparse" if seed % 2 else "dense")
        slow += len(scalar_components(model))
    assert slow / (3 * MODELS) < 0.1


def rule(body, before=""):
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    return f"{before}\n@m.Constraint(m.I)\ndef row(m, i):\n{lines}"


FAST = [
    "return sum(m.a[n] * k for n in m.I for k in (1, 2)) <= 1",  # Pyomo's own templates lose the sum over I
    "return sum(m.a[n] * k for k in (1, 2) for n in m.I) <= 1",
    "return sum([m.w[j] * m.x[i, j] for j in m.J]) <= 1",
    "return pyo.quicksum(m.w[j] * table[i, j] for j in m.J) <= 1",
    "return sum(m.w[j] * n for n, j in enumerate(m.J)) <= m.a[i]",
    "return sum(m.w[j] for j in m.J if scale > 1) <= m.a[i]",
    "return sum(m.b for j in m.J for k in m.I) <= m.a[i]",
    "return sum(sum(m.a[i] for i in m.I) for i in m.S) <= m.a[i]",
    "s = sum(m.w[j] for j in m.J); return sum(s * m.x[i, j] for j in m.J) <= s",
    "return sum(len([m.w[j] for j in m.J]) * m.a[k] for k in m.I) <= 1",
    "return sum([m.w[j] for j in m.J][1] * m.y[k] for k in m.I) <= m.a[i]",
    "return sum(t for t in (m.w[j] for j in m.J)) <= m.a[i]",
    "terms = (m.w[j] for j in m.J); return sum(terms) + sum(terms) <= m.a[i]",
    "once = (k for k in (1, 2)); return sum(m.w[j] * k for j in m.J for k in once) <= m.a[i]",
    "z = zip((1, 2)); h = lambda: sum(p for (p,) in z); return sum(m.w[j] * h() for j in m.J) <= 1",
    "late = [lambda: m.w[j] for j in m.J]; return sum(h() for h in late) <= m.a[i]",
    "return sum(m.w[j] for j in range(table.shape[1])) / np.sqrt(3) <= m.a[i]",
    "return maximum(m.w[j] * m.x[i, j] for j in m.J) <= m.a[i]",
    "return sum(mask[k] for k in m.I) * mask[i] * m.a[i] <= 1",
    "return m.a[i] * m.K[i, i] * m.x[i, 0] <= m.u[m.colour[i]]",
    "return sum(m.a[k] for k in m.I if k != i) <= 1",
    "return sum(m.a[k] for k in range(i + 1)) <= 1",
    "return m.a[i] <= 1 if m.y[i] > 0 else m.a[i] >= -1",
    "return m.a[i] <= 1 if i in m.S else pyo.Constraint.Skip",
    "return m.a[i] * int(i == 2) + m.b <= 1",
    "return m.a[i] * cost[i - 1] <= 1",
    "return m.a[i] * listed[i] <= 1",
    "return m.a[i] * max(m.y[i], 0.5) <= pyo.value(m.C)",
    "return m.a[i] * {0: 5}.get(i, 1) <= 1",
    "return m.a[i] * (1.0 * (mask[i] + mask[0])) <= 1",
]
SCALAR = [
    "return m.a[i] * len(f'{i + 8}') <= 1",
    "return m.a[i] * (2 * isinstance(i, int)) <= 1",
    "return m.a[i] * int(i.__class__ == int) <= 1",
    "t = 0; return sum((t := t + 1) * m.w[j] for j in m.J) <= m.a[i]",
    "seen = []; return sum(m.w[j] * len(seen) for j in m.J if not seen.append(j)) <= m.a[i]",
    "seen = []; def h(s=seen):;     s += [1];     return len(s); return sum(m.w[j] * h() for j in m.J) <= 1",
    "same = listed; same += [1.0]; return m.a[i] <= len(same)",
    "global scale; scale += 1; return m.a[i] <= scale",
    "try:;     c = [1.0, 2.0][i]; except IndexError:;     c = 5; return m.a[i] <= c",
    "t = m.b; for _ in range(60):;     t = m.a[i] - t; return t + m.w[0] <= 1",
]
WITH_SETUP = [
    ("count = iter(range(99))", "return m.a[i] <= next(count)"),
    ("rng = np.random.default_rng(0)", "return m.a[i] <= rng.normal()"),
    ("memo = {}", "return m.a[i] <= memo.setdefault('first', i)"),
    ("small = np.array([9, 100, 120, 3], dtype=np.uint8)", "return m.b <= small[i] * 3"),
    (
        "m.top = pyo.Param(m.I, initialize=dict(enumerate([1, None, 2, None])), within=pyo.Any)",
        "return m.a[i] <= (5 if m.top[i] is None else 1)",
    ),
    ("m.few = pyo.Var(m.I, m.I, dense=False)", "return m.few[i, i] <= m.b"),
    ("m.e = pyo.Expression(m.I, rule=f)", "return m.e[i] <= 1"),
    ("m.back = pyo.RangeSet(2, 0, -1)", "return sum(n * m.w[j] for n, j in enumerate(m.back)) <= m.a[i]"),
    ("m.pairs = pyo.Set(initialize=[(0, 1), (3, 2)])", "return sum(m.v[k, j] for k, j in m.pairs) <= m.a[i]"),
    ("m.part = pyo.Block()\nm.part.z = pyo.Var(m.I)", "return m.part.z[i] <= m.a[i]"),
]


@pytest.mark.parametrize("body", FAST + SCALAR)
def test_awkward_rules(body):
    model = assert_same_as_plain_pyomo(rule(body))
    assert ("row" in scalar_components(model)) == (body in SCALAR)


@pytest.mark.parametrize(("before", "body"), WITH_SETUP)
def test_rules_with_state_or_unusual_components(before, body):
    with np.errstate(over="ignore"):
        assert_same_as_plain_pyomo(rule(body, before))


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize(
    "term",
    [
        "sum((m.x[i, j] * m.w[j]) ** 2 for i in m.I for j in m.J)",
        "sum(maximum(0, 1 - m.y[i] * f(m, i)) ** 2 for i in m.I)",
        "sum(abs(m.w[j]) for j in m.J) ** 2",
        "sum(f(m, i) ** 2 for i in m.I)",
        "2 * sum(f(m, i) ** 2 for i in m.I) - f(m, 0) ** 2",
    ],
)
def test_squares_stay_convex(term, kind):
    model = assert_same_as_plain_pyomo(f"@m.Objective()\ndef objective(m):\n    return {term}", kind)
    assert template_of(model.objective) is not None
    for fast in (True, False):
        assert compile_model(model, fast=fast).program.negative_eigenvalue is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [("return m.a[i + 1] <= 1", "Index '4' is not valid"), ("return (None, m.a[i], 1 / i)", "division by zero")],
)
def test_a_fault_that_only_some_indices_show_names_its_rule(body, cause):
    with pytest.raises(svmopt.ModelError, match=f"row cannot be evaluated.*{cause}"):
        svmopt.solve(build(rule(body), "dense"))


@pytest.mark.parametrize("name", sorted(set(formulations.__all__) - {"robust"}))
def test_built_in_formulations_expand_nothing(name, blobs):
    model = getattr(formulations, name)(*blobs[: 1 if name == "one_class" else 2])
    assert scalar_components(model) == set()


def test_a_rule_is_still_traced_once_python_has_specialised_its_loops():
    X = np.random.default_rng(0).normal(size=(300, 2))
    assert all(template_of(formulations.kernel_dual(X, X[:, 0] > 0).objective) for _ in range(20))


def test_sparse_data_stays_sparse_under_a_variable_with_two_indices():
    """Dense, this model's rows would take 480 GB."""
    rows, features = 100_000, 200_000
    X = sp.csr_array((np.full(rows, 2.0), (np.arange(rows), 2 * np.arange(rows))), shape=(rows, features))
    A = compile_model(formulations.crammer_singer(X, np.arange(rows) % 3)).program.A.tocsr()
    row = A[[3 * 7 + 2]]  # sample 7, whose class is 1, against class 2
    expected = {features + 14: 2, 2 * features + 14: -2, 3 * features + 7: 1}
    assert dict(zip(row.indices, row.data, strict=True)) == expected


def test_threads_build_and_solve_independently(blobs):
    def work(job):
        formulation, C = job
        return svmopt.solve(formulation(*blobs, C=C), "clarabel").objective

    def trace(seed):
        assert_same_as_plain_pyomo(Grammar(seed).model())

    kinds = (formulations.soft_margin, formulations.hinge, formulations.kernel_dual)
    jobs, stock_sum = [(kind, C) for kind in kinds for C in (0.1, 1.0, 3.0, 10.0)], builtins.sum
    with ThreadPoolExecutor(6) as pool:
        traces = [pool.submit(trace, seed) for seed in range(6)]
        together = list(pool.map(work, jobs))
        for outcome in traces:
            outcome.result()
    assert together == pytest.approx([work(job) for job in jobs], rel=1e-9)
    assert builtins.sum is stock_sum and list(pyo.RangeSet(2)) == [1, 2]


def test_threads_read_untraced_models_independently():
    def hessian(weight):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(60))
        m.objective = pyo.Objective(expr=sum(weight * m.x[j] ** 2 + m.x[j] for j in range(60)))
        return compile_model(m).program.Q.diagonal()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # so that threads change places inside Pyomo's reader
    try:
        with ThreadPoolExecutor(4) as pool:
            diagonals = list(pool.map(hessian, range(1, 81)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(diagonals, np.outer(2 * np.arange(1, 81), np.ones(60)))
