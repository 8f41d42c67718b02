"""Copies between layouts and dtypes."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from ..._core.arrays import Array
from ..._core.dtypes import BF16, BYTES, F16, F32, FLOATS, INTEGERS, S32, U8, DType, label
from ..._core.errors import UnimplementedError
from ..._ffi.descs import MAX_NDIMS
from ..._ffi.floats import INVALID
from ..._ffi.kernels import Kernel, Spec, fast_kernel
from ..._ffi.programs import address_of
from ..._plan import machine
from ..._plan.blocked import is_whole, read_blocked, write_blocked
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.machine import Cost
from ..._plan.sharing import chunk_for
from ..._plan.views import View, simplify
from .bfloats import high_halves, rounded
from .casting import assign
from .halves import narrowed, widen
from .transposing import copy_chunk, through_blocks

_UNROLL = 256


def copy(b: Builder, dst: View, src: View) -> None:
    """Bit-exact within one dtype; else as `assign`. `src` may broadcast."""
    if dst.size == 0 or dst.dtype.itemsize == 0:
        return
    if dst.blocked or src.blocked:
        _copy_blocked(b, dst, src)
        return
    dst, src = simplify([dst, src])
    if why := _obstacle(b.careful, dst, src):
        in_numpy_tiles(b, assign, dst, src, why)
        return
    if _needs_half_conversion(dst, src):
        lanes = b.lanes_for(Cost(dst.size * machine.HALF_CONVERSION))
        tiled(b, dst.shape, chunk_for(dst.shape, machine.TILE, lanes), [dst, src], _halves, lanes)
        return
    nbytes = dst.size * max(dst.dtype.itemsize, src.dtype.itemsize)
    lanes = b.lanes_for(Cost(nbytes=nbytes * (1 if dst.is_dense and src.is_dense else 2)))
    tiled(b, dst.shape, copy_chunk(dst, src, lanes), [dst, src], _copy_tile, lanes)


def clear(b: Builder, dst: View) -> None:
    """Fill with zeros, from a row of them: a kernel would repeat a single value one at a time."""
    if not dst.size:
        return
    (dst,) = simplify([dst])
    row = min(dst.shape[-1] if dst.ndim else 1, machine.LONG_ROW)
    zeros = b.constant(np.zeros(row, dst.dtype))
    if dst.ndim != 1:
        copy(b, dst, zeros if dst.shape[-1:] == (row,) else b.constant(np.zeros((), dst.dtype)))
        return
    count, tail = divmod(dst.size, row)
    copy(b, dst.narrow(0, 0, count * row).regroup((count, row)), zeros)
    copy(b, dst.narrow(0, count * row, tail), zeros.narrow(0, 0, tail))


def _halves(b: Builder, dst: View, src: View) -> None:
    """A tile of a copy to or from a 16-bit float for which oneDNN has no conversion."""
    if _is_missing(dst.dtype):
        x = dense_copy(b, src)
        _copy_tile(b, dst, narrowed(b, x) if dst.dtype == F16 else high_halves(rounded(b, x)))
        return
    wide = dst if dst.dtype == F32 and dst.is_dense else b.temp(dst.shape)
    if src.dtype == F16:
        widen(b, wide, dense_copy(b, src._replace(dtype=BF16)))
    else:
        clear(b, wide)
        _copy_tile(b, high_halves(wide), src)
    if wide is not dst:
        copy(b, dst, wide)


def in_numpy_tiles(
    b: Builder, store: Callable[[Array, Array], None], dst: View, src: View, why: str
) -> None:
    def body(b: Builder, dst: View, src: View) -> None:
        b.numpy(store, [dst, src], "copy", why)

    dst, src = simplify([dst, src])
    has_temporaries = src.dtype == F16 or (store is assign and dst.dtype.kind != "f")
    elements = machine.NUMPY_TILE if has_temporaries else dst.size
    tiled(b, dst.shape, chunk_for(dst.shape, elements), [dst, src], body)


def dense_copy(b: Builder, view: View, dtype: DType = F32) -> View:
    """The view itself if it is dense and of this dtype, else a copy that is."""
    if view.dtype == dtype and view.is_dense and not view.blocked:
        return view
    dense = b.temp(view.shape, dtype)
    copy(b, dense, view)
    return dense


def as_bfloat16(b: Builder, view: View, dtype: DType) -> View:
    """The values rounded to bfloat16, densely in this dtype."""
    if dtype == F32 and view.dtype != BF16 and _is_missing(BF16) and not b.careful:
        return rounded(b, dense_copy(b, view))
    return dense_copy(b, dense_copy(b, view, BF16), dtype)


def _copy_blocked(b: Builder, dst: View, src: View) -> None:
    """A reorder changes the blocking alone. Dtypes and odd strides change while all is plain."""
    plain = [view for view in (dst, src) if not view.blocked]
    direct = dst.dtype == src.dtype and all(view.transpose(view.order).is_dense for view in plain)
    if direct and _reorder_as_given(b, dst, src):
        return
    if not plain or dst.dtype != src.dtype or not plain[0].is_dense:
        staged = b.temp(dst.shape, (src if src.blocked else dst).dtype)
        copy(b, staged, src)
        copy(b, dst, staged)
        return
    desc = (dst if dst.blocked else src).desc

    def move(dst_array: Array, src_array: Array) -> None:
        if dst.blocked:
            write_blocked(address_of(dst_array), desc, src_array)
        else:
            dst_array[...] = read_blocked(address_of(src_array), desc)

    b.numpy(move, [dst, src], "copy", "oneDNN has no reliable reorder for this layout")


def _reorder_as_given(b: Builder, dst: View, src: View) -> bool:
    if dst.dtype not in FLOATS + BYTES or not all(is_whole(v.desc) for v in (dst, src)):
        return False
    threads = b.team_for(Cost(nbytes=10 * dst.size))
    try:
        kernel = Kernel(Spec("reorder", (("src", src.desc), ("dst", dst.desc)), threads=threads))
    except UnimplementedError:
        return False
    b.kernel(kernel, [src, dst])
    return True


def _as_words(dst: View, src: View) -> list[View]:
    """Both views in the widest type that oneDNN moves bit for bit.

    Most of its kernels pass values through float32. That is exact for float32 and bytes, and
    is left out for int32 along one axis, and for bfloat16 in a transposition other than 8 by 8.
    """
    size = dst.dtype.itemsize
    dst, src = simplify([v.laid_out((*v.shape, size), (*v.strides, 1)) for v in (dst, src)])
    run = dst.shape[-1] if dst.ndim and dst.strides[-1] == src.strides[-1] == 1 else 1
    unit = math.gcd(run, *dst.strides[:-1], *src.strides[:-1])
    if unit % 4 == 0:
        is_line = dst.ndim - (run == 4) <= 1  # for that, oneDNN has no float32 JIT kernel
        word = S32 if is_line else F32
    else:
        in_pairs = unit == run == 2 and dst.ndim > 1 and dst.shape[-2] != 8
        word = BF16 if in_pairs and _converts(BF16) else U8
    if word == U8:
        return [view._replace(dtype=U8) for view in (dst, src)]
    shape = (*dst.shape[:-1], run // word.itemsize)
    words = [v.laid_out(shape, (*v.strides[:-1], word.itemsize)) for v in (dst, src)]
    return simplify([view._replace(dtype=word) for view in words])


def conversion_flops(view: View) -> float:
    """What it costs for one element, beyond a pass, to go to or from float32."""
    return machine.HALF_CONVERSION * _needs_half_conversion(View.dense(0, (1,), F32), view)


def is_read_by_numpy(view: View) -> bool:
    return bool(_obstacle(False, View.dense(0, (1,), F32), view))


def _obstacle(careful: bool, dst: View, src: View) -> str:
    for view in (dst, src):
        if view.dtype not in FLOATS + INTEGERS and dst.dtype != src.dtype:
            return f"oneDNN has no fast conversion for {label(view.dtype)}"
        if not view.is_describable:
            return "oneDNN takes no unaligned data, and no negative or overlapping strides"
    if _needs_half_conversion(dst, src) and (careful or (src.dtype == F16 and not _converts(BF16))):
        return "oneDNN has no conversion for this 16-bit float on this CPU"
    if (src.dtype, dst.dtype) == (S32, BF16):
        return "oneDNN would round twice, by way of float32"
    if careful and _may_lose_nan(dst, src):
        return "oneDNN turns NaN into an integer"
    return ""


def _needs_half_conversion(dst: View, src: View) -> bool:
    """Whether the copy is to or from a 16-bit float, and no reorder does that on this CPU."""
    return dst.dtype != src.dtype and (_is_missing(dst.dtype) or _is_missing(src.dtype))


def _is_missing(dtype: DType) -> bool:
    return dtype in (F16, BF16) and not _converts(dtype)


@cache
def _converts(dtype: DType) -> bool:
    descs = (("src", View.dense(0, (64,), dtype).desc), ("dst", View.dense(0, (64,), F32).desc))
    return fast_kernel(Spec("reorder", descs)) is not None


def _may_lose_nan(dst: View, src: View) -> bool:
    return dst.dtype in INTEGERS and src.dtype in FLOATS


def _copy_tile(b: Builder, dst: View, src: View) -> None:
    dst, src = simplify([dst, src])
    target, source = _as_words(dst, src) if dst.dtype == src.dtype else (dst, src)
    if through_blocks(b, target, source, _copy_tile):
        return
    length = target.shape[-1] if target.ndim else 1
    if length > _UNROLL and length % _UNROLL and (target.ndim == 1 or length % 16):
        # oneDNN unrolls by a divisor of the length, so a prime one is 20 times slower. It also
        # divides by zero as it plans to scatter a long run that 16 does not divide.
        whole = length - length % (_UNROLL if target.ndim == 1 else 16)
        for start, count in ((0, whole), (whole, length - whole)):
            _copy_tile(b, target.narrow(-1, start, count), source.narrow(-1, start, count))
        return
    # With the inner axis first, oneDNN passes over its plain C++ row copy for a JIT kernel.
    backwards = range(target.ndim)[::-1]
    views = {"src": source.transpose(backwards), "dst": target.transpose(backwards)}
    watch = INVALID * _may_lose_nan(dst, src)
    # jit:blk walks all outer axes with one stride, which is wrong if gaps keep two of them apart.
    skip = "jit:blk" if target.ndim > 3 and not target.is_dense else None
    if target.ndim > MAX_NDIMS or not b.try_kernel("reorder", views, watch=watch, skip=skip):
        b.numpy(assign, [dst, src], "copy", "oneDNN has only a reference kernel for this")
