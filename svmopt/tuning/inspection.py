"""What tuning must know of a user's formulation before it splits and scales the rows."""

from contextlib import suppress
from typing import Any

from sklearn.base import clone

from svmopt.errors import SvmoptError
from svmopt.estimators.arguments import Arguments, bound_per_row, named_arguments, per_row_error, shape_of, takes
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.fitting import pose
from svmopt.estimators.points import prepared_points
from svmopt.estimators.routing import PREFIX
from svmopt.estimators.training import has_kernel
from svmopt.tuning.search import Rows
from svmopt.tuning.steps import Steps


def inspected(svm: BaseSVM, steps: Steps, rows: Rows, features: Any, count: int) -> tuple[tuple[str, ...], bool]:
    """The names of the arguments that are further points, and whether the formulation brings its own kernels.

    `features` are the rows after the fitted `steps`. A bound array with a value for each of the data's `count`
    rows is refused.
    """
    if svm.formulation is None:
        return (), False
    arguments, width = named_arguments(svm.formulation, 1), shape_of(rows.X)[1:]
    per_row = bound_per_row(svm.formulation, count)

    def build(X: Any, changes: Arguments) -> Any:
        changed = clone(svm).set_params(**{PREFIX + name: value for name, value in changes.items()})
        return pose(changed, X, *rows[1:]).problem(0).as_written(getattr(svm, "C", None))

    points: Arguments = {}
    model = None
    if all(shape_of(arguments[name])[1:] == width for name in per_row):
        with suppress(SvmoptError):  # other candidates may work, and the table reports those that do not
            model = build(features, {})
        if width and (steps.transformers or per_row) and (model is not None or shape_of(features)[1:] != width):
            points = prepared_points(build, features, arguments, width[0], steps.transform_points)
    for name in per_row:
        if name not in points:
            raise per_row_error(name, "the folds", f'tune(X, y, ..., row_data={{"{name}": ...}})')
    return tuple(points), model is not None and not takes(svm.formulation, "kernel") and has_kernel(model)
