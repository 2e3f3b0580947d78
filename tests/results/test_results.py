import dataclasses
import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import pairwise

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF, Linear, Polynomial, Sigmoid
from svmopt.modelling import classification_model

# One row of each role: w = 0.4 and b = -1 at C = 1.
X7, Y7 = np.array([[0.0], [1], [2], [4], [5], [6], [-3]]), np.array(["no"] * 3 + ["yes"] * 4)


@pytest.mark.parametrize("solver", ["auto", "smo", "clarabel"])
@pytest.mark.parametrize("build", [F.soft_margin, F.hinge, F.kernel_dual, F.representer])
def test_geometry_and_roles(build, solver):
    result = svmopt.solve(build(X7, Y7), solver)
    assert result.roles.tolist() == ["on", "inside", "inside", "inside", "on", "outside", "misclassified"]
    assert_allclose([result.margin, *result.hyperplane[0], result.hyperplane[1]], [2.5, 1, -2.5])
    assert_allclose(result.distance([[0], [4]]), [-2.5, 1.5])
    assert result.predict([[2], [3]]).tolist() == ["no", "yes"]
    table = result.to_frame()
    assert table.y.tolist() == Y7.tolist()
    assert_allclose(
        table[["alpha", "slack"]].T, [[0.48, 1, 1, 1, 0.48, 0, 1], [0, 0.4, 0.8, 0.4, 0, 0, 3.2]], atol=1e-9
    )
    assert "6 of 7 rows, 2 on the margin" in repr(result)


@pytest.mark.parametrize("build", [F.svr, F.svr_dual])
def test_roles_in_a_tube(build):
    result = svmopt.solve(build([[0.0], [1], [2], [3], [1.5], [1.5]], [0, 1, 2, 3, 9, 2], C=1, epsilon=0.5))
    distance = np.abs(result.to_frame().y - result.to_frame().decision)
    expected = np.select([distance > 0.5 + 1e-9, distance > 0.5 - 1e-9], ["outside", "on"], "inside")
    assert result.roles.tolist() == expected.tolist() and set(expected) == {"outside", "on", "inside"}


def test_the_solution_is_loaded_and_the_result_is_immutable():
    model = F.soft_margin(X7, Y7)
    result = svmopt.solve(model)
    assert (model.w[0].value, pyo.value(model.objective)) == pytest.approx((0.4, 4.88))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.objective = 0
    for array in (result.w, result.alpha, result.slacks, result.support, result.dual_coef, result.value("xi")):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    model.C = 100
    svmopt.solve(model)
    assert result.value("w") == pytest.approx([0.4]) and pickle.loads(pickle.dumps(result)).b == result.b


def test_the_users_arrays_are_neither_changed_nor_kept(blobs):
    X, y, weight = blobs[0].copy(), blobs[1].copy(), np.ones(60)
    model = F.kernel_dual(X, y, kernel=RBF(), sample_weight=weight)
    before = svmopt.solve(model)
    scores = before.decision_function(X)
    assert (blobs[0] == X).all() and X.flags.writeable and y.flags.writeable
    X *= 2
    y *= -1
    weight[:] = 5
    assert svmopt.solve(model).objective == before.objective
    assert (before.decision_function(blobs[0]) == scores).all()


@pytest.mark.parametrize("build", [F.soft_margin, F.hinge, F.kernel_dual, F.representer])
@pytest.mark.parametrize("convert", [pd.DataFrame, sp.csr_matrix, sp.coo_array, np.ndarray.tolist, np.asfortranarray])
def test_every_kind_of_table(convert, build, blobs):
    X, y = blobs
    result = svmopt.solve(build(convert(X), pd.Series(y > 0)))
    assert_allclose(result.decision_function(convert(X)), svmopt.solve(build(X, y)).decision_function(X), atol=1e-9)
    assert result.predict(X).dtype == bool


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (Linear(), pairwise.linear_kernel),
        (RBF(), pairwise.rbf_kernel),
        (Polynomial(degree=5, gamma=0.3, coef0=1), lambda X, Z: pairwise.polynomial_kernel(X, Z, 5, 0.3, 1)),
        (Sigmoid(gamma=0.3, coef0=-1), lambda X, Z: pairwise.sigmoid_kernel(X, Z, 0.3, -1)),
    ],
)
def test_kernels(kernel, reference, convert, blobs):
    X = blobs[0]
    assert_allclose(kernel(convert(X), convert(X[:7])), reference(X, X[:7]), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_rbf_is_exact_far_from_the_origin(convert):
    X = convert(np.array([[1e8, 0], [1e8 + 1, 0], [-1e8, 0]]))
    assert_allclose(RBF(1.0)(X, X)[0], [1, np.exp(-1), 0], rtol=1e-14, atol=1e-200)


def test_a_kernel_a_callable_a_matrix_and_a_basis_agree(blobs):
    X, y = blobs
    new = X[:9] + 0.5

    def phi(points):
        return np.einsum("ij,ik->ijk", points, points).reshape(len(points), -1)

    def kernel(A, B):
        return (A @ B.T) ** 2

    expected = svmopt.solve(F.kernel_dual(X, y, kernel=Polynomial(degree=2, gamma=1))).decision_function(new)
    for model, points in [
        (F.soft_margin(X, y, phi=phi), new),
        (F.kernel_dual(X, y, kernel=kernel), new),
        (F.kernel_dual(kernel(X, X), y, kernel="precomputed"), kernel(new, X)),
        (F.representer(kernel(X, X), y, kernel="precomputed"), kernel(new, X)),
    ]:
        assert_allclose(svmopt.solve(model).decision_function(points), expected, atol=1e-7)


def test_kernel_prediction_uses_only_support_vectors_in_blocks(blobs):
    shapes = []

    def kernel(A, B):
        shapes.append((len(A), len(B)))
        return pairwise.rbf_kernel(A, B)

    result = svmopt.solve(F.kernel_dual(*blobs, kernel=kernel))
    shapes.clear()
    result.predict(np.zeros((5000, 3)))
    assert result.w is None and max(columns for _, columns in shapes) == len(result.support) < 60
    assert max(rows for rows, _ in shapes) < 1000


def test_an_intercept_under_another_name_is_found():
    m = classification_model(X7 + 1, Y7)
    m.w, m.threshold, m.xi = pyo.Var(m.J), pyo.Var(), pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.objective = pyo.Objective(expr=0.5 * m.w[0] ** 2 + sum(m.xi.values()))
    m.fit = pyo.Constraint(m.I, rule=lambda m, i: m.y[i] * (m.w[0] * m.x[i, 0] - m.threshold) + m.xi[i] >= 1)
    assert svmopt.solve(m).b == pytest.approx(-1.4)
