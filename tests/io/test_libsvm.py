"""LIBSVM's own svm-predict must predict from an exported model as svmopt does."""

import shutil
import subprocess

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmopt
from svmopt import formulations as F
from svmopt.estimators.saving import from_estimator
from svmopt.kernels import RBF, Polynomial

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(60, 3)) * [1, 2, 0.5] + 1, RNG.normal(size=(200, 3)) * [1, 2, 0.5] + 1
TARGET = X[:, 0] - X[:, 2] ** 2 + 0.3 * RNG.normal(size=60)
TWO = np.where(TARGET > 0, 7, -2)
FOUR = np.array([3, 10, -1, 5])[2 * (X[:, 0] > 1) + (X[:, 1] + RNG.normal(size=60) > 1)]


def exporting(fitted):
    return from_estimator(fitted) if hasattr(fitted, "steps") else fitted


def svm_predict(folder, rows, precomputed=False):
    if shutil.which("svm-predict") is None:
        pytest.skip("LIBSVM's svm-predict is not installed")
    start = "0 0:1 " if precomputed else "0 "
    lines = (start + " ".join(f"{j}:{value!r}" for j, value in enumerate(row, 1)) for row in rows.tolist())
    (folder / "rows").write_text("\n".join(lines) + "\n")
    subprocess.run(["svm-predict", "-q", "rows", "model.txt", "out"], cwd=folder, check=True)
    return np.loadtxt(folder / "out")


MODELS = {
    "binary rbf": lambda: svmopt.SVC(C=5).fit(X, TWO),
    "binary sigmoid": lambda: svmopt.SVC(kernel="sigmoid", gamma=0.01, C=0.1).fit(X[:12], TWO[:12]),
    "binary sparse poly": lambda: svmopt.solve(F.kernel_dual(sp.csr_array(X), TWO, kernel=Polynomial(coef0=1))),
    "scaled linear": lambda: make_pipeline(StandardScaler(), svmopt.SVC(kernel="linear")).fit(X, TWO),
    "one against the rest": lambda: svmopt.SVC(multiclass="ovr").fit(X, FOUR),
    "one against one": lambda: svmopt.SVC(break_ties=False).fit(X, FOUR),
    "NuSVC": lambda: svmopt.NuSVC(nu=0.3).fit(X, TWO),
    "OneClassSVM": lambda: svmopt.OneClassSVM(nu=0.3).fit(X),
    "crammer_singer": lambda: svmopt.solve(F.crammer_singer(X, FOUR)),
    "regression": lambda: svmopt.SVR().fit(X, TARGET),
    "linear regression": lambda: svmopt.solve(F.svr(X, TARGET)),
    "no support vectors": lambda: svmopt.SVR(epsilon=50).fit(X, TARGET),
    "one class": lambda: svmopt.solve(svmopt.kernelize(F.one_class, RBF(0.3))(X, nu=0.3)),
    "linear one class": lambda: svmopt.solve(F.one_class(X + 2, nu=0.3)),
}


@pytest.mark.filterwarnings("ignore::svmopt.SvmoptWarning")
@pytest.mark.parametrize("name", MODELS)
def test_libsvm_predicts_alike(name, tmp_path):
    fitted = MODELS[name]()
    exporting(fitted).to_libsvm(tmp_path / "model.txt")
    rows = np.vstack([NEW, X, X + 2])  # training rows lie on a one-class boundary
    assert svm_predict(tmp_path, rows) == pytest.approx(fitted.predict(rows), abs=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_one_against_one_agrees_but_for_tied_votes_which_it_warns_of(kernel, tmp_path):
    train, new = (RBF(0.3)(rows, X) if kernel == "precomputed" else rows for rows in (X, NEW))
    fitted = svmopt.SVC(kernel=kernel).fit(train, FOUR)
    with pytest.warns(svmopt.SvmoptWarning, match="break_ties=False"):
        fitted.to_libsvm(tmp_path / "model.txt")
    first_of_the_most_votes = fitted.classes_[np.rint(fitted.decision_function(new)).argmax(axis=1)]
    assert np.array_equal(svm_predict(tmp_path, new, kernel == "precomputed"), first_of_the_most_votes)
    assert f"total_sv {6 if kernel == 'linear' else len(fitted.support_)}\n" in (tmp_path / "model.txt").read_text()


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: svmopt.SVC().fit(X, np.where(TWO > 0, "yes", "no")), "the label 'no'"),
        (lambda: make_pipeline(StandardScaler(), svmopt.SVC()).fit(X, TWO), "scaling"),
        (lambda: svmopt.SVC(kernel=np.inner).fit(X, TWO), "kernel function"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(fit, cause, tmp_path):
    with pytest.raises(svmopt.ModelError, match=cause):
        exporting(fit()).to_libsvm(tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())
