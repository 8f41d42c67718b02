"""Products with packed weights, which ask for the other factor in their own precision."""

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array, ceil_div
from ..._core.dtypes import BF16, F32, U8
from ..._core.formulas import SMALLEST_SCALE, quantize_rows
from ..._ffi.programs import INVALID
from ..._plan.builder import Builder, chunk_for
from ..._plan.views import View
from ..chains import ADD, MUL, SUB
from ..copy.copying import dense_copy
from ..reduce.reducing import for_rows
from .lowering import matmul
from .product import Factor, Lower, Product
from .splitting import rows_a_thread

_TILE = 1 << 21
_FEWEST_ROWS = 256  # with fewer, the kernel waits for the weights


def _by_rows(b: Builder, p: Product, body: Lower) -> None:
    """Convert and multiply a block of rows at a time, so that no copy is large."""
    if p.dst.size == 0 or p.sizes[2] == 0:
        matmul(b, p)
        return
    p = p.broadcast()
    _, n, k = p.sizes
    most = max(_TILE // k, _FEWEST_ROWS)
    if rows := rows_a_thread(b, p):
        rounds = ceil_div(rows, min(most, 2 * _FEWEST_ROWS))
        p.tiled(b, (*p.batch, ceil_div(rows, rounds), n, k), body, shared=True)
    else:
        p.tiled(b, (*chunk_for(p.dst.shape[:-1], most), n, k), body)


def bfloat16_matmul(b: Builder, p: Product) -> None:
    def body(b: Builder, p: Product) -> None:
        matmul(b, p._replace(left=Factor(dense_copy(b, p.left.view, BF16))))

    _by_rows(b, p, body)


def column_constants(values: Array, scales: Array) -> list[Array]:
    """What `int8_matmul` needs of each column: its scale, 1 over its sum, and its scaled sum."""
    sums = values.sum(0, dtype=np.int64)
    sums = np.where(sums, sums, 2.0**-20)  # too small to matter, and safe to divide by
    return [scales, 1 / sums, scales * sums]


def int8_matmul(
    b: Builder, p: Product, scales: View, inverse_sums: View, scaled_sums: View
) -> None:
    """Post-ops cannot subtract zero_point[row] * sum[column], so the sum is divided out first."""
    in_bytes = p.right.view.dtype != F32

    def body(b: Builder, p: Product) -> None:
        x = p.left.view
        values = b.temp(x.shape, U8)
        zero_points, row_scales = (b.temp((*x.shape[:-1], 1)) for _ in range(2))
        for_rows(b, [values, zero_points, row_scales, x], _quantize_tile, 0.16)
        if in_bytes:
            after = [p.after[0], (SUB, zero_points), (MUL, row_scales), *p.after[1:]]
            matmul(b, p._replace(left=Factor(values), after=after))
        else:
            matmul(b, p._replace(left=Factor(values, [(SUB, zero_points), (MUL, row_scales)])))

    columns = [inverse_sums, scaled_sums] if in_bytes else [scales]
    _by_rows(b, p._replace(after=[*((MUL, view) for view in columns), *p.after]), body)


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
