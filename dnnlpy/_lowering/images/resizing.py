"""Nearest and linear resizing.

With one channel, or a few that grow, it goes one axis at a time. Whole rows then fill the vectors,
and oneDNN builds no table with an entry for each pixel.
"""

import math
from functools import partial

from ..._core import sampling
from ..._core.dtypes import BYTES, F32
from ..._core.sampling import ResizeMode
from ..._ffi.floats import INVALID, OVERFLOW
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import Cost
from ..._plan.views import View
from ..copy.copying import copy, dense_copy
from .layouts import LARGEST_IMAGE, along, as_stack, by_formula, for_stacks, try_stack_kernel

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
    if b.careful or math.prod(map(max, old, new)) * src.shape[-1] > LARGEST_IMAGE:
        why = (
            "oneDNN multiplies infinity by 0" if b.careful else "the image is too large for oneDNN"
        )
        _by_numpy(b, dst, src, mode, rank, why)
        return
    # Staged in float32, a NaN on its way to an integer is seen.
    direct = dst.is_dense and (dst.dtype == F32 or (dst.dtype in BYTES and src.dtype in BYTES))
    result = dst if direct else b.temp(dst.shape)
    x = as_stack(dense_copy(b, src, src.dtype if src.dtype in _DIRECT else F32), rank)
    y = as_stack(result, rank)
    if not _at_once(b, y, x, mode):
        # The last axis is the slow one, so it has its turn when the others are shortest.
        changed = [axis for axis in range(rank) if old[axis] != new[axis]]
        changed.sort(key=lambda axis: 1 if axis == rank - 1 else 2 * (new[axis] > old[axis]))
        for axis in changed:
            shape = (*x.shape[: axis + 1], new[axis], *x.shape[axis + 2 :])
            dtype = x.dtype if mode == "nearest" else F32
            part = y if axis == changed[-1] else b.temp(shape, dtype)
            target, source = along(part, axis), along(x, axis)
            if not _kernel(b, target, source, mode):
                _by_numpy(b, target, source, mode, 1, "oneDNN misplaces pixels on so long an axis")
            x = part
    if not direct:
        copy(b, dst, result)


def _by_numpy(b: Builder, dst: View, src: View, mode: ResizeMode, rank: int, why: str) -> None:
    formula = partial(sampling.resize, mode=mode, sizes=dst.shape[-rank - 1 : -1], in_float32=True)
    by_formula(b, dst, src, formula, "resize", why)


@machine.optional
def _at_once(b: Builder, dst: View, src: View, mode: ResizeMode) -> bool:
    pays = machine.resizing_at_once_pays(src.shape[-1], src.size, dst.size)
    return pays and _kernel(b, dst, src, mode)


def _kernel(b: Builder, dst: View, src: View, mode: ResizeMode) -> bool:
    axes = zip(src.shape[1:-1], dst.shape[1:-1])
    if not all(sampling.float32_places_well(mode, *sizes) for sizes in axes):
        return False
    watch = (INVALID | OVERFLOW) * (mode == "linear")
    arguments = ("resampling_forward", dst, src, (mode,), resizing_cost(dst, src), watch)
    is_vectors = src.ndim == 3 and src.shape[-1] == 1
    return (is_vectors and try_stack_kernel(b, *arguments, as_rows=True)) or try_stack_kernel(
        b, *arguments
    )
