"""What is the epsilon tube? Errors inside it are free, so only rows on or outside it shape the fit."""

import matplotlib.pyplot as plt
import numpy as np

import svmopt
from svmopt.formulations import svr_dual
from svmopt.kernels import RBF

rng = np.random.default_rng(0)
X = np.sort(rng.uniform(0, 6, size=(50, 1)), axis=0)
y = np.sin(X[:, 0]) + 0.2 * rng.normal(size=50)

model = svr_dual(X, y, C=3, kernel=RBF(gamma=0.5))
figure, row = plt.subplots(1, 3, figsize=(13, 4.6), layout="constrained", sharey=True)
counts = []
for ax, epsilon in zip(row, (0.05, 0.25, 0.6), strict=True):
    model.epsilon = epsilon
    result = svmopt.solve(model)
    counts.append(len(result.support))
    print(f"epsilon = {epsilon}: {counts[-1]} support vectors, {np.count_nonzero(result.slacks)} outside")
    svmopt.plots.tube(result, ax).set_title(f"{counts[-1]} support vectors")
plt.show()
