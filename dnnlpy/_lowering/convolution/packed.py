"""Convolutions with packed filters, which ask for the images in their own precision."""

from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import BF16, F32, U8
from ..._core.formulas import quantize_rows
from ..._ffi.floats import INVALID
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.sharing import is_even
from ..._plan.views import View
from ..chains import ADD, DIV, MUL, RESCALE, SUB, operands_of, rebind
from ..elementwise.lowering import elementwise
from ..matmul.product import Factor
from ..matmul.quantizing import find_scales
from .lowering import convolve
from .problem import Conv, as_image, as_line, image, in_rows, padded, unpadded


def in_bfloat16(b: Builder, c: Conv) -> None:
    convolve(b, c._replace(src=Factor(as_image(b, c.src, BF16))))


def in_bytes(b: Builder, c: Conv, scales: Array, sums: Array) -> None:
    """Quantize and convolve one image at a time. `sums` are those of each filter's real values."""
    if c.dst.size == 0 or c.src.view.size == 0:
        convolve(b, c)
        return

    def body(b: Builder, dst: View, src: View, *operands: View) -> None:
        one = c._replace(dst=dst, src=Factor(src), after=rebind(c.after, operands))
        _one_image(b, one, b.constant(scales), b.constant(-sums))

    views, grid = [c.dst, c.src.view, *operands_of(c.after)], c.dst.shape[:1]
    lanes = b.lanes_for(c.cost)
    axes = [(0, *[None] * (view.ndim - 1)) for view in views]
    tiled(b, grid, (1,), views, body, lanes if is_even(grid, (1,), lanes) else 1, axes)


def _one_image(b: Builder, c: Conv, scales: View, negated_sums: View) -> None:
    x = as_image(b, c.src, F32)
    values, zero_point, scale = image(b, x.shape, U8), b.temp(()), b.temp(())
    if b.careful or not _find_range(b, zero_point, scale, as_line(x)):
        views = [as_line(values), zero_point, scale, as_line(x)]
        b.numpy(_by_numpy, views, "quantize", "oneDNN drops NaN, or has no kernel")
        elementwise(b, rounded := image(b, x.shape), values, [(SUB, zero_point), (MUL, scale)])
        chain = [(MUL, scales.broadcast_to(c.dst.shape)), *c.after]
        convolve(b, c._replace(src=Factor(rounded), after=chain))
        return
    steps = [(DIV, scale), (Link("round"), None), (ADD, zero_point)]
    elementwise(b, as_line(values), as_line(x), steps)
    if c.is_padded:  # with the zero point there too, it shifts all sums of a filter alike
        elementwise(b, filler := b.temp((), U8), zero_point, ())
        values = padded(b, Factor(values), c.geometry, U8, filler)
    gain, shift = b.temp(scales.shape), b.temp(scales.shape)
    steps, after = [(MUL, zero_point), (MUL, scale)], c.after
    link, bias = after[0] if after else (None, None)
    if link == ADD and bias and bias.unbroadcast().size == bias.unbroadcast().shape[1]:
        steps, after = (
            [*steps, (ADD, bias.unbroadcast().regroup((-1, *scales.shape[1:])))],
            after[1:],
        )
    elementwise(b, gain, scales, [(MUL, scale)])
    elementwise(b, shift, negated_sums, steps)
    real = [(RESCALE, gain.broadcast_to(c.dst.shape)), (ADD, shift.broadcast_to(c.dst.shape))]
    convolve(
        b, c._replace(src=Factor(values), geometry=unpadded(c.geometry), after=[*real, *after])
    )


def _find_range(b: Builder, zero_point: View, scale: View, line: View) -> bool:
    """The zero point and the scale of `quantize_rows`, for one long row that threads share."""
    rows, team = in_rows(b, line)
    zero_point, scale = (view.regroup((1, 1, 1)) for view in (zero_point, scale))
    extremes = {"min": rows, "max": rows}
    if rows.shape[1] > 1:
        for name in extremes:
            views = {"src": rows, "dst": b.temp((1, rows.shape[1], 1))}
            if not b.try_kernel("reduction", views, name, 0, 0, watch=INVALID, threads=team):
                return False
            extremes[name] = views["dst"].regroup((1, 1, -1))
    return find_scales(b, zero_point, scale, extremes["min"], extremes["max"], FINITE_OR_NAN)


def _by_numpy(values: Array, zero_point: Array, scale: Array, src: Array) -> None:
    values[...], (zero_point[...],), (scale[...],) = quantize_rows(src)
