"""Group norm and batch norm."""

import math
from collections.abc import Sequence
from functools import partial

from ..._core import sampling
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import F32, FLOATS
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
from ..reduce.normalizing import LONGEST_ROW, layer_norm
from ..reduce.reducing import reduce_rows
from .layouts import is_channels_last, order_like, with_plain_views

_SQUARE = Link("square")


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
    interleaved = is_channels_last(src) and shape[-1] > 1
    # By rows, the scale and the shift take a pass of their own, which pays only beside one kernel.
    across = interleaved or (math.prod(shape[2:]) > LONGEST_ROW and shape[-1] > 1)
    grid, lanes = shape[: 1 if interleaved else 2], b.lanes_for(Cost(dst.size * machine.GROUP_NORM))
    chunk = chunk_for(grid, machine.IMAGE_TILE * math.prod(grid) // dst.size, lanes)
    if not is_even(grid, chunk, lanes):
        chunk, lanes = grid, 1

    normalize = _across_channels if across else _by_rows

    def tile(b: Builder, dst: View, src: View, *operands: View) -> None:
        normalize(b, dst, src, rebind(after, operands), eps)

    group = None if interleaved else 1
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


def _across_channels(b: Builder, dst: View, src: View, after: Chain, eps: float) -> None:
    """As `_by_rows`, by way of each channel's sums.

    Less one of its own values, a group sums accurately however large its mean is.
    """
    if b.careful:
        views = [dst, src, *operands_of(after)]
        b.numpy(partial(_by_formula, after, eps), views, "rows", "the variance may overflow")
        return

    def by_channel(view: View, chain: Chain = ()) -> View:
        elementwise(b, values := b.temp((*src.shape[:3], 1)), view, chain)
        return values

    def group_means(before: Chain) -> View:
        sums = dense_copy(b, reduce_rows(b, src, "sum", before)).regroup(src.shape[:3])
        share = Link("linear", 1 / math.prod(src.shape[2:]))
        return by_channel(reduce_rows(b, sums, "sum").expand_dims(-1), [(share, None)])

    first = by_channel(src.narrow(2, 0, 1).narrow(3, 0, 1))
    offset = group_means([(SUB, first)])
    mean = by_channel(first, [(ADD, offset)])
    excess = by_channel(mean, [(SUB, first), (SUB, offset)])  # of the rounded mean over the true
    squares = group_means([(SUB, mean), (_SQUARE, None)])
    surplus = by_channel(excess, [(_SQUARE, None)])
    variance = by_channel(squares, [(SUB, surplus), (FINITE_OR_NAN, None)])
    given = dict(after)
    factor = _factor(b, variance, given.get(MUL), eps)
    scaled: Chain = [(MUL, factor), (FINITE_OR_NAN, None)]  # an infinite factor stops the plan
    shift = by_channel(excess, [*scaled, *_affine(None, given.get(ADD))])
    elementwise(b, dst, src, [(SUB, mean), (MUL, factor), (ADD, shift)])


def _factor(b: Builder, variance: View, scale: View | None, eps: float) -> View:
    """What to multiply centred values by, which is faster than dividing them."""
    factor = b.temp(variance.shape)
    root = [(link, None) for link in (Link("linear", 1, eps), Link("sqrt"), Link("pow", 1, -1))]
    elementwise(b, factor, variance, [*root, *_affine(scale, None)])
    return factor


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
    factor = _factor(b, given["variance"], given.get("scale"), eps)
    chain = [(SUB, given["mean"]), *_affine(factor, given.get("shift"))]
    vectors = [
        view.broadcast_to((channels,)).regroup((channels, *[1] * (dst.ndim - 2)))
        for view in operands_of(chain)
    ]
    operands = [v if v.blocked else v.broadcast_to(dst.shape) for v in vectors + operands_of(after)]

    def plain(dst: View, views: list[View]) -> None:
        elementwise(b, dst, views[0], rebind([*chain, *after], views[1:]))

    with_plain_views(b, dst, [src, *operands], plain)
