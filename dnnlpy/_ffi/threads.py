"""How many threads a call may use."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from .._core.arguments import as_int
from .._core.errors import InvalidArgumentsError
from .library import lib
from .quota import cpu_quota

# Far more than this and libgomp ends the process when it cannot start a thread.
_MOST = 1024
_THREADS_AT_IMPORT = lib.omp_get_max_threads()
_CPUS_AT_IMPORT = lib.omp_get_num_procs()
_QUOTA = None if os.environ.get("OMP_NUM_THREADS") else cpu_quota()
_openmp_settings = lib.shim_openmp  # in one crossing, as each large call reads them


class _Request(threading.local):
    count: int | None = None


_request = _Request()


def get_num_threads() -> int:
    """The most threads that a call from this thread may use now."""
    return _allowed(_request.count, _openmp_settings())


@lru_cache(64)
def _allowed(requested: int | None, settings: int) -> int:
    limit, cpus, openmp = settings & 0xFFFF, settings >> 16 & 0xFFFF, settings >> 32
    count = requested or min(openmp, _QUOTA or openmp)
    if openmp < _THREADS_AT_IMPORT:  # threadpoolctl has set a limit
        count = min(count, openmp)
    return min(count, limit, cpus if cpus < _CPUS_AT_IMPORT else _MOST)


def _checked(count: int | None) -> int | None:
    if count is not None:
        count = as_int(count, "the thread count")
        if not 1 <= count <= _MOST:
            raise InvalidArgumentsError(f"the thread count must be from 1 to {_MOST}, not {count}")
    return count


def set_num_threads(count: int | None) -> None:
    """Set the most threads that calls use, in the whole process. None restores the default."""
    _Request.count = _checked(count)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use at most `count` threads for the calls that this thread makes inside the block."""
    before = dict(vars(_request))
    _request.count = _checked(count)
    try:
        yield
    finally:
        del _request.count
        vars(_request).update(before)


@contextmanager
def planning_for(count: int) -> Iterator[None]:
    """oneDNN fixes a primitive's thread count as it creates it."""
    before = lib.omp_get_max_threads()
    lib.omp_set_num_threads(count)
    try:
        yield
    finally:
        lib.omp_set_num_threads(before)
