"""From a certified answer to a Result, and to values in the model's own variables and `dual` and `rc` Suffixes."""

import time
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.block import BlockData

from svmopt.compiler import columns
from svmopt.compiler.compiled import Compiled, pyomo_duals, pyomo_reduced_costs
from svmopt.compiler.components import numbered_entries
from svmopt.modelling.functions import load_multipliers
from svmopt.program.program import Program, Solution
from svmopt.proof.residuals import Residuals, tidied
from svmopt.reductions.local_model import LocalModel, prices_and_slopes
from svmopt.results import named
from svmopt.results.declaration import fit_from
from svmopt.results.exact import NamedProgram
from svmopt.results.fitted import Fit
from svmopt.results.layout import layout_of
from svmopt.results.optimum.accuracy import finished
from svmopt.results.optimum.intercept import Centring, centred
from svmopt.results.result import Attempt, Result, Status, new_result
from svmopt.solvers.interface import Settings
from svmopt.solving.attempts import Answer
from svmopt.symbolic.link import primal_answer

LOST_IN_ROUNDING = "proved the objective, but its decision values are lost in rounding"

_HEAD, _NARROW = 64, 1e-9  # only a column whose first rows differ by so small a share of their size can cause that
_MOST_ROUNDING = 1e-3  # of the mean size of the decision values
_CONDITIONAL: dict[str, Status] = {"local": "local", "perturbed": "perturbed"}  # by the certificate's basis


def result_of(
    model: Any,
    original: Compiled,
    compiled: Compiled,
    answer: Answer,
    name: str,
    tried: list[Attempt],
    settings: Settings,
    started: float,
) -> Result:
    """`answer` solves `compiled`, which is `original` unless the solver worked on a copy of the model."""
    tol = settings.tol
    centring, certificate = _centred(compiled, answer, settings), answer.certificate
    solution = centring.solution
    values = named.values_by_name(compiled, solution)
    columns.load(original.variables, values)
    fill_suffixes(model, compiled, solution)
    if getattr(model, "uses_multipliers", False):
        load_multipliers(model, pyomo_duals(compiled, solution))
    status: Status = "time_limit" if settings.seconds_left == 0 or solution.timed_out else "inaccurate"
    if certificate.holds(tol):
        status = _CONDITIONAL.get(certificate.basis, "optimal")
    fit = fit_in(model, compiled, centring, certificate.worst, settings)
    if status == "optimal" and fit is not None and _is_lost_in_rounding(fit):
        status, tried = "inaccurate", [*tried[:-1], Attempt(name, LOST_IN_ROUNDING)]
    return new_result(
        status=status,
        objective=compiled.sense * compiled.program.objective(solution.x) + 0.0,  # adding 0 turns -0.0 into 0.0
        certificate=certificate,
        solver=name,
        attempts=tuple(tried),
        fit=fit,
        values=values,
        multipliers=named.multipliers_by_name(compiled, solution) | named.bound_prices(compiled, solution),
        solution=solution,
        program=NamedProgram.of(compiled),
        seconds=time.monotonic() - started,
    )


def _is_lost_in_rounding(fit: Fit) -> bool:
    """Whether a feature's offset so dwarfs its spread that w.x + b cancels to a few digits, which may change labels."""
    X = fit.dataset.X
    if not isinstance(X, np.ndarray):
        return False
    narrow = X[:, np.ptp(X[:_HEAD], axis=0) < _NARROW * np.abs(X[0])]
    if not np.ptp(narrow, axis=0).any():  # a constant column has no spread to lose
        return False
    if (predictor := fit.optional("predictor")) is None:
        return False
    scores = predictor.scores(X, fit.dataset.row_data)
    return bool(np.max(predictor.allowance) > _MOST_ROUNDING * np.abs(scores).mean())


def _centred(compiled: Compiled, answer: Answer, settings: Settings) -> Centring:
    """An SVM's answer made accurate, with its intercepts in the middle of their optimal ranges if that is as good."""
    layout, program = layout_of(compiled), compiled.program
    if layout is None:
        return Centring(answer.solution, False, {}, {})
    solution, gap = finished(program, answer.solution, answer.certificate, settings.deadline)
    centring = centred(layout, solution, settings.deadline)._replace(gap=gap)
    if centring.solution is solution:
        return centring
    if not program.integer.any():
        with np.errstate(all="ignore"):  # the certificate's bounds hold for the optimum, whichever point is shown
            moved = tidied(program, centring.solution)
            if _estimate(program, moved) <= max(answer.certificate.worst, settings.tol):
                return centring._replace(solution=moved)
    return Centring(solution, False, {}, {}, gap)


def _estimate(program: Program, solution: Solution) -> float:
    """Roughly how far a solution is from optimal."""
    if not program.epigraphs:
        return Residuals(program, solution).estimate
    points = [solution.x[terms.arguments] for terms in program.epigraphs]
    model = LocalModel(program, points, [price for price, _ in prices_and_slopes(program, solution)])
    return Residuals(model.program, model.carry(solution)).estimate


def fit_in(model: Any, compiled: Compiled, centring: Centring, error: float, settings: Settings) -> Fit | None:
    """The SVM in the solution. That of a derived dual is read from its primal."""
    if (primal := primal_answer(model, compiled, centring.solution)) is not None:
        model, compiled, solution = primal
    if (layout := layout_of(compiled)) is None:
        return None
    if primal is not None:
        centring = centred(layout, solution, settings.deadline)._replace(gap=centring.gap)
    return fit_from(model, compiled, layout, centring, error)


def _import_suffixes(model: Any) -> list[Any]:
    return [suffix for suffix in model.component_objects(pyo.Suffix, active=True) if suffix.import_enabled()]


def clear_suffixes(model: Any) -> None:
    """Empty every import Suffix before a solve, so that none keeps values from an earlier one."""
    for suffix in _import_suffixes(model) if isinstance(model, BlockData) else ():
        suffix.clear_all_values()


def fill_suffixes(model: Any, compiled: Compiled, solution: Solution) -> None:
    """A Suffix serves the block that holds it. A model with integer variables has no multipliers to give.

    `compiled` may come from a copy of the model, so components are matched by name.
    """
    if compiled.program.integer.any():
        return
    for suffix in _import_suffixes(model):
        block = suffix.parent_block()
        if suffix.local_name == "dual":
            duals = pyomo_duals(compiled, solution)
            for constraint in block.component_objects(pyo.Constraint, active=True):
                if constraint.name in duals:
                    values = duals[constraint.name].ravel()
                    suffix.update((row, float(values[at])) for at, row in numbered_entries(constraint) if row.active)
        elif suffix.local_name == "rc":
            costs = pyomo_reduced_costs(compiled, solution)
            for component in block.component_objects(pyo.Var):
                if (variable := compiled.variable(component.name)) is not None:
                    values = costs[variable.name].ravel()
                    for index, entry in component.items():
                        suffix[entry] = float(values[variable.column(index) - variable.start])
