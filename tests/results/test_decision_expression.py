"""`expression(z)` is the decision function in a user's Pyomo variables."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import svmopt
from svmopt import InputError, ModelError, formulations as F

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)) * [1, 30] + [0, 100], columns=["b", "a"])
TWO = np.where(X.b + X.a / 30 + RNG.normal(size=40) > 3.3, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(X.b, [-0.5, 0.5])]
ROW = X.iloc[[7]]


def at_row(fitted):
    """The model's expression, built before the variables have values, and the block that holds them."""
    m = pyo.ConcreteModel()
    m.z = pyo.Var(["a", "b"])  # not the order of the columns
    made = fitted.expression(m.z)
    m.z.set_values(ROW.iloc[0].to_dict())
    return made, m


def loaded(estimator, y, folder):
    svmopt.save(pipeline := make_pipeline(StandardScaler(), estimator).fit(X, y), folder / "model.svm")
    return pipeline, svmopt.load(folder / "model.svm")


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid"])
@pytest.mark.filterwarnings("ignore::svmopt.SvmoptWarning")
def test_the_scaling_is_included(kernel, tmp_path):
    pipeline, model = loaded(svmopt.SVC(kernel=kernel, gamma=0.1, coef0=0.5), TWO, tmp_path)
    made, _ = at_row(model)
    assert pyo.value(made) == pytest.approx(pipeline.decision_function(ROW)[0], abs=1e-12)
    assert made.polynomial_degree() == {"linear": 1, "poly": 3}.get(kernel)


def test_the_nearest_point_of_a_plane():
    result = svmopt.solve(F.soft_margin(X, TWO))
    made, m = at_row(result)
    m.distance = pyo.Objective(expr=sum((m.z[name] - ROW[name].item()) ** 2 for name in X))
    m.boundary = pyo.Constraint(expr=made == 0)
    assert svmopt.solve(m).objective == pytest.approx(result.distance(ROW)[0] ** 2, rel=1e-6)


def test_many_classes(tmp_path):
    pipeline, model = loaded(svmopt.SVC(multiclass="ovr"), THREE, tmp_path)
    assert list(map(pyo.value, at_row(model)[0])) == pytest.approx(pipeline.decision_function(ROW)[0])
    fitted = svmopt.SVC(kernel="linear").fit(X, THREE)
    by_pair = at_row(fitted)[0]
    assert list(by_pair) == [("low", "mid"), ("low", "top"), ("mid", "top")]
    assert list(map(pyo.value, by_pair.values())) == pytest.approx(
        [r.decision_function(ROW.to_numpy())[0] for r in fitted.results_]
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: F.svr(X, X.b**2, phi=lambda A: np.c_[np.tanh(A), A[:, 0] ** 2, np.exp(-A[:, 1] / 100)]),
        lambda: F.svr_dual(X, X.b**2, kernel=lambda A, B: np.exp(-np.abs(A[:, None] - B).sum(axis=2) / 50)),
    ],
)
def test_a_users_numpy_function_is_run_on_the_variables(build):
    result = svmopt.solve(build())
    assert pyo.value(at_row(result)[0]) == pytest.approx(result.predict(ROW)[0], abs=1e-12)


@pytest.mark.parametrize("phi", [lambda A: A * (A > 0), lambda A: A + (A != 0), PolynomialFeatures().fit_transform])
def test_a_function_that_needs_numbers_is_refused(phi):
    with pytest.raises(ModelError, match="phi cannot be written"):
        at_row(svmopt.solve(F.svr(X, X.b, phi=phi)))


@pytest.mark.parametrize(
    ("z", "cause"),
    [([1.0], "1 entries, but the model needs 2"), ({"a": 1, "c": 2}, "feature 'b'"), ([1, np.nan], "Entry 1")],
)
def test_a_wrong_point_is_refused(z, cause):
    with pytest.raises(InputError, match=cause):
        svmopt.solve(F.soft_margin(X, TWO)).expression(z)
