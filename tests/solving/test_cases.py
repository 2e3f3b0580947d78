"""Small inputs of the kinds that break SVM tools, with answers from a 150-digit solve."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import svmopt
from svmopt import formulations as F
from svmopt.kernels import Polynomial, Sigmoid
from svmopt.solvers import SOLVERS
from svmopt.solving.solve import solve_quietly

CASES = {case["name"]: case for case in json.loads(Path(__file__).with_name("cases.json").read_text())}
SOLVED = [name for name, case in CASES.items() if "objective" in case["expect"]]
FORMS = {
    "soft_margin": F.soft_margin,
    "lambda": lambda X, y, C: F.soft_margin(X, y, lam=1 / (2 * C * len(y))),
    "hinge": F.hinge,
    "kernel_dual": F.kernel_dual,
    "representer": F.representer,
    "derived_dual": lambda X, y, C: svmopt.dualize(F.soft_margin(X, y, C=C)),
}
CONVEX_ONLY = ["highs", "clarabel", "piqp"]


def data(name):
    return np.array(CASES[name]["X"]), np.array(CASES[name]["y"])


def check(result, name, form, exact):
    (X, _), expect, C = data(name), CASES[name]["expect"], CASES[name]["params"]["C"]
    close = {"rtol": 1e-7, "atol": 1e-7} if exact else {"rtol": 5e-3, "atol": 5e-3}  # sqrt(tol) is what a gap proves
    factor = 1 / (C * len(X)) if form == "lambda" else 1
    assert result.objective == pytest.approx(factor * expect["objective"], rel=1e-9 if exact else 1e-6)
    assert_allclose(result.w, expect["w"], rtol=close["rtol"])
    assert_allclose(result.b_interval, expect.get("b_interval") or [expect["b"]] * 2, **close)
    assert result.b == pytest.approx(np.mean(result.b_interval))
    if "decision" in expect:
        assert_allclose(result.decision_function(X), expect["decision"], **close)
    else:
        assert_allclose(result.decision_function(X) - result.b, expect["decision_minus_b"], **close)
    if "dual_coef" in expect:
        assert_allclose(result.dual_coef, expect["dual_coef"], **close)
        assert result.support.tolist() == expect["support"]
    for group in expect.get("dual_coef_group_sums", ()):
        assert_allclose(result.dual_coef[group["rows"]].sum(), group["sum"], **close)
    if exact:
        assert result.alpha_unique is ("dual_coef" in expect)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SOLVED)
def test_auto_is_exact(name, form):
    result = svmopt.solve(FORMS[form](*data(name), C=CASES[name]["params"]["C"]))
    assert result.status == "optimal"
    check(result, name, form, exact=True)


@pytest.mark.parametrize("solver", [name for name in SOLVERS if name != "scip"])
@pytest.mark.parametrize("name", SOLVED)
def test_a_named_solver_is_right_or_not_optimal(name, solver):
    options = {"max_iter": 2000} if solver in ("subgradient", "smo") else None
    for form in ["hinge"] if solver == "subgradient" else FORMS:
        result = solve_quietly(FORMS[form](*data(name), C=CASES[name]["params"]["C"]), solver, options=options)
        if result.status == "optimal":
            check(result, name, form, exact=False)
        else:
            assert result.certificate.worst > 1e-6


@pytest.mark.parametrize("solver", ["auto", "tall", "smo", "ipopt", *CONVEX_ONLY])
@pytest.mark.parametrize("build", [F.hard_margin, lambda X, y: F.kernel_dual(X, y, C=math.inf)])
def test_no_hard_margin_comes_with_its_proof(build, solver):
    X, y = data("hard_margin_not_separable")
    with pytest.raises(svmopt.NotSeparableError, match="soft margin") as caught:
        svmopt.solve(build(X, y), solver)
    rows, weights = caught.value.rows, caught.value.weights
    negative, positive = y[rows] < 0, y[rows] > 0
    assert (weights > 0).all()
    assert_allclose([weights[negative].sum(), weights[positive].sum()], 1)
    assert_allclose(weights[negative] @ X[rows[negative]], weights[positive] @ X[rows[positive]])


def sigmoid_model(build=F.kernel_dual):
    return build(*data("sigmoid_indefinite"), C=10, kernel=Sigmoid(gamma=1, coef0=0.5))


@pytest.mark.parametrize("solver", ["auto", "ipopt", "smo"])
def test_an_indefinite_kernel_is_only_local(solver):
    with pytest.warns(svmopt.SvmoptWarning, match="not convex"):
        assert svmopt.solve(sigmoid_model(), solver).status == "local"


@pytest.mark.parametrize("solver", CONVEX_ONLY)
def test_convex_solvers_name_the_negative_eigenvalue(solver):
    eigenvalue = CASES["sigmoid_indefinite"]["expect"]["min_eigenvalue"]
    with pytest.raises(svmopt.SolverError, match=f"eigenvalue {eigenvalue:.5}.*ipopt"):
        svmopt.solve(sigmoid_model(), solver)


def test_an_indefinite_kernel_has_no_primal():
    with pytest.raises(svmopt.SolverError, match=r"negative eigenvalue -0\.64"):
        svmopt.solve(sigmoid_model(F.representer))


@pytest.mark.parametrize("build", [F.kernel_dual, F.representer])
def test_kernel_overflow_is_refused(build):
    with pytest.raises(svmopt.InputError, match=r"Polynomial.*overflows.*400.*Scale"):
        build(*data("poly_overflow"), kernel=Polynomial(degree=64, gamma=1, coef0=1))
