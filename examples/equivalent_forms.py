"""Are the slack, hinge and dual forms the same problem, with C and with lambda?"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import svmopt
from svmopt.formulations import hinge, kernel_dual, soft_margin

X, y = load_breast_cancer(return_X_y=True)
X, C = scale(X[:, :10]), 0.5
lam = 1 / (2 * C * len(y))

models = {
    "slack, C": soft_margin(X, y, C=C),
    "slack, lambda": soft_margin(X, y, lam=lam),
    "hinge, C": hinge(X, y, C=C),
    "hinge, lambda": hinge(X, y, lam=lam),
    "dual": kernel_dual(X, y, C=C),
    "derived dual": svmopt.dualize(soft_margin(X, y, C=C)),
}
results = {name: svmopt.solve(model) for name, model in models.items()}
for name, result in results.items():
    print(f"{name:<14} objective {result.objective:12.8f}   w[0] {result.w[0]:.8f}   b {result.b:.8f}")
print(f"The lambda forms' objective is 2 lam = {2 * lam:.6f} times the others'. The minimiser is the same.")

report = svmopt.compare(results)
print(report.summary)
svmopt.plots.agreement(report)
plt.show()
