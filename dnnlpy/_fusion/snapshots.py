"""Finds the inputs that a frozen body changes after a step has used them."""

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ops.dispatch import users_line
from .._plan.machine import SNAPSHOT_BYTES
from .graph import Layout


class Snapshot:
    """What an input held when a step used it."""

    def __init__(self, array: Array) -> None:
        self._copy = array.tobytes() if array.nbytes <= SNAPSHOT_BYTES else np.array(array)
        self._place = users_line()

    def as_it_was(self, x: Array, is_the_bodys_own: bool) -> Array:
        """The input itself if it is unchanged. Else its old values, if nobody else can see it."""
        copy = self._copy
        if _have_equal_bits(x, copy):
            return x
        if not is_the_bodys_own:
            raise InvalidArgumentsError(
                f"freeze: {self._place}: the body goes on to change an array that it gets here. "
                "Later calls would not repeat that change. Use dn.fuse for this function"
            )
        values = np.frombuffer(copy, x.dtype).reshape(x.shape) if isinstance(copy, bytes) else copy
        return Layout.of(x).view.in_new_memory(values)


def _have_equal_bits(first: Array, second: Array | bytes) -> bool:
    if isinstance(second, bytes):
        return first.tobytes() == second
    bits = f"{'u' if first.itemsize in (1, 2, 4, 8) else 'V'}{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))
