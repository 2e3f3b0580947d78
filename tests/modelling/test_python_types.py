"""A traced rule computes its data as Python does: in the data's own types, and in Python's order."""

import os
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from typed_rules import check

import svmopt
from svmopt.compiler.compile import compile_model
from svmopt.kernels import RBF
from svmopt.modelling import Model, classification_model
from svmopt.modelling.lazy import template_of

EXAMPLES = int(os.environ.get("SVMOPT_TYPED_RULES", 100))

rng = np.random.default_rng(0)
CONFIDENCE = (rng.integers(1, 11, 900) / 10).astype("float32")
IDS, TABLE = rng.integers(10**7, 10**8, 900).tolist(), rng.normal(size=(900, 10))
TENTHS = rng.integers(0, 4, (900, 10)) / 10


def any_large(i):
    flag = False
    for j in range(10):
        flag += TABLE[i, j] > 1  # on NumPy's booleans, + is "or"
    return flag


PRICES = {
    "float32 threshold": lambda i: 2 if CONFIDENCE[i] * 10 >= 7 else 1,
    "float32 bin": lambda i: 1 + int(CONFIDENCE[i] * 10),
    "hash of an id": lambda i: 1 + IDS[i] * 2654435761 % 2**32 % 4,
    "booleans added": lambda i: 1.0 + 4 * any_large(i),
    "threshold on a sum": lambda i: 2 if sum(TENTHS[i, j] for j in range(10)) >= 1.5 else 1,
}


def priced(price):
    m = Model()
    m.I = pyo.RangeSet(0, 899)
    m.x = pyo.Var(m.I, bounds=(1, 2))
    m.cost = pyo.Objective(rule=lambda m: sum(price(i) * m.x[i] for i in m.I))
    return m


@pytest.mark.parametrize("name", PRICES)
def test_a_rule_means_what_python_says(name):
    m = priced(PRICES[name])
    assert template_of(m.cost)
    assert svmopt.solve(m).objective == pytest.approx(sum(map(PRICES[name], range(900))))


def test_a_sum_that_cancels_leaves_what_python_leaves():
    shares, m = np.tile([0.5, 0.4, 0.1], (900, 1)), Model()
    m.I = pyo.RangeSet(0, 899)
    m.x = pyo.Var(m.I)
    m.cost = pyo.Objective(rule=lambda m: sum((sum(shares[i]) - 1) * m.x[i] for i in m.I))
    assert template_of(m.cost) and sum(shares[0]) == 1 != sum(map(Fraction, shares[0]))
    assert not compile_model(m).program.cost.any()


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_pyomo_drops_a_factor_of_one_before_it_negates():
    counts, m = np.resize(np.uint8([2, 3, 1, 4]), 900), Model()
    m.I = pyo.RangeSet(0, 899)
    m.x = pyo.Var(m.I)
    m.cost = pyo.Objective(rule=lambda m: sum(-(m.x[i] * counts[i]) for i in m.I))
    assert template_of(m.cost) and compile_model(m).program.cost[:4].tolist() == [254, 253, -1, 252]


@pytest.mark.parametrize("build", [Model, pyo.ConcreteModel])
def test_an_infinite_divisor_gives_the_coefficient_zero(build):
    distances, m = [3.0, np.inf] * 20, build()
    m.I = pyo.RangeSet(0, 39)
    m.x = pyo.Var(m.I, bounds=(1, 2))
    m.cost = pyo.Objective(rule=lambda m: sum(0.3 * m.x[i] / distances[i] for i in m.I))
    assert svmopt.solve(m).exact().objective == pytest.approx(2)


