"""svmopt tune"""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import svmopt
from svmopt.cli import building, options, output
from svmopt.cli.fit import NOT_SAVED, Balanced, Multiclass, Out, check_class_options
from svmopt.errors import InputError

_SHOWN = 10  # how many of the best candidates are printed
_grid = partial(options.option, "Grid")


def tune(
    data: options.Data,
    columns: options.ColumnOptions,
    out: Out = None,
    scale: Annotated[bool, typer.Option(help="Standardise the features inside each fold.")] = True,
    kernel: Annotated[list[str] | None, _grid("Default: linear,rbf.", metavar="A,B,...")] = None,
    C: Annotated[list[str] | None, _grid("Default: powers of ten.", "--C", "-C", metavar="A,B,...")] = None,
    gamma: Annotated[list[str] | None, _grid("Default: powers of ten.", metavar="A,B,...")] = None,
    epsilon: Annotated[list[str] | None, _grid("For regression.", metavar="A,B,...")] = None,
    degree: options.Degree = None,
    coef0: options.Coef0 = None,
    formulation: options.FormulationName = None,
    param: options.Params = None,
    multiclass: Multiclass = None,
    balanced: Balanced = False,
    folds: Annotated[int, typer.Option("--folds", "--cv", help="For cross-validation.")] = 5,
    scoring: Annotated[str | None, typer.Option(help="A scikit-learn scorer. Default: accuracy or r2.")] = None,
    test_size: Annotated[float, typer.Option(help="The share of rows to hold out; 0 for none.")] = 0.2,
    seed: Annotated[int, typer.Option(help="For the shuffles.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Processes to use; -1 for one per core.")] = None,
    solver: options.Solver = "auto",
    tol: options.Tol = 1e-6,
    time_limit: options.TimeLimit = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the scores over C and gamma.")] = None,
    as_json: options.Json = False,
    *,
    file: options.FileOptions,
) -> None:
    """Choose the kernel, C, gamma and epsilon by cross-validation, and score the best on held-out rows."""
    from svmopt.cli import training_data
    from svmopt.estimators.saving import from_estimator
    from svmopt.io import model_file

    output.check_output(out, data)
    output.check_output(plot, data, plot=True)
    grid: dict[str, Any] = {
        name: [options.literal(part.strip()) for text in texts for part in text.split(",")]
        for name, texts in {"kernel": kernel, "C": C, "gamma": gamma, "epsilon": epsilon}.items()
        if texts
    }
    kernels = [str(name) for name in grid.get("kernel", ["linear", "rbf"])]
    settings = options.kernel_settings(kernels, gamma=gamma, degree=degree, coef0=coef0)
    settings.pop("gamma", None)
    if plot is not None and set(kernels) == {"linear"}:
        raise InputError("--plot draws C against gamma, and the linear kernel has no gamma.")
    parameters = options.parameters_from(param)
    function = None if formulation is None else building.formulation_named(formulation)
    if parameters and function is None:
        raise InputError("--param needs --formulation.")
    task_hints = {"epsilon": None} if epsilon and function is None else parameters
    given = training_data.read(data, file, columns, formulation=function, parameters=task_hints)
    if given.y is None:
        raise InputError("A one-class formulation has no labels to score against. Use svmopt fit.")
    class_options = check_class_options(given, multiclass, balanced)
    make = partial(svmopt.SVC, **class_options) if given.classes else svmopt.SVR
    with_parameters = None if function is None else partial(function, **parameters)
    estimator = make(formulation=with_parameters, solver=solver, tol=tol, time_limit=time_limit, **settings)
    tuning = svmopt.tune(
        given.named, given.y, estimator, scale=scale, cv=folds, scoring=scoring, n_jobs=jobs,
        random_state=seed, test_size=int(test_size) if test_size.is_integer() else test_size, **grid,
    )  # fmt: skip
    saved = from_estimator(tuning.model)
    if out is not None:
        model_file.save(saved, out, given.preparation)

    scoring = scoring or ("accuracy" if given.classes else "r2")
    if as_json:
        output.print_json({
            "status": saved.status, "scoring": scoring, "best_params": tuning.best_params,
            "best_score": tuning.best_score, "test_score": tuning.test_score,
            "test_rows": given.rows[tuning.test_rows], "table": tuning.table.to_dict("records"),
        })  # fmt: skip
    else:
        best = tuning.table.sort_values("rank", kind="stable").head(_SHOWN).drop(columns="seconds")
        rows = ([_cell_text(cell) for cell in row] for row in best.itertuples(index=False))
        output.print_table(list(best.columns), rows, right=set(best.columns) - {"kernel", "status"})
        chosen = " ".join(f"--{name} {value}" for name, value in (tuning.best_params | settings).items())
        lines = {
            "data": str(given),
            "best": f"{chosen} --scale" if scale else chosen,
            "cv score": f"{scoring} {tuning.best_score:.4f}, the best of {len(tuning.table)} candidates",
        }
        if tuning.test_score is not None:
            lines["test score"] = f"{scoring} {tuning.test_score:.4f} on {len(tuning.test_rows):,} held-out rows"
        fitted = f"{out}, fitted on {len(given.rows) - len(tuning.test_rows):,} rows"
        print()
        output.print_lines(lines | {"saved": fitted if out else NOT_SAVED})
    if plot is not None:
        output.save_plot(tuning.heatmap(), plot)
    if saved.status != "optimal":
        raise typer.Exit(1)


def _cell_text(cell: Any) -> str:
    return ("" if math.isnan(cell) else f"{cell:.4g}") if isinstance(cell, float) else str(cell)
