"""Smooth losses beside scikit-learn and CVXPY, and costly spellings beside their tidy twins."""

import argparse
import resource
import runpy
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import scipy.sparse as sp
from published import norm, plane
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import svmopt
from svmopt.formulations import l1_norm, logistic
from svmopt.kernels import RBF
from svmopt.modelling import Model

KERNEL = RBF(0.1)
GALLERY = Path(__file__).parents[1] / "examples" / "variants"
DWD, MULTINOMIAL = (runpy.run_path(str(GALLERY / f"{name}.py"))[name] for name in ("generalised_dwd", "multinomial"))


def best(work, repeats=3):
    """The least seconds of some calls, and the last answer."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - started)
    return min(times), answer


def solved(formulation, *data):
    result = svmopt.solve(formulation(*data))
    assert result.status == "optimal"
    return result


def linear(X, y):
    ours, result = best(partial(solved, logistic, X, y), 7)
    for name in ("lbfgs", "newton-cholesky", "newton-cg"):
        for tol in 10.0 ** -np.arange(3, 11):
            seconds, fitted = best(partial(LogisticRegression(solver=name, tol=tol, max_iter=1000).fit, X, y))
            value = (fitted.coef_**2).sum() / 2 + np.logaddexp(0, -y * fitted.decision_function(X)).sum()
            if value <= result.objective * (1 + 1e-9):
                print(f"linear logistic: svmopt takes {ours:.3f} s, {ours / seconds:.1f} times as long as {name}")
                break


def many_classes(X, y):
    labels = np.where(y > 0, 0, 1 + (X[:, 0] > 0))
    ours, _ = best(partial(solved, MULTINOMIAL, X, labels), 2)
    seconds, _ = best(partial(LogisticRegression(tol=1e-8, max_iter=1000).fit, X, labels))
    print(f"multinomial, three classes: svmopt takes {ours:.1f} s, {ours / seconds:.0f} times as long as lbfgs")


def wide_one_norm():
    X = sp.random_array((2000, 15_000), density=0.005, rng=0, format="csr")
    y = X @ np.random.default_rng(0).normal(size=15_000) > 0
    ours, _ = best(partial(solved, l1_norm, X, y), 1)
    seconds, _ = best(partial(LinearSVC(penalty="l1").fit, sp.csr_matrix(X.toarray()), y))
    print(f"1-norm, 2,000 x 15,000: svmopt takes {ours:.1f} s, {ours / seconds:.0f} times as long as LinearSVC")


def with_cvxpy(name, X, y, limit):
    import cvxpy as cp

    F = np.linalg.cholesky(rbf_kernel(X, gamma=KERNEL.gamma) + 1e-10 * np.eye(len(X)))
    w, xi = cp.Variable(len(X)), cp.Variable(len(X), nonneg=True)
    z = cp.multiply(y, F @ w + cp.Variable())
    loss = cp.logistic(-z) if name == "logistic" else cp.inv_pos(z + xi) + xi
    try:
        cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(loss))).solve(cp.CLARABEL, time_limit=limit)
    except cp.SolverError:
        return "over "
    return ""


def kernel(X, y, with_peer):
    for name, formulation in (("logistic", logistic), ("DWD", DWD)):
        ours, result = best(partial(solved, svmopt.kernelize(formulation, KERNEL), X, y), 2 if with_peer else 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"RBF {name}, {len(X):,} rows: {ours:.2f} s with {result.solver}, peak so far {peak:.2f} GB")
        if with_peer:
            seconds, _ = best(partial(with_cvxpy, name, X, y, 20 * ours), 1)
            print(f"  CVXPY, stopped at 20 times that, took {seconds / ours:.0f} times as long")


def margins(X, y, cost=lambda m: norm(m) / 2):
    m = plane(X, y)
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: m.y[i] * m.decision[i] >= 1 - m.xi[i])
    if cost is not None:
        m.cost = pyo.Objective(rule=lambda m: cost(m) + sum(m.xi[i] for i in m.I))
    return m


def bounded_square(X, y, tidy):
    m = margins(X, y)
    rules = (lambda m, i: m.decision[i] ** 2 <= 1.5**2), (lambda m, i: pyo.inequality(-1.5, m.decision[i], 1.5))
    m.spread = pyo.Constraint(m.I, rule=rules[tidy])
    return m


def shared_mean(X, y, tidy):
    m = margins(X, y, None)
    m.mean = pyo.Expression(rule=lambda m: sum(m.y[i] * m.decision[i] for i in m.I) / len(m.I))
    m.centre = pyo.Var() if tidy else pyo.Expression(rule=lambda m: m.mean)

    @m.Objective()
    def cost(m):
        variance = sum((m.y[i] * m.decision[i] - m.centre) ** 2 for i in m.I) / len(m.I)
        return norm(m) / 2 + sum(m.xi[i] for i in m.I) + 4 * (variance - m.mean)

    return m


def written_out(X, y, tidy):
    m = margins(X, y) if tidy else margins(X, y, None)
    if not tidy:
        m.cost = pyo.Objective(expr=norm(m) / 2 + sum(m.xi[i] for i in m.I))
    return m


def identity(X, y, tidy):
    if tidy:
        return margins(X, y)
    m = margins(X, y, None)
    m.u, m.v = pyo.Var(m.J), pyo.Var(m.J)
    m.split = pyo.Constraint(m.J, rule=lambda m, j: m.w[j] == m.u[j] + m.v[j])
    m.cost = pyo.Objective(rule=lambda m: sum(m.u[j] ** 2 + m.v[j] ** 2 for j in m.J) + sum(m.xi[i] for i in m.I))
    return m


def window(X, y, tidy):
    m, count = Model(), len(X)
    m.I, m.S = pyo.RangeSet(0, count - 1), pyo.RangeSet(0, count - 3)
    m.u = pyo.Var(m.I, bounds=(0, 1))
    rules = (
        (lambda m, i: sum(m.u[k] for k in range(i, i + 3)) <= 2),
        (lambda m, i: m.u[i] + m.u[i + 1] + m.u[i + 2] <= 2),
    )
    m.window = pyo.Constraint(m.S, rule=rules[tidy])
    m.cost = pyo.Objective(rule=lambda m: -sum(m.u[i] for i in m.I))
    return m


def spellings(X, y):
    for twins in (bounded_square, shared_mean, written_out, identity, window):
        formulation = twins if twins is window else svmopt.kernelize(twins, KERNEL)
        ratios = []
        for rows in (500, 5000):
            times = [best(partial(solved, formulation, X[:rows], y[:rows], tidy), 2)[0] for tidy in (False, True)]
            ratios.append(f"{times[0] / times[1]:.1f}")
        print(f"{twins.__name__}: {' and '.join(ratios)} times its tidy twin, at 500 and 5,000 rows")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("magic")
    parser.add_argument("--parts", nargs="+", default=["linear", "classes", "wide", "large", "kernel", "spellings"])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.read_csv(given.magic).sample(frac=1, random_state=0)
    y = np.where(table.pop("label").astype("category").cat.codes, 1, -1)
    X = ((table - table.mean()) / table.std()).to_numpy()
    parts = {
        "linear": partial(linear, X, y),
        "classes": partial(many_classes, X, y),
        "wide": wide_one_norm,
        "large": partial(kernel, X, y, False),
        "kernel": partial(kernel, X[:3000], y[:3000], True),
        "spellings": partial(spellings, X, y),
    }
    for name in given.parts:
        parts[name]()


if __name__ == "__main__":
    main()
