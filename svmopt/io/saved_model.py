"""A model as it is saved: how to prepare a row, how to predict from it, and the proof of the fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svmopt._util import inputs
from svmopt._util.arrays import Array, Table, dense
from svmopt.errors import InputError
from svmopt.io.tables.cells import Cells
from svmopt.io.tables.encoding import Encoding
from svmopt.kernels import Kernel
from svmopt.proof.certificate import Certificate
from svmopt.results.multiclass import Scheme, class_scores
from svmopt.results.prediction import Predictor


class Scaling(NamedTuple):
    """(x - mean) / scale"""

    mean: Array | None
    scale: Array

    @classmethod
    def of(cls, scaler: Any) -> Scaling:
        """From a fitted StandardScaler."""
        scale = scaler.scale_ if scaler.with_std else np.ones(scaler.n_features_in_)
        return cls(scaler.mean_ if scaler.with_mean else None, scale)

    @classmethod
    def fitted(cls, X: Table) -> Scaling:
        """Sparse data is not centred, so that it stays sparse."""
        from sklearn.preprocessing import StandardScaler

        return cls.of(StandardScaler(with_mean=not sp.issparse(X)).fit(X))

    def __call__(self, X: Table) -> Table:
        if X.shape[1] != len(self.scale):
            raise InputError(f"X has {X.shape[1]} columns, but the model needs {len(self.scale)}.")
        if self.mean is None and sp.issparse(X):
            return sp.csr_array((X.data * (1 / self.scale)[X.indices], X.indices, X.indptr), shape=X.shape)
        return (dense(X) - (0 if self.mean is None else self.mean)) / self.scale


class Preparation(NamedTuple):
    encoding: Encoding | None = None
    first_index: int | None = None  # of the svmlight file that the model was fitted on
    scaling: Scaling | None = None


class Solve(NamedTuple):
    status: str
    objective: float
    solver: str
    certificate: Certificate


@dataclass(frozen=True, eq=False, repr=False)
class SavedModel:
    """What svmopt.load returns. A DataFrame's columns are found by name; an array's are taken in order."""

    _predictor: Predictor
    _scheme: Scheme
    _preparation: Preparation
    solves: tuple[Solve, ...]  # one for each binary problem

    @property
    def labels(self) -> Array | None:
        return self._predictor.labels

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """After the encoding of text columns."""
        return self._predictor.feature_names

    @property
    def kernel(self) -> Kernel | None:
        """None if the model is linear."""
        return self._predictor.kernel

    @property
    def w(self) -> Array | None:
        """For the scaled features. None for a nonlinear kernel."""
        return self._predictor.w

    @property
    def b(self) -> Any:
        return self._predictor.b

    @property
    def _worst(self) -> Solve:
        return max(self.solves, key=lambda solve: (solve.status != "optimal", solve.certificate.worst))

    @property
    def status(self) -> str:
        return self._worst.status

    @property
    def certificate(self) -> Certificate:
        """The weakest, if there are several problems."""
        return self._worst.certificate

    def decision_function(self, X: Any) -> Array:
        encoding, _, scaling = self._preparation
        if encoding is not None and inputs.feature_names(X) is not None:
            X = encoding.features(Cells.of(X))
        elif self.feature_names is not None and (names := inputs.feature_names(X)) is not None:
            X = _by_name(X, names, self.feature_names)
        table = inputs.checked_table(X)
        return class_scores(self._predictor.decision_function(scaling(table) if scaling else table), self._scheme)

    def predict(self, X: Any) -> Array:
        return self._predictor.decide(self.decision_function(X))

    def __repr__(self) -> str:
        kind = f"{self._predictor.task}, {self._predictor.n_features} features, {self.kernel or 'linear'}"
        return f"<svmopt model: {kind}; {self.status}, gap {self.certificate.gap:.1e}>"


def _by_name(X: pd.DataFrame, names: tuple[str, ...], wanted: tuple[str, ...]) -> pd.DataFrame:
    if names == wanted:
        return X
    places, repeated = {name: k for k, name in enumerate(names)}, pd.Index(names).duplicated()
    for name in wanted:
        if name not in places or repeated[places[name]]:
            raise InputError(f"X must have one column named {name!r}, but has {names.count(name)}.")
    return X.iloc[:, [places[name] for name in wanted]]
