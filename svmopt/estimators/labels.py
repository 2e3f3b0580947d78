"""Labels as scikit-learn's users give them, turned into svmopt's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from svmopt._util import inputs
from svmopt._util.arrays import Array
from svmopt.errors import InputError


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Make scikit-learn's refusals svmopt's own. They remain ValueErrors."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def plain_labels(y: Any, weight: Array) -> Array:
    """y as an array. scikit-learn would read a NaN among strings as a class, and Int64 as floats."""
    labels, numbers = inputs.checked_labels(y, weight)
    return np.asarray(pd.Series(labels).infer_objects() if labels.dtype == object else labels)[numbers]
