"""Each variant against an independent reference, and the seam that they are written with."""

import functools
import itertools

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from sklearn.svm import LinearSVC, NuSVC, NuSVR, OneClassSVM

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF
from svmopt.modelling import classification_model, maximum

KERNELS = pytest.mark.parametrize("kernel", ["linear", "rbf"])
SOLVERS = pytest.mark.parametrize("solver", ["clarabel", "smo"])


def fitted(formulation, kernel, solver, *data, **options):
    formulation = formulation if kernel == "linear" else svmopt.kernelize(formulation, RBF(gamma=0.5))
    return svmopt.solve(formulation(*data, **options), solver)


@KERNELS
@SOLVERS
def test_nu_svc(kernel, solver, blobs):
    ours, new = fitted(F.nu_svc, kernel, solver, *blobs, nu=0.45), blobs[0] + 0.2
    theirs = NuSVC(nu=0.45, kernel=kernel, gamma=0.5, tol=1e-9).fit(*blobs)
    scores = ours.decision_function(new) / ours.value("rho")
    assert scores == pytest.approx(theirs.decision_function(new), abs=1e-4)
    assert list(ours.support) == sorted(theirs.support_)


def test_a_nu_that_the_smaller_class_cannot_supply_is_refused(blobs):
    assert svmopt.solve(F.nu_svc(*blobs, nu=0.9), "clarabel").alpha.sum() == pytest.approx(54)
    with pytest.raises(svmopt.InputError, match=r"at most 0\.9 here"):
        F.nu_svc(*blobs, nu=0.91)


@KERNELS
@SOLVERS
def test_nu_svr(kernel, solver, line):
    ours, new = fitted(F.nu_svr, kernel, solver, *line, nu=0.33, C=2.0), line[0] + 0.2
    theirs = NuSVR(nu=0.33, C=2.0, kernel=kernel, gamma=0.5, tol=1e-9).fit(*line)
    assert ours.predict(new) == pytest.approx(theirs.predict(new), abs=1e-4)


@KERNELS
@SOLVERS
def test_one_class(kernel, solver, blobs):
    X, new = blobs[0] + 3, blobs[0] + 2.5
    ours = fitted(F.one_class, kernel, solver, X, nu=0.33)
    theirs = OneClassSVM(nu=0.33, kernel=kernel, gamma=0.5, tol=1e-9).fit(X)
    assert ours.decision_function(new) == pytest.approx(theirs.decision_function(new), rel=1e-5, abs=1e-4)
    assert list(ours.predict(new)) == list(theirs.predict(new))


@pytest.fixture(scope="module")
def three_classes():
    y = np.arange(30) % 3
    return np.random.default_rng(3).normal(size=(30, 4)) + 1.5 * np.eye(4)[y], np.array(["a", "b", "c"])[y]


def test_crammer_singer(three_classes):
    ours = svmopt.solve(F.crammer_singer(*three_classes, C=0.5))
    theirs = LinearSVC(C=0.5, multi_class="crammer_singer", fit_intercept=False, tol=1e-10, random_state=0)
    assert ours.w == pytest.approx(theirs.fit(*three_classes).coef_, abs=1e-5)
    new = three_classes[0] + 0.3
    assert list(ours.predict(new)) == list(theirs.predict(new))


