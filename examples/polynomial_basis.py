"""Is the polynomial kernel the same as its explicit basis? (x.z + 1)^2 = phi(x).phi(z), so it should be."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles

import svmopt
from svmopt.formulations import kernel_dual, soft_margin
from svmopt.kernels import Polynomial


def phi(X):
    a, b = X.T
    root = np.sqrt(2)
    return np.column_stack([np.ones(len(X)), root * a, root * b, a**2, root * a * b, b**2])


X, y = make_circles(80, noise=0.12, factor=0.45, random_state=0)
explicit = svmopt.solve(soft_margin(X, y, C=5, phi=phi))
implicit = svmopt.solve(kernel_dual(X, y, C=5, kernel=Polynomial(degree=2, gamma=1, coef0=1)))

new = np.random.default_rng(0).uniform(-1.5, 1.5, size=(1000, 2))
difference = np.abs(explicit.decision_function(new) - implicit.decision_function(new)).max()
print(f"Objectives: {explicit.objective:.10f} with the basis, {implicit.objective:.10f} with the kernel.")
print(f"On 1,000 new points f(x) differs by at most {difference:.1e}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9.6, 5.6), layout="constrained")
svmopt.plots.boundary(explicit, left, X=X).set_title("The primal on six basis functions")
svmopt.plots.boundary(implicit, right).set_title("The dual with the kernel")
plt.show()
