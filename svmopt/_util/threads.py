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
_limiter: Any = None
_cores = 1


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="svmopt")


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Yields the number of threads that BLAS was allowed, so OMP_NUM_THREADS and joblib's limits hold.

    The setting belongs to the whole process: the first caller in sets it and the last one out restores it.
    """
    global _users, _limiter, _cores
    with _lock:
        if _users == 0:
            _cores = min((library["num_threads"] for library in _blas().info()), default=os.cpu_count() or 1)
            _limiter = _blas().limit(limits=1)
        _users += 1
    try:
        yield _cores
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limiter.restore_original_limits()


def in_parts(work: Callable[[slice], T], length: int, *, smallest: int) -> list[T]:
    """`work` on consecutive parts of range(length), one per core, none shorter than `smallest`."""
    if length < 2 * smallest:
        return [work(slice(0, length))]
    with single_threaded_blas() as cores:
        count = min(cores, length // smallest)
        first, *rest = (slice(length * k // count, length * (k + 1) // count) for k in range(count))
        others = [_pool(os.getpid()).submit(work, part) for part in rest]
        return [work(first), *(future.result() for future in others)]
