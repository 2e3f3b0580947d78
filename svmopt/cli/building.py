"""Find the formulation that a command names, and build its model."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import svmopt
from svmopt.errors import InputError, SvmoptError

Formulation = Callable[..., Any]


def formulation_named(text: str) -> Formulation:
    """A built-in by its name, or a user's function as file.py:function."""
    built_in = svmopt.formulations.__all__
    if (name := text.replace("-", "_")) in built_in:
        return getattr(svmopt.formulations, name)  # type: ignore[no-any-return]
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"There is no formulation {text!r}. Give file.py:function, or one of {', '.join(built_in)}.")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    sys.path.append(str(Path(file).resolve().parent))  # for the modules that it keeps beside it
    function = _with_line_numbers(runpy.run_path, file)(file).get(name)
    if not callable(function):
        raise InputError(f"{file} has no function {name!r}.")
    return _with_line_numbers(function, file)


def _with_line_numbers(function: Formulation, file: str) -> Formulation:
    """Wrap a function, so that an exception in the user's file is reported with its line number."""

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
    """Whether the formulation takes y after X. A one-class formulation does not."""
    kinds = [parameter.kind for parameter in inspect.signature(formulation).parameters.values()]
    return sum(kind < inspect.Parameter.KEYWORD_ONLY for kind in kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds


def check_arguments(formulation: Formulation, arrays: int, parameters: dict[str, Any]) -> None:
    """Refuse parameters that the formulation does not take after its first `arrays` arguments."""
    signature = inspect.signature(formulation)
    try:
        signature.bind(*range(arrays), **parameters)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[arrays:]) or "none"
        hint = " Give it with --param, or from a column with --row-data." if "missing" in str(error) else ""
        raise InputError(f"{formulation.__name__}: {error}. Its parameters are: {names}.{hint}") from error


def built(formulation: Formulation, X: Any, y: Any, kernel: Any, parameters: dict[str, Any]) -> Any:
    """The model, kernelised if the formulation takes no kernel itself. y is None for one class."""
    data = (X,) if y is None else (X, y)
    check_arguments(formulation, len(data), parameters)
    if kernel is not None and "kernel" in inspect.signature(formulation).parameters:
        return formulation(*data, kernel=kernel, **parameters)
    if kernel is not None and not isinstance(kernel, svmopt.kernels.Linear):
        formulation = svmopt.kernelize(formulation, kernel)
    return formulation(*data, **parameters)
