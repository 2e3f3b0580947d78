"""The interior-point solver for tall programs."""

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from sklearn.datasets import make_classification

import svmopt
from svmopt import formulations as F
from svmopt.compiler.compile import compile_model
from svmopt.solvers.tall.partition import partition


def constrained(X, y):
    m = F.soft_margin(X, y, C=0.05)
    m.tie = pyo.Constraint(expr=m.w[0] == 2 * m.w[1])
    m.band = pyo.Constraint(expr=(-1, m.w[0] + m.b, 0.5))
    m.w[2].setlb(0)
    spent = svmopt.solve(m, "clarabel").slacks.sum()
    m.budget = pyo.Constraint(expr=sum(m.xi.values()) <= 0.98 * spent)
    return m


@pytest.mark.parametrize(
    "build", [constrained, F.l1_norm, F.squared_hinge, F.least_squares, F.crammer_singer, F.nu_svc]
)
def test_tall_takes_variants_by_their_structure(build, blobs):
    ours, theirs = (svmopt.solve(build(*blobs), solver) for solver in ("tall", "clarabel"))
    assert ours.objective == pytest.approx(theirs.objective, rel=1e-10)


@pytest.mark.parametrize("build", [F.soft_margin, F.svr, F.nu_svc, lambda X, y: F.hard_margin(X, X[:, 0] > X[:, 1])])
def test_sifting_finds_the_optimum_of_the_whole_program(build, capsys):
    X, y = make_classification(8000, 6, flip_y=0.03, random_state=0)
    y = y + X[:, 0] + np.sin(X[:, 1]) if build is F.svr else y
    sifted = svmopt.solve(build(X, y), "tall", log=True)
    assert "8,000 rows" not in capsys.readouterr().out.replace("16,000", "8,000")
    assert sifted.objective == pytest.approx(svmopt.solve(build(X, y), "piqp").objective, rel=1e-9)


def test_a_one_norm_on_wide_data_has_a_dense_system_for_its_rows_only():
    X = np.random.default_rng(0).normal(size=(40, 600))
    y = np.sign(X[:, :3].sum(axis=1))
    model, signed = F.l1_norm(X, y), y[:, None] * X
    assert partition(compile_model(model).program).width == 41
    result = svmopt.solve(model, "tall")
    dual = linprog(-np.ones(40), np.r_[signed.T, -signed.T], np.ones(1200), y[None], [0], bounds=(0, 1))
    assert result.objective == pytest.approx(-dual.fun) and np.count_nonzero(result.w) <= 40
