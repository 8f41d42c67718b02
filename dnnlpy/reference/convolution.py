"""The convolutions in plain NumPy, as functions and as objects."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.arrays import Array, ArrayLike, as_array
from .._core.attributes import Attr
from .._core.convolving import Form, by_channel, convolve, described_form, form_of
from .._core.dtypes import BYTES, F32, S32, DTypeLike
from .._core.formulas import as_floats
from .._core.geometry import Padding, Sizes
from .._core.post_ops import PostOp
from .._core.quantized import Quantized
from .._core.weights import Pack, PackedFilterWeights, as_pack_reads
from .functions import _contraction, _factor, _real
from .primitives import _Primitive


def conv(
    x: ArrayLike | Quantized,
    w: ArrayLike | Quantized | PackedFilterWeights,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    post_ops: Iterable[PostOp] = (),
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    *,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
) -> Array:
    """As dn.conv. An integer `dtype` rounds and saturates; a float one is ignored."""
    settings = stride, padding, dilation, groups, None
    return _convolved("conv", x, w, settings, post_ops, dtype, out, bias, out_scale, out_zero_point)


def conv_transpose(
    x: ArrayLike | Quantized,
    w: ArrayLike | Quantized | PackedFilterWeights,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    post_ops: Iterable[PostOp] = (),
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """The reference for dn.conv_transpose."""
    settings = stride, padding, dilation, groups, output_padding
    return _convolved("conv_transpose", x, w, settings, post_ops, dtype, out, bias, None, None)


def _sums(form: Form, x: Array, grouped: Array) -> Array:
    sizes = form.output(x.shape, 0, "conv")[2:]
    return convolve(x, grouped, form.geometry, sizes, form.transposed)


def _convolved(
    name: str,
    x: Any,
    w: Any,
    settings: tuple[Any, ...],
    post_ops: Iterable[PostOp],
    dtype: Any,
    out: Array | None,
    *vectors: Any,
) -> Array:
    """The `vectors` are the bias, and the scale and zero point of the result."""
    x, w = (_factor(v, PackedFilterWeights) for v in (x, w))
    form = form_of(name, x.shape, w.shape, *settings)

    def sums(x: Array, w: Array | Pack) -> Array:
        if isinstance(w, Pack):
            x, w = as_pack_reads(x, w.dtype), _real(w.weights)
        return _sums(form, x, form.grouped(w))

    bias, scale, zero_point = (
        None if v is None else by_channel(as_array(v, "an operand"), len(x.shape)) for v in vectors
    )
    return _contraction(sums, x, w, bias, post_ops, dtype, out, scale, zero_point)


class Convolution(_Primitive):
    """The reference for dn.Convolution."""

    _transposed = False

    def __init__(
        self,
        src: Any,
        weights: Any,
        dst: Any = None,
        bias: Any = None,
        strides: Any = 1,
        padding: Any = 0,
        dilations: Any = 1,
        attr: Attr | None = None,
    ) -> None:
        exact = src.dtype in BYTES and weights.dtype in BYTES
        exact = exact and not (attr and (attr.scales or attr.post_ops))
        super().__init__(dst.dtype if dst else S32 if exact else F32, attr)
        shapes = src.shape, weights.shape, dst and dst.shape
        settings = strides, padding, dilations, self._transposed
        self._form = described_form(type(self).__name__, *shapes, *settings)

    def __call__(self, src: Any, weights: Any, bias: Any = None, **given: Any) -> Array:
        x, w = self._real("src", src, given), self._real("weights", weights, given)
        sums = _sums(self._form, x, w if w.ndim > x.ndim else w[None])
        with np.errstate(all="ignore"):
            shift = 0 if bias is None else by_channel(as_floats(np.asarray(bias)), x.ndim)
            return self._store(sums + shift, **given)


class Deconvolution(Convolution):
    """The reference for dn.Deconvolution."""

    _transposed = True
