"""What does it cost to bound the covariance of the score with membership of a group?"""

import numpy as np
import pyomo.environ as pyo

import svmopt
from svmopt.formulations import soft_margin

# Drawn applicants. The second feature predicts the label, and also gives the group away.
rng = np.random.default_rng(0)
group = rng.integers(2, size=300)
X = rng.normal(size=(300, 2)) + np.outer(group - 0.5, [0, 2])
y = X.sum(axis=1) + 0.7 * rng.normal(size=300) > 0
centred = (group - group.mean()) / len(group)

m = soft_margin(X, y, C=1)
m.limit = pyo.Param(initialize=1.0, mutable=True)


@m.Constraint()
def fair(m):
    covariance = sum(centred[i] * m.w[j] * m.x[i, j] for i in m.I for j in m.J)
    return (-m.limit, covariance, m.limit)


print(svmopt.describe(m), end="\n\n")
# The price is how fast the objective rises as the limit falls. It is 0 while the limit does not bind.
for limit in (1.0, 0.4, 0.2, 0.05):
    m.limit = limit
    result = svmopt.solve(m)
    accepted = result.predict(X)
    print(
        f"limit {limit:<4}  objective {result.objective:6.1f}  price {result.multipliers('fair'):5.1f}  "
        f"accuracy {np.mean(accepted == y):.0%}  "
        f"accepted by group: {accepted[group == 0].mean():.0%}, {accepted[group == 1].mean():.0%}"
    )
