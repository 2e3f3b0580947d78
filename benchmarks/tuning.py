"""svmopt.tune beside GridSearchCV over scikit-learn's SVC, on the same rows, folds, grid and n_jobs.

    python benchmarks/tuning.py magic.csv.gz

The file is the MAGIC Gamma Telescope data (Bock; UCI), or any CSV of numbers with the class last.
"""

import argparse
import time

import numpy as np
import pandas as pd
import sklearn.svm
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svmopt

GRID = [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]


def with_svmopt(X, y, cv, n_jobs):
    tuning = svmopt.tune(X, y, kernel="rbf", C=GRID, gamma=GRID, cv=cv, test_size=0, n_jobs=n_jobs)
    return tuning.table.set_index(["C", "gamma"])["mean_score"].sort_index()


def with_scikit_learn(X, y, cv, n_jobs):
    pipeline = make_pipeline(StandardScaler(), sklearn.svm.SVC())
    search = GridSearchCV(pipeline, {"svc__C": GRID, "svc__gamma": GRID}, cv=cv, n_jobs=n_jobs).fit(X, y)
    table = pd.DataFrame(search.cv_results_).rename(columns={"param_svc__C": "C", "param_svc__gamma": "gamma"})
    return table.set_index(["C", "gamma"])["mean_test_score"].sort_index()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    table = pd.read_csv(options.data).sample(options.rows, random_state=0)
    X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy(str)
    cv = StratifiedKFold(5, shuffle=True, random_state=0)

    print(f"{len(y):,} rows, 6 x 6 grid, 5 folds, n_jobs={options.jobs}; each side refits its best candidate")
    seconds, scores = [], []
    for name, run in (("svmopt.tune", with_svmopt), ("GridSearchCV", with_scikit_learn)):
        run(X[:700], y[:700], 2, options.jobs)  # untimed: starts the workers and loads compiled code
        started = time.perf_counter()
        scores.append(run(X, y, cv, options.jobs))
        seconds.append(time.perf_counter() - started)
        C, gamma = scores[-1].idxmax()
        print(f"{name:<13}{seconds[-1]:7.1f} s   best score {scores[-1].max():.4f} at C={C:g}, gamma={gamma:g}")
    print(f"svmopt is {seconds[1] / seconds[0]:.2f} times as fast")
    print(f"largest difference in any candidate's score: {np.abs(scores[0] - scores[1]).max():.4f}")


if __name__ == "__main__":
    main()
