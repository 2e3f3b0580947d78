"""The candidates that tuning tries: the user's values, or powers of ten that suit the data."""

import functools
import itertools
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from svmopt import formulations
from svmopt._util import checks
from svmopt._util.arrays import Table
from svmopt._util.inputs import checked_table
from svmopt.errors import InputError
from svmopt.estimators.arguments import bound_arguments, named_arguments, takes
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.parameters import PREFIX, passed_parameters
from svmopt.estimators.regressors import SVR, BaseRegressor
from svmopt.kernels import as_kernel
from svmopt.kernels.arguments import KERNELS_WITH_GAMMA, resolved_gamma

Params = dict[str, Any]

_OWN_ARGUMENTS = ("kernel", "C", "gamma", "epsilon")  # those that tune takes by name


class Setting(NamedTuple):
    """A candidate's values, apart from its kernel and C."""

    shown: Params  # by the names that the user gave
    of_estimator: Params  # as set_params takes them
    of_steps: Params  # likewise, for the earlier steps of a Pipeline


class Grid(NamedTuple):
    """The candidates are every combination of one entry from each."""

    kernels: list[Params]  # kernel, and gamma if it has one
    others: list[Setting]
    Cs: list[float | None]  # ascending; None if the estimator has no C


class Axis(NamedTuple):
    """One entry of tune's `grid`."""

    shown: str
    parameter: str
    of_steps: bool
    values: list[Any]


def listed(name: str, values: Any) -> list[Any]:
    """One value or many, as a list of plain values without repeats."""
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    plain = [value.item() if isinstance(value, np.generic) else value for value in values] if many else [values]
    if not plain:
        raise InputError(f"{name} is empty. Give at least one value.")
    return [value for place, value in enumerate(plain) if not any(_same(value, other) for other in plain[:place])]


def _same(value: Any, other: Any) -> bool:
    return value is other or (not hasattr(value, "shape") and not hasattr(other, "shape") and bool(value == other))


def ascending_Cs(values: Any) -> list[float]:
    """The checked values of C, in the order of a path."""
    return sorted(checks.positive("C", C, infinite=True) for C in listed("C", values))


def _asked(estimator: BaseSVM, name: str, values: Any, default: list[Any]) -> list[Any]:
    """The values given to tune, else one that was set on the estimator, else the default grid."""
    if values is not None:
        return listed(name, values)
    own = getattr(estimator, name)
    return default if own == getattr(type(estimator)(), name) else [own]


def _is_open(estimator: BaseSVM, name: str) -> bool:
    """Whether the formulation takes this argument, and partial has not bound it."""
    return name not in bound_arguments(estimator.formulation) and takes(estimator.formulation, name)


def _powers(first: int, last: int) -> list[float]:
    return [float(f"1e{exponent}") for exponent in range(first, last + 1)]


def formulations_to_try(given: Any) -> list[tuple[str, Any, Any]]:
    """For each formulation: its name in the table, its value in best_params, and the function."""
    entries = (
        list(given.items()) if isinstance(given, Mapping) else [(None, one) for one in listed("formulation", given)]
    )
    found = []
    for key, one in entries:
        function = getattr(formulations, one, None) if isinstance(one, str) else one
        if not callable(function) and one is not None:
            raise InputError(f"formulation holds {one!r}, which is neither a function nor the name of a built-in one.")
        name = _name_of(function) if key is None else str(key)
        found.append((name, key if key is not None else one, function))
    if not found or len({name for name, _, _ in found}) < len(found):
        raise InputError('The formulations need distinct names. Pass a dict, such as {"hinge": f, "pinball": g}.')
    return found


def _name_of(formulation: Any) -> str:
    """A function's name, with any arguments that partial has bound."""
    if type(formulation) is functools.partial:
        bound = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in formulation.keywords.items())
        return f"{_name_of(formulation.func)}({bound})"
    return "default" if formulation is None else getattr(formulation, "__name__", repr(formulation))


def entries_for(grid: Params, formulation: Any, rivals: list[Any]) -> Params:
    """The entries of a grid or of row data, without those that are arguments of other formulations only."""
    others = {name for rival in rivals for name in named_arguments(rival, 1)} - set(_OWN_ARGUMENTS)
    others -= named_arguments(formulation, 1).keys()
    return {name: values for name, values in grid.items() if str(name).rpartition(PREFIX)[2] not in others}


