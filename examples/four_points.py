"""Four points, from the primal to exact fractions: why do the primal and the dual agree?"""

import svmopt
from svmopt.formulations import soft_margin

X = [[0, 0], [2, 2], [2, 0], [3, 0]]
y = [-1, -1, 1, 1]
primal = soft_margin(X, y, C=0.75)
dual = svmopt.dualize(primal)
result = svmopt.solve(primal)

print("The primal:", svmopt.describe(primal), sep="\n")
print("\nEach constraint and bound gets a multiplier:", svmopt.lagrangian(primal), sep="\n")
print("\nThe optimum meets these conditions:", svmopt.kkt(primal, result), sep="\n")
print("\nPutting stationarity into the Lagrangian leaves the dual:", svmopt.describe(dual), sep="\n")

exact, exact_dual = result.exact(), svmopt.solve(dual).exact()
alpha = exact_dual.value("margin")
w = sum(alpha[i] * y[i] * X[i][0] for i in range(4)), sum(alpha[i] * y[i] * X[i][1] for i in range(4))
print(f"\nThe primal's minimum is {exact.objective}, and the dual's maximum is {exact_dual.objective}.")
print("alpha =", *alpha)
print("sum_i alpha_i y_i x_i =", *w, "  and the primal's w =", *exact.value("w"))
print("b =", exact.value("b"), "  xi =", *exact.value("xi"))

dual.C = 2  # the dual keeps C as a param
print(f"At C = 2 no row has a slack, and the optimum is {svmopt.solve(dual).exact().objective}.")
