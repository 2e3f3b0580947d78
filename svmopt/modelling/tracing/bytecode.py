"""Checks on a rule's code, and on the state it can reach, that let one run stand for many."""

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from svmopt.modelling.tracing.stand_ins import PRECOMPUTE, USE_SUM, Untraceable

# The instructions of Python 3.11 to 3.15 that only compute, with local state, and that ask a value before they act on
# it. Any other, including one that a later Python adds, stops the trace.
_SAFE_OPCODES = frozenset(
    """
    CACHE NOP NOT_TAKEN RESUME EXTENDED_ARG COPY SWAP POP_TOP PUSH_NULL
    LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT LOAD_ASSERTION_ERROR LOAD_GLOBAL LOAD_ATTR LOAD_METHOD
    LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW
    STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST
    MAKE_CELL COPY_FREE_VARS LOAD_CLOSURE LOAD_DEREF STORE_DEREF MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE
    UNARY_POSITIVE UNARY_NEGATIVE UNARY_NOT UNARY_INVERT TO_BOOL BINARY_OP BINARY_SUBSCR BINARY_SLICE
    COMPARE_OP CONTAINS_OP
    BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_SLICE BUILD_STRING
    LIST_APPEND LIST_EXTEND LIST_TO_TUPLE SET_ADD SET_UPDATE MAP_ADD DICT_MERGE DICT_UPDATE UNPACK_SEQUENCE UNPACK_EX
    FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE
    PRECALL KW_NAMES CALL CALL_KW CALL_FUNCTION_EX CALL_INTRINSIC_1
    RETURN_VALUE RETURN_CONST RETURN_GENERATOR YIELD_VALUE RAISE_VARARGS RERAISE
    GET_ITER FOR_ITER END_FOR POP_ITER JUMP_FORWARD JUMP_BACKWARD JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP
    POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE
    POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE
    """.split()  # noqa: SIM905
)
_SAFE_INTRINSICS = ("INTRINSIC_STOPITERATION_ERROR", "INTRINSIC_UNARY_POSITIVE", "INTRINSIC_LIST_TO_TUPLE")
_CHANGES_STATE = ("it changes a variable, an attribute or a collection", f"{USE_SUM}, or {PRECOMPUTE}")
_REFUSALS = {  # by how an instruction's name begins
    ("STORE_", "DELETE_"): _CHANGES_STATE,
    ("PUSH_EXC_INFO", "BEFORE_WITH"): ("it catches errors or uses `with`", "test the condition with if or in"),
    ("IMPORT_",): ("it imports", "import outside the rule"),
    ("IS_OP",): ("it uses `is`", "compare with =="),
    ("MATCH_",): ("it uses `match`", "use if and elif"),
}
_MUTATORS = {
    *("append", "extend", "insert", "pop", "popitem", "remove", "reverse", "sort", "clear", "add"),
    *("update", "setdefault", "discard", "send", "throw", "close"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of each function and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


@functools.lru_cache(maxsize=512)
def global_names(code: CodeType) -> frozenset[str]:
    """The globals that `code` reads. Raises Untraceable if running it once could mislead."""
    names = set()
    for step in dis.get_instructions(code):
        _require_safe(step, code)
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
    nested = (global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return frozenset(names.union(*nested))


def _require_safe(step: dis.Instruction, code: CodeType) -> None:
    name = step.opname
    if name not in _SAFE_OPCODES or (name == "CALL_INTRINSIC_1" and step.argrepr not in _SAFE_INTRINSICS):
        unknown = f"it uses the Python instruction {name}", "write it with plain expressions, if and for"
        raise Untraceable(*next((why for starts, why in _REFUSALS.items() if name.startswith(starts)), unknown))
    attribute = step.argval if name in ("LOAD_ATTR", "LOAD_METHOD") else ""
    if attribute in _MUTATORS or (name == "STORE_DEREF" and step.argval in code.co_freevars):
        raise Untraceable(*_CHANGES_STATE)
    if attribute.startswith("_"):
        raise Untraceable(f"it reads the private attribute {attribute}", "read it outside the rule")


@functools.lru_cache(maxsize=512)
def with_set_literals(code: CodeType, kind: type) -> CodeType:
    """`code` with each constant set turned into a `kind`."""

    def converted(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return with_set_literals(constant, kind)
        return kind(constant) if type(constant) is frozenset else constant

    return code.replace(co_consts=tuple(map(converted, code.co_consts)))


def starts_loop(frame: FrameType) -> bool:
    """Whether the frame asks for an iterator itself, with no zip, enumerate or the like in between."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "GET_ITER"


def in_first_loop_over(frame: FrameType, collection: Any) -> bool:
    """Whether a generator expression is turning its first loop, and was given this very collection for it.

    From Python 3.15 it asks for that iterator before it has a visible frame, so `starts_loop` cannot tell.
    """
    return frame.f_locals.get(".0") is collection and frame.f_lasti in _loops(frame.f_code)[0][0]


def in_yielding_loop(frame: FrameType) -> bool:
    """Whether a generator expression is turning one of its own loops.

    From Python 3.12 the loop of a list comprehension inside it runs in the same frame.
    """
    return any(frame.f_lasti in offsets and yields for offsets, yields in _loops(frame.f_code))


@functools.lru_cache(maxsize=512)
def _loops(code: CodeType) -> list[tuple[range, bool]]:
    """For each loop, the offsets at which a frame stands while it fetches a member, and whether the loop yields."""
    steps = list(dis.get_instructions(code))
    yields = [step.offset for step in steps if step.opname == "YIELD_VALUE"]
    # Once Python 3.12 has specialised a loop, its frame points into the cache that follows the instruction.
    return [
        (range(step.offset, following.offset), any(step.offset < at < step.argval for at in yields))
        for step, following in itertools.pairwise(steps)
        if step.opname == "FOR_ITER"
    ]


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
        raise Untraceable(*_CHANGES_STATE)
