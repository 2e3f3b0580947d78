"""What does a soft margin look like? Give a file name to save the picture, as the README's was."""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

import svmopt
from svmopt.formulations import soft_margin

wine = load_wine(as_frame=True)
two_kinds = wine.target < 2
X, y = wine.data.loc[two_kinds, ["alcohol", "flavanoids"]], wine.target[two_kinds]

model = soft_margin(X, y, C=3)
result = svmopt.solve(model)
print(svmopt.describe(model), result, sep="\n\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 5.6), layout="constrained")
svmopt.plots.boundary(result, left).set_title("The soft margin between two wines")
svmopt.plots.kkt(result, right).set_title("Its optimality conditions, row by row")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=90, bbox_inches="tight")
else:
    plt.show()
