"""The options that commands share. A command takes a group by annotating one argument with its class."""

import ast
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from svmopt.errors import InputError, SvmoptError

Formulation = Callable[..., Any]

DATA_HELP = (
    "A CSV or TSV file (also compressed), xlsx, Parquet or svmlight; or sample:NAME, "
    "one of breast_cancer, diabetes, digits, iris and wine."
)
Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Scale = Annotated[bool, typer.Option("--scale", help="Give each feature mean 0 and variance 1.")]
Solver = Annotated[str, typer.Option(help="auto, a name from `svmopt solvers`, or pyomo:NAME.")]
Tol = Annotated[float, typer.Option(help="The largest relative gap that counts as optimal.")]
TimeLimit = Annotated[float | None, typer.Option(metavar="SECONDS", help="For each solve.")]


def option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


@dataclass(frozen=True)
class FileOptions:
    sep: Annotated[str | None, option("File", "The separator. Found by default: , ; | or tab.")] = None
    decimal: Annotated[str | None, option("File", "The decimal mark: . (default) or ,")] = None
    thousands: Annotated[str | None, option("File", "The mark between thousands, if any.")] = None
    encoding: Annotated[str | None, option("File", "The text encoding, if not UTF-8.")] = None
    sheet: Annotated[str | None, option("File", "The name of a workbook's sheet.")] = None
    skip_rows: Annotated[int | None, option("File", "Rows to pass over above the header.")] = None
    skip_footer: Annotated[int | None, option("File", "Rows to pass over below the data.")] = None
    header: Annotated[
        bool | None, option("File", "Without a header, columns are named 1, 2, ...", "--header/--no-header")
    ] = None


@dataclass(frozen=True)
class ColumnOptions:
    target: Annotated[str | None, option("Columns", "The column to predict.", metavar="COLUMN")] = None
    task: Annotated[str | None, option("Columns", "classification or regression, if the target does not show it.")] = (
        None
    )
    drop: Annotated[list[str] | None, option("Columns", "Leave out. Repeatable.", metavar="COLUMN")] = None
    one_hot: Annotated[
        bool, option("Columns", "Encode each text column as one 0/1 feature per value.", "--one-hot")
    ] = False
    category: Annotated[
        list[str] | None,
        option("Columns", "One-hot encode it, whatever it holds. Repeatable.", metavar="COLUMN"),
    ] = None
    missing: Annotated[
        Literal["fill", "drop"] | None,
        option("Columns", "Fill a missing cell with the median or commonest value, or drop its row."),
    ] = None
    na: Annotated[
        list[str] | None,
        option("Columns", "What marks a missing cell, in place of NA, NaN, ? ... Repeatable.", metavar="MARK"),
    ] = None
    exact_text: Annotated[
        bool, option("Columns", "Accept texts such as a and A as different values.", "--exact-text")
    ] = False
    n_features: Annotated[int | None, option("Columns", "For svmlight, if the last features are 0 in this file.")] = (
        None
    )


FormulationName = Annotated[
    str | None, option("Model", "A built-in's name, or yours as file.py:function.", metavar="NAME")
]
Params = Annotated[
    list[str] | None,
    option("Model", "Another argument of the formulation. Repeatable.", metavar="NAME=VALUE"),
]
Degree = Annotated[int | None, option("Model", "Of the poly kernel. Default 3.")]
Coef0 = Annotated[float | None, option("Model", "Of the poly and sigmoid kernels. Default 0.")]
KERNEL_SETTINGS = {
    "linear": (),
    "rbf": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "sigmoid": ("gamma", "coef0"),
}


