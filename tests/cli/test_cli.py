import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

import svmopt
from svmopt import formulations
from svmopt.cli import app
from svmopt.solvers import SOLVERS

VARIANT = """
from svmopt.formulations import soft_margin

def offset(X, y, *, b=0.0):
    m = soft_margin(X, y)
    m.b.fix(b)
    return m

def broken(X, y):
    return 1 / 0

def without(X, y, *, name):
    m = soft_margin(X, y)
    m.w[m.feature(name)].fix(0)
    return m
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, blobs, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    pd.DataFrame(blobs[0], columns=list("abc")).assign(y=blobs[1]).to_csv("blobs.csv", index=False)
    pd.DataFrame(line[0], columns=list("abc")).assign(y=line[1]).to_csv("line.csv", index=False)
    rng, kind = np.random.default_rng(2), np.arange(45) % 3
    birds = pd.DataFrame(
        {
            "kind": np.array(["auk", "gull", "tern"])[kind],
            "coast": rng.choice(["north", "south"], 45),
            "wing": (20 + 5 * kind + rng.normal(size=45)).round(1),
            "mass": (900 + 200 * (kind == 1) + 30 * rng.normal(size=45)).round(),
        }
    )
    birds.loc[3, "wing"], birds.loc[7, "coast"] = np.nan, None
    birds.to_csv("birds.csv", index=False)
    Path("mine.py").write_text(VARIANT)


def run(command, code=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def answer(command, code=0):
    return json.loads(run(command + " --json", code).stdout)


def test_verify_prints_agreement_and_the_reasons_for_skips():
    text = run("verify blobs.csv --target y --scale --solver piqp --solver subgradient --plot a.png").stdout
    assert "All 8 answers agree" in text
    assert "hard_margin: the classes cannot be separated" in text
    assert text.count("only the") == 1
    assert max(map(len, text.splitlines())) <= 100
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_verify_exits_1_on_a_planted_error(monkeypatch):
    hinge = formulations.hinge

    def wrong(X, y, **parameters):
        return hinge(1.1 * X, y, **parameters)

    monkeypatch.setattr(formulations, "hinge", wrong)
    text = run("verify blobs.csv --target y --solver piqp", code=1).stdout
    assert "DISAGREES" in text
    assert "No agreement: wrong / piqp disagrees" in text


@pytest.mark.parametrize(
    ("arguments", "formulation"),
    [
        ("sample:iris --positive virginica --lam 0.1", "hinge"),
        ("line.csv --target y --kernel rbf --gamma scale", "svr_dual"),
        ("blobs.csv --target y --formulation mine.py:offset --param b=0.5", "dual of offset"),
    ],
)
def test_verify_as_json(arguments, formulation):
    report = answer(f"verify {arguments} --solver clarabel")
    assert report["ok"]
    assert {run["formulation"]: run["verdict"] for run in report["runs"]}[formulation] == "agrees"


def test_solvers_lists_each_one():
    assert [solver["name"] for solver in answer("solvers")] == [*SOLVERS, "pyomo:ipopt"]
    assert "clarabel" in run("solvers").stdout


def test_fit_matches_libsvm(blobs, line):
    for file, data, kind in (("blobs", blobs, svm.SVC), ("line", line, svm.SVR)):
        fit, reference = (answer(f"fit {file}.csv --target y --C 2"), kind(kernel="linear", C=2, tol=1e-9).fit(*data))
        assert fit["status"] == "optimal"
        assert [*fit["w"], fit["b"]] == pytest.approx([*reference.coef_[0], *reference.intercept_], abs=1e-4)
        assert fit["support"] == sorted(reference.support_)


def test_a_formulation_sees_the_column_names():
    w = answer("fit blobs.csv --target y --scale --formulation mine.py:without --param name=b")["w"]
    assert [value == 0 for value in w] == [False, True, False]


def test_fit_by_hand():
    Path("two.csv").write_text("x,y\n,no\n0,no\n2,yes\n")
    fit = answer("fit two.csv --target y --C inf --missing drop")
    assert [*fit["w"], fit["b"], fit["objective"]] == pytest.approx([1, -1, 0.5])
    assert fit["support"] == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        "--drop kind --formulation one_class --kernel rbf",
        "--target kind --formulation crammer_singer --balanced",
        "--target kind --formulation nu_svc --param nu=0.2 --kernel poly --degree 2 --coef0 1",
        "--target kind --lam 0.01 --multiclass ovr",
        "--target mass --formulation nu_svr",
    ],
)
def test_any_formulation_is_fitted_and_saved(options):
    assert "optimal" in run(f"fit birds.csv --one-hot --missing fill --scale -o m {options}").stdout
    assert len(answer("predict m birds.csv")["prediction"]) == 45


def test_a_tuned_model_predicts_alike_everywhere():
    options = "--target kind --one-hot --missing fill --C 0.001,10 --gamma 0.1,1 --folds 3"
    tuning = answer(f"tune birds.csv {options} --out m --plot grid.svg")
    assert (len(tuning["table"]), tuning["best_params"]["C"], tuning["test_score"]) == (6, 10, 1)
    birds = pd.read_csv("birds.csv")
    birds.iloc[:, ::-1].rename(columns=str.upper).to_excel("new.xlsx", index=False)
    command = [sys.executable, "-m", "svmopt", "predict", "m", "new.xlsx", "--scores", "--keep", "kind"]
    printed = pd.read_csv(io.BytesIO(subprocess.check_output(command)), dtype=str)
    assert printed["prediction"].tolist() == svmopt.load("m").predict(birds).tolist()
    assert np.array_equal(printed.iloc[:, 2:].map(float), svmopt.load("m").decision_function(birds))
    assert (printed["prediction"] == printed["kind"]).mean() > 0.95


def test_tune_prints_the_options_for_fit():
    text = run("tune line.csv --target y --kernel linear --C 0.001 --C 10 --epsilon 0.2 --folds 2").stdout
    assert "--kernel linear --C 10.0 --epsilon 0.2 --scale" in text


def test_incomplete_rows_are_refused_or_keep_their_place():
    run("fit birds.csv --target kind --one-hot --missing drop --scale -o m")
    Path("new.csv").write_text("coast,wing,mass\nwest,20,900\nNorth,30,900\nsouth,,900\n")
    assert "'west' in row 2" in run("predict m new.csv", code=2).stderr
    assert answer("predict m new.csv --skip-incomplete") == {"prediction": [None, "tern", None]}


def test_svmlight_prediction_keeps_the_training_numbering(blobs):
    X = blobs[0] * [[0, 1, 0]]
    dump_svmlight_file(*blobs, "train", zero_based=True)
    dump_svmlight_file(X, blobs[1], "test", zero_based=True)
    fit = answer("fit train -o m")
    assert answer("predict m test --scores")["score"] == pytest.approx(X @ fit["w"] + fit["b"])
    dump_svmlight_file(*blobs, "shifted", zero_based=False)
    assert "has feature 3" in run("predict m shifted", code=2).stderr


def test_a_model_saved_from_python_predicts(blobs):
    frame = pd.read_csv("blobs.csv")
    (estimator := svmopt.SVC().fit(frame[["c", "a"]], frame["y"])).save("m")
    assert answer("predict m blobs.csv")["prediction"] == estimator.predict(frame[["c", "a"]]).tolist()


def test_labels_stay_text():
    Path("odd.csv").write_text("x,y\n0,=1+1\n2,[/bold]\x1b[2J\n")
    text = run("fit odd.csv --target y -o m").stdout
    assert "[/bold]" in text and "\x1b" not in text
    run("predict m odd.csv --out out.csv")
    assert Path("out.csv").read_text().startswith("prediction\n'=1+1\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify absent.csv", "no file absent.csv"),
        ("verify sample:nope", "breast_cancer"),
        ("verify blobs.csv", "--target"),
        ("verify blobs.csv --target z", "'a', 'b', 'c', 'y'"),
        ("verify blobs.csv --target y --solver nope", "no solver"),
        ("verify blobs.csv --target y --C 1 --lam 1", "not both"),
        ("verify sample:iris --positive rose", "'setosa'"),
        ("fit birds.csv --target kind", "'coast': add --one-hot"),
        ("fit blobs.csv --target y --C -1", "above 0"),
        ("fit blobs.csv --target y --gamma 1", "--kernel rbf"),
        ("fit blobs.csv --target y --C inf", "separa"),
        ("fit blobs.csv --target y --param nu=1", "'nu'"),
        ("fit blobs.csv --target y --formulation mine.py:broken", "mine.py, line 10: ZeroDivisionError"),
        ("fit blobs.csv --target y --formulation svr --task classification", "not for classification"),
        ("fit blobs.csv --target y --out blobs.csv", "is an input"),
        ("fit blobs.csv --target y --out absent/m", "no folder"),
        ("fit line.csv --target y --balanced", "only to classification"),
        ("tune blobs.csv --target y --C 1,x", "'x'"),
        ("tune blobs.csv --target y --scoring nope", "nope"),
        ("predict blobs.csv blobs.csv", "not an svmopt model"),
    ],
)
def test_an_error_is_a_line_or_two(command, message):
    error = run(command, code=2).stderr
    assert message in error
    assert error.startswith("Error: ") and len(error.splitlines()) <= 2
