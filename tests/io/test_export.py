import math
import re
import subprocess

import highspy
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF

NAMES = ["a_b & 5%", "a b: 5\n\\ End", "<b>"]


def edited(X, y):
    m = F.hinge(X, y)
    m.C = 0.3
    m.w[0].fix(0.25)
    m.end = pyo.Var(bounds=(-2, 5))
    m.add_component("1 <= x", pyo.Constraint(expr=(-1, m.end + m.w[1], 0.1)))
    m.add_component("1 >= x", pyo.Constraint(expr=m.end == m.b))
    return m


MODELS = {
    "soft_margin": F.soft_margin,
    "hinge": lambda X, y: F.hinge(X, y, lam=0.05),
    "hard_margin": lambda X, y: F.hard_margin(X + 3 * y[:, None], y),
    "kernel_dual": lambda X, y: F.kernel_dual(X, y, kernel=RBF(gamma=1)),
    "hard_dual": lambda X, y: F.kernel_dual(X, y, C=math.inf, kernel=RBF(gamma=1)),
    "svr": F.svr,
    "l1_norm": F.l1_norm,
    "crammer_singer": F.crammer_singer,
    "derived_dual": lambda X, y: svmopt.dualize(F.l1_norm(X, y)),
    "edited": edited,
}


@pytest.fixture(scope="module")
def data(blobs):
    return pd.DataFrame(blobs[0][::2], columns=NAMES), blobs[1][::2]


def solved_by_highs(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("time_limit", 10.0)
    assert highs.readModel(str(path)) != highspy.HighsStatus.kError  # it warns of kernel values below 1e-9
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs


@pytest.mark.parametrize("ending", ["lp", "MPS"])
@pytest.mark.parametrize("name", [*MODELS, "feature_budget"])
def test_highs_reads_the_same_optimum(data, tmp_path, name, ending):
    model = MODELS[name](*data) if name in MODELS else F.feature_budget(*data, norm=1)
    svmopt.export(model, path := tmp_path / f"model.{ending}")
    found = solved_by_highs(path.rename(path.with_suffix(path.suffix.lower()))).getObjectiveValue()
    negated = ending == "MPS" and next(model.component_data_objects(pyo.Objective, active=True)).sense == pyo.maximize
    assert (-found if negated else found) == pytest.approx(svmopt.solve(model).objective, rel=1e-6)


@pytest.mark.parametrize("name", [*MODELS, "robust"])
def test_ipopt_reads_the_same_optimum(data, tmp_path, needs, name):
    needs("ipopt")
    model = MODELS.get(name, F.robust)(*data)
    svmopt.export(model, tmp_path / "model.nl")
    command = ["ipopt", "model.nl", "-AMPL", "tol=1e-10", "bound_relax_factor=0"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Optimal Solution Found" in log
    minimum = float(re.search(r"^Objective\.+: +\S+ +(\S+)", log, re.MULTILINE)[1])
    assert abs(minimum) == pytest.approx(svmopt.solve(model).objective, rel=1e-6)
    assert (tmp_path / "model.col").exists()
    assert (tmp_path / "model.row").exists()


@pytest.mark.parametrize("ending", ["lp", "mps"])
def test_names_are_readable_and_lead_to_the_right_values(data, tmp_path, ending):
    model = F.hinge(*data)
    svmopt.export(model, tmp_path / f"model.{ending}")
    highs = solved_by_highs(tmp_path / f"model.{ending}")
    values = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    result = svmopt.solve(model)
    w = [values[name] for name in ("w(0_a_b_5)", "w(1_a_b_5_End)", "w(2_b)")]
    np.testing.assert_allclose(w, result.w, atol=1e-5)
    np.testing.assert_allclose([values[f"loss({i})"] for i in range(30)], result.slacks, atol=1e-5)
    assert model.component("loss") is None


def test_scip_reads_a_cone(data, tmp_path, needs):
    needs(module="pyscipopt")
    from pyscipopt import Model

    model, scip = F.robust(*data), Model()
    svmopt.export(model, tmp_path / "model.lp")
    scip.hideOutput()
    scip.readProblem(str(tmp_path / "model.lp"))
    scip.optimize()
    assert scip.getObjVal() == pytest.approx(svmopt.solve(model).objective, rel=1e-4)


@pytest.mark.parametrize("ending", ["lp", "mps"])
def test_only_nl_holds_a_nonlinear_term_and_a_failure_keeps_the_old_file(data, tmp_path, ending):
    m = F.soft_margin(*data)
    m.curve = pyo.Constraint(expr=pyo.exp(m.b) <= 2)
    (path := tmp_path / f"model.{ending}").write_text("earlier")
    with pytest.raises(svmopt.ModelError, match="curve"):
        svmopt.export(m, path)
    assert path.read_text() == "earlier"
    svmopt.export(m, tmp_path / "model.nl")
    assert "curve" in (tmp_path / "model.row").read_text()


def test_bad_paths(data, tmp_path):
    (tmp_path / "folder.lp").mkdir()
    for name, cause in (("m.txt", r"\.lp, \.mps or \.nl"), ("no/m.lp", "no folder"), ("folder.lp", "Cannot write")):
        with pytest.raises(svmopt.InputError, match=cause):
            svmopt.export(F.soft_margin(*data), tmp_path / name)


def test_a_dual_too_large_to_spell_out_is_refused(tmp_path):
    rows = np.arange(200_000)
    with pytest.raises(svmopt.TooLargeError):
        svmopt.export(F.kernel_dual(rows[:, None], rows % 2, kernel=RBF()), tmp_path / "model.lp")
