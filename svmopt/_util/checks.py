"""Checks on single arguments."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from svmopt.errors import InputError


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def positive(name: str, value: Any, *, infinite: bool = False) -> float:
    """`value` as a float above 0; infinity only if `infinite`."""
    if infinite and isinstance(value, Real) and value == math.inf:
        return math.inf
    if number(name, value) <= 0:
        raise InputError(f"{name} must be above 0, not {value!r}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if number(name, value) < 0:
        raise InputError(f"{name} must be 0 or more, not {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not 0 < number(name, value) <= 1:
        raise InputError(f"{name} must be above 0 and at most 1, not {value!r}.")
    return float(value)


def count(name: str, value: Any) -> int:
    if number(name, value) < 1 or value != int(value):
        raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}.")
    return int(value)


def choice(name: str, value: Any, allowed: tuple[Any, ...]) -> Any:
    """`value`, if it is one of those allowed."""
    if value not in allowed:
        raise InputError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
    return value
