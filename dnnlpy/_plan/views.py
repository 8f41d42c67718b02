"""Views: where an operand lies, relative to a base pointer that comes with each call."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Shape
from .._core.dtypes import DType, label
from .._ffi.descs import Desc, with_strides
from .._ffi.programs import array_at, extent

ARENA, ABSOLUTE = 0, -1  # slots; a call's operands are numbered from 1


@lru_cache(1024)
def dense_strides(shape: Shape, itemsize: int, order: Shape | None = None) -> Shape:
    """Gapless strides. `order` lists the axes from outermost to innermost."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def tame_strides(shape: Shape, strides: Shape) -> Shape:
    """Element strides with dense ones on size-1 axes. Odd ones there make kernels go wrong."""
    tamed, reach = list(strides), 1
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            tamed[axis] = reach
        reach = max(reach, tamed[axis] * shape[axis])
    return tuple(tamed)


class View(NamedTuple):
    slot: int
    offset: int
    shape: Shape
    strides: Shape  # in bytes, as NumPy's
    dtype: DType
    blocked: Desc | None = None  # if set, this gives the layout, and the strides mean nothing
    aligned: bool = True  # to its element size; if not, oneDNN's compiled loops can crash

    @classmethod
    def of(cls, array: Array, slot: int) -> "View":
        return cls(slot, 0, array.shape, array.strides, array.dtype, None, array.flags.aligned)

    @classmethod
    def dense(
        cls, slot: int, shape: Shape, dtype: DType, offset: int = 0, order: Shape | None = None
    ) -> "View":
        return cls(slot, offset, shape, dense_strides(shape, dtype.itemsize, order), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Row-major, without gaps, and aligned."""
        wanted = dense_strides(self.shape, self.dtype.itemsize)
        if wanted == self.strides:
            return self.aligned
        gapless = all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted))
        return gapless and self.aligned

    @property
    def is_describable(self) -> bool:
        """Whether oneDNN takes it: whole, aligned elements, forward and not overlapping."""
        reach = itemsize = self.dtype.itemsize
        for stride, size in sorted(zip(self.strides, self.shape)):
            if size > 1 and stride:
                if stride < reach or stride % itemsize:
                    return False
                reach = stride * size
        return self.aligned

    @property
    def order(self) -> Shape:
        """The axes from outermost in memory to innermost."""
        return tuple(sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis])))

    @property
    def desc(self) -> Desc:
        if self.blocked is not None:
            return self.blocked
        strides = tuple([stride // self.dtype.itemsize for stride in self.strides])
        tamed = tame_strides(self.shape, strides) if 1 in self.shape else strides
        return with_strides(self.shape or (1,), self.dtype, tamed or (1,))

    def aliases(self, other: "View") -> bool:
        """Whether the two are one operand. No other overlap reaches a lowering."""
        return (self.slot, self.offset) == (other.slot, other.offset)

    def is_laid_out_as(self, other: "View") -> bool:
        return self.at(other.slot, other.offset) == other

    def at(self, slot: int, offset: int) -> "View":
        return View(slot, offset, self.shape, self.strides, self.dtype, self.blocked, self.aligned)

    def laid_out(self, shape: Sequence[int], strides: Sequence[int]) -> "View":
        slot, offset, _, _, dtype, _, aligned = self
        return tuple.__new__(View, (slot, offset, (*shape,), (*strides,), dtype, None, aligned))

    def broadcast_to(self, shape: Shape) -> "View":
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self.laid_out(shape, [0] * (len(shape) - self.ndim) + own)

    def aligned_axis(self, axis: int, result: "View") -> int | None:
        """The axis that broadcasting lines up with `axis` of the result, unless it is 1 long."""
        own = axis - result.ndim + self.ndim
        return own if own >= 0 and self.shape[own] > 1 else None

    def unbroadcast(self) -> "View":
        """With size 1 on each axis that only repeats."""
        if 0 not in self.strides and not self.blocked:
            return self
        sizes = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides)]
        return self.laid_out(sizes, self.strides)

    def transpose(self, axes: Sequence[int]) -> "View":
        return self.laid_out([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    @property
    def mT(self) -> "View":
        return self.transpose([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def expand_dims(self, axis: int) -> "View":
        axis %= self.ndim + 1
        return self.laid_out(
            (*self.shape[:axis], 1, *self.shape[axis:]),
            (*self.strides[:axis], 0, *self.strides[axis:]),
        )

    def narrow(self, axis: int, start: int, count: int) -> "View":
        shape = list(self.shape)
        shape[axis] = count
        return self._replace(offset=self.offset + start * self.strides[axis], shape=tuple(shape))

    def reshape(self, shape: Shape) -> "View | None":
        """The same elements in another shape, or None if that needs a copy."""
        try:
            return self.regroup(shape)
        except ValueError:
            return None

    def regroup(self, shape: Shape) -> "View":
        """A reshape that cannot need a copy: it splits axes, or the view is dense."""
        if shape == self.shape:
            return self
        reshaped = self.phantom().reshape(shape, copy=False)
        return self.laid_out(reshaped.shape, reshaped.strides)

    def phantom(self) -> Array:
        """An ndarray of this layout for NumPy's view arithmetic. It has no data: never read it."""
        return array_at(PHANTOM_BASE + self.offset, self.shape, self.strides, self.dtype)

    @property
    def span(self) -> int:
        """The bytes from the lowest element to the end of the highest."""
        return extent(self.shape, self.strides, self.dtype.itemsize)[1] if self.size else 0

    def in_new_memory(self, values: Array | None = None) -> Array:
        """A new array with this shape and these strides, which holds the values, or zeros."""
        before = extent(self.shape, self.strides, self.dtype.itemsize)[0] if self.size else 0
        memory = (np.zeros if values is None else np.empty)(self.span, np.uint8)
        array: Array = np.ndarray(self.shape, self.dtype, memory, before, self.strides)
        if values is not None:
            array[...] = values
        return array

    def address(self, bases: Sequence[int]) -> int:
        return self.offset + (0 if self.slot == ABSOLUTE else bases[self.slot])

    def resolve(self, bases: Sequence[int]) -> Array:
        return array_at(self.address(bases), self.shape, self.strides, self.dtype)

    def __str__(self) -> str:
        shape = self.shape if self.blocked else self.unbroadcast().shape
        note = " blocked" if self.blocked else "" if self.unbroadcast().is_dense else " strided"
        return f"{label(self.dtype)}[{'x'.join(map(str, shape))}]{note}"


PHANTOM_BASE = 1 << 46


def merge_axes(views: Sequence[View], keep: int = 0) -> list[View]:
    """Drop size-1 axes and join neighbours, in all views alike. The last `keep` axes stay."""
    count = views[0].ndim - keep
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(views[0].shape[:count]):
        column = [view.strides[axis] for view in views]
        if size == 1:
            continue
        if columns and all(outer == inner * size for outer, inner in zip(columns[-1], column)):
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return [
        view.laid_out(
            (*sizes, *view.shape[count:]), (*(c[i] for c in columns), *view.strides[count:])
        )
        for i, view in enumerate(views)
    ]


def simplify(views: Sequence[View]) -> list[View]:
    """The views broadcast to the first, in its memory order, with the fewest axes."""
    shape, order = views[0].shape, views[0].order
    return merge_axes([view.broadcast_to(shape).transpose(order) for view in views])


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """NumPy's rule, for any rank and size. None if the shapes do not fit."""
    longest = max(shapes, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in shapes):
        return longest
    ndim = len(longest)
    sizes = [set(axis) - {1} for axis in zip(*((1,) * (ndim - len(s)) + s for s in shapes))]
    return None if any(len(s) > 1 for s in sizes) else tuple(max(s, default=1) for s in sizes)
