"""Everything that the built-in formulations use, and all that a new one needs.

`Data`, `Expr` (a Pyomo expression or relation) and `Basis` (a function from a table of points to a table of
features) are names for type annotations.
"""

from typing import Any, TypeAlias

from svmopt._util.checks import choice
from svmopt._util.inputs import Basis
from svmopt.modelling.builders import (
    bound_param,
    classification_model,
    count_param,
    fraction_param,
    multiclass_model,
    non_negative_param,
    one_class_model,
    penalty,
    positive_param,
    regression_model,
)
from svmopt.modelling.dataset import Data
from svmopt.modelling.hinge import maximum
from svmopt.modelling.lazy import Model
from svmopt.modelling.multipliers import multiplier
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.points import KernelParam, PointParam

Expr: TypeAlias = Any

__all__ = [
    "ArrayParam",
    "Basis",
    "Data",
    "Expr",
    "KernelParam",
    "Model",
    "PointParam",
    "bound_param",
    "choice",
    "classification_model",
    "count_param",
    "fraction_param",
    "maximum",
    "multiclass_model",
    "multiplier",
    "non_negative_param",
    "one_class_model",
    "penalty",
    "positive_param",
    "regression_model",
]