def by_cvxpy(X, y, objective):
    """Minimise objective(w, shortfall), where shortfall = 1 - y f(x)."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    problem = cp.Problem(cp.Minimize(objective(w, 1 - cp.multiply(y, X @ w + b))))
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10), w.value, float(b.value)


def robust_objective(w, short):
    return cp.sum_squares(w) / 2 + 2 * cp.sum(cp.pos(short + 0.3 * cp.norm(w)))


@pytest.mark.parametrize(
    ("formulation", "solver", "objective"),
    [
        (F.squared_hinge, "auto", lambda w, short: cp.sum_squares(w) / 2 + 2 * cp.sum_squares(cp.pos(short))),
        (F.l1_norm, "highs", lambda w, short: cp.norm1(w) + 2 * cp.sum(cp.pos(short))),
        (functools.partial(F.robust, radius=0.3), "clarabel", robust_objective),
        (functools.partial(F.robust, radius=0.3), "ipopt", robust_objective),
    ],
)
def test_against_cvxpy(formulation, solver, objective, blobs):
    ours, (optimum, w, b) = svmopt.solve(formulation(*blobs, C=2.0), solver), by_cvxpy(*blobs, objective)
    assert ours.objective == pytest.approx(optimum, rel=1e-6)
    assert [*ours.w, ours.b] == pytest.approx([*w, b], abs=1e-4)


def test_least_squares_is_ridge_regression_on_the_labels(blobs):
    A = np.column_stack([blobs[0], np.ones(60)])
    expected = np.linalg.solve(A.T @ A + np.diag([0.5, 0.5, 0.5, 0]), A.T @ blobs[1])
    ours = svmopt.solve(F.least_squares(*blobs, C=2.0))
    assert [*ours.w, ours.b] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("norm", "solver"), [(1, "highs"), (2, "scip")])
def test_feature_budget_finds_the_best_subset(norm, solver, blobs, needs):
    needs(module="pyscipopt" if solver == "scip" else "highspy")
    X, y = blobs

    def objective(w, short):
        return (cp.norm1(w) if norm == 1 else cp.sum_squares(w) / 2) + cp.sum(cp.pos(short))

    optimum, best = min((by_cvxpy(X[:, s], y, objective)[0], s) for s in itertools.combinations(range(3), 2))
    ours = svmopt.solve(F.feature_budget(X, y, k=2, norm=norm), solver)
    assert ours.objective == pytest.approx(optimum, rel=1e-6)
    assert tuple(np.flatnonzero(ours.w)) == best
    assert ours.certificate.basis == "solver's bound"
    with pytest.raises(svmopt.InputError, match="whole number"):
        F.feature_budget(X, y, k=1.5)


@pytest.mark.parametrize(
    "name",
    [
        "nu_svc",
        "nu_svr",
        "one_class",
        "squared_hinge",
        "least_squares",
        "l1_norm",
        "crammer_singer",
        "robust",
        "feature_budget",
    ],
)
def test_verify_passes_each_variant(name, blobs, line, three_classes):
    data = {"nu_svr": line, "one_class": (blobs[0] + 3,), "crammer_singer": three_classes}.get(name, blobs)
    report = svmopt.verify(*data, formulation=getattr(F, name), **{"norm": 1} if name == "feature_budget" else {})
    assert report.ok, report


def priced(blobs, relation, limit):
    model = F.soft_margin(*blobs)
    model.limit = pyo.Constraint(rule=lambda m: relation(m, limit))
    return svmopt.solve(model, "clarabel", tol=1e-9)


SPELLINGS = {
    "row": [
        lambda m, c: m.w[0] + m.w[1] <= c,
        lambda m, c: c >= m.w[0] + m.w[1],
        lambda m, c: -m.w[0] - m.w[1] >= -c,
        lambda m, c: m.w[0] <= c - m.w[1],
        lambda m, c: (-9, m.w[0] + m.w[1], c),
        lambda m, c: c - m.w[0] >= m.component("w")[1],
    ],
    "bound": [lambda m, c: m.w[0] <= c, lambda m, c: -m.w[0] >= -c, lambda m, c: maximum(m.w[0], -9) <= c],
    "equality": [
        lambda m, c: m.w[0] + m.w[1] == c,
        lambda m, c: -m.w[0] - m.w[1] == -c,
        lambda m, c: c - m.w[0] == m.w[1],
        lambda m, c: c - m.w[0] == m.component("w")[1],
    ],
    "fixing": [lambda m, c: m.w[0] == c, lambda m, c: c - m.w[0] == 0],
    "quadratic": [lambda m, c: m.w[0] ** 2 + m.w[1] ** 2 <= c, lambda m, c: c - m.w[0] ** 2 >= m.w[1] ** 2],
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_multiplier_is_a_price_however_its_constraint_is_spelled(kind, blobs):
    below, above = (priced(blobs, SPELLINGS[kind][0], 0.3 + step).objective for step in (-1e-4, 1e-4))
    slope = (above - below) / 2e-4
    assert slope < -1
    for relation in SPELLINGS[kind]:
        price = priced(blobs, relation, 0.3).multipliers("limit")
        assert price == pytest.approx(slope if kind in ("equality", "fixing") else -slope, rel=1e-4)


def test_a_price_in_a_maximisation_is_what_the_objective_loses(blobs):
    def solved(C):
        return svmopt.solve(F.kernel_dual(*blobs, C=C), "clarabel")

    slope = (solved(1.0001).objective - solved(0.9999).objective) / 2e-4
    assert solved(1.0).multipliers("box").sum() == pytest.approx(slope, rel=1e-4)


def renamed(X, y, names):
    m = classification_model(X, y, names=names)
    m.beta, m.threshold, m.error = pyo.Var(m.J), pyo.Var(), pyo.Var(m.I, bounds=(0, None))
    m.cost = pyo.Objective(rule=lambda m: sum(m.beta[j] ** 2 for j in m.J) / 2 + sum(m.error[i] for i in m.I))

    @m.Constraint(m.I)
    def side(m, i):
        return 1 - m.y[i] * (sum(m.x[i, j] * m.beta[j] for j in m.J) - m.threshold) <= m.error[i]

    return m


@KERNELS
def test_names_tell_the_result_which_variables_to_read(kernel, blobs):
    ours = fitted(renamed, kernel, "clarabel", *blobs, names={"w": "beta", "b": "-threshold"})
    usual = fitted(F.soft_margin, kernel, "clarabel", *blobs)
    assert ours.decision_function(blobs[0]) == pytest.approx(usual.decision_function(blobs[0]), abs=1e-6)
    assert ours.alpha == pytest.approx(usual.alpha, abs=1e-6)
    assert ours.slacks == pytest.approx(usual.slacks, abs=1e-6)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"w": "beta", "b": "bias"}, "b is 'bias', but the model has no such variable"),
        ({"weights": "beta"}, "but not weights"),
        ({"w": "-beta"}, "only b's may start with a minus"),
    ],
)
def test_wrong_names_are_refused(names, cause, blobs):
    with pytest.raises(svmopt.SvmoptError, match=cause):
        svmopt.solve(renamed(*blobs, names))


@pytest.mark.parametrize("name", ["nu_svc", "nu_svr", "one_class"])
def test_a_whole_weight_in_a_nu_formulation_repeats_its_row(name, blobs):
    X, y = blobs[0] + 3, blobs[1]
    counts = 1 + np.arange(len(y)) % 3
    data = (X,) if name == "one_class" else (X, y)
    weighted = svmopt.solve(getattr(F, name)(*data, nu=0.6, sample_weight=counts))
    repeated = svmopt.solve(getattr(F, name)(*(part.repeat(counts, axis=0) for part in data), nu=0.6))
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-6)
    assert weighted.w == pytest.approx(repeated.w, abs=1e-5)
