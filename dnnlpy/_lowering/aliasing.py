"""Outputs that share memory with inputs."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ffi.programs import address_of
from .._plan.builder import Builder, chunk_for
from .._plan.routines import Routine
from .._plan.views import View
from .copy.copying import copy

APART, SAME, OVERLAPS = range(3)
_BLOCK = 1 << 19

Lower = Callable[[Builder, View, Sequence[View]], None]


def check_writable(view: View, name: str) -> None:
    if not view.blocked and view.size > view.unbroadcast().size:
        raise InvalidArgumentsError(f"{name} has a zero stride, so its elements overlap")


def relation(out: Array, operand: Array) -> int:
    if operand is out:
        return SAME
    if not np.may_share_memory(out, operand):
        return APART
    same = View.of(out, 0) == View.of(operand, 0) and address_of(out) == address_of(operand)
    return SAME if same else OVERLAPS


def lower_safely(
    b: Builder,
    lower: Lower,
    dst: View,
    inputs: Sequence[View],
    relations: Sequence[int],
    first_reusable: int,
    separable: int = 0,
) -> None:
    """Write to dst directly if that is safe, else through a temporary.

    The inputs from index `first_reusable` on are read element by element, so they may be dst. Along
    its first `separable` axes, a part of dst depends only on the same part of each input.
    """
    if not any(relations):
        lower(b, dst, inputs)
        return
    if OVERLAPS not in relations and not any(relations[:first_reusable]) and not b.careful:
        direct = [v.at(dst.slot, dst.offset) if same else v for v, same in zip(inputs, relations)]
        trial = Builder(b.threads, careful=False)
        lower(trial, dst, direct)
        # A plan that may stop half way must leave the inputs whole for the careful one.
        if not trial.finish().is_watched:
            lower(b, dst, direct)
            return
    if OVERLAPS not in relations and separable and dst.size > 2 * _BLOCK:
        _block_by_block(b, lower, dst, inputs, separable)
    else:
        _staged(lower, dst, inputs, b)


def _staged(lower: Lower, dst: View, inputs: Sequence[View], b: Builder) -> None:
    staged = b.temp(dst.shape, dst.dtype, None if dst.blocked else dst.order)
    lower(b, staged, inputs)
    copy(b, dst, staged)


def _block_by_block(b: Builder, lower: Lower, dst: View, inputs: Sequence[View], axes: int) -> None:
    """Each block is a call of its own, which stops and recovers by itself."""

    def body(b: Builder, *views: View) -> None:
        dst, *inputs = (view.at(slot, 0) for slot, view in enumerate(views, 1))
        routine = Routine(partial(_staged, lower, dst, inputs))
        why = "in place, each block runs the plan below through a buffer"
        b.numpy(lambda *arrays: routine.run(arrays), views, "loop", why)

    def followed(view: View) -> list[int | None]:
        pairs = enumerate(view.shape, dst.ndim - view.ndim)
        return [axis if axis < axes and size > 1 else None for axis, size in pairs]

    grid, order = dst.shape[:axes], [axis for axis in dst.order if axis < axes]
    parts = chunk_for(tuple(grid[a] for a in order), _BLOCK // math.prod(dst.shape[axes:]))
    chunk = tuple(part for _, part in sorted(zip(order, parts)))
    b.tiled(grid, chunk, [dst, *inputs], body, axes=[followed(view) for view in (dst, *inputs)])
