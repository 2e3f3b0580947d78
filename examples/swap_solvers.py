"""What changes when I swap solvers? The time and the last digits, and not the answer."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import svmopt
from svmopt.formulations import soft_margin

X, y = load_iris(return_X_y=True)
model = soft_margin(X[y > 0], y[y > 0], C=10)

results = {name: svmopt.solve(model, solver=name) for name in ("highs", "ipopt", "clarabel", "piqp", "tall")}
for name, result in results.items():
    print(
        f"{name:<9} {result.status}   objective {result.objective:.12f}   gap {result.certificate.gap:.0e}   "
        f"{len(result.support)} support vectors   {result.seconds:.3f} s"
    )

report = svmopt.compare(results)
print(report.summary)
svmopt.plots.kkt(results["highs"]).set_title("Every solver's answer must have this shape")
plt.show()
