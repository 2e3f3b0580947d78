"""Which settings give the best yield, according to an SVR that was fitted to a few experiments?"""

import warnings

import numpy as np
import pyomo.environ as pyo

import svmopt


def true_yield(heat, time):
    """Unknown to the model. Under the budget heat + time <= 1, it is largest at (0.6, 0.4)."""
    return 80 - 60 * (heat - 0.7) ** 2 - 60 * (time - 0.5) ** 2


rng = np.random.default_rng(0)
settings = rng.random((80, 2))
measured = true_yield(*settings.T) + 0.3 * rng.normal(size=80)
surrogate = svmopt.SVR(C=1000, gamma=0.5, epsilon=0.3).fit(settings, measured)

m = pyo.ConcreteModel()
m.heat = pyo.Var(bounds=(0, 1), initialize=0.5)  # the bounds keep the search where there is data
m.time = pyo.Var(bounds=(0, 1), initialize=0.5)
m.predicted = pyo.Objective(expr=surrogate.expression([m.heat, m.time]), sense=pyo.maximize)
m.budget = pyo.Constraint(expr=m.heat + m.time <= 1)

warnings.filterwarnings("ignore", ".*only a local optimum")  # expected of an RBF kernel, and printed below
result = svmopt.solve(m, "ipopt")
best = m.heat.value, m.time.value
print(f"heat {best[0]:.2f}, time {best[1]:.2f} ({result.status})")
print(f"predicted yield {result.objective:.1f}, true yield {true_yield(*best):.1f}")
print(f"one more unit of budget is worth {result.multipliers('budget'):.1f}")
