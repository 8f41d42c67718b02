"""Protects the arrays that a graph has yet to read from changes inside the fused body."""

import zlib
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InvalidArgumentsError

COPY_UP_TO = 16 << 10  # bytes
_SAMPLES = 61
MESSAGE = (
    "a fused function changed an array after using it, and before the result was computed. "
    "Use a copy of the array, or change it outside the function"
)


class Guard:
    """Small arrays are copied as they are used. This watches large ones, which cost too much to copy.

    An array that owns its data is read-only meanwhile. Writes through other views of it show in a
    checksum: of every element if `thorough`, and else of a sample.
    """

    def __init__(self, thorough: bool) -> None:
        self.thorough = thorough
        self.tripped = False
        self.locked: list[Array] = []
        self._watched: list[tuple[Array, Any]] = []

    def watch(self, array: Array) -> None:
        self._watched.append((array, self._checksum(array)))
        if array.base is None and array.flags.writeable:
            array.flags.writeable = False
            self.locked.append(array)

    def _checksum(self, array: Array) -> Any:
        if not self.thorough:
            return array.flat[:: array.size // _SAMPLES | 1].tobytes()
        total = 0
        for chunk in np.nditer(array, ["external_loop", "buffered"], buffersize=1 << 16):
            total = zlib.crc32(np.ascontiguousarray(chunk).view(np.uint8).data, total)
        return total

    def unlock(self) -> None:
        while self.locked:
            self.locked.pop().flags.writeable = True

    def verify(self) -> None:
        self.unlock()
        watched, self._watched = self._watched, []
        if any(self._checksum(array) != before for array, before in watched):
            self.tripped = True
            raise InvalidArgumentsError(MESSAGE)


def can_change(array: Any) -> bool:
    """Whether the array, or one that it is a view of, is writable."""
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return True
        array = array.base
    return False
