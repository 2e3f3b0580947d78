"""Everything that the built-in formulations use, and all that a new one needs."""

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
from svmopt.modelling.hinge import maximum
from svmopt.modelling.lazy import Model
from svmopt.modelling.params import ArrayParam

Data: TypeAlias = Any  # a NumPy array, a pandas object, a SciPy sparse matrix or a list
Expr: TypeAlias = Any  # a Pyomo expression or relation

__all__ = [
    "ArrayParam",
    "Basis",
    "Data",
    "Expr",
    "Model",
    "bound_param",
    "choice",
    "classification_model",
    "count_param",
    "fraction_param",
    "maximum",
    "multiclass_model",
    "non_negative_param",
    "one_class_model",
    "penalty",
    "positive_param",
    "regression_model",
]
