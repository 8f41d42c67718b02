"""Long sums in parts. Added one by one in float32, their later terms would lose their digits."""

from functools import partial

from ..._core.arrays import ceil_div
from ..._core.dtypes import F32
from ..._plan.builder import Builder
from ..._plan.routines import make_plan
from ..._plan.views import View
from ..chains import ADD
from ..copy.copying import copy
from ..elementwise.lowering import elementwise
from ..matmul.product import Factor
from ..matmul.splitting import LONGEST_FLOAT_SUM
from .problem import Conv, Lower, as_image, image, padded, unpadded

LONGEST_SUM = 2 * LONGEST_FLOAT_SUM  # which leaves the largest layers of common networks whole
_MOST_PARTS = 32  # each is a step of the plan


def in_parts(b: Builder, c: Conv, lower: Lower) -> None:
    """Cut the filters along their longest axis, convolve with each part, and add up."""
    zero = b.constant(0)
    src = padded(b, c.src, c.geometry, F32, zero) if c.is_padded else as_image(b, c.src, F32)
    filters = c.filters.real(b, F32)
    axis = max(range(2, len(filters.shape)), key=lambda axis: filters.shape[axis])
    length = filters.shape[axis]
    step = ceil_div(length, min(ceil_div(c.terms, LONGEST_FLOAT_SUM), _MOST_PARTS))
    total, part = image(b, c.dst.shape), image(b, c.dst.shape)

    def one_part(start: int, b: Builder) -> None:
        count = min(step, length - start)
        weights = filters.view if filters.store else filters.view.at(3, 0)
        weights, x = weights.narrow(axis, start, count), src.at(2, 0)
        if axis == 2:
            x = _channels(b, x, filters.shape[0], start, count)
        else:
            gap = c.geometry.dilations[axis - 3]
            x = x.narrow(axis - 1, start * gap, x.shape[axis - 1] - (length - count) * gap)
        geometry = unpadded(c.geometry)._replace(window=weights.shape[3:])
        own = filters._replace(view=weights, shape=weights.shape)
        lower(b, Conv(part.at(1, 0), Factor(x), own, geometry, fpmath=c.fpmath))

    for start in range(0, length, step):
        # As plans of their own, the parts use the same working memory in turn.
        plan = make_plan(partial(one_part, start), b.threads, b.careful, recovers=False)
        places = [(view.slot, view.offset) for view in (part if start else total, src)]
        places += [(filters.view.slot, filters.view.offset)] * (not filters.store)
        b.include(plan, places, "a part of a long sum")
        if start:
            elementwise(b, total, total, [(ADD, part)])
    elementwise(b, c.dst, total, c.after)


def _channels(b: Builder, x: View, groups: int, start: int, count: int) -> View:
    """A copy of some channels of each group."""
    images, _, *sizes = x.shape
    chosen = x.regroup((images, groups, -1, *sizes)).narrow(2, start, count)
    copied = image(b, (images, groups * count, *sizes))
    copy(b, copied.regroup(chosen.shape), chosen)
    return copied
