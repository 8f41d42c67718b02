"""The convolutions in plain NumPy, as functions and as objects."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import post
from .._core import formulas
from .._core.algorithms import FINITE_OR_NAN, QUANTIZE
from .._core.arrays import Array, as_array
from .._core.attributes import Attr
from .._core.convolving import Form, by_channel, convolve, described_form, form_of
from .._core.dtypes import BYTES, F32, S32, as_dtype
from .._core.filters import FrozenFilters, as_pack_reads
from .._core.formulas import as_floats
from .._core.post_ops import PostOp, checked
from .._core.quantized import Quantized
from .functions import _finish, _real, _whole
from .primitives import _Primitive


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    post_ops: Iterable[PostOp] = (),
    dtype: Any = None,
    out: Array | None = None,
    *,
    out_scale: Any = None,
    out_zero_point: Any = None,
) -> Array:
    """As dn.conv. An integer `dtype` rounds and saturates; a float one is ignored."""
    x, w = map(_operand, (x, w))
    form = form_of("conv", x.shape, w.shape, stride, padding, dilation, groups, None)
    if dtype is None and out_scale is not None and out is not None:
        dtype = out.dtype
    return _convolved(form, x, w, bias, post_ops, dtype, out, out_scale, out_zero_point)


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    post_ops: Iterable[PostOp] = (),
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """The reference for dn.conv_transpose."""
    x, w = map(_operand, (x, w))
    settings = stride, padding, dilation, groups, output_padding
    form = form_of("conv_transpose", x.shape, w.shape, *settings)
    return _convolved(form, x, w, bias, post_ops, dtype, out)


def _operand(x: Any) -> Any:
    return x if isinstance(x, Quantized | FrozenFilters) else as_array(x, "x")


def _sums(form: Form, x: Array, grouped: Array) -> Array:
    sizes = form.output(x.shape, 0, "conv")[2:]
    return convolve(x, grouped, form.geometry, sizes, form.transposed)


def _convolved(
    form: Form,
    x: Any,
    w: Any,
    bias: Any,
    post_ops: Iterable[PostOp],
    dtype: Any,
    out: Array | None,
    scale: Any = None,
    zero_point: Any = None,
) -> Array:
    whole = x.dtype.kind in "biu" and w.dtype.kind in "biu" and not isinstance(w, FrozenFilters)
    if dtype is not None:
        dtype = as_dtype(dtype)
    elif whole and not isinstance(x, Quantized) and not isinstance(w, Quantized):
        dtype = S32 if x.dtype in BYTES and w.dtype in BYTES else np.result_type(x, w)
    if isinstance(w, FrozenFilters):
        value = _sums(form, as_pack_reads(_real(x), w.dtype), form.grouped(_real(w.weights)))
    elif whole and dtype is not None and dtype.kind in "biu" and dtype not in BYTES:
        value = _sums(form, _whole(x), form.grouped(_whole(w))).astype(dtype)
    else:
        value = _sums(form, _real(x), form.grouped(_real(w)))
    first = [] if bias is None else [post.add(by_channel(as_array(bias, "bias"), value.ndim))]
    for link, operand in (*first, *checked(post_ops)):
        operand = out if link.name == "sum" else operand
        operand = None if operand is None else as_floats(as_array(operand, "operand"))
        value = formulas.apply(link, as_floats(value), operand)
    if dtype is None or dtype.kind not in "iu":
        return _finish(value if dtype == np.bool_ else as_floats(value), out)
    if dtype in BYTES:
        given = (
            np.asarray(1 if scale is None else scale, F32),
            np.asarray(0 if zero_point is None else zero_point),
        )
        value = formulas.chain(
            QUANTIZE, as_floats(value), *(by_channel(p, value.ndim) for p in given)
        )
    if value.dtype.kind not in "iu":
        value = formulas.saturate(formulas.apply(FINITE_OR_NAN, value), dtype).astype(np.int64)
    return _finish(value, out)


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
