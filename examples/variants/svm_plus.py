"""SVM+ (Vapnik and Vashist): privileged features z, known only in training, model the slacks.

    min  1/2 w.w + gamma/2 v.v + C sum_i xi_i,    xi_i = v.z_i + d
    s.t. y_i f(x_i) >= 1 - xi_i,  xi_i >= 0       for all i

kernelize(svm_plus, {"x": RBF(), "z": RBF()}) gives each table a kernel of its own.
"""

import pyomo.environ as pyo

from svmopt.modelling import classification_model, positive_param


def svm_plus(X, y, *, z, C=1.0, gamma=1.0):
    m = classification_model(X, y, row_data={"z": z})  # a table, so it adds z[i, j] and its columns J_z
    m.C, m.gamma = positive_param("C", C), positive_param("gamma", gamma)
    m.w, m.b = pyo.Var(m.J), pyo.Var()
    m.v, m.d = pyo.Var(m.J_z), pyo.Var()

    @m.Expression(m.I)
    def decision(m, i):
        return sum(m.w[j] * m.x[i, j] for j in m.J) + m.b

    @m.Expression(m.I)
    def xi(m, i):
        return sum(m.v[j] * m.z[i, j] for j in m.J_z) + m.d

    @m.Objective()
    def objective(m):
        norm = sum(m.w[j] ** 2 for j in m.J) + m.gamma * sum(m.v[j] ** 2 for j in m.J_z)
        return 0.5 * norm + m.C * sum(m.xi[i] for i in m.I)

    @m.Constraint(m.I)
    def margin(m, i):
        return m.y[i] * m.decision[i] >= 1 - m.xi[i]

    @m.Constraint(m.I)
    def non_negative(m, i):
        return m.xi[i] >= 0

    return m