def sorted_out(grid: Params, own: Params, estimator: BaseSVM, step_names: list[str]) -> tuple[Params, list[Axis]]:
    """Tune's own arguments, with any of them that `grid` gave; and the other entries of `grid`.

    `step_names` are those of a Pipeline, and end with the estimator's.
    """
    own, axes = dict(own), []
    parameters = estimator.get_params(deep=False)
    formulation = parameters.get("formulation")
    arguments = named_arguments(formulation, 1)
    for shown, values in grid.items():
        name = str(shown).removeprefix(f"{step_names[-1]}__")
        if name.partition("__")[0] in step_names[:-1]:
            axes.append(Axis(shown, name, True, listed(shown, values)))
            continue
        if name in arguments or name not in parameters:
            name = name if name.startswith(PREFIX) or formulation is None else PREFIX + name
        if name.removeprefix(PREFIX) in passed_parameters(estimator):
            name = name.removeprefix(PREFIX)
        if name not in parameters and formulation is None:
            raise InputError(f"grid names {shown!r}, which {type(estimator).__name__} does not take.")
        if name in _OWN_ARGUMENTS and own[name] is None:
            own[name] = values
        elif name in _OWN_ARGUMENTS or any(axis.parameter == name and not axis.of_steps for axis in axes):
            raise InputError(f"{name} is given twice. Give it once, in grid or beside it.")
        else:
            # A formulation's own gamma is not the kernel's, and needs another column in the table.
            axes.append(Axis(name if shown == "gamma" else shown, name, False, listed(shown, values)))
    for name in ("C", "epsilon"):
        if own[name] is not None and name not in parameters and name in arguments:
            axes.append(Axis(name, PREFIX + name, False, listed(name, own[name])))
            own[name] = None
    return own, axes


def kernels_to_try(estimator: BaseSVM, kernel: Any, default: list[str]) -> list[Any]:
    """The checked kernels of the grid."""
    kernels = _asked(estimator, "kernel", kernel, default if "kernel" in passed_parameters(estimator) else ["linear"])
    for one in kernels:
        for part in one.values() if isinstance(one, Mapping) else [one]:
            as_kernel(part)
    return kernels


def grid_for(estimator: BaseSVM, X: Table, y: Any, kernels: list[Any], own: Params, axes: list[Axis]) -> Grid:
    """Every candidate. X is as the estimator sees it. For regression, C and epsilon are in the units of y."""
    if own["epsilon"] is not None and not isinstance(estimator, SVR):
        raise InputError("epsilon belongs to regression. Pass estimator=svmopt.SVR(), or drop epsilon.")
    if own["C"] is not None and not hasattr(estimator, "C"):
        raise InputError(f'{type(estimator).__name__} has no C. Tune its nu instead: grid={{"nu": [0.1, 0.3]}}.')
    unit = math.floor(math.log10(y.std() or 1)) if isinstance(estimator, BaseRegressor) else 0
    Cs: list[Any] = [None]
    if hasattr(estimator, "C"):
        has_C = _is_open(estimator, "C") and all(axis.parameter != f"{PREFIX}lam" for axis in axes)
        Cs = ascending_Cs(_asked(estimator, "C", own["C"], _powers(unit - 2, unit + 3) if has_C else [estimator.C]))
        Cs = Cs if has_C or Cs != [1] else [None]
    if isinstance(estimator, SVR) and (own["epsilon"] is not None or _is_open(estimator, "epsilon")):
        widths = _asked(estimator, "epsilon", own["epsilon"], _powers(unit - 2, unit))
        axes = [Axis("epsilon", "epsilon", False, sorted(checks.non_negative("epsilon", w) for w in widths)), *axes]
    others = []
    for values in itertools.product(*(axis.values for axis in axes)):
        setting = Setting({}, {}, {})
        for axis, value in zip(axes, values, strict=True):
            setting.shown[axis.shown] = value
            (setting.of_steps if axis.of_steps else setting.of_estimator)[axis.parameter] = value
        others.append(setting)
    return Grid(_kernel_settings(estimator, X, kernels, own["gamma"]), others, Cs)


def _kernel_settings(estimator: BaseSVM, X: Table, kernels: list[Any], gamma: Any) -> list[Params]:
    """Each kernel, with each gamma if it has one."""
    if not any(map(_has_gamma, kernels)):
        if gamma is not None:
            raise InputError(f"gamma applies to the kernels {', '.join(KERNELS_WITH_GAMMA)}. Add one, or drop gamma.")
        return [{"kernel": kernel} for kernel in kernels]
    X = checked_table(X)
    centre = round(math.log10(resolved_gamma("scale", X)))
    gammas = _asked(estimator, "gamma", gamma, _powers(centre - 2, centre + 1))
    gammas.sort(key=lambda value: resolved_gamma(value, X))
    with_gamma = [{"gamma": value} for value in gammas]
    return [{"kernel": kernel, **one} for kernel in kernels for one in (with_gamma if _has_gamma(kernel) else [{}])]


def _has_gamma(kernel: Any) -> bool:
    return any(map(_has_gamma, kernel.values())) if isinstance(kernel, Mapping) else kernel in KERNELS_WITH_GAMMA
