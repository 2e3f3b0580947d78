"""How does one outlier move, then break, the hard margin?"""

import matplotlib.pyplot as plt
import numpy as np

import svmopt
from svmopt.formulations import hard_margin, soft_margin

rng = np.random.default_rng(3)
y = np.repeat([-1, 1], 20)
X = rng.normal(scale=0.6, size=(40, 2)) + y[:, None] * [1.6, 1.0]

figure, (clean, moved, broken) = plt.subplots(1, 3, figsize=(13, 4.8), layout="constrained")
before = svmopt.solve(hard_margin(X, y))
svmopt.plots.boundary(before, clean).set_title(f"Hard margin: {before.margin:.2f}")

# One more row of class +1, close to the other class.
y = np.append(y, 1)
after = svmopt.solve(hard_margin(np.vstack([X, [-1.0, 0.9]]), y))
svmopt.plots.boundary(after, moved).set_title(f"One outlier: {after.margin:.2f}")
print(f"One outlier narrows the margin from {before.margin:.3f} to {after.margin:.3f}.")

# The same row in the middle of the other class.
X = np.vstack([X, [-1.6, -1.0]])
try:
    svmopt.solve(hard_margin(X, y))
except svmopt.NotSeparableError as error:
    print(f"Further in, it leaves none. {error}")
soft = svmopt.solve(soft_margin(X, y, C=1))
svmopt.plots.boundary(soft, broken).set_title(f"No hard margin; the soft one: {soft.margin:.2f}")
print(f"The soft margin pays a slack of {soft.slacks[-1]:.2f} for it, and keeps {soft.margin:.3f}.")
plt.show()
