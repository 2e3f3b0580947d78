"""Time natural spellings of one SVM beside its tidy spelling, from arrays to a certified result.

    python benchmarks/spellings.py [--linear 20000] [--rbf 3000] [--repeats 5] [--only NAME]

Each spelling is the same soft-margin problem, so it must reach the same optimum with the same solver. The RBF rows
are each primal spelling under `kernelize`, and the spellings of the dual. Times are the best of some runs, in turn.
"""

import argparse
import time

import numpy as np
import pandas as pd
import pyomo.environ as pyo

import svmopt
from svmopt.kernels import RBF
from svmopt.modelling import classification_model

FEATURES = 10
KERNEL = RBF(1 / FEATURES)
LIMIT = 2.0  # the largest ratio to the tidy spelling's time that passes


def score(m, i):
    return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b


def margin(m, i):
    return m.y[i] * score(m, i) >= 1 - m.xi[i]


def loss(m):
    return sum(m.xi[i] for i in m.I)


def add_classes(m, y):
    m.P = pyo.Set(within=m.I, initialize=np.flatnonzero(y > 0).tolist())
    m.N = m.I - m.P


# Each primal spelling adds the margins to the model, and returns the rule for the total loss.


def tidy(m, y):
    m.margin = pyo.Constraint(m.I, rule=margin)
    return loss


def filters(m, y):
    m.margin = pyo.Constraint(m.I, rule=margin)
    return lambda m: sum(m.xi[i] for i in m.I if m.y[i] > 0) + sum(m.xi[i] for i in m.I if not m.y[i] > 0)


def conditional_expression(m, y):
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: (score(m, i) if m.y[i] > 0 else -score(m, i)) >= 1 - m.xi[i])
    return loss


def several_returns(m, y):
    @m.Constraint(m.I)
    def margin(m, i):
        if m.y[i] > 0 and m.weight[i] > 0:
            return score(m, i) >= 1 - m.xi[i]
        return score(m, i) <= -1 + m.xi[i]

    return loss


def skip_and_expression(m, y):
    m.decision = pyo.Expression(m.I, rule=score)

    @m.Constraint(m.I)
    def above(m, i):
        return m.decision[i] >= 1 - m.xi[i] if m.y[i] > 0 else pyo.Constraint.Skip

    @m.Constraint(m.I)
    def below(m, i):
        return pyo.Constraint.Skip if m.y[i] > 0 or m.weight[i] == 0 else m.decision[i] <= -1 + m.xi[i]

    return loss


def subsets(m, y):
    add_classes(m, y)
    m.above = pyo.Constraint(m.P, rule=lambda m, i: score(m, i) >= 1 - m.xi[i])
    m.below = pyo.Constraint(m.N, rule=lambda m, i: score(m, i) <= -1 + m.xi[i])
    return lambda m: sum(m.xi[i] for i in m.P) + sum(m.xi[i] for i in m.N)


def membership(m, y):
    add_classes(m, y)
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: (1 if i in m.P else -1) * score(m, i) >= 1 - m.xi[i])
    return loss


def tuples(m, y):
    m.labelled = pyo.Set(dimen=2, initialize=list(enumerate(y.tolist())))
    m.margin = pyo.Constraint(m.labelled, rule=lambda m, i, sign: sign * score(m, i) >= 1 - m.xi[i])
    return lambda m: sum(m.xi[i] for i, _ in m.labelled)


def indexed_sets(m, y):
    m.S = pyo.Set(initialize=[-1, 1])
    m.rows = pyo.Set(m.S, initialize={sign: np.flatnonzero(y == sign).tolist() for sign in (-1, 1)})
    m.margin = pyo.Constraint(m.I, rule=margin)
    return lambda m: sum(m.xi[i] for sign in m.S for i in m.rows[sign])


def first_last_next(m, y):
    m.margin = pyo.Constraint(m.I, rule=margin)
    return lambda m: m.xi[m.I.first()] + sum(m.xi[m.I.next(i)] for i in m.I if i != m.I.last())


def param_from_dict(m, y):
    m.label = pyo.Param(m.I, initialize=dict(enumerate(y.tolist())))
    m.margin = pyo.Constraint(m.I, rule=lambda m, i: m.label[i] * score(m, i) >= 1 - m.xi[i])
    return loss


def loop(m, y):
    def total(m):
        value = 0
        for i in m.I:
            value += m.xi[i]
        return value

    m.margin = pyo.Constraint(m.I, rule=margin)
    return total


def labels_in(collection):
    def spelling(m, y):
        labels = collection(y.tolist())
        m.margin = pyo.Constraint(m.I, rule=lambda m, i: labels[i] * score(m, i) >= 1 - m.xi[i])
        return loss

    return spelling


