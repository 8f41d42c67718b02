"""MemoryDesc."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .._core.arguments import as_ints
from .._core.arrays import Shape
from .._core.dtypes import NIBBLES, DType, DTypeLike, as_dtype, label
from .._core.errors import Error, InvalidArgumentsError, InvalidTypeError
from .._core.naming import public
from .._ffi import descs
from .._ffi.descs import MAX_NDIMS, RUNTIME_DIM, Desc
from .._plan import blocked
from . import drawing, tags

Recipe = tuple[Callable[..., "MemoryDesc"], tuple[Any, ...]]
_LARGEST = 1 << 62


def _checked_shape(shape: Sequence[int], name: str = "shape") -> Shape:
    shape = as_ints(shape, name)
    if not 1 <= len(shape) <= MAX_NDIMS:
        raise InvalidArgumentsError(
            f"{name} {shape} must have 1 to {MAX_NDIMS} axes. A scalar has shape (1,)"
        )
    if not all(0 <= n < _LARGEST or n == RUNTIME_DIM for n in shape):
        raise InvalidArgumentsError(f"{name} {shape} has a negative or overflowing entry")
    return shape


def show(sizes: Sequence[int]) -> str:
    return str(tuple(sizes)).replace(str(RUNTIME_DIM), "RUNTIME_DIM")


class MemoryDesc:
    """A shape, a dtype and a layout. It is immutable and hashable, and equality is oneDNN's.

    The layout is a format `tag` ("nhwc", "aBcd8b", or "any" to let a primitive choose) or `strides`
    in elements, and by default row-major. A size or stride may be `RUNTIME_DIM`.
    """

    __slots__ = ("_desc", "_recipe")
    _desc: Desc
    _recipe: Recipe

    def __new__(
        cls,
        shape: Sequence[int],
        dtype: DTypeLike = "f32",
        tag: str | None = None,
        strides: Sequence[int] | None = None,
    ) -> "MemoryDesc":
        shape, dtype = _checked_shape(shape), as_dtype(dtype)
        descs.data_type(dtype)
        if not isinstance(tag, str | None):
            raise InvalidTypeError(f"tag must be a string, not {tag!r}; for strides, use strides=")
        if tag is not None and strides is not None:
            raise InvalidArgumentsError("give a tag or strides, not both")
        strides = None if strides is None else _checked_shape(strides, "strides")
        reaches = [math.prod(n for n in shape if n > 0), *map(math.prod, zip(shape, strides or ()))]
        if RUNTIME_DIM not in (*shape, *(strides or ())) and max(reaches) * 64 >= _LARGEST:
            raise InvalidArgumentsError(f"the size of shape {shape} overflows")
        if strides is not None and len(strides) != len(shape):
            raise InvalidArgumentsError(f"strides {show(strides)} do not match shape {show(shape)}")
        if tag == "any" and RUNTIME_DIM in shape:
            raise InvalidArgumentsError('the tag "any" needs a shape without runtime dims')
        if strides is None:
            make = tags.maker(shape, dtype, "abcdefghijkl"[: len(shape)] if tag is None else tag)
        else:
            make = partial(descs.with_strides, shape, dtype, strides)
        try:
            desc = make()
        except InvalidArgumentsError:
            rules = ["axes must not overlap or interleave"] * bool(strides)
            rules += ["4-bit rows need an even length"] * (dtype in NIBBLES)
            raise InvalidArgumentsError(
                f"oneDNN refuses {label(dtype)} {show(shape)} with {tag or strides or 'no tag'}: "
                f"{'; '.join(rules) or 'a size is too large for it'}"
            ) from None
        return cls._of(desc, (public("MemoryDesc"), (shape, label(dtype), tag, strides)))

    @classmethod
    def _of(cls, desc: Desc, recipe: Recipe) -> "MemoryDesc":
        """`recipe` is a call of a public name that makes it again, which is what a pickle holds."""
        self = object.__new__(cls)
        self._desc, self._recipe = desc, recipe
        return self

    @classmethod
    def _chosen(cls, desc: Desc, recipe: Recipe) -> "MemoryDesc":
        """A layout that oneDNN chose: by its tag if that says it all, as then it is portable."""
        with suppress(Error):
            if (tagged := cls(desc.shape, desc.dtype, desc.tag))._desc == desc:
                return tagged
        return cls._of(desc, recipe)

    @staticmethod
    def empty() -> "MemoryDesc":
        """oneDNN's zero descriptor, which stands for an absent argument."""
        return MemoryDesc._of(descs.EMPTY, (public(MemoryDesc.empty), ()))

    @staticmethod
    def parse(text: str, shape: Sequence[int] | str) -> "MemoryDesc":
        """From ONEDNN_VERBOSE's "src_f32::blocked:aBcd8b::f0" and a shape, or its "2x16x3x4"."""
        fields = tags.parse_verbose(text)
        sizes: Any = shape
        if isinstance(shape, str) and all(size.isdecimal() for size in shape.split("x")):
            sizes = [int(size) for size in shape.split("x")]
        return MemoryDesc.empty() if fields is None else MemoryDesc(sizes, **fields)

    @property
    def shape(self) -> Shape:
        """The logical sizes."""
        return self._desc.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._desc.ndim

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of an element."""
        return self._desc.dtype

    @property
    def format_kind(self) -> str:
        """oneDNN's kind: "blocked" for any definite layout, "any", or "undef" if empty."""
        return self._desc.format_kind

    @property
    def strides(self) -> Shape:
        """In elements; between whole blocks on a blocked axis. () without a definite layout."""
        return self._desc.strides

    @property
    def padded_shape(self) -> Shape:
        """The sizes, rounded up to whole blocks."""
        return self._desc.padded_shape

    @property
    def padded_offsets(self) -> Shape:
        """Where the logical elements start in the padded shape."""
        return self._desc.padded_offsets

    @property
    def submemory_offset(self) -> int:
        """The offset of the first element, in elements."""
        return self._desc.offset0

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """(axis, size) for each inner block, from outermost to innermost."""
        return self._desc.blocks

    @property
    def has_runtime_dims(self) -> bool:
        """Whether a size or a stride is `RUNTIME_DIM`."""
        return RUNTIME_DIM in self.shape + self.strides

    @property
    def tag(self) -> str:
        """The layout as ONEDNN_VERBOSE prints it: "acdb" for "nhwc", "*" for runtime strides."""
        if not self.strides:
            return self.format_kind
        return (
            "*"
            if RUNTIME_DIM in self.strides or (self.blocks and self.has_runtime_dims)
            else self._desc.tag
        )

    @property
    def nbytes(self) -> int:
        """The size of a buffer that holds it, padding and submemory offset included."""
        if self.has_runtime_dims:
            raise InvalidArgumentsError(f"{self!r} has no size until its runtime dims are known")
        return max(blocked.span(self._desc), 0 if self.submemory_offset else self._desc.size)

    def offset(self, index: Sequence[int]) -> int:
        """Where the element at `index` lies, in elements from the start of the buffer."""
        self._require_layout("offset")
        index = as_ints(index, "index")
        if len(index) != self.ndim or not all(0 <= i < n for i, n in zip(index, self.shape)):
            raise InvalidArgumentsError(f"index {index} is outside shape {self.shape}")
        return int(blocked.offset_of(self._desc, index))

    def _with_shape(self, shape: Shape) -> "MemoryDesc":
        """For one with runtime dims: these sizes, under the tag that it was made with, if any."""
        _, (_, dtype, tag, _) = self._recipe
        return MemoryDesc(shape, dtype, tag)

    def _require_layout(self, action: str) -> None:
        if not self.strides or self.has_runtime_dims:
            raise InvalidArgumentsError(f"{action} needs a definite layout, and got {self!r}")

    def _derive(self, method: str, why: str, *arguments: Shape) -> "MemoryDesc":
        doing = f"{self!r}.{method}({', '.join(map(show, arguments))})"
        if not self.ndim or self.has_runtime_dims or RUNTIME_DIM in sum(arguments, ()):
            raise InvalidArgumentsError(f"{doing}: it is empty, or has runtime dims")
        try:
            desc = getattr(self._desc, method)(*arguments)
        except Error as error:
            raise type(error)(f"{doing}: {why}") from None
        return self._of(desc, (public(f"MemoryDesc.{method}"), (self, *arguments)))

    def reshape(self, shape: Sequence[int]) -> "MemoryDesc":
        """The same memory under another shape. It never implies a copy: it fails instead."""
        shape = _checked_shape(shape)
        if math.prod(shape) != math.prod(self.shape):
            raise InvalidArgumentsError(
                f"{self!r}.reshape({show(shape)}): the element counts differ"
            )
        why = "axes that are split or joined must be contiguous in memory, and unpadded"
        reshaped = self._derive("reshape", why, shape)
        # oneDNN accepts some reshapes of blocked axes, and then describes other memory.
        if self.blocks and not blocked.same_offsets(self._desc, reshaped._desc):
            raise InvalidArgumentsError(f"{self!r}.reshape({shape}): {why}")
        return reshaped

    def permute_axes(self, permutation: Sequence[int]) -> "MemoryDesc":
        """Axis i becomes axis permutation[i]. This is the inverse of np.transpose's convention."""
        permutation = as_ints(permutation, "permutation")
        if sorted(permutation) != list(range(self.ndim)):
            raise InvalidArgumentsError(f"{permutation} does not permute the axes of {self!r}")
        return self._derive("permute_axes", "oneDNN refuses it", permutation)

    def submemory(self, shape: Sequence[int], offsets: Sequence[int]) -> "MemoryDesc":
        """The region of `shape` that starts at `offsets`, in the same buffer."""
        shape, offsets = _checked_shape(shape), _checked_shape(offsets, "offsets")
        self._require_layout("submemory")
        inside = all(start + n <= size for start, n, size in zip(offsets, shape, self.shape))
        if not inside or not len(shape) == len(offsets) == self.ndim:
            raise InvalidArgumentsError(f"a region of {shape} at {offsets} is outside {self!r}")
        return self._derive("submemory", "a region must follow block boundaries", shape, offsets)

    def __eq__(self, other: object) -> bool:
        return self._desc == other._desc if isinstance(other, MemoryDesc) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._desc)

    def __reduce__(self) -> Recipe:
        return self._recipe

    def __repr__(self) -> str:
        if not self.ndim:
            return "MemoryDesc.empty()"
        fields = [show(self.shape), repr(label(self.dtype))]
        tagged = not self.strides or (not self.has_runtime_dims and blocked.is_whole(self._desc))
        fields += [f"tag={self.tag!r}"] * (tagged or bool(self.blocks))
        fields += [f"strides={show(self.strides)}"] * (not tagged)
        fields += [f"offset={self.submemory_offset}"] * (self.submemory_offset != 0)
        return f"MemoryDesc({', '.join(fields)})"

    def _repr_svg_(self) -> str | None:
        drawable = self.strides and not self.has_runtime_dims and 0 not in self.shape
        return drawing.svg(self._desc, repr(self)) if drawable else None
