"""svmopt show"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

import svmopt
from svmopt.cli import building, options, output
from svmopt.errors import InputError

_STAND_IN = (20, 3)  # rows and features of the random data that is used when DATA is not given


@dataclass(frozen=True)
class _ModelOptions(options.ModelOptions):
    formulation: None = field(default=None, init=False)  # here it is the first argument


def show(
    formulation: Annotated[
        str, typer.Argument(metavar="FORMULATION", help="A built-in's name, or yours as file.py:function.")
    ],
    columns: options.ColumnOptions,
    model_options: _ModelOptions,
    file: options.FileOptions,
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help=options.DATA_HELP)] = None,
    scale: options.Scale = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX.")] = False,
    dual: Annotated[bool, typer.Option("--dual", help="Derive the dual, and take that instead.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say how each rule is read, and which solvers are tried.")
    ] = False,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .lp, .mps or .nl file. Needs DATA.")
    ] = None,
) -> None:
    """Print a formulation as maths, with its class and the solvers that can take it."""
    import numpy as np

    from svmopt.cli import training_data

    function, parameters = building.formulation_named(formulation), model_options.parameters()
    if data is None:
        defaults = vars(options.ColumnOptions()) | vars(options.FileOptions()) | {"scale": False, "export": None}
        for name, value in (vars(columns) | vars(file) | {"scale": scale, "export": export}).items():
            if value != defaults[name] and value != []:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} needs data: svmopt show {formulation} DATA --target COLUMN.")
        X = np.random.default_rng(0).normal(size=_STAND_IN)
        y = np.arange(len(X)) % 2 if building.takes_target(function) else None
        model = building.built(function, X, y, model_options.kernel_for(X), parameters)
    else:
        output.check_output(export, data)
        given = training_data.read(data, file, columns, scale=scale, formulation=function, parameters=parameters)
        model = building.built(function, given.named, given.y, model_options.kernel_for(given.X), parameters)
    model = svmopt.dualize(model) if dual else model
    print(svmopt.latex(model) if latex else svmopt.describe(model), flush=True)
    if explain:
        print(f"\n{svmopt.explain(model)}", flush=True)
    if data is None:
        output.say("With no DATA, the sizes are those of a stand-in: {} rows, {} features.".format(*_STAND_IN))
    if export is not None:
        svmopt.export(model, export)
        output.say(f"Wrote {export}.")
