"""Compress the arrays in a result's pickled state. Most rows have a multiplier and a slack of 0."""

import zlib
from typing import Any

import numpy as np

from svmopt._util.pickling import State

_MARK = "compressed array"
_SMALLEST = 256  # bytes; a smaller array gains nothing


def packed(state: State) -> State:
    """The state with each long vector of numbers compressed, in nested dicts too."""
    return {key: _packed(value) for key, value in state.items()}


def _packed(value: Any) -> Any:
    if isinstance(value, dict):
        return packed(value)
    if (
        not isinstance(value, np.ndarray)
        or value.ndim != 1
        or value.dtype.kind not in "bif"
        or value.nbytes < _SMALLEST
    ):
        return value
    return {_MARK: zlib.compress(value.tobytes(), 1), "dtype": value.dtype.str}


def unpacked(state: State) -> State:
    """The inverse of `packed`. The arrays are read-only."""
    return {key: _unpacked(value) for key, value in state.items()}


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return np.frombuffer(zlib.decompress(value[_MARK]), value["dtype"]) if _MARK in value else unpacked(value)
