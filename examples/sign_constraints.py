"""What does it cost to insist that a larger, rougher tumour never looks more benign?"""

import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer

import svmopt
from svmopt.formulations import soft_margin

cancer = load_breast_cancer(as_frame=True)
X = cancer.data.filter(like="mean")
X, malignant = (X - X.mean()) / X.std(), cancer.target == 0
rising = ["mean radius", "mean perimeter", "mean area", "mean compactness"]

m = soft_margin(X, malignant, C=1)
free = svmopt.solve(m)

m.sign = pyo.Constraint(rising, rule=lambda m, name: m.w[m.feature(name)] >= 0)
signed = svmopt.solve(m)

print(svmopt.describe(m), end="\n\n")
# A price is how fast the objective would rise if that weight's floor were raised from 0.
for name, price in zip(rising, signed.multipliers("sign"), strict=True):
    j = m.feature(name)
    print(f"{name:<17} w: {free.w[j]:6.3f} -> {signed.w[j]:6.3f}   price {price:.3f}")
print(f"The objective rises from {free.objective:.3f} to {signed.objective:.3f}.")
