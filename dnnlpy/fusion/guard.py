"""Notices changes, inside a fused body, to the arrays that a graph has yet to read."""

import dis
import mmap
from types import CodeType
from typing import Any

import numpy as np

from .._plan.buffers import Borrowed
from ..arrays import Array
from ..errors import InvalidArgumentsError

COPY_UP_TO = 128 << 10  # bytes
_SAMPLES = 61
_COLUMNS = 1021  # a prime, so that elements which trade places change the sums


class Guard:
    """Small arrays are copied as they are used. This watches those that cost too much to copy.

    Its checksum covers every element if `thorough`, and else a sample.
    """

    def __init__(self, thorough: bool) -> None:
        self.thorough = thorough
        self.tripped = False
        self._watched: list[tuple[Array, bytes]] = []

    def watch(self, array: Array) -> None:
        self._watched.append((array, self._checksum(array)))

    def _checksum(self, array: Array) -> bytes:
        if not self.thorough:
            return array.flat[:: array.size // _SAMPLES | 1].tobytes()
        sums = []
        for run in np.nditer(
            array, ["external_loop", "buffered", "grow_inner"], buffersize=1 << 18
        ):
            raw = np.ascontiguousarray(run).view(np.uint8)
            whole = raw.size - raw.size % (8 * _COLUMNS)
            words = raw[:whole].view(np.uint64).reshape(-1, _COLUMNS)
            sums += [words.sum(0).tobytes(), raw[whole:].tobytes()]
        return b"".join(sums)

    def verify(self) -> None:
        watched, self._watched = self._watched, []
        if any(self._checksum(array) != before for array, before in watched):
            self.tripped = True
            raise InvalidArgumentsError(
                "a fused function changed an array after using it, and before the result was "
                "computed. Use a copy of the array, or change it outside the function"
            )


def can_change(array: Array) -> bool:
    """A read-only flag proves nothing, as other views of the same memory may lack it."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return True
        owner = owner.base
    return not (type(owner) in (bytes, mmap.mmap) or (type(owner) is Borrowed and owner.frozen))


def writes_elements(code: CodeType) -> bool:
    """Whether the code has a statement that may change just a few elements of an array."""
    stores = any(i.opname in ("STORE_SUBSCR", "STORE_SLICE") for i in dis.get_instructions(code))
    calls = {"at", "put", "putmask", "place", "copyto", "fill_diagonal"} & set(code.co_names)
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return stores or bool(calls) or any(map(writes_elements, nested))
