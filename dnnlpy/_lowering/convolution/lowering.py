"""Convolutions of any layout, geometry and dtype."""

import math
from functools import partial

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array
from ..._core.convolving import convolve as formula
from ..._core.dtypes import BF16, BYTES, F32, F64, S8, S32, U8, DType
from ..._core.geometry import Geometry
from ..._ffi.features import has_vnni
from ..._plan import machine
from ..._plan.blocked import is_whole
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import MUL, RESCALE, map_operands
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from ..matmul.kernel import is_fast
from ..matmul.lowering import LONGEST_INT32_SUM
from ..matmul.product import Factor
from .folding import fold, folding_pays, shortens
from .kernel import slide
from .phases import in_phases, is_too_wide
from .problem import Conv, as_image, image, padded_shape, stop_unless_finite, unpadded
from .splitting import LONGEST_SUM, in_parts

_LARGEST_IMAGE = 1 << 29  # elements. Kernels keep byte offsets within an image in 32 bits


def convolve(b: Builder, c: Conv) -> None:
    """Add the steps that compute c.dst."""
    if c.dst.size == 0:
        return
    c = c._replace(geometry=_tidy(c))
    if c.dst.dtype != S32:
        c = c._replace(after=map_operands(c.after, partial(_fusable_if_small, b, c.dst)))
    if (c.dst.blocked or c.src.view.blocked) and _in_blocks(b, c):
        return
    if c.src.view.blocked:
        copy(b, plain := image(b, c.src.view.shape, c.src.view.dtype), c.src.view)
        c = c._replace(src=Factor(plain, c.src.before))
    dst = image(b, c.dst.shape, c.dst.dtype) if c.dst.blocked else c.dst
    c, target = c._replace(dst=dst), c.dst
    c = c if b.careful else _with_scales_last(c)
    whole = all(f.view.dtype in BYTES and MUL not in dict(f.before) for f in (c.src, c.filters))
    if whole and dst.dtype == S32 and RESCALE not in dict(c.after):
        sums = image(b, dst.shape, S32) if c.after else dst
        _lower(b, c._replace(dst=sums, after=(), is_exact=True))
        if c.after:
            elementwise(b, dst, sums, c.after)
    else:
        _lower(b, c)
    if target.blocked:
        copy(b, target, dst)


def _tidy(c: Conv) -> Geometry:
    """The same geometry without the numbers that change nothing, which might be of any size."""
    g, sizes = c.geometry, c.src.view.shape[2:]
    g = g._replace(dilations=tuple(d if k > 1 else 1 for d, k in zip(g.dilations, g.window)))
    if c.transposed:
        return g
    axes = list(zip(c.dst.shape[2:], g.strides, g.extents, sizes, g.before))
    after = tuple(max((count - 1) * s + extent - n - pad, 0) for count, s, extent, n, pad in axes)
    strides = tuple(
        min(s, max(n + pad - extent + 1, 1)) if count == 1 else s
        for count, s, extent, n, pad in axes
    )
    return g._replace(strides=strides, after=after)


def _fusable_if_small(b: Builder, dst: View, view: View) -> View:
    """A vector or a scalar in float32, so that a post-op can read it."""
    own = view.unbroadcast()
    if own.size > own.shape[1] or view.aliases(dst):
        return view
    return dense_copy(b, own).broadcast_to(view.shape)


def _with_scales_last(c: Conv) -> Conv:
    """Apply the scales that are constant within each sum after it, which leaves whole numbers."""
    scales: list[tuple[Link, View | None]] = []
    ones = (1,) * (c.dst.ndim - 2)
    link, scale = c.filters.before[-1] if c.filters.before else (None, None)
    if link == MUL and scale and math.prod(scale.unbroadcast().shape[2:]) == 1:
        by_channel = scale.laid_out(scale.shape[:2], scale.strides[:2]).reshape((1, -1, *ones))
        if by_channel:
            scales.append((RESCALE, by_channel.broadcast_to(c.dst.shape)))
            c = c._replace(filters=c.filters._replace(before=c.filters.before[:-1]))
    link, scale = c.src.before[-1] if c.src.before else (None, None)
    if link == MUL and scale and math.prod(scale.unbroadcast().shape[1:]) == 1:
        scales.append((RESCALE, scale.unbroadcast().broadcast_to(c.dst.shape)))
        c = c._replace(src=Factor(c.src.view, c.src.before[:-1]))
    return c._replace(after=[*scales, *c.after])


def _in_blocks(b: Builder, c: Conv) -> bool:
    """Run on blocked images as they are. Padded channels might hold or get anything."""
    layouts = [view.blocked for view in (c.dst, c.src.view) if view.blocked]
    whole = all(is_whole(desc) and desc.padded_shape == desc.shape for desc in layouts)
    plain_floats = all(f.view.dtype == F32 and not f.before for f in (c.src, c.filters))
    usable = whole and plain_floats and not _needs_numpy(b, c) and not _misses_the_image(c)
    return usable and not c.transposed and slide(b, c, F32)


def _needs_numpy(b: Builder, c: Conv) -> bool:
    shapes = c.dst.shape, padded_shape(c.src.view.shape, c.geometry)
    is_huge = max(math.prod(shape[1:]) for shape in shapes) >= _LARGEST_IMAGE
    is_special = b.careful or (c.filters.store is not None and not c.filters.store.is_finite)
    may_wrap = c.is_exact and c.terms > LONGEST_INT32_SUM
    return is_huge or is_special or may_wrap or c.src.view.size == 0


