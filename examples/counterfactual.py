"""What is the smallest change that would turn a refused loan into a granted one?"""

import tempfile
import warnings

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmopt

# Drawn applicants, with money in thousands. The bank grants a loan if debts are small beside income and savings.
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform([20, 0, 0, 21], [120, 60, 80, 70], (300, 4)), columns=["income", "debt", "savings", "age"])
granted = X.debt / X.income - X.savings / 200 + 0.05 * rng.normal(size=300) < 0.25
pipeline = make_pipeline(StandardScaler(), svmopt.SVC(C=10, gamma=0.1)).fit(X, granted)
with tempfile.TemporaryDirectory() as folder:
    svmopt.save(pipeline, f"{folder}/loans.svm")
    bank = svmopt.load(f"{folder}/loans.svm")  # it holds the scaler, so the variables below are in the data's own units

applicant = pd.Series({"income": 45.0, "debt": 30.0, "savings": 10.0, "age": 34.0})
spread = X.std()

m = pyo.ConcreteModel()
m.z = pyo.Var(list(X.columns), bounds=(0, None), initialize=applicant.to_dict())
m.z["age"].fix()  # not theirs to change
m.effort = pyo.Objective(expr=sum(((m.z[name] - applicant[name]) / spread[name]) ** 2 for name in X.columns))
m.granted = pyo.Constraint(expr=bank.expression(m.z) >= 0.01)  # a little past the boundary

warnings.filterwarnings("ignore", ".*only a local optimum")  # expected of an RBF kernel, and printed below
result = svmopt.solve(m, "ipopt")
table = pd.DataFrame([applicant, pd.Series(m.z.extract_values())], index=["now", "nearest"])
print(table.assign(granted=bank.predict(table)).round(1))
print(f"status: {result.status}. With an RBF kernel the problem is not convex, so a nearer point may exist.")
