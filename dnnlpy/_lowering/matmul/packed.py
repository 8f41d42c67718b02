"""Products with packed weights, which ask for the other factor in their own precision."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array, ceil_div
from ..._core.dtypes import BF16, F32, S8, U8, DType
from ..._core.formulas import SMALLEST_SCALE, quantize_rows
from ..._ffi.floats import INVALID
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..chains import ADD, MUL, RESCALE, SUB, Chain
from ..copy.copying import dense_copy
from ..elementwise.lowering import elementwise
from ..reduce.reducing import for_rows
from .lowering import matmul
from .product import Factor, Product
from .splitting import rows_a_thread


def packed_matmul(
    b: Builder, p: Product, dtype: DType, slabs: list[View], columns: list[View]
) -> None:
    """Multiply by a pack of this dtype. The product's right factor only stands for it."""
    if p.dst.size == 0 or p.sizes[2] == 0:
        elementwise(b, p.dst, b.constant(0), p.after)
    elif dtype == F32:
        _by_slabs(b, p, slabs)
    else:
        body = _in_bfloat16 if dtype == BF16 else partial(_in_bytes, len(slabs))
        _by_rows(b, p.broadcast(), body, [*slabs, *columns])


def _by_slabs(b: Builder, p: Product, slabs: Sequence[View]) -> None:
    """Multiply by each slab of the weights' rows, and add up."""
    start = 0
    total: Chain = ()
    for slab in slabs:
        is_last = slab is slabs[-1]
        dst = p.dst if is_last else b.temp(p.dst.shape)
        left = p.broadcast().left.map(
            partial(View.narrow, axis=-1, start=start, count=slab.shape[0])
        )
        after = [*total, *p.after] if is_last else total
        matmul(b, p.with_parts(dst, left, Factor(slab, p.right.before), after))
        start, total = start + slab.shape[0], [(ADD, dst)]


def _by_rows(b: Builder, p: Product, body: Callable[..., None], parts: list[View]) -> None:
    """Convert and multiply a block of rows at a time, so that no copy is large."""
    _, n, k = p.sizes
    most = max(machine.CONVERTED_ROWS_TILE // k, machine.ENOUGH_ROWS)
    if rows := rows_a_thread(b, p):
        rounds = ceil_div(rows, min(most, 512))
        p.tiled(b, (*p.batch, ceil_div(rows, rounds), n, k), body, shared=True, whole=parts)
    else:
        p.tiled(b, (*chunk_for(p.dst.shape[:-1], most), n, k), body, whole=parts)


def _in_bfloat16(b: Builder, p: Product, *slabs: View) -> None:
    _by_slabs(b, p._replace(left=Factor(dense_copy(b, p.left.view, BF16))), slabs)


def column_constants(values: Array, scales: Array) -> list[Array]:
    """What an int8 pack needs of each column: its scale, 1 over its sum, and its scaled sum."""
    sums = values.sum(0, dtype=np.int64)
    sums = np.where(sums, sums, 2.0**-20)  # too small to matter, and safe to divide by
    return [scales, 1 / sums, scales * sums]


def _in_bytes(count: int, b: Builder, p: Product, *parts: View) -> None:
    """Quantize each row of x, and multiply by the `count` slabs that `parts` starts with."""
    slabs, (scales, inverse_sums, scaled_sums), x = parts[:count], parts[count:], p.left.view
    values = b.temp(x.shape, U8)
    zero_points, row_scales = (b.temp((*x.shape[:-1], 1)) for _ in range(2))
    for_rows(b, [values, zero_points, row_scales, x], _quantize_tile, machine.QUANTIZE)
    if slabs[0].dtype == S8 and not b.careful:
        # Post-ops cannot subtract zero_point[row] * sum[column], so the sum is divided out first.
        real = [
            (MUL, inverse_sums),
            (SUB, zero_points),
            (RESCALE, scaled_sums),
            (RESCALE, row_scales),
        ]
        _by_slabs(
            b, p.with_parts(p.dst, Factor(values), Factor(p.right.view), [*real, *p.after]), slabs
        )
    else:
        left = Factor(values, [(SUB, zero_points), (MUL, row_scales)])
        _by_slabs(b, p._replace(left=left, right=Factor(p.right.view, [(MUL, scales)])), slabs)


def _quantize_tile(b: Builder, *views: View) -> None:
    if b.careful or not _with_kernels(b, *views[:3], dense_copy(b, views[3])):
        b.numpy(_by_numpy, views, "quantize", "oneDNN drops NaN, or has no kernel")


def _with_kernels(b: Builder, *views: View) -> bool:
    """The steps of `quantize_rows`."""
    rows = views[1].size
    values, zero_points, scales, src = (view.regroup((1, rows, -1)) for view in views)
    low, step = b.temp(scales.shape), Link("pow", 1 / 255, 1)
    to_low = [Link("clip", -np.inf, 0), step]
    to_scale = [Link("relu"), step, SUB, Link("clip", SMALLEST_SCALE, np.inf)]
    to_zero_point = [Link("pow", -255, 1), Link("round")]
    kernels = [
        ("reduction", {"src": src, "dst": low}, ("min", 0, 0), to_low),
        ("reduction", {"src": src, "dst": scales, "post2": low}, ("max", 0, 0), to_scale),
        ("binary", {"src0": low, "src1": scales, "dst": zero_points}, ("div",), to_zero_point),
        (
            "binary",
            {"src0": src, "src1": scales, "dst": values, "post1": zero_points},
            ("div",),
            [Link("round"), ADD],
        ),
    ]
    # Whatever is not finite shows in a kernel that reads src.
    return all(
        b.try_kernel(kind, args, *settings, post_ops=chain, watch=INVALID * (src in args.values()))
        for kind, args, settings, chain in kernels
    )


def _by_numpy(values: Array, zero_points: Array, scales: Array, src: Array) -> None:
    values[...], zero_points[...], scales[...] = quantize_rows(src.astype(F32))
