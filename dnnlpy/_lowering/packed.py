"""Products with packed weights, which ask for the other factor in their own precision."""

from collections.abc import Callable

import numpy as np

from .._ffi.programs import INVALID
from .._plan.builder import Builder, chunk_for
from .._plan.views import View
from ..algorithms import Link
from ..arrays import Array
from ..dtypes import BF16, F32, U8
from ..reference.formulas import SMALLEST_SCALE, quantize_rows
from .chains import ADD, MUL
from .copying import dense_copy
from .matmul import matmul
from .product import Factor, Product
from .rows import for_rows

# Rows become uint8 around this zero point, because VNNI multiplies unsigned by signed.
ZERO_POINT = 128
_TILE = 1 << 21
_FEWEST_ROWS = 256  # with fewer, the kernel waits for the weights


def _by_rows(b: Builder, p: Product, body: Callable[[Builder, Product], None]) -> None:
    """Convert and multiply a block of rows at a time, so that no copy is large."""
    if p.dst.size == 0 or p.sizes[2] == 0:
        matmul(b, p._replace(right=Factor(p.right.view.laid_out(p.right.view.shape, (0, 0)))))
        return
    p = p.broadcast()
    _, n, k = p.sizes
    p.tiled(b, (*chunk_for(p.dst.shape[:-1], max(_TILE // k, _FEWEST_ROWS)), n, k), body)


def bfloat16_matmul(b: Builder, p: Product) -> None:
    def body(b: Builder, p: Product) -> None:
        matmul(b, p._replace(left=Factor(dense_copy(b, p.left.view, BF16))))

    _by_rows(b, p, body)


def int8_matmul(b: Builder, p: Product, column_scales: View, offsets: View) -> None:
    """`offsets` is -ZERO_POINT times the sum of each column, which undoes the zero point."""

    def body(b: Builder, p: Product) -> None:
        x, (undo, *after) = p.left.view, p.after
        values, row_scales = b.temp(x.shape, U8), b.temp((*x.shape[:-1], 1))
        for_rows(b, [values, row_scales, x], _quantize_tile, 0.16)
        after = [(MUL, row_scales), *after]
        if p.right.view.dtype == F32:  # this CPU has no exact int8 kernel
            left = Factor(values, [(Link("linear", 1, -ZERO_POINT), None)])
            matmul(b, p._replace(left=left, after=after))
        else:
            matmul(b, p._replace(left=Factor(values), after=[undo, *after]))

    _by_rows(b, p._replace(after=[(ADD, offsets), (MUL, column_scales), *p.after]), body)


def _quantize_tile(b: Builder, values: View, scales: View, src: View) -> None:
    if b.careful or not _with_kernels(b, values, scales, dense_copy(b, src)):
        b.numpy(_by_numpy, [values, scales, src], "quantize", "oneDNN's max drops NaN")


def _with_kernels(b: Builder, values: View, scales: View, src: View) -> bool:
    shape = (1, scales.size, src.shape[-1])
    src, magnitudes = src.regroup(shape), b.temp(shape)
    scales = scales.regroup((*shape[:2], 1))
    to_scale = [Link("linear", 1 / 127), Link("clip", SMALLEST_SCALE, np.inf)]
    return (
        b.try_kernel("eltwise_forward", {"src": src, "dst": magnitudes}, "abs", 0, 0)
        and b.try_kernel(
            "reduction",
            {"src": magnitudes, "dst": scales},
            *("max", 0, 0),
            post_ops=to_scale,
            watch=INVALID,
        )
        and b.try_kernel(
            "binary",
            {"src0": src, "src1": scales, "dst": values.regroup(shape)},
            "div",
            post_ops=[Link("round"), Link("linear", 1, ZERO_POINT)],
            watch=INVALID,
        )
    )


def _by_numpy(values: Array, scales: Array, src: Array) -> None:
    whole, scales[...] = quantize_rows(src.astype(F32))
    values[...] = whole + ZERO_POINT
