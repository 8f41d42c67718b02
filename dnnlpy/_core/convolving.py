"""Convolution in NumPy, and the checks that its operands go together."""

import math
from typing import Any, NamedTuple

import numpy as np

from .arguments import as_int
from .arrays import Array, Shape, ceil_div
from .errors import InvalidArgumentsError
from .geometry import Geometry, geometry_of, per_axis, spatial_rank


class Form(NamedTuple):
    """The checked settings of a convolution."""

    geometry: Geometry
    groups: int
    extra: Shape | None = None  # the output padding, if it is transposed

    @property
    def transposed(self) -> bool:
        return self.extra is not None

    def output(self, shape: Shape, channels: int, name: str) -> Shape:
        """The shape of the result for an image of this shape."""
        if self.extra is None:
            return (shape[0], channels, *self.geometry.output(shape[2:], name))
        return (shape[0], channels, *self.geometry.transposed_output(shape[2:], self.extra, name))

    def grouped(self, w: Array) -> Array:
        """PyTorch's filters as (groups, outputs, inputs, *window)."""
        split = w.reshape(self.groups, len(w) // self.groups, *w.shape[1:])
        return split.swapaxes(1, 2) if self.transposed else split


def form_of(
    name: str, x: Shape, w: Shape, stride: Any, padding: Any, dilation: Any, groups: Any, extra: Any
) -> Form:
    """Check the arguments of `conv`, or of `conv_transpose` if `extra` is an output padding."""
    rank, given = spatial_rank(x, f"{name}: x"), f"{name}: x has shape {x} and w has shape {w}"
    if len(w) != len(x):
        raise InvalidArgumentsError(f"{given}, and they need the same number of axes")
    groups = as_int(groups, f"{name}: groups")
    if groups < 1 or w[0] % groups:
        raise InvalidArgumentsError(f"{given}, but groups={groups} does not divide axis 0 of w")
    inputs = w[1] * groups if name == "conv" else w[0]
    if x[1] != inputs:
        raise InvalidArgumentsError(
            f"{given}: axis 1 of x has {x[1]} channels, and w with groups={groups} takes {inputs}"
        )
    geometry = geometry_of(name, x[2:], w[2:], stride, padding, dilation)
    if name == "conv":
        return Form(geometry, groups)
    extra = per_axis(extra, rank, f"{name}: output_padding", least=0)
    if isinstance(padding, str) and padding == "same":
        if any(extra):
            raise InvalidArgumentsError(f'{name}: padding "same" leaves no room for output_padding')
        return _enlarging(geometry, groups)
    for axis, (size, *steps) in enumerate(zip(extra, geometry.strides, geometry.dilations), 2):
        if size >= max(steps):
            raise InvalidArgumentsError(
                f"{name}: on axis {axis}, output_padding {size} must be less than stride "
                f"{steps[0]} or dilation {steps[1]}"
            )
    return Form(geometry, groups, extra)


def described_form(
    name: str,
    src: Shape,
    weights: Shape,
    dst: Shape | None,
    strides: Any,
    padding: Any,
    dilations: Any,
    transposed: bool,
) -> Form:
    """Check the arguments of an object, whose weights have oneDNN's shape."""
    rank = spatial_rank(src, f"{name}: src")
    given = f"{name}: src has shape {src} and weights {weights}"
    if len(weights) - rank not in (2, 3):
        raise InvalidArgumentsError(f"{given}, which need as many axes, or one more for groups")
    groups, _, inputs = (1, *weights[:-rank])[-3:]
    if groups < 1 or src[1] != groups * inputs:
        raise InvalidArgumentsError(
            f"{given}: axis 1 of src has {src[1]} channels, and the weights take {groups * inputs}"
        )
    geometry = geometry_of(name, src[2:], weights[-rank:], strides, padding, dilations)
    if not transposed:
        return Form(geometry, groups)
    if isinstance(padding, str) and padding == "same":
        return _enlarging(geometry, groups)
    if dst is None or len(dst) != len(src):
        return Form(geometry, groups, (0,) * rank)
    axes = zip(dst[2:], src[2:], geometry.strides, geometry.extents, geometry.padding)
    surplus = [(size - (n - 1) * s - extent + sum(pads), s) for size, n, s, extent, pads in axes]
    return Form(geometry, groups, tuple(n if 0 <= n < s else 0 for n, s in surplus))


def _enlarging(g: Geometry, groups: int) -> Form:
    """The transposed form whose result is `stride` times as large, as "same" asks."""
    excess = [extent - stride for extent, stride in zip(g.extents, g.strides)]
    before = tuple(max(n, 0) // 2 for n in excess)
    after = tuple(max(n, 0) - first for n, first in zip(excess, before))
    return Form(g._replace(before=before, after=after), groups, tuple(max(-n, 0) for n in excess))


def convolve(x: Array, w: Array, geometry: Geometry, sizes: Shape, transposed: bool) -> Array:
    """The result with these spatial sizes, for w of shape (groups, outputs, inputs, *window).

    The padding of a convolution holds real zeros, so an infinite weight makes NaN of it.
    """
    (groups, outputs, inputs), count = w.shape[:3], len(x)
    dtype = np.result_type(x, w)
    x, w = x.astype(dtype, copy=False), w.astype(dtype, copy=False)

    by_tap = np.moveaxis(w, (0, 1, 2), (-3, -2, -1))

    def places(tap: Shape, counts: Shape) -> tuple[Any, ...]:
        axes = zip(tap, geometry.dilations, geometry.strides, counts)
        return ..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes)

    def mixed(part: Array, tap: Shape) -> Array:
        columns = part.reshape(count, groups, inputs, math.prod(part.shape[2:]))
        matrices = np.ascontiguousarray(by_tap[tap])
        product = matrices * columns if inputs == 1 else matrices @ columns
        return product.reshape(count, groups * outputs, *part.shape[2:])

    with np.errstate(all="ignore"):
        if transposed:
            axes = zip(x.shape[2:], geometry.strides, geometry.extents, geometry.before, sizes)
            room = [max((n - 1) * s + extent, cut + size) for n, s, extent, cut, size in axes]
            total = np.zeros((count, groups * outputs, *room), dtype)
            for tap in np.ndindex(geometry.window):
                total[places(tap, x.shape[2:])] += mixed(x, tap)
            kept = tuple(slice(cut, cut + n) for cut, n in zip(geometry.before, sizes))
            return total[np.s_[:, :] + kept]
        total = np.zeros((count, groups * outputs, *sizes), dtype)
        for tap in np.ndindex(geometry.window):
            total += mixed(_under(x, tap, geometry, sizes), tap)
        return total


def _under(x: Array, tap: Shape, g: Geometry, sizes: Shape) -> Array:
    """What one tap meets at each place of the window. The padding, of any size, is never stored."""
    met = np.zeros((*x.shape[:2], *sizes), x.dtype)
    inside, source = [slice(None)] * 2, [slice(None)] * 2
    for axis, (k, stride, count) in enumerate(zip(tap, g.strides, sizes)):
        start = k * g.dilations[axis] - g.before[axis]
        first = max(ceil_div(-start, stride), 0)
        end = min(ceil_div(x.shape[axis + 2] - start, stride), count)
        if end <= first:
            return met
        inside.append(slice(first, end))
        source.append(slice(start + first * stride, start + (end - 1) * stride + 1, stride))
    met[tuple(inside)] = x[tuple(source)]
    return met


def by_channel(values: Array, ndim: int) -> Array:
    """One value, or one for each channel, shaped to broadcast over an image."""
    return values.reshape(values.size, *[1] * (ndim - 2))
