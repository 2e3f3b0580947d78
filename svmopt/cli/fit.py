"""svmopt fit"""

import inspect
import math
from collections.abc import Callable
from dataclasses import asdict
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import svmopt
from svmopt.cli import building, options, output
from svmopt.cli.classes import class_options
from svmopt.errors import ModelError

if TYPE_CHECKING:
    from svmopt.cli.training_data import TrainingData
    from svmopt.io.saved_model import SavedModel
    from svmopt.results.result import Result

NOT_SAVED = "no: add --out MODEL to keep it"
_MANY_CLASSES = 5
Out = Annotated[Path | None, typer.Option("--out", "-o", metavar="MODEL", help="Save the model here.")]
Multiclass = Annotated[
    Literal["ovo", "ovr"] | None, options.model_option("For 3+ classes: one-vs-one (default) or one-vs-rest.")
]
Balanced = Annotated[bool, options.model_option("Weight each class inversely to its size.", "--balanced")]
ClassWeight = Annotated[
    list[str] | None, options.model_option("Multiply a class's loss. Repeatable.", metavar="LABEL=WEIGHT")
]


def fit(
    data: options.Data,
    columns: options.ColumnOptions,
    model: options.ModelOptions,
    file: options.FileOptions,
    out: Out = None,
    scale: options.Scale = False,
    multiclass: Multiclass = None,
    balanced: Balanced = False,
    class_weight: ClassWeight = None,
    solver: options.Solver = "auto",
    tol: options.Tol = 1e-6,
    time_limit: options.TimeLimit = None,
    exact: options.Exact = False,
    as_json: options.Json = False,
) -> None:
    """Fit one model, certify it and save it. Exits 1 if the answer is not proved optimal."""
    import numpy as np

    from svmopt.cli import metrics, training_data
    from svmopt.io.saved_model import predictor_of

    output.check_output(out, data)
    formulation = None if model.formulation is None else building.formulation_named(model.formulation)
    parameters = model.parameters()
    given = training_data.read(
        data, file, columns, scale=scale, formulation=formulation, parameters=parameters, kernel=model.kernel
    )
    kernel, for_classes = model.kernel_for(given.X), class_options(given, multiclass, balanced, class_weight)
    if formulation is None:
        needs_dual = model.kernel not in (None, "linear") or parameters.get("C") == math.inf
        primal, dual = ("svr", "svr_dual") if given.task == "regression" else ("soft_margin", "kernel_dual")
        formulation = building.formulation_named(dual if needs_dual and "lam" not in parameters else primal)
    solving = {"solver": solver, "tol": tol, "time_limit": time_limit}
    # SVC solves its own default for all the pairs together. With few classes that does not repay loading Numba.
    is_default = model.formulation is None and parameters.keys() <= {"C"} and len(given.classes) >= _MANY_CLASSES
    own = None if is_default else formulation
    saved, results, support = _fitted(given, own, parameters | given.points, kernel, for_classes, solving)
    if out is not None:
        given.save(saved, out)

    objective = sum(solve.objective for solve in saved.solves)
    solvers = ", ".join(sorted({solve.solver for solve in saved.solves}))
    predictor = predictor_of(saved)
    predicted = saved.predict(given.X, **{name: given.row_data[name] for name in predictor.needs})
    training = metrics.measures(given.y, predicted, bool(given.classes))
    bounds = _summed_bounds([solve.certificate.bounds for solve in saved.solves])
    note = output.basis_note(saved.certificate.basis)
    optimum = sum((result.exact().objective for result in results()), Fraction(0)) if exact else None
    if as_json:
        encoding = given.preparation.encoding
        output.print_json({
            "status": saved.status, "objective": objective, "w": predictor.w, "b": predictor.b,
            "support": None if support is None else np.sort(given.rows[support]), "solver": solvers,
            "certificate": asdict(saved.certificate), "labels": saved.labels,
            "features": None if encoding is None else encoding.feature_names, **training,
            "bounds": bounds, "basis": saved.certificate.basis,
            **({} if optimum is None else {"exact": output.fraction_text(optimum, whole=True)}),
        })  # fmt: skip
    else:
        several = f" (the sum over {len(saved.solves)} binary problems)" if len(saved.solves) > 1 else ""
        kind = "linear" if predictor.w is not None else predictor.kernel or kernel or "as written"
        lines = {
            "data": str(given),
            "model": f"{formulation.__name__}, {kind}",
            "status": f"{saved.status}, gap {saved.certificate.gap:.1e}, by {solvers}",
            "objective": f"{objective:.10g}{several}",
            "bounds": f"{bounds[0]!r} to {bounds[1]!r}",
        }
        if note:
            lines["basis"] = note
        if optimum is not None:
            rounded = "" if predictor.w is not None else f" ({output.OF_ROUNDED_KERNEL})"
            lines["exact"] = output.fraction_text(optimum) + rounded
        if support is not None:
            lines["support"] = f"{len(support):,} of {len(given.rows):,} rows"
        lines["training"] = metrics.measure_text(*next(iter(training.items())))
        if "recall" in training:
            lines["recall"] = metrics.recall_text(training["recall"])
        output.print_lines(lines | {"saved": str(out or NOT_SAVED)})
    if saved.status != "optimal":
        raise typer.Exit(1)


def _summed_bounds(bounds: list[tuple[float, float]]) -> tuple[float, float]:
    """Bounds on the sum of several optima, rounded outwards."""
    if len(bounds) == 1:
        return float(bounds[0][0]), float(bounds[0][1])
    lows, highs = zip(*bounds, strict=True)
    return math.nextafter(math.fsum(lows), -math.inf), math.nextafter(math.fsum(highs), math.inf)


def _fitted(
    given: "TrainingData", formulation: Any, parameters: dict[str, Any], kernel: Any,
    for_classes: dict[str, Any], solving: dict[str, Any],
) -> tuple["SavedModel", Callable[[], list["Result"]], Any]:  # fmt: skip
    """The model to save, a function that gives each problem's result, and the support vectors' rows if any."""
    from sklearn.utils.class_weight import compute_sample_weight

    from svmopt.estimators.saving import from_estimator
    from svmopt.io.saved_result import from_result

    weights = for_classes["class_weight"]
    if given.needs_binary_split:
        if formulation is not None:
            building.check_arguments(formulation, 2, parameters | given.row_data)
            if (own := inspect.signature(formulation).parameters.get("kernel")) and own.default is not own.empty:
                kernel = kernel or svmopt.kernels.as_kernel(own.default)
        C = parameters.pop("C", 1.0)
        formulation = formulation and partial(formulation, **parameters)
        estimator = svmopt.SVC(
            C=C, kernel=kernel or svmopt.kernels.Linear(), formulation=formulation, **solving, **for_classes
        ).fit(given.named, given.y, **given.row_data)
        return from_estimator(estimator), lambda: estimator.results_, getattr(estimator, "support_", None)
    if weights is not None:
        parameters["sample_weight"] = compute_sample_weight(weights, given.y)
    built = building.built(formulation, given.named, given.y, kernel, parameters | given.row_data)
    result = svmopt.solve(built, **solving)
    try:
        support = result.support
    except ModelError:
        support = None
    return from_result(result), lambda: [result], support
