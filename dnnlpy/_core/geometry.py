"""How a window slides over an image: its checked arguments, and the size of the result."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from .arguments import as_ints
from .arrays import Shape, ceil_div
from .errors import InvalidArgumentsError

Sizes = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]
Pairs = tuple[tuple[int, int], ...]
_LARGEST = 2**31 - 1  # oneDNN keeps these numbers in 32 bits


class Geometry(NamedTuple):
    """One number of each kind for each spatial axis. Dilations count from 1."""

    window: Shape
    strides: Shape
    dilations: Shape
    before: Shape  # the padding
    after: Shape

    @property
    def extents(self) -> Shape:
        """How far the dilated window reaches along each axis."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.window, self.dilations))

    @property
    def padding(self) -> Pairs:
        return tuple(zip(self.before, self.after))

    @property
    def gaps(self) -> Shape:
        """The dilations as oneDNN counts them, from 0."""
        return tuple(d - 1 for d in self.dilations)

    def output(self, sizes: Shape, name: str, ceil_mode: bool = False) -> Shape:
        """The places of the window along each axis. Raises if it does not fit even once.

        With `ceil_mode`, a last window may hang over the end, unless it starts in the padding.
        """
        counts = []
        for axis, (size, extent, stride) in enumerate(zip(sizes, self.extents, self.strides)):
            before, after = self.padding[axis]
            count = (size + before + after - extent + (stride - 1) * ceil_mode) // stride + 1
            count -= ceil_mode and count > 1 and (count - 1) * stride >= size + before
            if count < 1:
                raise InvalidArgumentsError(
                    f"{name}: axis {axis + 2} has size {size} and padding ({before}, {after}), "
                    f"which is too short for a window that spans {extent}"
                )
            counts.append(count)
        return tuple(counts)

    def transposed_output(self, sizes: Shape, extra: Shape, name: str) -> Shape:
        """The sizes after a transposed convolution with `extra` as its output padding."""
        counts = []
        for axis, (size, extent, stride) in enumerate(zip(sizes, self.extents, self.strides)):
            before, after = self.padding[axis]
            count = (size - 1) * stride + extent + extra[axis] - before - after
            if count < 1 or size < 1:
                raise InvalidArgumentsError(
                    f"{name}: axis {axis + 2} has size {size}, of which stride {stride}, a window "
                    f"that spans {extent} and padding ({before}, {after}) leave nothing"
                )
            counts.append(count)
        return tuple(counts)


def spatial_rank(shape: Shape, name: str) -> int:
    """How many spatial axes an image of this shape has. `name` is such as "conv: x"."""
    if not 3 <= len(shape) <= 5:
        raise InvalidArgumentsError(
            f"{name} has shape {shape}, and must be (N, C, ...) with 1 to 3 spatial axes"
        )
    return len(shape) - 2


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> Shape:
    """One integer for each spatial axis, from one for all or one for each."""
    values = as_ints(value, name)
    if len(values) not in (1, rank):
        raise InvalidArgumentsError(
            f"{name} must be one integer, or one for each of {rank} spatial axes, not {value!r}"
        )
    if not all(least <= number <= _LARGEST for number in values):
        raise InvalidArgumentsError(f"{name} must be from {least} to {_LARGEST}, not {value!r}")
    return values * (rank // len(values))


def padding_pairs(padding: Any, rank: int, name: str) -> Pairs:
    """(before, after) for each axis, from a number, or from a number or a pair for each axis."""
    if not isinstance(padding, Iterable) or getattr(padding, "ndim", 1) == 0:
        padding = [padding]
    items = [as_ints(item, name) for item in padding]
    if len(items) not in (1, rank) or any(len(item) not in (1, 2) for item in items):
        raise InvalidArgumentsError(
            f"{name} must be a number, or hold a number or a (before, after) pair for each of "
            f"{rank} spatial axes, not {padding!r}"
        )
    pairs = [per_axis(item, 2, name, least=0) for item in items]
    return tuple((before, after) for before, after in pairs) * (rank // len(items))


def geometry_of(
    name: str, sizes: Shape, window: Any, stride: Any, padding: Any, dilation: Any = 1
) -> Geometry:
    """The checked geometry over an image with these spatial sizes. `name` is the function's.

    Padding "same" gives ceil(size / stride) places, with an odd element at the end. "valid" is 0.
    """
    rank = len(sizes)
    window = per_axis(window, rank, f"{name}: the window")
    strides = per_axis(stride, rank, f"{name}: stride")
    dilations = per_axis(dilation, rank, f"{name}: dilation")
    bare = Geometry(window, strides, dilations, (0,) * rank, (0,) * rank)
    if not isinstance(padding, str):
        before, after = zip(*padding_pairs(padding, rank, f"{name}: padding"))
        return bare._replace(before=before, after=after)
    if padding == "valid":
        return bare
    if padding != "same":
        raise InvalidArgumentsError(
            f'{name}: padding must be "same", "valid" or integers, not {padding!r}'
        )
    totals = [
        max((ceil_div(size, step) - 1) * step + extent - size, 0)
        for size, step, extent in zip(sizes, strides, bare.extents)
    ]
    return bare._replace(
        before=tuple(n // 2 for n in totals), after=tuple(n - n // 2 for n in totals)
    )


def channels_last(ndim: int) -> Shape:
    """The memory order of an image whose channels are innermost."""
    return (0, *range(2, ndim), 1)
