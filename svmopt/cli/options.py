"""The options that commands share. A command takes a group by annotating one argument with its class."""

import ast
import inspect
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from svmopt.errors import InputError

if TYPE_CHECKING:
    from svmopt._util.arrays import Table
    from svmopt.kernels import Kernel


DATA_HELP = (
    "A CSV or TSV file (also compressed), xlsx, Parquet, ARFF or svmlight; or sample:NAME, "
    "one of breast_cancer, diabetes, digits, iris and wine."
)
Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Scale = Annotated[bool, typer.Option("--scale", help="Give each feature mean 0 and variance 1.")]
Solver = Annotated[str, typer.Option(help="auto, a name from `svmopt solvers`, or pyomo:NAME.")]
Tol = Annotated[float, typer.Option(help="The largest relative gap that counts as optimal.")]
TimeLimit = Annotated[float | None, typer.Option(metavar="SECONDS", help="For each solve.")]
Positive = Annotated[
    list[str] | None, typer.Option(metavar="LABEL", help="The class that a scorer such as f1 is about. Repeatable.")
]
Exact = Annotated[bool, typer.Option("--exact", help="Also find the optimum in rational arithmetic.")]


def option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    """An option that --help lists under the heading `panel`."""
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


_file = partial(option, "File")
_columns = partial(option, "Columns")
model_option = partial(option, "Model")
RowData = Annotated[
    list[str] | None,
    _columns(
        "Pass a column, or several as NAME=A,B, to the formulation's argument. Repeatable.", metavar="NAME[=COLUMN]"
    ),
]


@dataclass(frozen=True)
class FileOptions:
    """How the data file is written. The fields are those of io.tables.headers.Layout."""

    sep: Annotated[str | None, _file("The separator. Found by default: , ; | tab or spaces.")] = None
    decimal: Annotated[str | None, _file("The decimal mark, . or , if the file does not show it.")] = None
    thousands: Annotated[str | None, _file("The mark between thousands, if any.")] = None
    encoding: Annotated[str | None, _file("The text encoding, if not UTF-8.")] = None
    sheet: Annotated[str | None, _file("The name of a workbook's sheet.")] = None
    skip_rows: Annotated[int | None, _file("Rows to pass over above the header.")] = None
    skip_footer: Annotated[int | None, _file("Rows to pass over below the data.")] = None
    header: Annotated[bool | None, _file("Without a header, columns are named 1, 2, ...", "--header/--no-header")] = (
        None
    )


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns to use, and how to encode them."""

    target: Annotated[str | None, _columns("The column to predict.", metavar="COLUMN")] = None
    task: Annotated[str | None, _columns("classification or regression, if the target does not show it.")] = None
    drop: Annotated[list[str] | None, _columns("Leave out. Repeatable.", metavar="COLUMN")] = None
    row_data: RowData = None
    one_hot: Annotated[bool, _columns("Encode each text column as one 0/1 feature per value.", "--one-hot")] = False
    category: Annotated[
        list[str] | None, _columns("One-hot encode it, whatever it holds. Repeatable.", metavar="COLUMN")
    ] = None
    numeric: Annotated[
        list[str] | None, _columns("Keep it as a feature, although it looks like an id. Repeatable.", metavar="COLUMN")
    ] = None
    weights: Annotated[str | None, _columns("Each row's weight, 0 or more.", metavar="COLUMN")] = None
    missing: Annotated[
        Literal["fill", "drop"] | None,
        _columns("Fill a missing cell with the median or commonest value, or drop its row."),
    ] = None
    na: Annotated[
        list[str] | None, _columns("What marks a missing cell, in place of NA, NaN, ? ... Repeatable.", metavar="MARK")
    ] = None
    exact_text: Annotated[bool, _columns("Accept texts such as a and A as different values.", "--exact-text")] = False
    n_features: Annotated[int | None, _columns("For svmlight, if the last features are 0 in this file.")] = None


FormulationName = Annotated[
    str | None, model_option("A built-in's name, or yours as file.py:function.", metavar="NAME")
]
Params = Annotated[
    list[str] | None, model_option("Another argument of the formulation. Repeatable.", metavar="NAME=VALUE")
]
Degree = Annotated[int | None, model_option("Of the poly kernel. Default 3.")]
Coef0 = Annotated[float | None, model_option("Of the poly and sigmoid kernels. Default 0.")]
KERNEL_SETTINGS = {
    "linear": (),
    "rbf": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}


@dataclass(frozen=True)
class ModelOptions:
    """The formulation, its arguments and its kernel."""

    C: Annotated[float | None, model_option("The price of slack. Default 1; inf for a hard margin.", "--C", "-C")] = (
        None
    )
    lam: Annotated[float | None, model_option("In place of C: C = 1 / (2 lam rows).")] = None
    epsilon: Annotated[float | None, model_option("The tube's half-width in regression. Default 0.1.")] = None
    kernel: Annotated[str | None, model_option("linear (default), rbf, poly, sigmoid or precomputed.")] = None
    gamma: Annotated[str | None, model_option("A number, scale, or auto (default): 1 / features.")] = None
    degree: Degree = None
    coef0: Coef0 = None
    formulation: FormulationName = None
    param: Params = None

    def parameters(self) -> dict[str, Any]:
        """The formulation's arguments that were given."""
        return parameters_from(self.param, C=self.C, lam=self.lam, epsilon=self.epsilon)

    def kernel_for(self, X: "Table") -> "Kernel | None":
        """The kernel, with gamma resolved for X. None if no kernel was named."""
        from svmopt.kernels.arguments import resolved_kernel

        settings = kernel_settings([self.kernel or "linear"], gamma=self.gamma, degree=self.degree, coef0=self.coef0)
        if not self.kernel:
            return None
        gamma = literal(settings.get("gamma", "auto"))
        return resolved_kernel(self.kernel, gamma, settings.get("degree", 3), settings.get("coef0", 0.0), X)


