"""kernelize: a primal in a kernel's feature space. An explicit feature map is the reference."""

import inspect
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF, Polynomial

QUADRATIC = Polynomial(degree=2, gamma=1.0, coef0=1.0)


def quadratic_features(X):
    """phi(x).phi(z) = (x.z + 1)^2"""
    X = np.column_stack([X, np.ones(len(X))])
    return (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)


@pytest.mark.parametrize("table", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", [RBF(gamma=0.5), QUADRATIC, "linear"])
def test_soft_margin_predicts_as_kernel_dual_does(kernel, table, blobs):
    X, y, new = table(blobs[0]), blobs[1], table(blobs[0][::3] + 0.3)
    options = {"C": 2.0, "sample_weight": 1 + np.arange(60) % 3}
    ours = svmopt.solve(svmopt.kernelize(F.soft_margin, kernel)(X, y, **options), "clarabel")
    written = svmopt.solve(F.kernel_dual(X, y, kernel=kernel, **options), "clarabel")
    assert ours.objective == pytest.approx(written.objective, rel=1e-7)
    assert ours.decision_function(new) == pytest.approx(written.decision_function(new), abs=1e-6)
    assert list(ours.support) == list(written.support)


def changed(edit):
    def formulation(X, y, phi=None):
        m = F.soft_margin(X, y, phi=phi)
        exec(edit, {"m": m, "pyo": pyo, "X": X, "group": np.arange(len(y)) % 2 - 0.5})
        return m

    return formulation


SCORE = "sum(m.w[j] * m.x[i, j] for j in m.J)"
KERNELISABLE = {
    name: getattr(F, name)
    for name in sorted(set(F.__all__) - {"kernel_dual", "svr_dual", "representer", "l1_norm", "feature_budget"})
} | {
    "fair": changed(f"m.c = pyo.Constraint(rule=lambda m: sum(group[i] * {SCORE} for i in m.I) >= 3)"),
    "sums swapped": changed(
        "m.c = pyo.Constraint(rule=lambda m: "
        "sum(m.w[j] * sum(group[i] * m.x[i, j] for i in m.I) / 2 for j in m.J) >= 3)"
    ),
    "difference": changed(
        "m.c = pyo.Constraint(rule=lambda m: sum(m.w[j] * (m.x[0, j] - m.x[1, j]) for j in m.J) >= 2)"
    ),
    "some rows": changed(f"m.c = pyo.Constraint([3, 1], rule=lambda m, i: {SCORE} + m.b >= 1)"),
    "rows off": changed("[m.margin[i].deactivate() for i in range(5)]"),
    "small norm": changed("m.c = pyo.Constraint(rule=lambda m: sum(m.w[j] * m.w[j] for j in m.J) <= 0.1)"),
    "unused rule": changed("m.c = pyo.Constraint(expr=m.w[0] >= 9); m.c.deactivate()"),
}


@pytest.mark.parametrize("name", KERNELISABLE)
def test_a_kernel_equals_its_explicit_features(name, blobs):
    formulation, X, y, new = KERNELISABLE[name], blobs[0][::4], blobs[1][::4], blobs[0][1::4]
    data = (X,) if name == "one_class" else (X, y)
    ours = svmopt.solve(svmopt.kernelize(formulation, QUADRATIC)(*data))
    explicit = svmopt.solve(formulation(*data, phi=quadratic_features), "clarabel")
    assert ours.w is None and ours.objective == pytest.approx(explicit.objective, rel=1e-6)
    assert ours.decision_function(new) == pytest.approx(explicit.decision_function(new), abs=1e-4)


def test_as_many_features_as_rows_confuses_nothing():
    X, y = np.random.default_rng(0).normal(size=(6, 6)), np.arange(6) % 2
    ours = svmopt.solve(svmopt.kernelize(F.soft_margin, RBF(gamma=0.1))(X, y), "clarabel")
    written = svmopt.solve(F.kernel_dual(X, y, kernel=RBF(gamma=0.1)), "clarabel")
    assert ours.decision_function(X + 1) == pytest.approx(written.decision_function(X + 1), abs=1e-6)


def test_the_new_formulation_has_the_same_arguments_and_gives_an_ordinary_model(blobs):
    formulation = svmopt.kernelize(F.soft_margin, RBF(gamma=1.0))
    assert inspect.signature(formulation) == inspect.signature(F.soft_margin)
    model = formulation(blobs[0][::6], blobs[1][::6]).clone()
    pyo.SolverFactory("highs").solve(model)
    assert model.objective() == pytest.approx(svmopt.solve(model.clone(), "clarabel").objective, rel=1e-5)


@pytest.mark.parametrize(
    ("formulation", "cause"),
    [
        (F.l1_norm, "ceiling uses w feature by feature"),
        (F.feature_budget, "ceiling uses w feature by feature"),
        (F.kernel_dual, "has no kernel yet"),
        (changed("m.w[0].setlb(0)"), "bounded, fixed or integer"),
        (changed("m.c = pyo.Constraint(rule=lambda m: sum(m.w[j] for j in m.J) <= 1)"), "c uses w feature by"),
        (changed("m.c = pyo.Constraint(rule=lambda m: sum(j * m.w[j]**2 for j in m.J) <= 1)"), "c uses w feature"),
        (changed("m.c = pyo.Constraint(rule=lambda m: sum(m.w[j]**2 for j in (0, 1)) <= 1)"), "c uses w feature"),
        (changed("m.c = pyo.Constraint(rule=lambda m: sum(m.w[j] * X[0, j] for j in m.J) <= 1)"), "from m.x"),
        (changed("m.c = pyo.Constraint(m.I, rule=lambda m, i: m.xi[i] <= m.x[i, 0])"), "c uses x feature by"),
        (changed("m.c = pyo.Constraint(expr=m.w[0] <= 1)"), "c uses w, and its rule cannot be read"),
        (changed("m.margin[0] = m.b <= 1"), "margin uses w, and its rule cannot be read"),
    ],
)
def test_refusals_say_why(formulation, cause, blobs):
    with pytest.raises(svmopt.ModelError, match=cause):
        svmopt.kernelize(formulation, "rbf")(*blobs)


def test_a_model_in_place_of_a_formulation_is_refused(blobs):
    with pytest.raises(svmopt.InputError, match="takes a formulation"):
        svmopt.kernelize(F.soft_margin(*blobs), "rbf")


def test_a_squared_sum_of_rows_becomes_a_kernel_term(blobs):
    def pulled_to_the_mean(X, y):
        m = F.soft_margin(X, y)
        m.del_component(m.objective)

        @m.Objective()
        def objective(m):
            distance = sum((m.w[j] - sum(m.y[i] * m.x[i, j] for i in m.I) / len(y)) ** 2 for j in m.J)
            return distance + sum(m.xi[i] for i in m.I)

        return m

    kernelized = svmopt.solve(svmopt.kernelize(pulled_to_the_mean, "linear")(*blobs))
    assert kernelized.objective == pytest.approx(svmopt.solve(pulled_to_the_mean(*blobs)).objective, rel=1e-6)


def test_a_kernelized_formulation_pickles_by_public_names(blobs):
    pickled = pickle.dumps(svmopt.kernelize(F.soft_margin, {"x": RBF(gamma=2.0)}))
    assert b"symbolic" not in pickled
    assert pickle.loads(pickled)(*blobs).K.kernels == (RBF(gamma=2.0),)


def test_a_kernel_for_a_table_that_is_not_there_is_refused(blobs):
    with pytest.raises(svmopt.ModelError, match="no table 'z'"):
        svmopt.kernelize(F.soft_margin, {"z": "rbf"})(*blobs)