def _lower(b: Builder, c: Conv) -> None:
    is_long = c.terms > LONGEST_SUM and not c.is_exact and _dtypes(c)[0] not in BYTES
    if _needs_numpy(b, c):
        _by_numpy(b, c)
    elif c.transposed:
        if in_phases(b, c, _lower):
            return
        suits = not (is_long or _misses_the_image(c) or is_too_wide(c))
        if not (suits and any(slide(b, c, dtype) for dtype in _dtypes(c))):
            _lower(b, _as_forward(b, c))
    elif is_long:
        in_parts(b, c, _forward)
    else:
        _forward(b, c)


def _forward(b: Builder, c: Conv) -> None:
    width = c.dst.shape[-1]
    if width > 2 * machine.WIDEST_ROW and c.can_go_in_bands and not folding_pays(c):
        elements = max(c.dst.size, c.src.view.size) // c.dst.shape[0]
        c.in_bands(b, _whole_rows, elements * machine.WIDEST_ROW // width)
    else:
        _whole_rows(b, c)


def _whole_rows(b: Builder, c: Conv) -> None:
    pays = folding_pays(c)
    if not pays and _by_kernel(b, c):
        return
    # Where there is no kernel, folding shortens the window, and there may be one for that.
    if pays or shortens(c):
        fold(b, c, _unfolded)
    else:
        _by_numpy(b, c)


def _unfolded(b: Builder, c: Conv) -> None:
    if not _by_kernel(b, c):
        _by_numpy(b, c)


def _by_kernel(b: Builder, c: Conv) -> bool:
    for dtype in _dtypes(c):
        must_pad = _misses_the_image(c) or (dtype in BYTES and bool(c.src.before))
        if (not (must_pad and c.is_padded) and slide(b, c, dtype)) or (
            c.is_padded and slide(b, c, dtype, pads=True)
        ):
            return True
    return False


def _dtypes(c: Conv) -> list[DType]:
    """The dtypes in which a kernel may read the images, best first."""
    src, filters = c.src.view.dtype, c.filters.view.dtype
    if src == filters == BF16 and is_fast(BF16) and not c.src.before and not c.filters.before:
        return [BF16, F32]
    if src not in BYTES or filters != S8 or c.filters.before or c.transposed:
        return [F32]
    fits = src == U8 and c.filters.store is not None and c.filters.store.never_saturates
    usable = (has_vnni() or fits) and c.terms <= LONGEST_INT32_SUM and c.src.is_shifted_evenly
    return [src, F32] if usable else [F32]


def _misses_the_image(c: Conv) -> bool:
    """Whether some result may have no term from src.

    Each kernel has a path of its own for that. With the zeros written out, none of them is needed.
    """
    g, sizes = c.geometry, c.src.view.shape[2:]
    axes = zip(sizes, g.extents, g.strides, g.dilations, g.padding)
    if c.transposed:
        return any(
            min(pads) < 0 or max(pads) >= extent or s > extent or (d > 1 and (s > 1 or d > n))
            for n, extent, s, d, pads in axes
        )
    return any(max(pads) >= extent or (d > n and any(pads)) for n, extent, _, d, pads in axes)


def _as_forward(b: Builder, c: Conv) -> Conv:
    """A transposed convolution as a forward one, of reversed filters over a spread-out image."""
    g, source = c.geometry, c.src.view
    axes = list(zip(source.shape[2:], g.strides, g.extents, g.before, c.dst.shape[2:]))
    room = [max((n - 1) * s + 2 * e - 1, cut + size + e - 1) for n, s, e, cut, size in axes]
    spread = used = image(b, (*source.shape[:2], *room))
    copy(b, spread, b.constant(0))
    for axis, (_, _, extent, cut, size) in enumerate(axes, 2):
        used = used.narrow(axis, cut, size + extent - 1)
        spread = spread.narrow(axis, extent - 1, 1)
    steps = (*spread.strides[:2], *(a * s for a, s in zip(spread.strides[2:], g.strides)))
    elementwise(b, spread.laid_out(source.shape, steps), source, c.src.before)

    def reverse(b: Builder, dst: View, src: View) -> None:
        last = sum((k - 1) * step for k, step in zip(src.shape[3:], src.strides[3:]))
        strides = (*src.strides[:3], *(-step for step in src.strides[3:]))
        copy(b, dst, src.laid_out(src.shape, strides).at(src.slot, src.offset + last))

    real = c.filters.real(b, F32)
    view = real.derived(b, View.dense(0, real.shape, F32), reverse, "reversed")
    if not real.store:
        stop_unless_finite(b, view)
    geometry = unpadded(g)._replace(strides=(1,) * len(axes))
    filters = real._replace(view=view)
    return c._replace(src=Factor(used), filters=filters, geometry=geometry, transposed=False)


def _by_numpy(b: Builder, c: Conv) -> None:
    def compute(dst: Array, src: Array, filters: Array) -> None:
        with np.errstate(all="ignore"):
            wide = filters.astype(F64)  # which is exact for integers too
            for target, x in zip(dst, src):
                sums = formula(x[None], wide, c.geometry, dst.shape[2:], c.transposed)[0]
                target[...] = sums.astype(np.int64) if dst.dtype == S32 else sums

    src = as_image(b, c.src, F32) if c.src.before else c.src.view
    filters = c.filters.real(b, F32) if c.filters.before else c.filters.unblocked(b)
    sums = image(b, c.dst.shape, S32 if c.is_exact and c.dst.dtype == S32 else F32)
    why = "no kernel is sure to be right for these values or sizes"
    b.numpy(compute, [sums, src, filters.view], "convolution", why)
    elementwise(b, c.dst, sums, c.after)
