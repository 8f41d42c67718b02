"""Aligned memory for results and for the work inside a call."""

import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._core.arrays import Array, Shape, round_up
from .._core.dtypes import U8, DType
from .._core.errors import OutOfMemoryError
from .._ffi.library import LOCK
from .._ffi.programs import address_of, data_of
from . import machine
from .views import View

ALIGNMENT = 64
_RECYCLE_UP_TO = 128 << 20
_MOST_RECENT, _MOST_RECENT_BYTES = 8, 2 * (_RECYCLE_UP_TO + ALIGNMENT)
_KEEP_ARENAS_UP_TO = 64 << 20

_recent: list[Array] = []
_idle_arenas: deque[tuple[int, int, Array]] = deque(maxlen=4)


def _block(nbytes: int) -> Array:
    try:
        return np.empty(nbytes + ALIGNMENT, U8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes") from None


def check_fits(nbytes: int) -> None:
    """Raise now if so much memory cannot be had. It costs no page of it."""
    _block(nbytes)


def _recycled_block(nbytes: int) -> Array:
    """The last used block on which every array has died, as caches may hold it. Else a new one."""
    with LOCK:
        for index in reversed(range(len(_recent))):
            # Views refer to their block, so two references (the list's and this) mean none.
            unused = sys.getrefcount(_recent[index]) == 2
            # A dead result's user may have changed its `base`, which is this block.
            usable = unused and _recent[index].flags.carray
            if usable and nbytes <= _recent[index].nbytes - ALIGNMENT < 2 * nbytes:
                _recent.append(_recent.pop(index))
                return _recent[-1]
        _recent.append(_block(nbytes))
        while len(_recent) > _MOST_RECENT or sum(map(len, _recent)) > _MOST_RECENT_BYTES:
            del _recent[0]
        return _recent[-1]


class Borrowed:
    """Presents the bytes under an array to NumPy, and keeps the array alive.

    `sealed` promises that nothing will write to them again.
    """

    def __init__(self, owner: Array, nbytes: int, sealed: bool = False) -> None:
        self.base, self.sealed = owner, sealed
        data = (address_of(owner), sealed or not owner.flags.writeable)
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": data,
        }


def sealed(array: Array) -> Array:
    """A view that cannot change, of a gapless array that the caller will not write to again."""
    raw = np.asarray(Borrowed(array, array.nbytes, sealed=True))
    return np.ndarray(array.shape, array.dtype, raw, strides=array.strides)


def can_change(array: Array) -> bool:
    """Whether anything might write to the array's memory.

    A read-only flag proves nothing, as other views of the same memory may lack it.
    """
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return True
        owner = owner.base
    return not (type(owner) is bytes or (type(owner) is Borrowed and owner.sealed))


def _aligned(
    new_block: Callable[[int], Array], nbytes: int, shape: Shape, dtype: DType, strides: Shape
) -> Array:
    block = new_block(nbytes)
    return np.ndarray(shape, dtype, block, -data_of(id(block)) % ALIGNMENT, strides)


def allocate(nbytes: int) -> Array:
    """Fresh bytes that start on a cache line."""
    return _aligned(_block, nbytes, (nbytes,), U8, (1,))


def allocator(view: View) -> Callable[[], Array]:
    """The quickest way to make fresh arrays of a gapless layout."""
    nbytes = view.size * view.dtype.itemsize
    if view.is_dense and nbytes < machine.ALIGN_FROM:
        return partial(np.empty, view.shape, view.dtype)
    new_block = _recycled_block if machine.RECYCLE_FROM <= nbytes <= _RECYCLE_UP_TO else _block
    return partial(_aligned, new_block, nbytes, view.shape, view.dtype, view.strides)


def take_arena(nbytes: int) -> tuple[int, int, Array]:
    """Working memory that no other call is using: its address, size and owner."""
    try:
        arena = _idle_arenas.pop()
        if arena[1] >= nbytes:
            return arena
    except IndexError:
        pass
    block = _block(nbytes)
    return round_up(address_of(block)), nbytes, block


def return_arena(arena: tuple[int, int, Array]) -> None:
    if arena[1] <= _KEEP_ARENAS_UP_TO:
        _idle_arenas.append(arena)


def release_buffers() -> None:
    _recent.clear()
    _idle_arenas.clear()
