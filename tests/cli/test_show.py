import highspy
import pandas as pd
import pytest
from typer.testing import CliRunner

import svmopt
from svmopt.cli import app
from svmopt.formulations import hinge


def show(*arguments):
    return CliRunner().invoke(app, ["show", *map(str, arguments)])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("soft_margin --C 5", "C = 5"),
        ("one_class --kernel rbf --gamma 2 --param nu=0.2", "K: RBF(gamma=2"),
        ("hard_margin --dual", "maximise    sum_i alpha[i]"),
        ("soft_margin --explain", "margin"),
        ("svr --derive --kernel rbf --symbol above=lambda", "a[i] = lambda[i] - alpha_star[i]"),
        ("hard_margin --dual --latex", r"\max_{\alpha}"),
    ],
)
def test_without_data(arguments, expected):
    run = show(*arguments.split())
    assert expected in run.stdout
    assert "stand-in" in run.stderr


def test_a_users_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from svmopt.formulations import soft_margin\n"
        "def unbiased(X, y):\n    m = soft_margin(X, y)\n    m.b.fix(0)\n    return m\n"
    )
    assert "fixed: b = 0" in show(f"{tmp_path / 'mine.py'}:unbiased").stdout


def test_export_with_data(blobs, tmp_path):
    X, y = blobs
    pd.DataFrame(X, columns=["a_b & 5%", "<b>", "[red]"]).assign(y=y).to_csv(tmp_path / "d.csv", index=False)
    run = show("hinge", tmp_path / "d.csv", "--target", "y", "--C", 2, "--export", tmp_path / "m.lp")
    assert "{'a_b & 5%', '<b>', '[red]'}" in run.stdout
    highs = highspy.Highs()
    highs.readModel(str(tmp_path / "m.lp"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(svmopt.solve(hinge(X, y, C=2)).objective)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hinge --export m.lp", "--export needs data"),
        ("hinge --target y", "--target needs data"),
        ("hinge --no-header", "--header needs data"),
        ("hard_margin --C 2", "'C'"),
        ("feature_budget --dual", "mixed-integer"),
        ("hinge --exact", "--exact goes with --derive"),
        ("hinge --derive --exact", "--exact needs data"),
        ("hinge --symbol w", "NAME=SYMBOL"),
        ("nothing", "There is no formulation"),
    ],
)
def test_refusals(arguments, cause):
    run = show(*arguments.split())
    assert run.exit_code == 2
    assert cause in run.stderr
