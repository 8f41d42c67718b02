"""The recorded graph. Its parts are interned, so that recording hashes identities, not shapes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Shape
from .._core.dtypes import F32, DType
from .._ffi.programs import address_of
from .._ops.elementwise import scalar
from .._ops.operation import Operation
from .._plan.cache import memoized
from .._plan.views import PHANTOM_BASE, View
from .containers import mapped

# A value's root is the index of the node that computes it, or ~i for the graph's input i.
Root = int


class Layout:
    """Where a value lies within its root."""

    __slots__ = ("dtype", "shape", "strides", "view")

    def __init__(self, view: View) -> None:
        self.view, self.shape, self.strides, self.dtype = view, view.shape, view.strides, view.dtype

    @staticmethod
    def of(array: Array) -> "Layout":
        return layout(array.shape, array.strides, array.dtype, array.flags.aligned, 0)

    def within(self, root: Array) -> Array:
        """The value as an ndarray, given its root's, which has no gaps."""
        view = self.view
        if view.shape == root.shape and view.strides == root.strides and not view.offset:
            return root
        if not view.size:
            return np.empty(view.shape, view.dtype)
        array = np.ndarray(view.shape, view.dtype, root.ravel("K"), view.offset, view.strides)
        if 0 in view.strides and view.size > view.unbroadcast().size:
            array.flags.writeable = False  # as np.broadcast_to has it
        return array


@memoized
def layout(shape: Shape, strides: Shape, dtype: DType, aligned: bool, offset: int) -> Layout:
    return Layout(View(0, offset, shape, strides, dtype, None, aligned))


def layout_of(view: View) -> Layout:
    return layout(view.shape, view.strides, view.dtype, view.aligned, view.offset)


class Constant:
    """A Python number as an operand of a float32 step."""

    __slots__ = ("array",)
    place = layout((), (), F32, True, 0)

    def __init__(self, value: float) -> None:
        self.array = scalar(value, F32, "")


def _remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Memoize a function of a layout, for the calls whose other arguments can be keys."""
    known = memoized(function, typed=True)  # NumPy takes 1 and refuses 1.0

    def call(*args: Any, **options: Any) -> Any:
        try:
            return known(*args, **options)
        except TypeError:
            return function(*args, **options)

    return call


@_remembered
def viewed(source: Layout, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The layouts of the views that a NumPy function makes of an array."""

    def place(view: Array) -> Layout:
        offset = address_of(view) - PHANTOM_BASE if view.size else 0
        return layout(view.shape, view.strides, view.dtype, source.view.aligned, offset)

    return mapped(function(source.view.phantom(), *args, **options), np.ndarray, place)


@_remembered
def reshaped(source: Layout, *shape: Any) -> Layout | None:
    """None if NumPy would have to copy."""
    shape = np.broadcast_to(False, (source.view.size,)).reshape(*shape).shape  # or NumPy's error
    view = source.view.reshape(shape)
    return layout_of(view) if view else None


@_remembered
def indexed(source: Layout, *parts: Any) -> Layout:
    """After a basic index, whose slices come as tuples."""
    index = tuple(slice(*part) if type(part) is tuple else part for part in parts)
    return viewed(source, lambda array: array[index])


class Signature:
    """An operation on given layouts, checked once."""

    __slots__ = ("inputs", "op", "output")

    def __init__(self, op: Operation, inputs: Sequence[Layout], output: Layout) -> None:
        self.op, self.inputs, self.output = op, inputs, output


@memoized
def signature(op: Operation, *inputs: Layout) -> Signature | None:
    """None if the operation falls back to NumPy."""
    result = op.checked_result([value.view for value in inputs])
    output = layout_of(result.view(0))
    return None if result.fallback else Signature(op, inputs, output)


Node = tuple[Any, ...]  # a Signature, then the root of each input


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    outputs: tuple[Root, ...]
