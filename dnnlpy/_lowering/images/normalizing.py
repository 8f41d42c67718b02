"""Group norm and batch norm."""

import math
from collections.abc import Sequence
from functools import partial

from ..._core import sampling
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array, Shape
from ..._core.dtypes import F32, FLOATS
from ..._core.geometry import Geometry, channels_last
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost
from ..._plan.sharing import chunk_for, is_even
from ..._plan.views import View
from ..chains import ADD, MUL, SUB, Chain, operands_of, rebind
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from ..reduce.normalizing import layer_norm
from ..reduce.reducing import reduce_rows
from .layouts import is_channels_last, order_like, with_plain_views
from .pooling import LONGEST_SUM, pool


def _affine(scale: View | None, shift: View | None) -> Chain:
    return [(link, view) for link, view in ((MUL, scale), (ADD, shift)) if view is not None]


def group_norm(
    b: Builder,
    dst: View,
    src: View,
    groups: int,
    scale: View | None,
    shift: View | None,
    eps: float,
) -> None:
    if dst.size == 0:
        return
    images, channels = dst.shape[:2]
    shape = (images, groups, channels // groups, math.prod(dst.shape[2:]))
    if not (x := src.reshape(shape)):
        dtype = src.dtype if src.dtype in FLOATS else F32
        copy(b, staged := b.temp(src.shape, dtype, order_like(src)), src)
        x = staged.regroup(shape)
    result = dst if dst.reshape(shape) else b.temp(dst.shape, F32, order_like(dst))
    after = _affine(scale, shift)
    operands = [
        dense_copy(b, view.broadcast_to((channels,))).regroup((*shape[1:3], 1))
        for view in operands_of(after)
    ]
    # By rows, a group that is not dense float32 would be copied whole.
    is_plain = all(view.dtype == F32 and view.is_dense for view in (x, result))
    is_large = math.prod(shape[2:]) > machine.STAGED_WHOLE
    across = (is_channels_last(src) or (is_large and not is_plain)) and shape[-1] > 1
    grid, lanes = shape[: 1 if across else 2], b.lanes_for(Cost(dst.size * machine.GROUP_NORM))
    chunk = chunk_for(grid, machine.IMAGE_TILE * math.prod(grid) // dst.size, lanes)
    if not is_even(grid, chunk, lanes):
        chunk, lanes = grid, 1

    normalize = partial(_across_channels, sizes=dst.shape[2:]) if across else _by_rows

    def tile(b: Builder, dst: View, src: View, *operands: View) -> None:
        normalize(b, dst, src, rebind(after, operands), eps)

    group = None if across else 1
    axes: list[Sequence[int | None]] = [(0, group, None, None)] * 2
    axes += [(group, None, None)] * len(operands)
    tiled(b, grid, chunk, [result.regroup(shape), x, *operands], tile, lanes, axes, redoable=True)
    if result is not dst:
        copy(b, dst, result)


def _by_rows(b: Builder, dst: View, src: View, after: Chain, eps: float) -> None:
    """Normalize (images, groups, channels, pixels) as a layer norm, with each group a row."""
    rows = (*src.shape[:2], -1)
    normal = dst if dst.dtype == F32 and dst.is_dense else b.temp(dst.shape)
    x = src.reshape(rows) or dense_copy(b, src).regroup(rows)
    layer_norm(b, normal.regroup(rows), x, None, None, eps)
    if after or normal is not dst:
        elementwise(b, dst, normal, after)


def _across_channels(
    b: Builder, dst: View, src: View, after: Chain, eps: float, sizes: Shape
) -> None:
    """As `_by_rows`, by way of each channel's mean. The pixels make an image of `sizes`.

    Less one of its own values, a group sums accurately however large its mean is.
    """
    if b.careful:
        views = [dst, src, *operands_of(after)]
        b.numpy(partial(_by_formula, after, eps), views, "rows", "the variance may overflow")
        return

    def by_channel(view: View) -> View:
        return dense_copy(b, view.broadcast_to((*src.shape[:3], 1)))

    first = by_channel(src.narrow(2, 0, 1).narrow(3, 0, 1))
    work, shifted = src, [(SUB, first)]
    if is_staged := src.size <= machine.STAGED_WHOLE:
        elementwise(b, work := b.temp(src.shape, F32, (0, 3, 1, 2)), src, shifted)
        shifted = []
    mean = by_channel(_group_means(b, work, shifted, sizes))
    squared = [*shifted, (SUB, mean), (Link("square"), None)]
    if is_staged:
        elementwise(b, work, work, squared)
        squared = []
    variance = by_channel(_group_means(b, work, squared, sizes))
    elementwise(b, variance, variance, [(FINITE_OR_NAN, None)])
    given = dict(after)
    rest = _rescaling(b, variance, given.get(MUL), given.get(ADD), eps)
    elementwise(b, dst, src, [(SUB, first), (SUB, mean), *rest])


def _group_means(b: Builder, src: View, before: Chain, sizes: Shape) -> View:
    """The mean of each group of before(src), by way of its channels."""
    images, groups, width, pixels = src.shape
    channels, ones = (images, groups * width), (1,) * len(sizes)
    if not before and len(sizes) <= 3 and max(sizes) <= LONGEST_SUM:
        parts, count = b.temp((*channels, *ones), F32, channels_last(2 + len(sizes))), width
        whole = Geometry(sizes, ones, ones, (0,) * len(sizes), (0,) * len(sizes))
        pool(b, parts, src.regroup((*channels, *sizes)), "avg_include_padding", whole)
    else:
        parts, count = reduce_rows(b, src, "sum", before), width * pixels
    means = reduce_rows(b, dense_copy(b, parts).regroup((images, groups, width)), "sum")
    elementwise(b, means, means, [(Link("linear", 1 / count), None)])
    return means.expand_dims(-1)


def _rescaling(
    b: Builder, variance: View, scale: View | None, shift: View | None, eps: float
) -> Chain:
    """The chain that finishes centred values. It multiplies, which is faster than dividing."""
    factor = b.temp(variance.shape)
    root = [(link, None) for link in (Link("linear", 1, eps), Link("sqrt"), Link("pow", 1, -1))]
    elementwise(b, factor, variance, [*root, *_affine(scale, None)])
    return _affine(factor, shift)


def _by_formula(after: Chain, eps: float, dst: Array, src: Array, *operands: Array) -> None:
    given = {link: operand for (link, _), operand in zip(after, operands)}
    x = src.reshape(len(src), -1, src.shape[-1])
    normal = sampling.group_norm(x, src.shape[1], given.get(MUL), given.get(ADD), eps)
    assign(dst, normal.reshape(dst.shape))


def batch_norm(
    b: Builder, dst: View, src: View, given: dict[str, View], eps: float, after: Chain
) -> None:
    """Normalize by the `given` mean and variance, and perhaps scale and shift, in one pass."""
    if dst.size == 0:
        return
    channels = dst.shape[1]
    rest = _rescaling(b, given["variance"], given.get("scale"), given.get("shift"), eps)
    chain = [(SUB, given["mean"]), *rest]
    vectors = [
        view.broadcast_to((channels,)).regroup((channels, *[1] * (dst.ndim - 2)))
        for view in operands_of(chain)
    ]
    operands = [v if v.blocked else v.broadcast_to(dst.shape) for v in vectors + operands_of(after)]

    def plain(dst: View, views: list[View]) -> None:
        elementwise(b, dst, views[0], rebind([*chain, *after], views[1:]))

    with_plain_views(b, dst, [src, *operands], plain)
