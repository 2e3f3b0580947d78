"""The data that a model was built from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from svmopt._util.arrays import Array, Table
from svmopt._util.inputs import Basis, Task
from svmopt.kernels.gram import Gram


class Data(Protocol):
    """The type of a user's array: a NumPy array, a pandas object, a SciPy sparse matrix or a list."""

    def __getitem__(self, index: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a model was built from. It never changes, so clones share it."""

    task: Task
    X: Table  # after the basis functions
    y: Array  # -1 and +1, targets, or class numbers
    weight: Array
    labels: Array | None
    feature_names: tuple[str, ...] | None  # of the user's columns, before the basis functions
    n_features: int
    phi: Basis | None
    gram: Gram | None
    names: Mapping[str, str]  # conventional component name -> this model's
    row_data: Mapping[str, Table] = field(default_factory=dict)  # by the name of its param
    table_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of row data that came as a data frame

    def __deepcopy__(self, memo: dict[int, Any]) -> Dataset:
        return self


def dataset_of(model: Any) -> Dataset | None:
    """The data of a model or, for a derived dual, of its primal."""
    link = getattr(model, "dual_link", None)
    dataset = getattr(model if link is None else link.primal, "dataset", None)
    return dataset if isinstance(dataset, Dataset) else None


def column_names(model: Any) -> tuple[str, ...] | None:
    """The names of the members of J, if they have any."""
    dataset = dataset_of(model)
    return None if dataset is None or dataset.phi is not None else dataset.feature_names
