"""What do C and gamma do? C prices each slack, and gamma sets how near a row must be to count."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import svmopt
from svmopt.formulations import kernel_dual
from svmopt.kernels import RBF

X, y = make_moons(80, noise=0.25, random_state=1)
X_new, y_new = make_moons(2000, noise=0.25, random_state=2)

figure, grid = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
accuracy = {}
for row, C in zip(grid, (1, 100), strict=True):
    for ax, gamma in zip(row, (0.1, 1, 30), strict=True):
        result = svmopt.solve(kernel_dual(X, y, C=C, kernel=RBF(gamma=gamma)))
        seen, unseen = np.mean(result.predict(X) == y), np.mean(result.predict(X_new) == y_new)
        accuracy[C, gamma] = seen, unseen
        print(f"C = {C:<4} gamma = {gamma:<4} right on {seen:.0%} of its rows and {unseen:.0%} of new ones")
        svmopt.plots.boundary(result, ax).set_title(f"C = {C}, gamma = {gamma}: {unseen:.0%} on new rows")

results = {C: svmopt.solve(kernel_dual(X, y, C=C, kernel=RBF(gamma=1))) for C in np.logspace(-1, 3, 13)}
svmopt.plots.path(results).set_title("A higher C needs fewer support vectors")
plt.show()