PRIMALS = {
    one.__name__: one
    for one in (
        *(tidy, filters, conditional_expression, several_returns, skip_and_expression, subsets, membership),
        *(tuples, indexed_sets, first_last_next, param_from_dict, loop),
    )
} | {"list": labels_in(list), "dict": labels_in(lambda y: dict(enumerate(y))), "series": labels_in(pd.Series)}


def primal(spelling):
    def formulation(X, y):
        m = classification_model(X, y)
        m.w, m.b, m.xi = pyo.Var(m.J), pyo.Var(), pyo.Var(m.I, within=pyo.NonNegativeReals)
        total = spelling(m, y)
        m.objective = pyo.Objective(rule=lambda m: 0.5 * sum(m.w[j] ** 2 for j in m.J) + total(m))
        return m

    return formulation


def product(m, i, k):
    return m.alpha[i] * m.alpha[k] * m.K[i, k]


def by_subsets(m):
    def block(rows, columns):
        return sum(product(m, i, k) for i in rows for k in columns)

    return block(m.P, m.P) + block(m.N, m.N) - 2 * block(m.P, m.N)


DUALS = {
    "tidy": lambda m: sum(m.y[i] * m.y[k] * product(m, i, k) for i in m.I for k in m.I),
    "filters": lambda m: sum(
        m.y[i] * m.y[k] * product(m, i, k) for i in m.I for k in m.I if m.weight[i] > 0 and m.weight[k] > 0
    ),
    "conditional_expression": lambda m: sum(
        (1 if m.y[i] == m.y[k] else -1) * product(m, i, k) for i in m.I for k in m.I
    ),
    "filter_on_pairs": lambda m: sum(m.y[i] * m.y[k] * product(m, i, k) for i in m.I for k in m.I if i + k >= 0),
    "subsets": by_subsets,
    "expression": lambda m: sum(m.alpha[i] * m.y[i] * m.score[i] for i in m.I),
}


def dual(square):
    def formulation(X, y):
        m = classification_model(X, y, kernel=KERNEL)
        m.alpha = pyo.Var(m.I, bounds=(0, 1))
        if square is by_subsets:
            add_classes(m, y)
        if square is DUALS["expression"]:
            m.score = pyo.Expression(m.I, rule=lambda m, i: sum(m.alpha[k] * m.y[k] * m.K[i, k] for k in m.I))
        m.objective = pyo.Objective(rule=lambda m: sum(m.alpha[i] for i in m.I) - square(m) / 2, sense=pyo.maximize)
        m.balance = pyo.Constraint(rule=lambda m: sum(m.alpha[i] * m.y[i] for i in m.I) == 0)
        return m

    return formulation


def data(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, FEATURES))
    return X, np.where(X[:, 0] + X[:, 1] * X[:, 2] / 2 + rng.normal(0, 0.5, rows) > 0.3, 1, -1)


def compare(title, formulations, rows, repeats):
    """Print a table, and return whether every spelling passes."""
    X, y = data(rows)
    building, seconds, results = {}, {}, {}
    for _ in range(1 + repeats):  # the first round also pays for imports and for the check of each trace
        for name, formulation in formulations.items():
            started = time.process_time()
            model = formulation(X, y)
            built = time.process_time()
            results[name] = svmopt.solve(model)
            seconds[name] = min(seconds.get(name, np.inf), time.process_time() - started)
            building[name] = min(building.get(name, np.inf), built - started)
    print(f"\n{title}, {rows:,} rows\n")
    print("| spelling | CPU seconds | of which building | ratio | solver |\n|---|--:|--:|--:|---|")
    passes, reference = True, results["tidy"]
    for name, result in results.items():
        ratio = seconds[name] / seconds["tidy"]
        same = result.status == "optimal" and np.isclose(result.objective, reference.objective, rtol=2e-6)
        good = same and result.solver == reference.solver and ratio <= LIMIT
        verdict = "" if good else " FAILS" if same else " WRONG"
        print(f"| {name} | {seconds[name]:.3f} | {building[name]:.3f} | {ratio:.2f} | {result.solver}{verdict} |")
        passes &= good
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--linear", type=int, default=20_000, help="rows for the linear SVM; 0 leaves it out")
    parser.add_argument("--rbf", type=int, default=3_000, help="rows for the RBF SVM; 0 leaves it out")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="time only the spellings whose names contain this")
    options = parser.parse_args()
    primals = {name: primal(one) for name, one in PRIMALS.items() if name == "tidy" or options.only in name}
    duals = {name: dual(one) for name, one in DUALS.items() if name == "tidy" or options.only in name}
    tables = [
        ("Linear primal", primals, options.linear),
        ("RBF primal", {name: svmopt.kernelize(one, KERNEL) for name, one in primals.items()}, options.rbf),
        ("RBF dual", duals, options.rbf),
    ]
    passes = [compare(title, formulations, rows, options.repeats) for title, formulations, rows in tables if rows]
    return int(not all(passes))


if __name__ == "__main__":
    raise SystemExit(main())
