"""Convolutions with packed filters, which ask for the images in their own precision."""

from ..._core.algorithms import FINITE_OR_NAN, Link
from ..._core.arrays import Array
from ..._core.dtypes import BF16, F32, U8
from ..._core.formulas import quantize_rows
from ..._ffi.floats import INVALID
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.loops import tiled
from ..._plan.sharing import is_even
from ..._plan.views import View
from ..chains import ADD, DIV, MUL, RESCALE, SUB, operands_of, rebind
from ..copy.copying import dense_copy
from ..elementwise.lowering import elementwise
from ..matmul.product import Factor
from ..matmul.quantizing import find_scales
from ..reduce.reducing import reduce_axes
from .lowering import convolve
from .problem import Conv, as_image, as_line, image, in_rows, padded, unpadded, within_memory


def in_bfloat16(b: Builder, c: Conv) -> None:
    convolve(b, c._replace(src=Factor(as_image(b, c.src, BF16))))


def in_bytes(b: Builder, c: Conv, scales: Array, sums: Array | None) -> None:
    """Quantize and convolve one image at a time. `sums` are those of each filter's real values."""
    if c.dst.size == 0 or c.src.view.size == 0:
        convolve(b, c)
        return

    def body(b: Builder, dst: View, src: View, *operands: View) -> None:
        one = c._replace(dst=dst, src=Factor(src), after=rebind(c.after, operands))
        _one_image(b, one, b.constant(scales), None if sums is None else b.constant(-sums))

    views, grid = [c.dst, c.src.view, *operands_of(c.after)], c.dst.shape[:1]
    lanes = b.lanes_for(c.cost)
    axes = [(0, *[None] * (view.ndim - 1)) for view in views]
    tiled(b, grid, (1,), views, body, lanes if is_even(grid, (1,), lanes) else 1, axes)


def _one_image(b: Builder, c: Conv, scales: View, negated_sums: View | None) -> None:
    zero_point, scale = b.temp(()), b.temp(())
    if c.src.view.size <= machine.STAGED_WHOLE:
        c = c._replace(src=Factor(as_image(b, c.src, F32)))
    if negated_sums and not b.careful and _find_range(b, zero_point, scale, c.src.view):
        within_memory(b, c, _quantized, zero_point, scale, scales, negated_sums)
        return
    x = as_image(b, c.src, F32)
    values = image(b, x.shape, U8)
    views = [as_line(values), zero_point, scale, as_line(x)]
    b.numpy(_by_numpy, views, "quantize", "oneDNN drops NaN, or has no kernel")
    elementwise(b, rounded := image(b, x.shape), values, [(SUB, zero_point), (MUL, scale)])
    chain = [(MUL, scales.broadcast_to(c.dst.shape)), *c.after]
    convolve(b, c._replace(src=Factor(rounded), after=chain))


def _quantized(
    b: Builder, c: Conv, zero_point: View, scale: View, scales: View, negated_sums: View
) -> None:
    values = image(b, c.src.view.shape, U8)
    elementwise(b, values, c.src.view, [(DIV, scale), (Link("round"), None), (ADD, zero_point)])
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


def _find_range(b: Builder, zero_point: View, scale: View, x: View) -> bool:
    """The zero point and the scale of `quantize_rows`, for one image that threads share."""
    lows, highs = (_some_extremes(b, x, name) for name in ("min", "max"))
    zero_point, scale = (view.regroup((1, 1, 1)) for view in (zero_point, scale))
    return find_scales(b, zero_point, scale, lows, highs, FINITE_OR_NAN)


def _some_extremes(b: Builder, x: View, name: str) -> View:
    """One row, whose min or max is the image's."""
    if x.dtype == F32 and x.transpose(x.order).is_dense:
        rows, team = in_rows(b, as_line(x))
        if rows.shape[1] == 1:
            return rows
        views = {"src": rows, "dst": b.temp((1, rows.shape[1], 1))}
        if b.try_kernel("reduction", views, name, 0, 0, watch=INVALID, threads=team):
            return views["dst"].regroup((1, 1, -1))
    reduce_axes(b, extreme := b.temp((1,) * x.ndim), x, range(x.ndim), name)
    return dense_copy(b, extreme.laid_out((1, 1, 2), (0, 0, 0)))  # oneDNN refuses a row of one


def _by_numpy(values: Array, zero_point: Array, scale: Array, src: Array) -> None:
    values[...], (zero_point[...],), (scale[...],) = quantize_rows(src)
