"""The stand-ins for pandas objects, which are read by label or by position."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import pandas as pd

from svmopt.modelling.tracing.refusals import PRECOMPUTE, Untraceable
from svmopt.modelling.tracing.symbols import Opaque, Wrapper, is_symbolic, key_symbols, on_real_values, real
from svmopt.modelling.tracing.tables import ArrayStandIn, Labels, Slice, admit, position_of, snapshot


class _Indexer(Opaque):
    """`.loc`, `.at`, `.iloc` or `.iat`."""

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name

    def __getitem__(self, key: Any) -> Any:
        if not is_symbolic(key):
            return admit(getattr(self._owner._value, self._name)[real(key)], self._owner._name)
        return self._owner._read(key, by_label=not self._name.startswith("i"))


class SeriesStandIn(ArrayStandIn):
    """A pandas Series."""

    _METHODS = (*ArrayStandIn._METHODS, "index", "median", "nunique", "unique", "value_counts")

    loc, at, iloc, iat = (property(functools.partial(_Indexer, name=name)) for name in ("loc", "at", "iloc", "iat"))

    @functools.cached_property
    def _labels(self) -> Labels:
        return Labels(self._value.index, self._name)

    def _read(self, key: Any, *, by_label: bool) -> Any:
        return self._whole._with(self._labels.position(key_symbols(key))) if by_label else self._whole[key]

    def __getitem__(self, key: Any) -> Any:
        return self._read(key, by_label=True) if is_symbolic(key) else admit(self._value[real(key)], self._name)

    def __contains__(self, key: Any) -> bool:  # type: ignore[override]
        return key in self.index

    def __matmul__(self, other: Any) -> Any:
        raise Untraceable("it multiplies whole Series", "work entry by entry, in a sum")

    dot = __matmul__


class FrameStandIn(Wrapper):
    """A pandas DataFrame."""

    loc, at, iloc, iat = (vars(SeriesStandIn)[name] for name in ("loc", "at", "iloc", "iat"))

    def __init__(self, value: Any, name: str) -> None:
        self._value, self._name = value, name
        self._columns: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self.columns._loop(directly=False)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name in ("index", "columns", "shape", "values"):
            return admit(getattr(self._value, name), self._name if name == "values" else name)
        if name == "to_numpy":
            return on_real_values(self._value.to_numpy, self._name)
        if hasattr(pd.DataFrame, name):
            raise Untraceable(f"it uses {self._name}.{name}", PRECOMPUTE)
        return self[name]

    @functools.cached_property
    def _by_position(self) -> Slice:
        return Slice(self._name, *snapshot(self._value.to_numpy(), self._name))

    @functools.cached_property
    def _labels(self) -> list[Labels]:
        return [Labels(axis, self._name) for axis in self._value.axes]

    def __getitem__(self, column: Any) -> Any:
        if is_symbolic(column):
            return _Column(self, column)
        if (column := real(column)) not in self._columns:
            self._columns[column] = admit(self._value[column], str(column))
        return self._columns[column]

    def _read(self, key: Any, *, by_label: bool) -> Any:
        if type(key) is not tuple:
            return _Row(self, key, by_label)
        row, column = key
        if not is_symbolic(column) and type(column) is not slice:
            return self[column if by_label else self._value.columns[real(column)]]._read(row, by_label=by_label)
        if type(column) is slice and column == slice(None):
            return _Row(self, row, by_label)
        whole = self._by_position
        return Slice(self._name, whole._array, whole._kind, self._labels if by_label else ())[row, column]


class _Column(Opaque):
    """`frame[j]`, waiting for its row's label."""

    def __init__(self, frame: FrameStandIn, column: Any) -> None:
        self._frame, self._column = frame, column

    def __getitem__(self, row: Any) -> Any:
        return self._frame._read((row, self._column), by_label=True)


class _Row(Opaque):
    """`frame.loc[i]` or `frame.iloc[i]`, waiting for its column's label."""

    def __init__(self, frame: FrameStandIn, row: Any, by_label: bool) -> None:
        length = len(frame)
        symbols = key_symbols(row)
        self._frame = frame
        self._position = (
            frame._labels[0].position(symbols) if by_label else position_of(symbols[0], length, frame._name)
        )

    def __getitem__(self, column: Any) -> Any:
        frame = self._frame
        return frame._by_position._with(self._position)._with(frame._labels[1].position(key_symbols(column)))
