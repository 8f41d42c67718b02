"""Memory: a descriptor with a buffer."""

from typing import Any

import numpy as np

from .._core.arrays import Array, ArrayLike, Shape, as_array
from .._core.dtypes import NIBBLES, S8, U8, DType
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.naming import public
from .._ffi.programs import address_of
from .._lowering.aliasing import check_writable
from .._ops.described import Described
from .._ops.dispatch import Deferred, apply
from .._ops.elementwise import Elementwise
from .._ops.operation import Operation, Result
from .._plan.blocked import read_blocked, span
from .._plan.buffers import Borrowed, allocate
from .._plan.cache import memoized
from .._plan.views import View, dense_strides
from .desc import MemoryDesc

_REORDER = Elementwise("reorder", ("src",))


def is_plain(desc: MemoryDesc) -> bool:
    """Whether an ndarray can have this layout."""
    return not desc.blocks and desc.dtype not in NIBBLES


def row_major(shape: Shape, dtype: DType) -> MemoryDesc:
    """The plain layout. oneDNN wants 4-bit rows to start on a byte, so odd ones are padded."""
    if dtype in NIBBLES and shape[-1] % 2:
        return MemoryDesc(shape, dtype, strides=dense_strides((*shape[:-1], shape[-1] + 1), 1))
    return MemoryDesc(shape, dtype)


def view_of(desc: MemoryDesc, slot: int) -> View:
    """The layout, from the first element if it is plain and else from the start of the buffer."""
    if not is_plain(desc):
        return View(slot, 0, desc.shape, (0,) * desc.ndim, desc.dtype, desc._desc)
    strides = tuple(stride * desc.dtype.itemsize for stride in desc.strides)
    return View(slot, 0, desc.shape, strides, desc.dtype)


@memoized
def view_in_buffer(desc: MemoryDesc) -> View:
    """The layout, from the start of the buffer."""
    view = view_of(desc, 0)
    return view.at(
        0, 0 if view.blocked or not view.size else desc.submemory_offset * view.dtype.itemsize
    )


