"""Nearest and linear resizing.

With one channel, or a few that grow, it goes one axis at a time. Whole rows then fill the vectors,
and oneDNN builds no table with an entry for each pixel.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from operator import mul

from ..._core import sampling
from ..._core.arrays import Array
from ..._core.dtypes import BYTES, F32, DType
from ..._core.sampling import ResizeMode
from ..._ffi.floats import INVALID, OVERFLOW
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..copy.casting import assign
from ..copy.copying import copy, dense_copy
from .layouts import LARGEST_IMAGE, along, as_stack, by_formula, for_stacks, try_stack_kernel
from .resizing_bands import resize_in_bands

Dtypes = tuple[DType, ...]
_DIRECT = (F32, *BYTES)  # the dtypes that the kernel reads and writes on every CPU


def resizing_cost(dst: View, src: View) -> Cost:
    return Cost(dst.size * machine.RESIZING, src.size * src.dtype.itemsize)


def resize(b: Builder, dst: View, src: View, mode: ResizeMode, rank: int) -> None:
    """Resize the last `rank` axes of src, which the channels precede."""
    for_stacks(b, dst, src, rank, partial(_tile, mode=mode, rank=rank), resizing_cost(dst, src))


def _tile(b: Builder, dst: View, src: View, mode: ResizeMode, rank: int) -> None:
    old, new = (view.shape[-rank - 1 : -1] for view in (src, dst))
    if old == new:
        copy(b, dst, src)
        return
    if b.careful or max(math.prod(old), math.prod(new)) * src.shape[-1] > LARGEST_IMAGE:
        why = (
            "oneDNN multiplies infinity by 0" if b.careful else "the image is too large for oneDNN"
        )
        _by_numpy(b, dst, src, mode, rank, why)
        return
    stored = _DIRECT if src.dtype in BYTES else (F32,)  # staged, a NaN bound for an integer is seen
    fits = _is_direct(dst, src, stored) or max(dst.size, src.size) <= machine.STAGED_WHOLE
    if fits and _at_once(b, dst, src, mode, rank, stored):
        return
    # The last axis is the slow one, so it has its turn when the others are shortest.
    changed = [axis for axis in range(-rank - 1, -1) if src.shape[axis] != dst.shape[axis]]
    changed.sort(key=lambda axis: 1 if axis == -2 else 2 * (dst.shape[axis] > src.shape[axis]))
    sizes = accumulate((dst.shape[a] / src.shape[a] for a in changed[:-1]), mul)
    if max(sizes, default=0) * src.size > machine.RESIZED_WHOLE:
        rest, lanes = partial(_tile, mode=mode, rank=rank - 1), b.lanes_for(resizing_cost(dst, src))
        resize_in_bands(b, dst, src, mode, src.ndim - rank - 1, rest, lanes)
        return
    for axis in changed:
        shape = (*src.shape[:axis], dst.shape[axis], *src.shape[axis + 1 :])
        dtype = src.dtype if mode == "nearest" and src.dtype in _DIRECT else F32
        part = dst if axis == changed[-1] else b.temp(shape, dtype)
        _one_axis(b, part, src, mode, axis + src.ndim, stored)
        src = part


def _is_direct(dst: View, src: View, stored: Dtypes) -> bool:
    return dst.is_dense and dst.dtype in stored and src.is_dense and src.dtype in _DIRECT


def _staged(
    b: Builder, dst: View, src: View, stored: Dtypes, lower: Callable[[View, View], None]
) -> None:
    """Call `lower` on a dense src that the kernel reads, and a dense dst of a `stored` dtype."""
    result = dst if dst.is_dense and dst.dtype in stored else b.temp(dst.shape)
    lower(result, dense_copy(b, src, src.dtype if src.dtype in _DIRECT else F32))
    if result is not dst:
        copy(b, dst, result)


def _one_axis(
    b: Builder, dst: View, src: View, mode: ResizeMode, axis: int, stored: Dtypes
) -> None:
    """Resize this axis alone. What must be staged goes in tiles of the other axes."""
    if not sampling.float32_places_well(mode, src.shape[axis], dst.shape[axis]):
        why = "oneDNN misplaces pixels on so long an axis"
        b.numpy(partial(_in_pieces, mode, axis - src.ndim), [dst, src], "resize", why)
        return

    def by_kernel(b: Builder, dst: View, src: View) -> None:
        dst, src = (along(view.expand_dims(0), axis) for view in (dst, src))
        if not _kernel(b, dst, src, mode):
            _by_numpy(b, dst, src, mode, 1, "oneDNN has only a reference kernel for this")

    def tile(b: Builder, dst: View, src: View) -> None:
        _staged(b, dst, src, stored, partial(by_kernel, b))

    grid, longest = (
        (*dst.shape[:axis], *dst.shape[axis + 1 :]),
        max(dst.shape[axis], src.shape[axis]),
    )
    chunk = (
        grid
        if _is_direct(dst, src, stored)
        else chunk_for(grid, max(machine.STAGED_BAND // longest, 64))
    )
    axes = [(*range(axis), None, *range(axis, len(grid)))] * 2
    tiled(b, grid, chunk, [dst, src], tile, 1, axes)


def _in_pieces(mode: ResizeMode, axis: int, dst: Array, src: Array) -> None:
    count = dst.shape[axis]
    for new in sampling.in_pieces(count, max(machine.TILE * count // dst.size, 1)):
        part = dst.swapaxes(0, axis)[new[0] : new[-1] + 1].swapaxes(0, axis)
        assign(part, sampling.resized_at(src, mode, axis, count, new))


def _by_numpy(b: Builder, dst: View, src: View, mode: ResizeMode, rank: int, why: str) -> None:
    formula = partial(sampling.resize, mode=mode, sizes=dst.shape[-rank - 1 : -1], in_float32=True)
    by_formula(b, dst, src, formula, "resize", why)


@machine.optional
def _at_once(b: Builder, dst: View, src: View, mode: ResizeMode, rank: int, stored: Dtypes) -> bool:
    if not machine.resizing_at_once_pays(src.shape[-1], src.size, dst.size):
        return False
    target, source = (as_stack(View.dense(0, view.shape, F32), rank) for view in (dst, src))
    axes = zip(source.shape[1:-1], target.shape[1:-1])
    if not all(sampling.float32_places_well(mode, *sizes) for sizes in axes):
        return False
    if not _kernel(Builder(b.threads, b.careful), target, source, mode):  # only as a trial
        return False

    def by_kernel(dst: View, src: View) -> None:
        if not _kernel(b, as_stack(dst, rank), as_stack(src, rank), mode):
            _by_numpy(b, dst, src, mode, rank, "oneDNN has only a reference kernel for this")

    _staged(b, dst, src, stored, by_kernel)
    return True


def _kernel(b: Builder, dst: View, src: View, mode: ResizeMode) -> bool:
    watch = (INVALID | OVERFLOW) * (mode == "linear")
    arguments = ("resampling_forward", dst, src, (mode,), resizing_cost(dst, src), watch)
    is_vectors = src.ndim == 3 and src.shape[-1] == 1
    return (is_vectors and try_stack_kernel(b, *arguments, as_rows=True)) or try_stack_kernel(
        b, *arguments
    )
