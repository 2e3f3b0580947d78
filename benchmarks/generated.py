"""Small LPs and QPs whose optimum, or lack of one, is known by construction. None of svmopt's code decides the truth.

Each starts from small whole numbers: a point and multipliers are chosen first, and the costs and bounds are then set so
that the optimality conditions hold. A change of variables and a scaling by powers of two make it hard. All of that is
done in Python's integers and fractions, and every coefficient is checked to be a float64 exactly.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo

import svmopt
from svmopt.solving.solve import solve_quietly

FAMILIES = ("plain", "collinear", "offset", "tiny", "huge", "degenerate", "infeasible", "unbounded")
TOL = 1e-6


class Problem(NamedTuple):
    """min x'Qx / 2 + cost.x  s.t.  A x >= limits, or == where `equal`,  x >= 0 where `signed`."""

    family: str
    Q: np.ndarray
    cost: np.ndarray
    A: np.ndarray
    limits: np.ndarray
    equal: np.ndarray
    signed: np.ndarray
    truth: Fraction | str  # the optimum, "infeasible" or "unbounded"


def problem(seed):
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    size, rows = int(rng.integers(2, 6)), int(rng.integers(3, 10))

    def whole(low, high, *shape):
        return rng.integers(low, high + 1, shape).astype(object)

    A, root = whole(-4, 4, rows, size), whole(-2, 2, int(rng.integers(1, size + 1)), size) * int(rng.random() < 0.5)
    A[:, 0] += ~A.any(axis=1).astype(bool)
    signed, equal = (rng.random(size) < 0.3) & (np.arange(size) > 1), rng.random(rows) < 0.15
    if family == "degenerate":
        A[-1], equal[-1] = A[0] * int(rng.choice([-1, 1, 2])), False
    ray = np.where(signed, 1, whole(-2, 2, size))
    ray[0] = 1
    if family == "unbounded":  # along the ray no row falls, and there is no curvature
        A[:, 0] += np.where(equal, 0, whole(0, 1, rows)) - A @ ray
        root[:, 0] -= root @ ray
    x = whole(-5, 5, size)
    x = np.where(signed, np.maximum(x, 0), x)
    active = equal | (rng.random(rows) < (0.9 if family == "degenerate" else 0.5))
    y = np.where(equal, whole(-3, 3, rows), whole(family != "degenerate", 3, rows) * active)
    Q, limits = root.T @ root, A @ x - whole(1, 5, rows) * ~active
    cost = A.T @ y - Q @ x + whole(0, 2, size) * (signed & (x == 0))
    truth = None
    if family == "unbounded":
        cost[0] -= cost @ ray + 1
        truth = family
    elif family == "infeasible":  # the last row is a sum of the others, negated and moved past them
        weights = whole(0, 2, rows - 1)
        A[-1], limits[-1], truth = -(weights @ A[:-1]), 1 - weights @ limits[:-1], family

    twist = family if truth is None else rng.choice(FAMILIES[:5])
    T = np.eye(size, dtype=int).astype(object)  # x = T u
    if twist == "collinear":  # both free columns become a large multiple of the first, and differ by the second
        large = int(2 ** rng.uniform(8, 20 if root.any() else 44))
        T[:2, :2] = [[large, large + 1], [1, 1]]
    elif twist == "offset":
        shift = whole(-9, 9, size) * ~signed * 10 ** int(rng.integers(3, 12))
        x, limits, cost = x + shift, limits + A @ shift, cost - Q @ shift
    value = Fraction(int(x @ Q @ x), 2) + int(cost @ x)
    low, high = {"tiny": (-40, 0), "huge": (0, 40)}.get(twist, (0, 0))
    by_column, by_row, (weight,) = (np.array([Fraction(2) ** k for k in whole(low, high, n)]) for n in (size, rows, 1))
    T = T * by_column
    arrays = [weight * T.T @ Q @ T, weight * cost @ T, by_row[:, None] * (A @ T), by_row * limits]
    assert all((array.astype(float).astype(object) == array).all() for array in arrays)
    return Problem(family, *(array.astype(float) for array in arrays), equal, signed, truth or weight * value)


def model_of(problem):
    m, size = pyo.ConcreteModel(), len(problem.cost)
    m.x = pyo.Var(range(size), bounds=lambda m, j: (0 if problem.signed[j] else None, None))

    def dot(row):
        return sum(a * m.x[j] for j, a in enumerate(row.tolist()))

    square = sum(float(q) / 2 * m.x[j] * m.x[k] for (j, k), q in np.ndenumerate(problem.Q) if q)
    m.objective = pyo.Objective(expr=square + dot(problem.cost))
    m.rows = pyo.ConstraintList()
    for row, limit, equal in zip(problem.A, problem.limits.tolist(), problem.equal, strict=True):
        m.rows.add((limit, dot(row), limit if equal else None))
    return m


def holds(bounds, truth):
    """Whether the bounds, read exactly, hold the true optimum."""
    value = {"infeasible": math.inf, "unbounded": -math.inf}.get(truth, truth)
    return bounds[0] <= value <= bounds[1]


def outcome(problem, solver, seconds=None):
    """One of "settled", "undecided", "refused" and "false"."""
    try:
        result = solve_quietly(model_of(problem), solver, TOL, seconds)
    except svmopt.InfeasibleError:
        return "settled" if problem.truth == "infeasible" else "false"
    except svmopt.UnboundedError:
        return "settled" if problem.truth == "unbounded" else "false"
    except svmopt.SolverError as error:
        return "refused" if "cannot take" in str(error) else "undecided"
    if not holds(result.certificate.bounds, problem.truth):
        return "false"
    if result.status != "optimal":
        return "undecided"
    return "settled" if abs(Fraction(result.objective) - problem.truth) <= TOL * (abs(problem.truth) or 1) else "false"
