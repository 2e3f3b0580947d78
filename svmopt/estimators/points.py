"""A formulation's further points, such as a Universum, which must be scaled as X is."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyomo.environ as pyo

from svmopt._util.arrays import Table, dense, equal_tables
from svmopt._util.inputs import checked_table
from svmopt.errors import InputError, SvmoptWarning
from svmopt.estimators.arguments import Arguments, shape_of
from svmopt.modelling import PointParam

Build = Callable[[Any, Arguments], Any]  # from X and some of the formulation's arguments to its model
Prepare = Callable[[Any], Any]


def prepared_points(build: Build, X: Any, arguments: Arguments, width: int, prepare: Prepare) -> Arguments:
    """Those of the arguments that become further points in X's space, each after `prepare`.

    X is already prepared, and had `width` columns before. A formulation may do anything to its arguments, so
    the test is whether moving one moves the model's points. Points that move with none are refused.
    """
    tables = {}
    for name, value in arguments.items():
        if shape_of(value)[1:] == (width,):
            with suppress(InputError):  # not numbers
                checked_table(value)
                tables[name] = prepare(value)
    same_width = shape_of(X)[1] == width
    points = _points_of(build(X, {} if same_width else tables))
    start = {name: arguments[name] for name in tables} if same_width else tables
    movers = {name: _moved(start[name]) for name in tables if points}
    movers = {name: moved for name, moved in movers.items() if _any_moves(build, X, start | {name: moved}, points)}
    if points and any(map(equal_tables, points, _points_of(build(_moved(X), start | movers)))):
        raise InputError(
            "The formulation's PointParam holds points that come from neither X nor an argument, so they cannot be "
            "scaled with X. Make them an argument, or scale both yourself and turn scaling off."
        )
    for name in tables.keys() - movers.keys():
        if isinstance(arguments[name], list | tuple):  # more likely column numbers than points
            continue
        warnings.warn(
            f"X is scaled, but the formulation's {name}, which has as many columns, is not. If it holds points, "
            f"put them in the model as PointParam(m.V, m.J, values={name}), and they are scaled too.",
            SvmoptWarning,
            stacklevel=2,
        )
    return {name: tables[name] for name in movers}


def _moved(table: Any) -> Any:
    """Other points, in a table of the same kind."""
    return 2 * table + 1 if hasattr(table, "iloc") else 2 * dense(checked_table(table)) + 1


def _any_moves(build: Build, X: Any, arguments: Arguments, points: list[Table]) -> bool:
    try:
        others = _points_of(build(X, arguments))
    except (ValueError, LookupError, TypeError):  # the argument holds something else, such as column numbers
        return False
    return len(others) != len(points) or not all(map(equal_tables, points, others))


def _points_of(model: Any) -> list[Table]:
    params = model.component_objects(pyo.Param)
    return [dense(param.points) for param in params if isinstance(param, PointParam) and param.space == "x"]
