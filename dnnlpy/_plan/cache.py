"""The one cache of plans, bounded in entries and in bytes."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Hashable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from .._core.arguments import as_int
from .._core.errors import InvalidArgumentsError
from .._ffi.kernels import Kernel, clear_kernels
from .._ffi.library import LOCK
from .buffers import release_buffers

MAX_ENTRIES = 2048
_DEFAULT_LIMIT = 128 << 20


class Entry:
    """What the cache holds. Entries share kernels, so those are counted apart, and once."""

    def __init__(self) -> None:
        self.hits = 0
        self.nbytes = 0
        self.kernels: list[Kernel] = []
        self.is_cached = False

    def grow(self, nbytes: int, kernels: Collection[Kernel] = ()) -> None:
        """Count more memory as this entry's."""
        with LOCK:
            self.nbytes += nbytes
            self.kernels += kernels
            if self.is_cached:
                _count(nbytes, kernels)
                _evict()


class _Totals:
    hits = misses = nbytes = 0
    limit = _DEFAULT_LIMIT


E = TypeVar("E", bound=Entry)
F = TypeVar("F", bound=Callable[..., Any])
ENTRIES: OrderedDict[Hashable, Any] = OrderedDict()  # hot paths read this, and count their hits
_totals = _Totals()
_users: Counter[Kernel] = Counter()
_memos: list[Any] = []


def memoized(function: F, typed: bool = False) -> F:
    """Cache a function that planning calls: bounded, and forgotten along with the plans."""
    _memos.append(lru_cache(4096, typed)(function))
    return _memos[-1]


def remember(key: Hashable, entry: Entry) -> None:
    with LOCK:
        _totals.misses += 1
        if key in ENTRIES:
            _forget(key)
        _count(entry.nbytes, entry.kernels)
        ENTRIES[key] = entry
        entry.is_cached = True
        _evict()


def cached(key: Hashable, make: Callable[[], E]) -> E:
    """The entry for `key`, made if there is none."""
    entry = ENTRIES.get(key)
    if entry is None:
        remember(key, entry := make())
    else:
        entry.hits += 1
    return entry


def _count(nbytes: int, kernels: Collection[Kernel]) -> None:
    _totals.nbytes += nbytes + sum(kernel.nbytes for kernel in {*kernels} if kernel not in _users)
    _users.update(iter(kernels))


def _forget(key: Hashable) -> None:
    entry = ENTRIES.pop(key)
    entry.is_cached = False
    _totals.hits += entry.hits
    _totals.nbytes -= entry.nbytes
    for kernel in entry.kernels:
        _users[kernel] -= 1
        if _users[kernel] <= 0:
            del _users[kernel]
            _totals.nbytes -= kernel.nbytes


def _evict() -> None:
    """Drop the oldest entries until the rest fit. One that was used again gets a second turn."""
    while len(ENTRIES) > MAX_ENTRIES or (_totals.nbytes > _totals.limit and len(ENTRIES) > 1):
        key, entry = next(iter(ENTRIES.items()))
        if entry.hits:
            ENTRIES.move_to_end(key)
            _totals.hits += entry.hits
            entry.hits = 0
        else:
            _forget(key)


class CacheInfo(NamedTuple):
    """The plan cache's counts since it was last cleared. `nbytes` is a generous estimate."""

    hits: int
    misses: int
    entries: int
    nbytes: int
    max_entries: int
    max_bytes: int


def cache_info() -> CacheInfo:
    """The plan cache's hits and misses, its entries and bytes, and its limits on those."""
    with LOCK:
        hits = _totals.hits + sum(entry.hits for entry in ENTRIES.values())
        size = len(ENTRIES), _totals.nbytes
        return CacheInfo(hits, _totals.misses, *size, MAX_ENTRIES, _totals.limit)


def set_cache_limit(nbytes: int | None) -> None:
    """Let cached plans, with their kernels and constants, take at most `nbytes`.

    None restores the default of 128 MB. One plan always stays, however large it is.
    """
    limit = _DEFAULT_LIMIT if nbytes is None else as_int(nbytes, "set_cache_limit: nbytes")
    if limit < 0:
        raise InvalidArgumentsError(f"set_cache_limit: nbytes is {limit}, which is negative")
    with LOCK:
        _totals.limit = limit
        _evict()


def cache_clear() -> None:
    """Drop every cached plan, kernel and idle buffer."""
    with LOCK:
        for key in list(ENTRIES):
            _forget(key)
        _users.clear()
        _totals.hits = _totals.misses = _totals.nbytes = 0
        for memo in _memos:
            memo.cache_clear()
        clear_kernels()
        release_buffers()
