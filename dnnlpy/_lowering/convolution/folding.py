"""Convolutions with few channels, which treat neighbouring positions as channels.

oneDNN fills a vector with output channels, so one channel uses a sixteenth of it. Here each block
of positions along the last axis becomes one position with that many times the channels. Its filters
hold the real ones at each shift, and zeros elsewhere. That also shortens a long window.
"""

import math
from collections.abc import Iterator
from functools import partial

from ..._core.arrays import Shape, ceil_div
from ..._core.dtypes import F32
from ..._core.geometry import Geometry, channels_last
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import Cost, optional
from ..._plan.views import View
from ..copy.copying import copy
from ..elementwise.lowering import elementwise
from ..epilogue import can_hold_partial
from ..matmul.product import Factor
from .filters import Filters
from .problem import Conv, Lower, as_image, image, is_channels_last, stop_unless_finite

_MOST_ZEROS = 4 << 20


def _sizes(c: Conv) -> tuple[int, int, int]:
    """The positions in a block of dst and in one of src, and the blocks that a window spans."""
    block = max(machine.CONVOLUTION_LANES // c.filters.shape[1], 2)
    stride, extent = c.geometry.strides[-1], c.geometry.extents[-1]
    return block, block * stride, ceil_div((block - 1) * stride + extent, block * stride)


def shortens(c: Conv) -> bool:
    """Whether the folded window is at most as long as the real one. Dilation can lengthen it."""
    return _sizes(c)[2] <= c.geometry.window[-1] and _has_room(c)


def _has_room(c: Conv) -> bool:
    """Whether the folded filters are not mostly zeros, as a long stride or dilation makes them."""
    block, step, span = _sizes(c)
    rows, taps = math.prod(c.filters.shape[:-1]), c.filters.shape[-1]
    return rows * block * (step * span - 2 * taps) <= _MOST_ZEROS


@optional
def folding_pays(c: Conv) -> bool:
    block, _, span = _sizes(c)
    if c.transposed or c.dst.shape[-1] < 2 * block or not _has_room(c):
        return False
    return machine.folding_pays(c.filters.shape, c.geometry.strides[-1], span, c.dst.size)


def fold(b: Builder, c: Conv, lower: Lower) -> None:
    """Compute the convolution in float32, by way of folded ones that `lower` adds."""
    if c.filters.shape[0] > 1 and 2 * c.dst.shape[1] <= machine.CONVOLUTION_LANES:
        c = c._replace(filters=_as_one_group(b, c.filters))
    shape, sizes = c.filters.shape, _sizes(c)
    c = c._replace(filters=_shifted(b, c))
    if c.src.before:
        c = c._replace(src=Factor(as_image(b, c.src, F32)))
    lanes = b.lanes_for(Cost(c.dst.size * machine.FOLDING))
    elements = max(machine.FOLDED_BAND, machine.BAND_OVER_FILTERS * math.prod(c.filters.shape))
    c.in_bands(b, partial(_band, lower, shape, *sizes), elements, lanes)


def _band(lower: Lower, real: Shape, block: int, step: int, span: int, b: Builder, c: Conv) -> None:
    """Fold a band, whose filters are folded already. They had the shape `real`."""
    (groups, outputs, inputs, *_), g, source = real, c.geometry, c.src.view
    count = ceil_div(c.dst.shape[-1], block)
    src = image(b, (c.dst.shape[0], groups * step * inputs, *source.shape[2:-1], count + span - 1))
    start = min(g.before[-1], src.shape[-1] * step)
    source = source.narrow(-1, 0, min(source.shape[-1], src.shape[-1] * step - start))
    end = (start + source.shape[-1]) // step
    for first, last in ((0, ceil_div(start, step)), (end, src.shape[-1])):
        copy(b, src.narrow(-1, first, last - first), b.constant(0))
    for folded, plain in _pieces(src, source, groups, step, start):
        copy(b, folded, plain)
    stop_unless_finite(b, src)

    shape = (c.dst.shape[0], groups * block * outputs, *c.dst.shape[2:-1], count)
    holds = can_hold_partial(c.dst, c.after)
    direct = holds and groups == 1 and is_channels_last(c.dst) and c.dst.shape[-1] % block == 0
    sums = View.dense(c.dst.slot, shape, F32, c.dst.offset, channels_last(len(shape)))
    sums = sums if direct else image(b, shape)
    geometry = Geometry(*((*sizes[:-1], last) for sizes, last in zip(g, (span, 1, 1, 0, 0))))
    lower(b, c._replace(dst=sums, src=Factor(src), geometry=geometry, after=()))
    total = c.dst if holds else image(b, c.dst.shape)
    for folded, plain in () if direct else _pieces(sums, total, groups, block, 0):
        copy(b, plain, folded)
    if c.after or not holds:
        elementwise(b, c.dst, total, c.after)


def _pieces(
    folded: View, plain: View, groups: int, block: int, start: int
) -> Iterator[tuple[View, View]]:
    """Matching parts of an image and of its folded form, in which it lies from `start` on."""
    count, channels, *sizes, length = plain.shape
    lead = (count, groups, channels // groups, *sizes)
    split = folded.regroup((count, groups, block, lead[2], *folded.shape[2:]))
    split = split.transpose([0, 1, *range(3, split.ndim), 2])
    if line := split.reshape((*lead, folded.shape[-1] * block)):
        yield line.narrow(-1, start, length), plain.regroup((*lead, length))
        return
    done = 0
    while done < length:  # the rest of a block, then whole blocks, then the start of one
        index, within = divmod(start + done, block)
        width = min(block - within, length - done)
        blocks = (length - done) // block if width == block else 1
        part = plain.narrow(-1, done, blocks * width).regroup((*lead, blocks, width))
        yield split.narrow(-2, index, blocks).narrow(-1, within, width), part
        done += blocks * width


def _as_one_group(b: Builder, filters: Filters) -> Filters:
    """The same filters with zeros between the groups, so that folding transposes no image."""
    groups, outputs, inputs, *window = filters.shape

    def fill(b: Builder, dst: View, src: View) -> None:
        copy(b, dst, b.constant(0))
        diagonal = outputs * dst.strides[1] + inputs * dst.strides[2]
        copy(b, dst.laid_out(src.shape, (diagonal, *dst.strides[1:])), src)

    real = filters.real(b, F32)
    like = View.dense(0, (1, groups * outputs, groups * inputs, *window), F32)
    return Filters(real.derived(b, like, fill, "one group"), like.shape, store=real.store)


def _shifted(b: Builder, c: Conv) -> Filters:
    """The filters of the folded convolution."""
    groups, outputs, inputs, *others, _ = c.filters.shape
    block, step, span = _sizes(c)
    stride, dilation = c.geometry.strides[-1], c.geometry.dilations[-1]

    def fill(b: Builder, dst: View, src: View) -> None:
        rows = b.temp((block, groups, outputs, inputs, *others, span * step))
        copy(b, rows, b.constant(0))
        strides = (rows.strides[0] + 4 * stride, *rows.strides[1:-1], 4 * dilation)
        copy(b, rows.laid_out((block, *src.shape), strides), src)
        rows = rows.regroup((*rows.shape[:-1], span, step))
        rows = rows.transpose([1, 0, 2, rows.ndim - 1, *range(3, rows.ndim - 1)])
        copy(b, dst.regroup(rows.shape), rows)

    real = c.filters.real(b, F32)
    like = View.dense(0, (groups, block * outputs, step * inputs, *others, span), F32)
    view = real.derived(b, like, fill, ("shifted", stride, dilation))
    return Filters(view, like.shape, store=real.store)