@pytest.mark.parametrize(("rows", "count"), [(30, EXAMPLES), (3000, EXAMPLES // 10)])
def test_random_rules_give_the_program_of_plain_pyomo(rows, count):
    traced = [check(seed, rows) for seed in range(count)]
    assert traced.count(True) > 0.7 * count


@pytest.mark.parametrize(
    ("name", "shown"), [("float32 threshold", "CONFIDENCE"), ("hash of an id", "mod 4"), ("threshold on a sum", "1.5")]
)
def test_a_description_shows_the_formula(name, shown):
    text = str(svmopt.describe(priced(PRICES[name])))
    assert shown in text and "computed" not in text and "float32" not in text


def scored(X, y, feature):
    """A soft margin on one feature, which the rule computes from the row."""
    m = classification_model(X, y)
    m.v, m.b, m.xi = pyo.Var(), pyo.Var(), pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.decision = pyo.Expression(m.I, rule=lambda m, i: feature(m.v, [m.x[i, j] for j in range(3)]) + m.b)
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: m.y[i] * m.decision[i] >= 1 - m.xi[i])
    m.cost = pyo.Objective(rule=lambda m: m.v**2 + sum(m.xi[i] for i in m.I))
    return m


TEN, SPREAD = np.float32(10), np.float32(0.3)


@pytest.mark.parametrize(
    "feature",
    [
        lambda v, x: v * (2 if x[0] * TEN >= 7 else 1),
        lambda v, x: v * int(x[0] * TEN),
        lambda v, x: v * (1 + ((x[0] > np.float64(0.65)) + (x[1] > np.float64(0.65)))),
        lambda v, x: v * x[0] / SPREAD,
        lambda v, x: v * (Fraction(1, 3) * x[0]),
        lambda v, x: v * (2 if sum(one**2 for one in x) > 0.555 else 1),
    ],
)
def test_a_decision_at_new_rows_is_what_python_computes(feature):
    X = TENTHS[:60, :3] * [3, 2, 1]  # no row is at 0.7
    result = svmopt.solve(scored(X, X[:, 0] > 0.5, feature))
    new = [[0.7, 0.7, 0.1], [0.69999999, 0.2, 0.9], [0.1, 0.8, 0.3]]
    expected = [feature(float(result.value("v")), row) + result.value("b") for row in new]
    assert abs(result.value("v")) > 0.1
    np.testing.assert_allclose(result.decision_function(new), expected, rtol=1e-6, atol=1e-6)


def test_a_decision_that_float64_cannot_repeat_is_refused_at_new_rows():
    X = np.array(IDS[:90], dtype=float).reshape(30, 3)
    result = svmopt.solve(scored(X, X[:, 0] > 5e7, lambda v, x: v * (int(x[0]) * 2654435761 % 2**32 % 4)))
    with pytest.raises(svmopt.ModelError, match=r"depends on Python's own types.*row_data"):
        result.decision_function(X)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_narrow_labels_leave_the_kernel_an_operator(dtype):
    X, labels = TABLE[:200], np.sign(TABLE[:200, 0]).astype(dtype)
    m = classification_model(X, labels, kernel=RBF())
    m.a = pyo.Var(m.I, bounds=(0, 1))
    m.cost = pyo.Objective(
        rule=lambda m: (
            sum(labels[i] * labels[k] * m.a[i] * m.a[k] * m.K[i, k] for i in m.I for k in m.I) / 2 - sum(m.a.values())
        )
    )
    assert compile_model(m).program.kernel is not None


def test_float32_labels_leave_sparse_data_sparse():
    """Dense, the rows would take 160 GB."""
    rows, labels = 100_000, np.resize(np.float32([1, -1]), 100_000)
    X = sp.csr_array((np.full(rows, 2.0), (np.arange(rows), 2 * np.arange(rows))), shape=(rows, 2 * rows))
    m = classification_model(X, labels)
    m.w = pyo.Var(m.J)
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: sum(labels[i] * m.x[i, j] * m.w[j] for j in m.J) >= 1)
    m.cost = pyo.Objective(rule=lambda m: sum(m.w[j] ** 2 for j in m.J))
    assert compile_model(m).program.A.tocsr().nnz <= rows
