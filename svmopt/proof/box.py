"""The certificate of a `SimpleDual`, whose finite box makes the argument short.

Let F be the objective, g its gradient at u, and r the sum of u, which is 0 up to rounding. By convexity, for any
multiplier m and any feasible v,

    F(v) >= F(u) + (g - m).(v - u) - m r.

Letting each v_t run to the worse end of its box gives the lower bound. Moving one variable by -r makes u feasible,
which gives the upper bound. Every computed quantity enters with a bound on its rounding error.
"""

import math

import numpy as np

from svmopt._util.arrays import EPS, Array
from svmopt.program.simple_dual import SimpleDual
from svmopt.proof.certificate import Certificate


def certify_box(
    dual: SimpleDual, u: Array, multiplier: float, scores: Array, errors: Array, largest_diagonal: float
) -> tuple[float, Certificate]:
    """The objective and its certificate, both for the dual as it is written: the maximisation of -F.

    `scores` is K u for each point, to within `errors`. K must be semidefinite.
    """
    scores, errors, sizes = scores[dual.points], errors[dual.points], np.abs(u)
    below, above = u - dual.lower, dual.upper - u
    terms, summing = np.abs(scores) + np.abs(dual.cost), (len(u) + 4) * EPS
    reduced = scores + dual.cost - multiplier
    slope_errors = errors + 2 * EPS * (terms + abs(multiplier))
    descent = np.maximum((reduced + slope_errors) * below, (slope_errors - reduced) * above).sum() * (1 + summing)

    value = float(u @ (0.5 * scores + dual.cost))
    value_error = float(sizes @ (errors + summing * terms))
    total, excess = float(sizes.sum()), abs(float(u.sum()))
    residual = excess + summing * total
    repair = residual * (float((terms + slope_errors).max()) + residual * largest_diagonal)
    if min(below.min(), above.min()) < 0 or min(below.max(), above.max()) < 2 * residual:
        repair = math.inf  # u is outside its box, or no variable has room for the repair
    low, high = value - value_error - float(descent) - 2 * abs(multiplier) * residual, value + value_error + repair

    def relative(amount: float) -> float:
        return amount / abs(value) if value else (math.inf if amount else 0.0)

    certificate = Certificate(
        gap=relative(high - low),
        primal_feasibility=excess / total if total else 0.0,
        dual_feasibility=0.0,
        stationarity=0.0,
        complementarity=relative(float(descent)),
        rounding=relative(value_error),
        bounds=(0.0 - high, 0.0 - low),
    )
    return 0.0 - value, certificate
