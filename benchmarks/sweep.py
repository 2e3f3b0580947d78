"""Time solver="auto" beside every named solver that can take the model, over a range of sizes.

    python benchmarks/sweep.py FILE [--only TEXT]

FILE is magic.csv.gz, or another CSV file with a `label` column. All solves share one process, after untimed ones
have loaded the solvers.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import workloads

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF

FORMULATIONS = {
    "kernel_dual, RBF": partial(F.kernel_dual, kernel=RBF()),
    "svr_dual, RBF": partial(F.svr_dual, kernel=RBF()),
    "nu_svr, RBF": svmopt.kernelize(F.nu_svr, RBF()),
    "soft_margin": F.soft_margin,
    "l1_norm": F.l1_norm,
    "robust": F.robust,
}
NAMED = ("tall", "smo", "piqp", "clarabel", "highs", "ipopt")
SIZES = (30, 60, 120, 250, 490, 600, 1000, 2000, 5000)
OUT_OF_REACH = 8  # a solver that takes this many times the best, and over 0.1 s, is not run at larger sizes


def seconds(build, solver):
    """The best of up to five solves within 0.3 s, and the solver used. Infinite unless the answer is certified."""
    times = []
    while len(times) < 5 and sum(times) < 0.3:
        started = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore"):
                result = svmopt.solve(build(), solver, time_limit=5)
        except svmopt.SolverError:
            return np.inf, solver
        times.append(time.perf_counter() - started if result.status == "optimal" else np.inf)
    return min(times), result.solver


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--only", default="", help="run the formulations whose title has this text")
    options = parser.parse_args()
    X, y = workloads.load(options.file, 0)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], y[order]
    for solver in NAMED:
        seconds(partial(F.soft_margin, X[:30], y[:30]), solver)
    seconds(partial(FORMULATIONS["kernel_dual, RBF"], X[:2000], y[:2000]), "smo")

    print("| formulation | rows | auto takes | seconds | best named | seconds | ratio |\n|---|--:|---|--:|---|--:|--:|")
    worst = 0.0
    for title in (title for title in FORMULATIONS if options.only in title):
        target, running = y / 2 + np.sin(X[:, 0]) if "svr" in title else y, NAMED
        for rows in SIZES:
            build = partial(FORMULATIONS[title], X[:rows], target[:rows])
            times = {solver: seconds(build, solver)[0] for solver in running}
            auto, chosen = seconds(build, "auto")
            best = min(times, key=times.get)
            running = [solver for solver in running if times[solver] <= max(OUT_OF_REACH * times[best], 0.1)]
            worst = max(worst, ratio := auto / times[best])
            print(
                f"| {title} | {rows:,} | {chosen} | {auto:.3g} | {best} | {times[best]:.3g} | {ratio:.2f} |", flush=True
            )
    print(f"\nThe largest ratio is {worst:.2f}.")


if __name__ == "__main__":
    main()
