"""explain says what solve then does."""

import re

import pyomo.environ as pyo
import pytest

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF


def line(model, label):
    text = re.sub(r"\n {5,}", " ", svmopt.explain(model))
    return re.search(rf"^  {label}  +(.*)", text, re.MULTILINE)[1]


@pytest.mark.parametrize("build", [F.soft_margin, F.l1_norm, F.robust, F.feature_budget, F.kernel_dual])
def test_the_first_solver_is_the_one_that_runs(build, blobs):
    first = re.search(r"1\. (\w+)", svmopt.explain(build(*blobs)))[1]
    assert svmopt.solve(build(*blobs)).attempts[0].solver == first


def test_each_rule_has_its_path(blobs):
    m, calls = F.soft_margin(*blobs), []

    @m.Constraint(m.I)
    def logged(m, i):
        calls.append(i)
        return m.xi[i] + m.b <= 100

    assert line(m, "margin") == "traced and compiled as arrays, 60 rows"
    assert line(m, "logged").startswith("scalar path, 60 rows, because it ")


def test_the_structure_is_named(blobs):
    dual = F.kernel_dual(*blobs, kernel=RBF(0.5))
    assert line(dual, "kernel") == "RBF(gamma=0.5) on 60 points, kept as an operator in a dual"
    assert line(dual, "bounds") == "from box"
    assert line(dual, "tall") == "cannot: it takes no nonlinear kernel in a dual"
    assert line(F.soft_margin(*blobs), "matrix").startswith("a dense panel of 60 x 3")
    assert line(F.robust(*blobs), "cones").endswith("from cone")


def test_a_plain_model_is_explained():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(within=pyo.Binary)
    m.cost = pyo.Objective(expr=m.x)
    assert line(m, "class") == "mixed-integer LP, convex"
    assert line(m, "cost").startswith("scalar path")