@dataclass(frozen=True)
class ModelOptions:
    C: Annotated[
        float | None, option("Model", "The price of slack. Default 1; inf for a hard margin.", "--C", "-C")
    ] = None
    lam: Annotated[float | None, option("Model", "In place of C: C = 1 / (2 lam rows).")] = None
    epsilon: Annotated[float | None, option("Model", "The tube's half-width in regression. Default 0.1.")] = None
    kernel: Annotated[str | None, option("Model", "linear (default), rbf, poly or sigmoid.")] = None
    gamma: Annotated[str | None, option("Model", "A number, scale, or auto (default): 1 / features.")] = None
    degree: Degree = None
    coef0: Coef0 = None
    formulation: FormulationName = None
    param: Params = None

    def parameters(self) -> dict[str, Any]:
        """The formulation's arguments that were given."""
        return parameters_from(self.param, C=self.C, lam=self.lam, epsilon=self.epsilon)

    def kernel_for(self, X: Any) -> Any:
        """None if no kernel was named."""
        from svmopt import kernels
        from svmopt.kernels.by_name import resolved_gamma

        name = self.kernel or "linear"
        settings = kernel_settings([name], gamma=self.gamma, degree=self.degree, coef0=self.coef0)
        if name == "linear":
            return self.kernel and kernels.Linear()
        settings["gamma"] = resolved_gamma(literal(settings.get("gamma", "auto")), X)
        return {"rbf": kernels.RBF, "poly": kernels.Polynomial, "sigmoid": kernels.Sigmoid}[name](**settings)


def kernel_settings(names: list[str], **settings: Any) -> dict[str, Any]:
    """Those that were given, each of which some kernel must use."""
    for name in set(names) - set(KERNEL_SETTINGS):
        raise InputError(f"There is no kernel {name!r}. Choose {', '.join(KERNEL_SETTINGS)}.")
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given.keys() - {key for name in names for key in KERNEL_SETTINGS[name]}:
        users = " or ".join(name for name, keys in KERNEL_SETTINGS.items() if key in keys)
        raise InputError(f"--{key} applies only with --kernel {users}.")
    return given


def literal(text: str) -> Any:
    """A number or another Python literal, or else the text itself."""
    for read in (ast.literal_eval, float):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text


def parameters_from(pairs: list[str] | None, **named: Any) -> dict[str, Any]:
    parameters = {name: value for name, value in named.items() if value is not None}
    for pair in pairs or ():
        name, equals, value = map(str.strip, pair.partition("="))
        if not equals or not name.isidentifier():
            raise InputError(f"--param takes NAME=VALUE, such as nu=0.3, not {pair!r}.")
        if name in parameters or name == "kernel":
            raise InputError(f"Give {name} once{', with --kernel' * (name == 'kernel')}.")
        parameters[name] = literal(value)
    return parameters


def formulation_named(text: str) -> Formulation:
    """A built-in by its name, or a user's function as file.py:function."""
    from svmopt import formulations

    if (name := text.replace("-", "_")) in formulations.__all__:
        return getattr(formulations, name)  # type: ignore[no-any-return]
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"There is no formulation {text!r}. Give file.py:function, or one of {', '.join(formulations.__all__)}."
        )
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    sys.path.append(str(Path(file).resolve().parent))  # for the modules that it keeps beside it
    function = _located(runpy.run_path, file)(file).get(name)
    if not callable(function):
        raise InputError(f"{file} has no function {name!r}.")
    return _located(function, file)


def _located(function: Formulation, file: str) -> Formulation:
    """Report a mistake in the user's file by its line."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (SvmoptError, MemoryError):
            raise
        except Exception as error:
            lines = [f", line {f.lineno}" for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
            raise InputError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error

    return call


def takes_target(formulation: Formulation) -> bool:
    kinds = [parameter.kind for parameter in inspect.signature(formulation).parameters.values()]
    return sum(kind < inspect.Parameter.KEYWORD_ONLY for kind in kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds


def check_arguments(formulation: Formulation, arrays: int, parameters: dict[str, Any]) -> None:
    signature = inspect.signature(formulation)
    try:
        signature.bind(*range(arrays), **parameters)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[arrays:]) or "none"
        raise InputError(f"{formulation.__name__}: {error}. Its parameters are: {names}.") from error


def built(formulation: Formulation, X: Any, y: Any, kernel: Any, parameters: dict[str, Any]) -> Any:
    """The model, kernelised if the formulation takes no kernel itself. y is None for one class."""
    from svmopt import kernelize
    from svmopt.kernels import Linear

    data = (X,) if y is None else (X, y)
    check_arguments(formulation, len(data), parameters)
    if kernel is not None and "kernel" in inspect.signature(formulation).parameters:
        return formulation(*data, kernel=kernel, **parameters)
    linear = kernel is None or isinstance(kernel, Linear)
    return (formulation if linear else kernelize(formulation, kernel))(*data, **parameters)
