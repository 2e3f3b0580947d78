"""Checks on a rule's code, and on the state it can reach, that let one run stand for many."""

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from svmopt.modelling.tracing.symbols import Untraceable

# Instructions that write outside the rule, catch a stand-in's refusal, or inspect a value without asking it.
_UNSAFE_OPCODES = (
    *("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_"),
    *("PUSH_EXC_INFO", "IS_OP", "MATCH_", "LOAD_BUILD_CLASS"),
)
_MUTATORS = {
    *("append", "extend", "insert", "pop", "popitem", "remove", "reverse", "sort", "clear", "add"),
    *("update", "setdefault", "discard", "send", "throw", "close"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}


@functools.lru_cache(maxsize=512)
def global_names(code: CodeType) -> frozenset[str]:
    """The globals that `code` reads. Raises Untraceable if running it once could mislead."""
    names = set()
    for step in dis.get_instructions(code):
        rebinds_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        attribute = step.argval if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else ""
        mutates_or_private = attribute in _MUTATORS or attribute.startswith("_")
        if rebinds_outer or mutates_or_private or step.opname.startswith(_UNSAFE_OPCODES):
            raise Untraceable("it keeps state, catches errors, imports, or uses `is` or a private attribute")
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
    nested = (global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return frozenset(names.union(*nested))


def starts_loop(frame: FrameType) -> bool:
    """Whether the frame asks for an iterator itself, with no zip, enumerate or the like in between."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "GET_ITER"


def in_yielding_loop(frame: FrameType) -> bool:
    """Whether a generator expression is turning one of its own loops.

    From Python 3.12 the loop of a list comprehension inside it runs in the same frame.
    """
    return frame.f_lasti in _yielding_loops(frame.f_code)


@functools.lru_cache(maxsize=512)
def _yielding_loops(code: CodeType) -> frozenset[int]:
    steps = list(dis.get_instructions(code))
    yields = [step.offset for step in steps if step.opname == "YIELD_VALUE"]
    # Once Python 3.12 has specialised a loop, its frame points into the cache that follows the instruction.
    return frozenset(
        offset
        for step, following in itertools.pairwise(steps)
        if step.opname == "FOR_ITER" and any(step.offset < at < step.argval for at in yields)
        for offset in range(step.offset, following.offset)
    )


def reachable(values: Iterable[Any]) -> list[Any]:
    """Everything inside the containers and closures among `values`. A change in place changes this list."""
    found, seen = list(values), set()
    for value in found:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            found += [*value, *value.values()]
        elif isinstance(value, list | tuple | set):
            found += value
        elif isinstance(value, FunctionType) and not value.__globals__["__builtins__"]:  # made by the rule
            found += [value.__defaults__, value.__kwdefaults__, *map(_contents, value.__closure__ or ())]
    return found


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def named_values(frame: FrameType) -> list[Any]:
    """The values of a frame's local variables, without the compiler's hidden ones."""
    return [value for name, value in frame.f_locals.items() if name.isidentifier()]


def has_iterator(state: list[Any]) -> bool:
    """Whether any of the values is an iterator."""
    return any(isinstance(value, Iterator) for value in state)


def require_unchanged(before: list[Any], after: list[Any]) -> None:
    """Raise Untraceable unless two results of `reachable` hold the same objects."""
    if list(map(id, before)) != list(map(id, after)):
        raise Untraceable("it changes a list, set or dict in place")
