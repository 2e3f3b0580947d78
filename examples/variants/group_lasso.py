"""The SVM with a group lasso penalty (Yuan and Lin), which switches whole groups of features off.

min  sum_g |w_g| + C sum_i xi_i
s.t. y_i f(x_i) >= 1 - xi_i,  xi_i >= 0    for all i

`groups` lists the column numbers of each group, and |w_g| is the Euclidean norm of its weights.
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def group_lasso(X, y, *, groups, C=1.0):
    m = classification_model(X, y)
    m.C = positive_param("C", C)
    m.G = pyo.RangeSet(0, len(groups) - 1)
    m.members = pyo.Set(m.G, within=m.J, initialize=dict(enumerate(groups)))
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.xi = pyo.Var(m.I, within=pyo.NonNegativeReals)

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Objective()
    def objective(m):
        penalty = sum(pyo.sqrt(sum(m.w[j] ** 2 for j in m.members[g])) for g in m.G)
        return penalty + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    return m
