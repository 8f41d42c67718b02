"""Quantizes each row of the factor that meets an int8 pack."""

import numpy as np

from ..._core.algorithms import Link
from ..._core.arrays import Array
from ..._core.dtypes import F32
from ..._core.formulas import FINE_STEPS, SMALLEST_SCALE, fine_parts, quantize_rows
from ..._ffi.floats import INVALID
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import ADD, SUB
from ..copy.copying import dense_copy
from ..reduce.rows import for_rows


def quantize(
    b: Builder, x: View, zero_points: View, scales: View, values: View, *fine: View
) -> None:
    """The steps of `quantize_rows`, and of `fine_parts` if there is a view for those."""
    for_rows(b, [values, zero_points, scales, x, *fine], _tile, machine.QUANTIZE)


def _tile(b: Builder, *views: View) -> None:
    if b.careful or not _with_kernels(b, *views[:3], dense_copy(b, views[3]), *views[4:]):
        b.numpy(_by_numpy, views, "quantize", "oneDNN drops NaN, or has no kernel")


def find_scales(
    b: Builder, zero_points: View, scales: View, lows: View, highs: View, *checks: Link
) -> bool:
    """Set each row's scale and zero point, from the least of `lows` and the greatest of `highs`.

    `checks` apply to the scales. False if oneDNN lacks a kernel.
    """
    low, step = b.temp(scales.shape), Link("pow", 1 / 255, 1)
    to_low = [Link("clip", -np.inf, 0), step]
    to_scale = [Link("relu"), step, SUB, Link("clip", SMALLEST_SCALE, np.inf), *checks]
    to_zero_point = [Link("pow", -255, 1), Link("round")]
    kernels = [
        ("reduction", {"src": lows, "dst": low}, ("min", 0, 0), to_low),
        ("reduction", {"src": highs, "dst": scales, "post2": low}, ("max", 0, 0), to_scale),
        ("binary", {"src0": low, "src1": scales, "dst": zero_points}, ("div",), to_zero_point),
    ]
    return all(
        b.try_kernel(kind, views, *settings, post_ops=chain, watch=INVALID * (kind == "reduction"))
        for kind, views, settings, chain in kernels
    )


def _with_kernels(b: Builder, *views: View) -> bool:
    rows = views[1].size
    values, zero_points, scales, src, *fine = (view.regroup((1, rows, -1)) for view in views)

    def divide(chain: list[Link], **others: View) -> bool:
        # Whatever is not finite shows in a kernel that reads src.
        operands = {"src0": src, "src1": scales, **others}
        return b.try_kernel("binary", operands, "div", post_ops=chain, watch=INVALID)

    to_rest = [ADD, SUB, Link("linear", FINE_STEPS, FINE_STEPS / 2)]
    return (
        find_scales(b, zero_points, scales, src, src)
        and divide([Link("round"), ADD], dst=values, post1=zero_points)
        and all(divide(to_rest, dst=rest, post0=zero_points, post1=values) for rest in fine)
    )


def _by_numpy(values: Array, zero_points: Array, scales: Array, src: Array, *fine: Array) -> None:
    values[...], zero_points[...], scales[...] = parts = quantize_rows(src.astype(F32))
    for rest in fine:
        rest[...] = fine_parts(src.astype(F32), *parts)
