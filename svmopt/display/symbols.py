"""The symbols that a user chooses for a model's components."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyomo.environ as pyo

from svmopt.errors import InputError

Symbols = Mapping[str, str]


def symbols_for(model: Any, chosen: Symbols | None, also: Iterable[str] = ()) -> dict[str, str]:
    """The symbol of each component that does not go by its own name: the model's own, and then those `chosen`.

    `also` names Expressions that the model no longer has, which may be given symbols too.
    """
    own = dict(getattr(model, "default_symbols", {}))
    if chosen is None:
        return own
    if not isinstance(chosen, Mapping) or not all(
        isinstance(text, str) and text for text in (*chosen, *chosen.values())
    ):
        raise InputError('symbols must be a dict from names to symbols, such as {"w": "beta", "margin": "lambda"}.')
    kinds = (pyo.Var, pyo.Param, pyo.Expression, pyo.Constraint, pyo.Set, pyo.RangeSet)
    names = {component.name: component.ctype for component in model.component_objects(kinds)}
    names = dict.fromkeys(also, pyo.Expression) | names
    by_symbol = {symbol: name for name, symbol in own.items() if symbol not in names}
    chosen = {by_symbol.get(name, name): symbol.removeprefix("\\") for name, symbol in chosen.items()}
    if unknown := [name for name in chosen if name not in names]:
        raise InputError(f"symbols names {unknown[0]!r}, but the model has only {', '.join(names)}.")
    symbols = own | chosen
    printed = [name for name, kind in names.items() if kind is not pyo.Constraint or name in symbols]
    for name, symbol in chosen.items():
        if others := [other for other in printed if other != name and symbols.get(other, other) == symbol]:
            raise InputError(f"{symbol} would stand for both {name} and {others[0]}. Choose a symbol for each.")
    return symbols
