"""Use the cores for many small BLAS calls side by side, rather than for each call in turn."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_lock = threading.Lock()
_users = 0  # callers now inside single_threaded_blas
_allowed: list[int] = []  # each BLAS library's number of threads before the first of them


@functools.cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_blas_libraries(), counts, strict=True):
        library.set_num_threads(count)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="svmopt")


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yields the number of threads that BLAS was allowed, so OMP_NUM_THREADS and joblib's limits hold.

    The setting belongs to the whole process: the first caller in sets it and the last one out restores it.
    """
    global _users, _allowed
    with _lock:
        if _users == 0:
            _allowed = [library.get_num_threads() for library in _blas_libraries()]
            _set_threads([1] * len(_allowed))
        _users += 1
    try:
        yield min(_allowed, default=os.cpu_count() or 1)
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _set_threads(_allowed)


def in_parts(work: Callable[[slice], T], length: int, *, smallest: int) -> list[T]:
    """`work` on consecutive parts of range(length), one per core, none shorter than `smallest`."""
    if length < 2 * smallest:
        return [work(slice(0, length))]
    with single_threaded_blas() as cores:
        count = min(cores, length // smallest)
        first, *rest = (slice(length * k // count, length * (k + 1) // count) for k in range(count))
        others = [_pool(os.getpid()).submit(work, part) for part in rest]
        return [work(first), *(future.result() for future in others)]
