"""Brings images of any layout into the one that oneDNN's image kernels are fast on.

That is a stack: (images, *spatial, channels), dense. A channels-first image is a stack of planes
with one channel each, and a blocked one is a stack of blocks, so neither has to be reordered.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array, Shape
from ..._core.dtypes import F32
from ..._core.geometry import channels_last
from ..._ffi.descs import with_tag
from ..._ffi.kernels import Spec, fast_kernel
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost
from ..._plan.sharing import chunk_for, is_even
from ..._plan.views import ARENA, View
from ..chains import Chain, operands_of, rebind
from ..copy.casting import assign
from ..copy.copying import copy
from ..elementwise.lowering import elementwise

LARGEST_IMAGE = 1 << 28  # elements; the kernels keep their byte offsets in 32 bits
_LAST_TAGS = {3: "nwc", 4: "nhwc", 5: "ndhwc"}


def is_channels_last(view: View) -> bool:
    """Whether the channels lie closer together than the pixels."""
    if view.ndim < 3 or view.shape[1] < 2 or not view.strides[1]:
        return False
    steps = [abs(step) for n, step in zip(view.shape[2:], view.strides[2:]) if n > 1 and step]
    return abs(view.strides[1]) < min(steps, default=abs(view.strides[-1]))


def order_like(view: View) -> Shape | None:
    """The memory order for a result that is made from this image."""
    return channels_last(view.ndim) if is_channels_last(view) else None


def ordered_like(result: Array, x: Array) -> Array:
    """NumPy's result in the memory order of `order_like`."""
    order = order_like(View.of(x, 0)) or range(x.ndim)
    return np.ascontiguousarray(result.transpose(order)).transpose(np.argsort(order))


def channel_block(view: View) -> int:
    """The size of a blocked view's blocks, if they are whole and of channels alone. Else 0."""
    blocks = view.blocked.blocks if view.blocked else ()
    fits = len(blocks) == 1 and blocks[0][0] == 1 and view.shape[1] % blocks[0][1] == 0
    return blocks[0][1] if fits else 0


def in_blocks(view: View, block: int) -> View:
    """The view with its channels as two axes, (blocks, block), which strides can describe."""
    shape = (view.shape[0], view.shape[1] // block, block, *view.shape[2:])
    if not view.blocked:
        return view.regroup(shape)
    desc, itemsize = view.blocked, view.dtype.itemsize
    strides = [step * itemsize for step in (*desc.strides[:2], 1, *desc.strides[2:])]
    return view.laid_out(shape, strides).at(view.slot, view.offset + desc.offset0 * itemsize)


def with_plain_views(
    b: Builder, dst: View, views: Sequence[View], lower: Callable[[View, list[View]], None]
) -> None:
    """Call `lower` with no blocked view. All have one rank, and may get one more from `in_blocks`.

    If the blocks do not allow that, the blocked views go by way of channels-last copies.
    """
    blocks = {channel_block(view) for view in (dst, *views) if view.blocked}
    block = blocks.pop() if len(blocks) == 1 else 0
    if block and all(view.shape[1] % block == 0 for view in (dst, *views)):
        lower(in_blocks(dst, block), [in_blocks(view, block) for view in views])
        return
    order = channels_last(dst.ndim) if dst.ndim > 1 else None
    target, *plain = (b.temp(v.shape, v.dtype, order) if v.blocked else v for v in (dst, *views))
    for staged, view in zip(plain, views):
        if view.blocked:
            copy(b, staged, view)
    lower(target, plain)
    if dst.blocked:
        copy(b, dst, target)


def then_chain(
    b: Builder, dst: View, src: View, after: Chain, lower: Callable[[View, View], None]
) -> None:
    """dst = after(what `lower` makes of src), for any layouts."""

    def plain(dst: View, views: list[View]) -> None:
        src, *operands = views
        result = b.temp(dst.shape, F32, dst.order) if after else dst
        lower(result, src)
        if after:
            elementwise(b, dst, result, rebind(after, operands))

    if dst.size:
        operands = [v if v.blocked else v.broadcast_to(dst.shape) for v in operands_of(after)]
        with_plain_views(b, dst, [src, *operands], plain)


def for_stacks(
    b: Builder, dst: View, src: View, rank: int, body: Callable[..., None], cost: Cost
) -> None:
    """Run `body(b, dst, src)` on tiles of whole images, as (..., *spatial, channels).

    The views come with `rank` spatial axes last, and the channels just before them.
    """
    inner = src.ndim - rank - 1
    if is_channels_last(src.laid_out((1, *src.shape[inner:]), (0, *src.strides[inner:]))):
        order = [*range(inner), *range(inner + 1, src.ndim), inner]
        dst, src = dst.transpose(order), src.transpose(order)
    else:
        dst, src = dst.expand_dims(-1), src.expand_dims(-1)
    grid, lanes = dst.shape[: -rank - 1], b.lanes_for(cost)
    images = machine.IMAGE_TILE * math.prod(grid) // max(dst.size, src.size)
    chunk = chunk_for(grid, images, lanes)
    if not is_even(grid, chunk, lanes):  # too few images, so the kernels share each one out
        chunk, lanes = chunk_for(grid, images * lanes), 1
    axes = [(*range(len(grid)), *[None] * (rank + 1))] * 2
    tiled(b, grid, chunk, [dst, src], body, lanes, axes, redoable=True)


def as_stack(view: View, rank: int) -> View:
    """A dense tile of `for_stacks` with one leading axis."""
    return view.regroup((math.prod(view.shape[: -rank - 1]), *view.shape[-rank - 1 :]))


def along(view: View, axis: int) -> View:
    """A dense stack as one with this spatial axis alone. All that lies inside it is channels."""
    outer, inner = view.shape[: axis + 1], view.shape[axis + 2 :]
    return view.regroup((math.prod(outer), view.shape[axis + 1], math.prod(inner)))


def try_stack_kernel(
    b: Builder,
    kind: str,
    dst: View,
    src: View,
    settings: tuple[Any, ...],
    cost: Cost,
    watch: int,
    post_ops: tuple[Link, ...] = (),
    as_rows: bool = False,
) -> bool:
    """Add a kernel on dense stacks, if there is a fast one. `as_rows` is for stacks of vectors.

    The descriptors come from tags: with other strides on size-1 axes, 3.2 finds no fast kernel.
    """

    def desc(view: View) -> Any:
        images, *spatial, channels = view.shape
        if as_rows:
            return with_tag((1, images, *spatial), view.dtype, "ncw")
        return with_tag((images, channels, *spatial), view.dtype, _LAST_TAGS[view.ndim])

    descs = (("src", desc(src)), ("dst", desc(dst)))
    kernel = fast_kernel(Spec(kind, descs, settings, post_ops, threads=b.team_for(cost)))
    if not kernel:
        return False
    if "sse41" in kernel.impl and src.slot != ARENA:  # it crashes unless src is 16-byte aligned
        src, given = b.temp(src.shape, src.dtype), src
        copy(b, src, given)
    b.kernel(kernel, [src, dst], watch)
    return True


def by_formula(
    b: Builder, dst: View, src: View, formula: Callable[[Array], Array], what: str, why: str
) -> None:
    """Add a NumPy step on stacks, for a formula that wants the spatial axes last."""
    first = [dst.ndim - 1, *range(dst.ndim - 1)]
    views = [dst.transpose(first), src.transpose(first)]
    b.numpy(lambda dst, src: assign(dst, formula(src)), views, what, why)