def kernel_settings(names: list[str], **settings: Any) -> dict[str, Any]:
    """The settings that were given. One that none of the named kernels uses is refused."""
    if unknown := set(names) - set(KERNEL_SETTINGS):
        raise InputError(f"There is no kernel {min(unknown)!r}. Choose {', '.join(KERNEL_SETTINGS)}.")
    given = {key: value for key, value in settings.items() if value is not None}
    if unused := given.keys() - {key for name in names for key in KERNEL_SETTINGS[name]}:
        users = " or ".join(name for name, keys in KERNEL_SETTINGS.items() if min(unused) in keys)
        raise InputError(f"--{min(unused)} applies only with --kernel {users}.")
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
    """A formulation's arguments, from --param NAME=VALUE and from those of `named` that were given."""
    parameters = {name: value for name, value in named.items() if value is not None}
    for pair in pairs or ():
        name, equals, value = map(str.strip, pair.partition("="))
        if not equals or not name.isidentifier():
            raise InputError(f"--param takes NAME=VALUE, such as nu=0.3, not {pair!r}.")
        if name in parameters or name == "kernel":
            raise InputError("Give kernel once, with --kernel." if name == "kernel" else f"Give {name} once.")
        parameters[name] = literal(value)
    return parameters


def grid_from(pairs: list[str] | None, formulation: Any) -> dict[str, list[Any]]:
    """The candidate values in each --param NAME=A,B,... An argument that is itself a list is written (A,B),(C,D)."""
    grid = {}
    for pair, (name, whole) in zip(pairs or (), parameters_from(pairs).items(), strict=True):
        text = pair.partition("=")[2]
        values = literal(f"[{text}]")
        if not isinstance(values, list):  # words without quotes
            values = [literal(part.strip()) for part in text.split(",")]
        default = getattr(inspect.signature(formulation).parameters.get(name), "default", None)
        is_one_list = isinstance(default, list | tuple) and not any(isinstance(v, list | tuple) for v in values)
        grid[name] = [whole] if is_one_list or not values else values
    return grid


def row_data_columns(texts: list[str] | None) -> dict[str, list[str]]:
    """The columns of each --row-data NAME or NAME=A,B,... A final empty name marks a table of one column."""
    columns: dict[str, list[str]] = {}
    for text in texts or ():
        name, equals, listed = map(str.strip, text.partition("="))
        own = [column.strip() for column in listed.split(",")] if equals else [name]
        if not name.isidentifier() or not own[0]:
            raise InputError(f"--row-data takes the formulation's argument, as NAME or NAME=COLUMN, not {text!r}.")
        if columns.setdefault(name, own) != own:
            raise InputError(f"Give the row data {name} once.")
    return columns


def labels_named(texts: list[str], classes: list[Any], flag: str) -> list[Any]:
    """The classes that the user typed after an option."""
    from svmopt.io.tables.cells import is_number, listed, tidy

    if not classes:
        raise InputError(f"{flag} applies only to classification.")
    by_text, labels = {str(label): label for label in classes}, []
    for text in map(tidy, texts):
        same_number = [label for label in classes if is_number(text) and label == float(text)]
        if text not in by_text and not same_number:
            raise InputError(f"There is no class {text!r}. The classes are {listed(classes, 20)}.")
        labels.append(by_text[text] if text in by_text else same_number[0])
    return labels
