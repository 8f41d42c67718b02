"""Transposed convolutions with strides, as ones without strides and with more channels.

With a stride of 2, the even results take only the even taps, and the odd ones the others. Each such
phase becomes a set of output channels. That fills the vectors where there are few channels, and
is much quicker for oneDNN to plan.
"""

import math
import operator
from functools import partial

from ..._core.arrays import Shape, ceil_div
from ..._core.dtypes import BF16, BYTES, F32, S32
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.views import View
from ..copy.copying import clear, copy
from ..elementwise.lowering import elementwise
from ..matmul.product import Factor
from .filters import Filters
from .problem import Conv, Lower, as_image, image, stop_unless_finite

# oneDNN 3.2 takes 50 µs or more for each column of a result to plan a transposed convolution:
# always with a stride, and without one for some widths.
_WIDEST_STRIDED, _WIDEST = 256, 512


def is_too_wide(c: Conv) -> bool:
    """Whether a transposed convolution might take too long to plan as it is."""
    return c.dst.shape[-1] > (_WIDEST_STRIDED if max(c.geometry.strides) > 1 else _WIDEST)


@optional
def in_phases(b: Builder, c: Conv, lower: Lower) -> bool:
    """Compute all phases at once, and then interleave them."""
    g, (groups, outputs, *_) = c.geometry, c.filters.shape
    phases = tuple(s if d < s <= e else 1 for e, s, d in zip(g.extents, g.strides, g.dilations))
    gaps = tuple(d if count > 1 else 1 for d, count in zip(g.dilations, phases))  # to write out
    if max(phases) == 1 or not (is_too_wide(c) or machine.phases_pay(outputs, c.dst.size)):
        return False
    src, has_zero_taps = c.src, max(gaps) > 1 or any(map(operator.mod, g.window, phases))
    if has_zero_taps and (src.before or src.view.dtype not in BYTES):
        src = Factor(as_image(b, src, BF16 if src.view.dtype == BF16 and not src.before else F32))
        stop_unless_finite(b, src.view)
    filters = _by_phase(b, c.filters, phases, gaps)
    before, starts = zip(*map(divmod, g.before, phases))
    sizes = [ceil_div(start + n, count) for start, n, count in zip(starts, c.dst.shape[2:], phases)]
    strides, dilations = (
        tuple(map(operator.floordiv, *pair)) for pair in ((g.strides, phases), (g.dilations, gaps))
    )
    g = g._replace(window=filters.shape[3:], strides=strides, dilations=dilations, before=before)
    axes = zip(src.view.shape[2:], strides, g.extents, before, sizes)
    g = g._replace(after=tuple((n - 1) * s + e - cut - size for n, s, e, cut, size in axes))
    dtype = S32 if c.is_exact and c.dst.dtype == S32 else F32
    sums = image(b, (c.dst.shape[0], groups * filters.shape[1], *sizes), dtype)
    lower(b, c._replace(dst=sums, src=src, filters=filters, geometry=g, after=()))
    whole = _interleaved(b, sums, groups, phases)
    for axis, start in enumerate(starts, 2):
        whole = whole.narrow(axis, start, c.dst.shape[axis])
    elementwise(b, c.dst, whole, c.after)
    return True


def _by_phase(b: Builder, filters: Filters, phases: Shape, gaps: Shape) -> Filters:
    """The filters with a set of outputs for each phase, which has that phase's taps."""
    groups, outputs, inputs, *window = filters.shape
    taps = [ceil_div((k - 1) * gap + 1, count) for k, gap, count in zip(window, gaps, phases)]
    real = filters.real(b, BF16 if filters.view.dtype == BF16 and not filters.before else F32)
    like = View.dense(0, (groups, math.prod(phases) * outputs, inputs, *taps), real.view.dtype)
    view = real.derived(b, like, partial(_deal_taps, phases, gaps), ("phases", phases, gaps))
    return Filters(view, like.shape, store=real.store)


def _deal_taps(phases: Shape, gaps: Shape, b: Builder, dst: View, src: View) -> None:
    lead, taps = src.shape[:3], dst.shape[3:]
    window = tuple(map(math.prod, zip(taps, phases)))
    if window != src.shape[3:]:
        clear(b, longer := b.temp((*lead, *window), src.dtype))
        strides = (*longer.strides[:3], *map(operator.mul, longer.strides[3:], gaps))
        copy(b, longer.laid_out(src.shape, strides), src)
        src = longer
    split = src.regroup((*lead, *(n for pair in zip(taps, phases) for n in pair)))
    split = split.transpose([0, *range(4, split.ndim, 2), 1, 2, *range(3, split.ndim, 2)])
    copy(b, dst.regroup(split.shape), split)


def _interleaved(b: Builder, sums: View, groups: int, phases: Shape) -> View:
    """The image in which each place of `sums` has become one for each phase."""
    (count, channels, *sizes), rank = sums.shape, len(phases)
    shape = (count, channels // math.prod(phases), *map(math.prod, zip(sizes, phases)))
    split = sums.regroup((count, groups, *phases, -1, *sizes))
    pairs = [axis for own in range(rank) for axis in (rank + 3 + own, 2 + own)]
    split = split.transpose([0, 1, rank + 2, *pairs])
    if whole := split.reshape(shape):
        return whole
    whole = image(b, shape, sums.dtype)
    copy(b, whole.regroup(split.shape), split)
    return whole
