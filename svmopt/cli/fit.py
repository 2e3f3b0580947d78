"""svmopt fit"""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import svmopt
from svmopt.cli import building, options, output
from svmopt.errors import InputError

if TYPE_CHECKING:
    from svmopt.cli.training_data import TrainingData

NOT_SAVED = "no: add --out MODEL to keep it"
Out = Annotated[Path | None, typer.Option("--out", "-o", metavar="MODEL", help="Save the model here.")]
Multiclass = Annotated[
    Literal["ovo", "ovr"] | None, options.model_option("For 3+ classes: one-vs-one (default) or one-vs-rest.")
]
Balanced = Annotated[bool, options.model_option("Weight each class inversely to its size.", "--balanced")]


def fit(
    data: options.Data,
    columns: options.ColumnOptions,
    model: options.ModelOptions,
    file: options.FileOptions,
    out: Out = None,
    scale: options.Scale = False,
    multiclass: Multiclass = None,
    balanced: Balanced = False,
    solver: options.Solver = "auto",
    tol: options.Tol = 1e-6,
    time_limit: options.TimeLimit = None,
    as_json: options.Json = False,
) -> None:
    """Fit one model, certify it and save it. Exits 1 if the answer is not proved optimal."""
    import numpy as np
    from sklearn.utils.class_weight import compute_sample_weight

    from svmopt.cli import training_data
    from svmopt.estimators.saving import from_estimator
    from svmopt.io import model_file
    from svmopt.results.result import fit_of

    output.check_output(out, data)
    formulation = None if model.formulation is None else building.formulation_named(model.formulation)
    parameters = model.parameters()
    given = training_data.read(data, file, columns, scale=scale, formulation=formulation, parameters=parameters)
    kernel = model.kernel_for(given.X)
    settings = check_class_options(given, multiclass, balanced)
    if formulation is None:
        needs_dual = model.kernel not in (None, "linear") or parameters.get("C") == math.inf
        primal, dual = ("svr", "svr_dual") if given.task == "regression" else ("soft_margin", "kernel_dual")
        formulation = building.formulation_named(dual if needs_dual and "lam" not in parameters else primal)

    if given.needs_binary_split:
        building.check_arguments(formulation, 2, parameters)
        C = parameters.pop("C", 1.0)
        estimator = svmopt.SVC(
            C=C, kernel=kernel or svmopt.kernels.Linear(), formulation=partial(formulation, **parameters),
            solver=solver, tol=tol, time_limit=time_limit, **settings,
        ).fit(given.named, given.y)  # fmt: skip
        saved, support = from_estimator(estimator), getattr(estimator, "support_", None)
    else:
        if balanced:
            parameters["sample_weight"] = compute_sample_weight("balanced", given.y)
        built = building.built(formulation, given.named, given.y, kernel, parameters)
        result = svmopt.solve(built, solver, tol, time_limit)
        saved = model_file.from_result(result)
        support = None if fit_of(result).rows is None else result.support
    if out is not None:
        model_file.save(saved, out, given.preparation)

    objective = sum(solve.objective for solve in saved.solves)
    solvers = ", ".join(sorted({solve.solver for solve in saved.solves}))
    if as_json:
        encoding = given.preparation.encoding
        output.print_json({
            "status": saved.status, "objective": objective, "w": saved.w, "b": saved.b,
            "support": None if support is None else np.sort(given.rows[support]), "solver": solvers,
            "certificate": asdict(saved.certificate), "labels": saved.labels,
            "features": None if encoding is None else encoding.feature_names,
        })  # fmt: skip
    else:
        several = f" (the sum over {len(saved.solves)} binary problems)" if len(saved.solves) > 1 else ""
        lines = {
            "data": str(given),
            "model": f"{formulation.__name__}, {saved.kernel or 'linear'}",
            "status": f"{saved.status}, gap {saved.certificate.gap:.1e}, by {solvers}",
            "objective": f"{objective:.10g}{several}",
        }
        if support is not None:
            lines["support"] = f"{len(support):,} of {len(given.rows):,} rows"
        lines["training"] = _training_score(given, saved.predict(given.X))
        output.print_lines(lines | {"saved": str(out or NOT_SAVED)})
    if saved.status != "optimal":
        raise typer.Exit(1)


def check_class_options(given: "TrainingData", multiclass: str | None, balanced: bool) -> dict[str, Any]:
    """Refuse --multiclass and --balanced where they do not apply. Returns them as SVC's arguments."""
    if multiclass and not given.needs_binary_split:
        raise InputError("--multiclass applies only when three or more classes are split into binary problems.")
    if balanced and not given.classes:
        raise InputError("--balanced applies only to classification.")
    return {"multiclass": multiclass or "ovo", "class_weight": "balanced" if balanced else None}


def _training_score(given: "TrainingData", predicted: Any) -> str:
    from sklearn.metrics import r2_score

    if given.y is None:
        return f"{(predicted < 0).mean():.1%} outliers"
    if given.classes:
        return f"accuracy {(predicted == given.y).mean():.4f}"
    return f"r2 {r2_score(given.y, predicted):.4f}"