class Memory:
    """Data in the layout of `desc`.

    Without `buffer` it owns a zeroed, 64-byte-aligned one. `buffer` may be another Memory, or a
    contiguous array or bytes-like object; it is shared and kept alive.
    """

    __slots__ = ("__weakref__", "_buffer", "_desc", "_known")
    _known: tuple[Any, View | None] | None

    def __init__(self, desc: MemoryDesc, buffer: Any = None) -> None:
        if not isinstance(desc, MemoryDesc):
            raise InvalidTypeError("Memory takes a MemoryDesc; for an array, use Memory.from_numpy")
        desc._require_layout("Memory")
        if buffer is None:
            raw = allocate(desc.nbytes)
            raw.fill(0)
        else:
            raw = _bytes_of(buffer)
            needed = span(desc._desc) if is_plain(desc) else desc.nbytes
            if raw.size < needed:
                raise InvalidArgumentsError(f"{desc!r} needs {needed} bytes; buffer has {raw.size}")
            if desc.blocks and address_of(raw) % desc.dtype.itemsize:
                raise InvalidArgumentsError(f"buffer is not aligned to the elements of {desc!r}")
        self._desc, self._buffer, self._known = desc, raw, None

    @classmethod
    def _of_result(cls, desc: MemoryDesc, buffer: Any) -> "Memory":
        """On the bytes that a primitive has made. Inside a fused function, they come later."""
        self = object.__new__(cls)
        self._desc, self._buffer, self._known = desc, buffer, None
        return self

    @property
    def _raw(self) -> Array:
        return np.asarray(self._buffer)

    def _operand(self) -> tuple[Any, View | None]:
        """As the dispatcher takes it: an array; or a buffer of bytes, and what it holds."""
        if self._known is None:
            view, buffer = view_in_buffer(self._desc), self._buffer
            if view.blocked:
                self._known = buffer[: self._desc.nbytes], view
            elif isinstance(buffer, Deferred):
                return buffer.view_by(_elements, view), None
            else:
                self._known = _elements(buffer, view), None
        return self._known

    @classmethod
    def from_numpy(cls, array: ArrayLike) -> "Memory":
        """The array's own memory, which is kept alive. An int4 array is copied, two to a byte."""
        array = as_array(array, "array")
        array = array if array.ndim else array.reshape(1)
        view = View.of(array, 2)
        if array.dtype in NIBBLES:
            return _reordered((array, None), row_major(array.shape, array.dtype))
        if not array.dtype.isnative or (
            array.size and not view._replace(aligned=True).is_describable
        ):
            raise InvalidArgumentsError(
                f"oneDNN cannot share an array of {array.dtype} with strides {array.strides}: it "
                "takes no swapped bytes, or negative, overlapping or interleaved strides. Pass a "
                "plain copy"
            )
        strides = [max(stride, 0) // array.itemsize for stride in array.strides]
        desc = MemoryDesc(array.shape, array.dtype, strides=strides)
        return cls(desc, np.asarray(Borrowed(array, span(desc._desc))))

    @property
    def desc(self) -> MemoryDesc:
        """The descriptor."""
        return self._desc

    @property
    def raw(self) -> Array:
        """The buffer as a uint8 array, in storage order and with any padding."""
        return self._raw.view()

    def numpy(self) -> Array:
        """The elements in their logical shape: a view if the layout is plain, else a copy."""
        if is_plain(self._desc):
            return self._operand()[0][...]
        return read_blocked(address_of(self._raw), self._desc._desc)

    def reorder(self, desc: MemoryDesc) -> "Memory":
        """A copy in the layout and dtype of `desc`. An integer dtype rounds and saturates."""
        if not isinstance(desc, MemoryDesc) or desc.shape != self._desc.shape:
            raise InvalidArgumentsError(f"reorder keeps the shape: {self._desc!r} to {desc!r}")
        desc._require_layout("Memory")
        check_writable(view_of(desc, 1), "reorder: desc")
        return _reordered(self._operand(), desc)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and not is_plain(self._desc):
            raise InvalidArgumentsError(f"an array of {self._desc!r} has to be a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        view = view_of(self._desc, 0)
        if not view.blocked and view.size > view.unbroadcast().size:  # nothing reorders into this
            return public(Memory), (self._desc, bytearray(self._raw[: span(self._desc._desc)]))
        values = self.numpy().astype(S8 if view.dtype in NIBBLES else view.dtype, order="C")
        return public(Memory.reorder), (_Call((public(Memory.from_numpy), (values,))), self._desc)

    def __repr__(self) -> str:
        return f"Memory({self._desc!r})"


class _Call:
    """Pickles as the result of a call."""

    def __init__(self, recipe: tuple[Any, ...]) -> None:
        self._recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _elements(buffer: Array, view: View) -> Array:
    return np.ndarray(view.shape, view.dtype, buffer, view.offset, view.strides)


def _bytes_of(buffer: Any) -> Array:
    if isinstance(buffer, Memory):
        return buffer.raw
    try:
        array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, U8)
    except (TypeError, ValueError, BufferError) as error:
        raise InvalidTypeError(f"buffer is not an array or bytes-like: {error}") from None
    array = as_array(array, "buffer", numbers=False)
    if not array.flags.c_contiguous:
        raise InvalidArgumentsError("buffer is not C-contiguous")
    return array.reshape(-1).view(U8)


def _reordered(source: tuple[Any, View | None], desc: MemoryDesc) -> Memory:
    return Memory._of_result(
        desc, apply(described(_REORDER, desc, True, None, source[1]), source[:1])
    )


@memoized
def described(
    op: Operation, dst: MemoryDesc, wraps: bool | None, *layouts: View | None
) -> Described:
    """The operation with a result like `dst`. `layouts` are those of `out` and of the operands.

    `wraps` asks for the buffer of a Memory, and is None if there is an `out`.
    """
    view, clears = view_in_buffer(dst), False
    if wraps or (wraps is not None and not is_plain(dst)):
        layouts, clears = (view, *layouts[1:]), dst.nbytes != view.size * view.dtype.itemsize
    if layouts[0]:
        made = Result((dst.nbytes,), U8)
    else:
        is_gapless = is_plain(dst) and view.transpose(view.order).is_dense
        made = Result(dst.shape, dst.dtype, view.order if is_gapless else None)
    return Described(op.name, op.operands, op, made, layouts, clears)
