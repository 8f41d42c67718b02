"""Routines, which choose and run the plan for a call, and their cache."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from .._core.arrays import Array
from .._ffi.kernels import clear_kernels
from .._ffi.library import LOCK
from .._ffi.programs import FLAGGED, address_of, raise_for, run_arrays
from .._ffi.threads import get_num_threads
from .buffers import release_buffers, return_arena, take_arena
from .builder import Builder
from .steps import Plan

MAX_ENTRIES = 2048
MAX_BYTES = 128 << 20

# For each thread inside `explain`, the plans that it has run and notes on other work.
LISTENERS: dict[int, list[Plan | str]] = {}


def report(event: Plan | str) -> None:
    LISTENERS.get(threading.get_ident(), []).append(event)


class Routine:
    """The plans of one call signature: one for each thread count, fast and careful."""

    def __init__(self, lower: Callable[[Builder], None]) -> None:
        self._lower = lower
        self._plans: dict[tuple[int, bool], Plan] = {}
        self._serial: Plan | None = None  # the fast plan, if threads make no difference to it
        self.small: Any = None  # its program, if that is `on_stack`
        self.nbytes = 0
        self.hits = 0
        self.cached = False

    def plan(self, threads: int, careful: bool = False) -> Plan:
        if self._serial and not careful:
            return self._serial
        plan = self._plans.get((threads, careful))
        if plan is None:
            with LOCK:
                plan = self._plans.get((threads, careful)) or self._build(threads, careful)
        return plan

    def _build(self, threads: int, careful: bool) -> Plan:
        builder = Builder(threads, careful)
        self._lower(builder)
        plan = builder.finish()
        plan.compile()
        self._plans[threads, careful] = plan
        if not plan.scales and not careful:
            self._serial = plan
            self.small = plan.on_stack
        self.nbytes += plan.nbytes
        if self.cached:
            _totals.nbytes += plan.nbytes
            _evict()
        return plan

    def run(self, arrays: Sequence[Array]) -> None:
        """Run on exact ndarrays, one for each slot."""
        plan = self._serial or self.plan(get_num_threads())
        if LISTENERS:
            report(plan)
        if status := _run(plan, arrays):
            self.recover(status, arrays)

    def recover(self, status: int, arrays: Sequence[Array]) -> None:
        if status == FLAGGED:
            plan = self.plan(get_num_threads(), careful=True)
            report("a special value raised a floating-point flag, so the careful plan runs:")
            report(plan)
            status = _run(plan, arrays)
        raise_for(status)


def _run(plan: Plan, arrays: Sequence[Array]) -> int:
    if plan.on_stack:
        return run_arrays(plan.on_stack, 0, len(arrays), [*map(id, arrays)])
    arena = take_arena(plan.arena_bytes)
    if plan.is_native:
        status = run_arrays(plan.program.struct, arena[0], len(arrays), [*map(id, arrays)])
    else:
        status = plan.run([arena[0], *map(address_of, arrays)])
    return_arena(arena)
    return status


R = TypeVar("R", bound=Routine)
F = TypeVar("F", bound=Callable[..., Any])
_memos: list[Any] = []


def memoized(function: F, typed: bool = False) -> F:
    """For the work of planning: bounded, and forgotten along with the plans."""
    _memos.append(lru_cache(4096, typed)(function))
    return _memos[-1]


class _Totals:
    hits = misses = nbytes = 0


_totals = _Totals()
# Hot paths read this directly, and count their own hits.
ROUTINES: dict[Hashable, Any] = {}


def remember(key: Hashable, routine: Routine) -> None:
    with LOCK:
        _totals.misses += 1
        if key in ROUTINES:
            _forget(key)
        ROUTINES[key] = routine
        routine.cached = True
        _totals.nbytes += routine.nbytes
        _evict()


def cached(key: Hashable, make: Callable[[], R]) -> R:
    """The routine for `key`, made if there is none."""
    routine = ROUTINES.get(key)
    if routine is None:
        remember(key, routine := make())
    else:
        routine.hits += 1
    return routine


def _forget(key: Hashable) -> None:
    routine = ROUTINES.pop(key)
    routine.cached = False
    _totals.nbytes -= routine.nbytes
    _totals.hits += routine.hits


def _evict() -> None:
    """Oldest first, but a routine that has been used again gets a second turn."""
    while len(ROUTINES) > MAX_ENTRIES or (_totals.nbytes > MAX_BYTES and len(ROUTINES) > 1):
        key, routine = next(iter(ROUTINES.items()))
        if routine.hits:
            ROUTINES[key] = ROUTINES.pop(key)
            _totals.hits += routine.hits
            routine.hits = 0
        else:
            _forget(key)


class CacheInfo(NamedTuple):
    """The plan cache's counts since it was last cleared. `nbytes` is an estimate."""

    hits: int
    misses: int
    entries: int
    nbytes: int
    max_entries: int
    max_bytes: int


def cache_info() -> CacheInfo:
    """How the plan cache is doing."""
    with LOCK:
        hits = _totals.hits + sum(routine.hits for routine in ROUTINES.values())
        return CacheInfo(
            hits, _totals.misses, len(ROUTINES), _totals.nbytes, MAX_ENTRIES, MAX_BYTES
        )


def cache_clear() -> None:
    """Drop every cached plan, kernel and idle buffer."""
    with LOCK:
        for key in list(ROUTINES):
            _forget(key)
        _totals.hits = _totals.misses = 0
        for memo in _memos:
            memo.cache_clear()
        clear_kernels()
        release_buffers()
