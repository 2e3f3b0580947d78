"""A tree as nested dicts, lists and arrays, for pickles and model files, and back."""

from collections.abc import Callable
from typing import Any

from svmopt._util.pickling import State, fields_of
from svmopt.results.decision import tree

_KINDS: dict[str, Any] = {
    "constant": tree.Tensor,
    "column": tree.Column,
    "expansion": tree.Expansion,
    "diagonal": tree.Diagonal,
    "apply": tree.Apply,
    "sum": tree.Sum,
    "select": tree.Select,
    "stack": tree.Stack,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}

Convert = Callable[[str, Any], Any]  # from a field's name and value to its value in the other form


def to_plain(node: tree.Node, convert: Convert) -> State:
    """A dict of the node's kind and fields. `convert` is applied to each field that is not a node, or None."""
    plain: State = {"node": _NAMES[type(node)]}
    for name, value in fields_of(node).items():
        if name in ("arguments", "parts"):
            plain[name] = [to_plain(child, convert) for child in value]
        elif name in ("key", "body"):
            plain[name] = to_plain(value, convert)
        elif value is not None and (value := convert(name, value)) is not None:
            plain[name] = value
    return plain


def from_plain(plain: State, convert: Convert) -> tree.Node:
    """The inverse of `to_plain`."""
    fields: State = {}
    for name, value in plain.items():
        if name in ("arguments", "parts"):
            fields[name] = tuple(from_plain(child, convert) for child in value)
        elif name in ("key", "body"):
            fields[name] = from_plain(value, convert)
        elif name != "node":
            fields[name] = tuple(value) if name in ("axes", "shape", "categories") else convert(name, value)
    node: tree.Node = _KINDS[plain["node"]](**fields)
    return node
