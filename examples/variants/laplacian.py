"""The Laplacian SVM (Belkin, Niyogi and Sindhwani): f should vary little between neighbours, labelled or not.

    min  1/2 a'Ka + smoothness/2 sum_{(i, k) in E} (f(x_i) - f(x_k))^2 + C sum_i xi_i
    s.t. y_i f(x_i) >= 1 - xi_i,  xi_i >= 0    for the labelled rows

Here f(x) = sum_k a_k K(x, x_k) + b, and E joins each row to its nearest neighbours. Where `labelled` is 0,
y is not used.
"""

import pyomo.environ as pyo
from sklearn.neighbors import kneighbors_graph

from svmopt.modelling import classification_model, positive_param


def laplacian(X, y, *, labelled, C=1.0, smoothness=0.1, neighbours=3, kernel="rbf"):
    m = classification_model(X, y, kernel=kernel, row_data={"labelled": labelled})
    m.C, m.smoothness = positive_param("C", C), positive_param("smoothness", smoothness)
    m.E = pyo.Set(within=m.I * m.I, initialize=list(zip(*kneighbors_graph(X, neighbours).nonzero(), strict=True)))
    m.a, m.b = pyo.Var(m.I), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.a[k] * m.K[i, k] for k in m.I) + m.b

    @m.Objective()
    def objective(m):
        norm = sum(m.a[i] * m.a[k] * m.K[i, k] for i in m.I for k in m.I)
        roughness = sum((m.decision[i] - m.decision[k]) ** 2 for i, k in m.E)
        return 0.5 * norm + 0.5 * m.smoothness * roughness + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m, i):
        if not m.labelled[i]:
            return pyo.Constraint.Skip
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    return m
