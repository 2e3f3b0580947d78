import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmopt
from svmopt import InputError, formulations as F
from svmopt.estimators.saving import save_estimator
from svmopt.kernels import RBF, Polynomial
from svmopt.results.decision import tree

VERSION_1 = Path(__file__).parents[1] / "releases" / "0.1.0" / "command_line.svm"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.svm"


def rewritten(source, path, header=None, members=None):
    with zipfile.ZipFile(source) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents["model.json"] = json.dumps(json.loads(contents["model.json"]) | (header or {}))
    for name, array in (members or {}).items():
        np.save(buffer := io.BytesIO(), array)
        contents[f"{name}.npy"] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def test_a_version_1_file_opens_and_predicts():
    """Made from the rows (1, red, no) and (5, blue, yes) by

        svmopt fit DATA --target answer --one-hot --missing fill --scale --kernel rbf --gamma 0.25 --C 10

    Scaled, they are -(1, 1, -1) and (1, 1, -1), so K = exp(-3), both alphas are 1 / (1 - K), and b is 0.
    """
    model = svmopt.load(VERSION_1)
    new = pd.DataFrame({"colour": ["blue", "red", "blue", None], "size": [5, 1, np.nan, 7]})
    expected = [1, -1, np.exp(-1 / 4) - np.exp(-9 / 4), np.exp(-1 / 4) - np.exp(-17 / 4)]
    expected[2:] /= 1 - np.exp(-3)
    assert model.decision_function(new) == pytest.approx(expected, abs=1e-9)
    assert model.predict(new).tolist() == ["yes", "no", "yes", "yes"]
    assert model.feature_names == ("size", "colour=blue", "colour=red")
    assert model.status == "optimal"


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "build",
    [
        lambda X, y: F.soft_margin(X, np.where(y > 0, "é", "b")),
        lambda X, y: F.kernel_dual(X, y > 0, kernel=RBF(0.3)),
        lambda X, y: F.svr_dual(X, y, kernel=Polynomial(degree=np.int64(2), coef0=1)),
        lambda X, y: F.svr_dual(X, y, kernel="rbf", epsilon=5),  # no support vectors
        lambda X, y: F.crammer_singer(X, np.arange(len(y)) % 3),
        lambda X, y: F.one_class(X),
    ],
)
def test_a_result_predicts_identically_once_loaded(blobs, path, build, form):
    X = form(blobs[0])
    result = svmopt.solve(build(X, blobs[1]))
    result.save(path)
    model = svmopt.load(path)
    assert np.array_equal(model.decision_function(X), result.decision_function(X))
    assert model.predict(X).tolist() == result.predict(X).tolist()
    assert model.certificate == result.certificate


def test_only_what_prediction_needs_is_saved(blobs, path):
    svmopt.solve(F.kernel_dual(*blobs)).save(path)
    assert set(np.load(path)) == {"model.json", "coefficients_0"}
    (result := svmopt.solve(F.kernel_dual(*blobs, kernel="rbf"))).save(path)
    assert np.array_equal(np.load(path)["vectors_1"], blobs[0][result.support])


@pytest.mark.parametrize(("kernel", "scheme"), [("linear", "ovo"), ("rbf", "ovo"), ("rbf", "ovr")])
def test_a_pipeline_keeps_its_scaling_and_finds_columns_by_name(path, kernel, scheme, monkeypatch):
    if scheme == "ovo":  # so that the coefficients are sparse
        monkeypatch.setattr(tree, "_FEW_COEFFICIENTS", 0)
        monkeypatch.setattr(tree, "_SPARSE_SHARE", 2)
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), svmopt.SVC(kernel=kernel, multiclass=scheme)).fit(X[::3], y[::3])
    save_estimator(pipeline, path)
    model, shuffled = svmopt.load(path), X.iloc[:, ::-1].assign(note="text")
    assert model.decision_function(shuffled) == pytest.approx(pipeline.decision_function(X), abs=1e-12)
    assert np.array_equal(model.predict(shuffled), pipeline.predict(X))
    assert len(model.solves) == 3
    with pytest.raises(InputError, match="sepal length"):
        model.predict(X.iloc[:, 1:])


def test_a_precomputed_kernel_round_trips(blobs, path):
    K = RBF(0.5)(blobs[0], blobs[0])
    (result := svmopt.solve(F.kernel_dual(K, blobs[1], kernel="precomputed"))).save(path)
    assert np.array_equal(svmopt.load(path).decision_function(K[:5]), result.decision_function(K[:5]))


@pytest.mark.parametrize(
    ("formulation", "name", "function", "other"),
    [
        (F.kernel_dual, "kernel", lambda A, B: (A @ B.T + 1) ** 2, lambda A, B: A @ B.T),
        (F.soft_margin, "phi", lambda A: np.c_[A, A**2], np.sin),
    ],
)
def test_a_function_must_be_passed_again(blobs, path, formulation, name, function, other):
    (result := svmopt.solve(formulation(*blobs, **{name: function}))).save(path)
    with pytest.raises(InputError, match=f"{name}=..."):
        svmopt.load(path)
    with pytest.raises(InputError, match="fitted"):
        svmopt.load(path, **{name: other}).predict(blobs[0])
    with pytest.raises(InputError, match=f"Drop {name}"):
        svmopt.load(VERSION_1, **{name: function})
    scores = svmopt.load(path, **{name: function}).decision_function(blobs[0])
    assert np.array_equal(scores, result.decision_function(blobs[0]))


def test_a_newer_file_is_refused(path):
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        svmopt.load(rewritten(VERSION_1, path, {"version": 3}))


@pytest.mark.parametrize(
    ("header", "members"),
    [
        ({"labels": ["one"]}, None),
        ({"n_features": 4}, None),
        ({"kernel": {"name": "rbf", "gamma": -1}}, None),
        ({"solves": []}, None),
        (None, {"coefficients": np.ones(3)}),
        (None, {"b": np.nan}),
        (None, {"scale": np.zeros(3)}),
        (None, {"b": np.array([{"pickled": True}])}),
    ],
)
def test_an_inconsistent_file_is_refused(path, header, members):
    with pytest.raises(InputError, match="damaged"):
        svmopt.load(rewritten(VERSION_1, path, header, members))


def test_damage_is_refused_or_harmless(path):
    whole, row = VERSION_1.read_bytes(), [[2.0, 0, 1]]
    expected, refused = svmopt.load(VERSION_1).decision_function(row), 0
    for place in range(0, len(whole), 5):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            scores = svmopt.load(path).decision_function(row)
        except InputError:
            refused += 1
        else:
            assert scores == expected
    assert refused > len(whole) / 10
    path.write_bytes(whole[:-30])
    with pytest.raises(InputError, match="damaged"):
        svmopt.load(path)
