"""The ranking SVM (Joachims): within a query, a row with a higher y should score higher.

min  1/2 w.w + C sum_{(i, k) in P} xi_ik
s.t. w.x_i - w.x_k >= 1 - xi_ik,  xi_ik >= 0    for all (i, k) in P

P holds the pairs of rows of one query with y_i > y_k.
"""

import pandas as pd
import pyomo.environ as pyo

from svmopt.modelling import positive_param, regression_model


def ranking(X, y, *, query, C=1.0):
    m = regression_model(X, y, row_data={"query": query})
    m.C = positive_param("C", C)
    rows = pd.DataFrame({"query": list(query), "y": list(y)}).reset_index()
    pairs = rows.merge(rows, on="query", suffixes=("_i", "_k")).query("y_i > y_k")
    m.P = pyo.Set(within=m.I * m.I, initialize=list(zip(pairs.index_i, pairs.index_k, strict=True)))
    m.w = pyo.Var(m.J)
    m.xi = pyo.Var(m.P, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J)

    @m.Objective()
    def objective(m):
        return 0.5 * sum(m.w[j] ** 2 for j in m.J) + m.C * sum(m.xi[i, k] for i, k in m.P)

    @m.Constraint(m.P)
    def order(m, i, k):
        return m.decision[i] - m.decision[k] >= 1 - m.xi[i, k]

    return m
