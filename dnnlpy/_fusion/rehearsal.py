"""The trace of a frozen function, which sees layouts and computes nothing."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ops.dispatch import users_frame
from .._plan.buffers import can_change
from .fuse import call_wrapped
from .graph import Layout, Root
from .lazy import Lazy
from .ownership import held_only_by
from .running import evaluate
from .trace import ARRAY_TYPES, Trace, of_dtypes


class Rehearsal(Trace):
    """Its inputs are the array arguments, and then what the body captures or makes.

    Each call reads them in place. That is right only if the body leaves them as they were when a
    step used them, so it keeps a copy of each to compare.
    """

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(evaluate, Lazy)
        self._refusal: InvalidArgumentsError | None = None
        self._copies: dict[Root, tuple[Array, str]] = {}  # each with the place of its use
        self.arguments = 0
        try:
            self.result = call_wrapped(self._wrap_argument, function, args, kwargs)
        except Exception:
            if self._refusal is None:
                raise
        finally:
            self.is_open = False
        if self._refusal:  # even if the body has caught it
            raise self._refusal
        owners = held_only_by(self.inputs)
        self._keep_changed_inputs(owners)
        # What the body has made, only the recording will keep alive.
        self.own_bytes = sum({id(x): x.nbytes for x in owners if x is not None}.values())

    def _wrap_argument(self, value: Any) -> Any:
        array = value.compute() if type(value) is Lazy else value
        if type(array) not in ARRAY_TYPES:
            return value
        root, self.arguments = ~self.arguments, self.arguments + 1
        self.inputs.append(self.guarded(array, root) if can_change(array) else array)
        return self.new_value(Layout.of(array), root, is_private=False)

    def guarded(self, array: Array, root: Root) -> Array:
        self._copies[root] = np.array(array), _users_line()
        return array

    def _keep_changed_inputs(self, owners: list[Array | None]) -> None:
        """Use the copy of an input that the body has changed, if that was the body's own array."""
        for root, (copy, place) in self._copies.items():
            if _have_equal_bits(self.inputs[~root], copy):
                continue
            if owners[~root] is None:
                raise InvalidArgumentsError(
                    f"freeze: {place}: the body goes on to change an array that it gets here. "
                    "Later calls would not repeat that change. Use dn.fuse for this function"
                )
            self.inputs[~root] = _laid_out_like(self.inputs[~root], copy)

    def close(self) -> None:
        """Let go of all arrays. The trace's values refer to it, so it would not die at once."""
        self._start()
        self._copies.clear()
        self.result = None

    def refuse(self, what: str) -> NoReturn:
        message = f"freeze: {_users_line()}: {what}. Use dn.fuse for this function"
        self._refusal = self._refusal or InvalidArgumentsError(message)
        raise self._refusal

    def run_now(self, name: str, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        self.refuse(f"{name}{of_dtypes(args)} is not recorded")

    by_numpy = run_now

    def flush(self) -> None:
        self.refuse("this needs an array's values, and the body does not run again to get them")


def _users_line() -> str:
    frame = users_frame()[0]
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def _have_equal_bits(first: Array, second: Array) -> bool:
    bits = f"{'u' if first.itemsize in (1, 2, 4, 8) else 'V'}{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def _laid_out_like(array: Array, values: Array) -> Array:
    """The values in new memory, with the strides that the recorded steps expect."""
    low, high = np.lib.array_utils.byte_bounds(array)
    start = array.__array_interface__["data"][0] - low
    copy: Array = np.ndarray(
        array.shape, array.dtype, np.empty(high - low, "u1"), start, array.strides
    )
    copy[...] = values
    return copy
