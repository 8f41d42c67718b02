"""Group norm and batch norm."""

import math
from collections.abc import Sequence
from functools import partial

from ..._core import sampling
from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import F32
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost
from ..._plan.sharing import chunk_for, is_even
from ..._plan.views import View
from ..chains import ADD, DIV, MUL, SUB, Chain, operands_of, rebind
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from ..reduce.normalizing import layer_norm
from ..reduce.reducing import reduce_rows
from .layouts import is_channels_last, order_like, with_plain_views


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
        copy(b, staged := b.temp(src.shape, F32, order_like(src)), src)
        x = staged.regroup(shape)
    result = dst if dst.reshape(shape) else b.temp(dst.shape, F32, order_like(dst))
    after = _affine(scale, shift)
    operands = [
        dense_copy(b, view.broadcast_to((channels,))).regroup((*shape[1:3], 1))
        for view in operands_of(after)
    ]
    across = is_channels_last(src) and shape[-1] > 1
    grid, lanes = shape[: 1 if across else 2], b.lanes_for(Cost(dst.size * machine.GROUP_NORM))
    chunk = chunk_for(grid, machine.IMAGE_TILE * math.prod(grid) // dst.size, lanes)
    if not is_even(grid, chunk, lanes):
        chunk, lanes = grid, 1

    def tile(b: Builder, dst: View, src: View, *operands: View) -> None:
        (_across_channels if across else _by_rows)(b, dst, src, rebind(after, operands), eps)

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


def _across_channels(b: Builder, dst: View, src: View, after: Chain, eps: float) -> None:
    """As `_by_rows`, where the channels are innermost: sum each channel, and then each group.

    Less one of its own values, a group sums accurately however large its mean is.
    """
    if b.careful:
        why = "the variance may overflow float32"
        b.numpy(
            partial(_by_formula, after, eps), [dst, src, *operands_of(after)], "group_norm", why
        )
        return
    images, groups, width, pixels = src.shape
    by_channel, flat = (images, groups, width, 1), (images, groups * width, pixels)

    def spread_out(view: View) -> View:
        return dense_copy(b, view.broadcast_to(by_channel))

    def group_sums(view: View, before: Chain = ()) -> View:
        sums = dense_copy(b, reduce_rows(b, view.regroup(flat), "sum", before))
        return reduce_rows(b, sums.regroup(by_channel[:3]), "sum").expand_dims(-1)

    centred = b.temp(src.shape, F32, (0, 3, 1, 2))
    elementwise(b, centred, src, [(SUB, spread_out(src.narrow(2, 0, 1).narrow(3, 0, 1)))])
    mean = group_sums(centred)
    elementwise(b, mean, mean, [(Link("linear", 1 / (width * pixels)), None)])
    elementwise(b, centred, centred, [(SUB, spread_out(mean))])
    spread = group_sums(centred, [(Link("square"), None)])
    root = [Link("linear", 1 / (width * pixels), eps), Link("sqrt")]
    elementwise(b, spread, spread, [(link, None) for link in (FINITE_OR_NAN, *root)])
    elementwise(b, dst, centred, [(DIV, spread_out(spread)), *after])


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
    spread = b.temp((channels,))
    root = [(Link("linear", 1, eps), None), (Link("sqrt"), None)]
    elementwise(b, spread, given["variance"], root)
    chain = [(SUB, given["mean"]), (DIV, spread), *_affine(given.get("scale"), given.get("shift"))]
    vectors = [
        view.broadcast_to((channels,)).regroup((channels, *[1] * (dst.ndim - 2)))
        for view in operands_of(chain)
    ]
    operands = [v if v.blocked else v.broadcast_to(dst.shape) for v in vectors + operands_of(after)]

    def plain(dst: View, views: list[View]) -> None:
        elementwise(b, dst, views[0], rebind([*chain, *after], views[1:]))

    with_plain_views(b, dst, [src, *operands], plain)
