"""conv and conv_transpose."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .._core.arrays import Array, ArrayLike, Output
from .._core.convolving import Form, by_channel, form_of
from .._core.dtypes import S8, DTypeLike, as_dtype
from .._core.errors import InvalidTypeError
from .._core.geometry import Padding, Sizes
from .._core.post_ops import PostOp
from .._core.quantized import Quantized
from .._core.weights import PackedFilterWeights
from .contraction import Ending, Links, append_ending, factors, fields_of
from .convolution import Convolve
from .dispatch import apply, as_operand
from .filters import FilterPack, PackedFilters
from .quantization import dequantize

_known_form = lru_cache(1024, typed=True)(form_of)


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
    out: Output | None = None,
    *,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
) -> Array:
    """Slide filters over images, as PyTorch's conv1d, conv2d and conv3d do.

    Args:
        x: images of shape (N, C, ...) with 1 to 3 spatial axes, or a Quantized of them.
        w: filters of shape (O, C / groups, *window): an array, a pack or a Quantized.
        bias: one value for each of the O output channels.
        stride, dilation: one number, or one for each spatial axis.
        padding: zeros around x: one number, a number or a (before, after) pair for each spatial
            axis, or "same" for a result of size ceil(size / stride).
        groups: how many separate convolutions share the channels. With C, it is depthwise.
        post_ops: steps from `dn.post`, applied after the bias.
        dtype: the result's. 8-bit integers give an exact int32. For Quantized operands, int32 is
            ONNX's ConvInteger, and int8 or uint8 with `out_scale` is its QLinearConv.
        out: an array to hold the result.
        out_scale, out_zero_point: of an 8-bit result: one value, or one for each channel.

    Returns:
        An array of shape (N, O, ...) that is channels-last in memory, which the next call wants.
    """
    settings = (stride, padding, dilation, groups, None)
    return _call("conv", x, w, bias, settings, post_ops, dtype, out, out_scale, out_zero_point)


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
    out: Output | None = None,
) -> Array:
    """Add up a copy of the filters for each element of x, as PyTorch's conv_transpose2d does.

    Args:
        w: filters of shape (C, O / groups, *window). A pack must be float32 or bfloat16.
        padding: what to cut from the result's edges. "same" leaves size * stride.
        output_padding: what to add at the end of each axis: less than its stride or dilation.
        x, bias, stride, dilation, groups, post_ops, dtype, out: as for `conv`.

    Returns:
        An array of shape (N, O, ...) that is channels-last in memory.
    """
    settings = (stride, padding, dilation, groups, output_padding)
    return _call("conv_transpose", x, w, bias, settings, post_ops, dtype, out, None, None)


def _call(
    name: str,
    x: Any,
    w: Any,
    bias: Any,
    settings: tuple[Any, ...],
    post_ops: Iterable[PostOp],
    dtype: Any,
    out: Any,
    out_scale: Any,
    out_zero_point: Any,
) -> Array:
    dtype, pack, filters = None if dtype is None else as_dtype(dtype), None, w
    if type(w) is PackedFilters:
        if name != "conv" and w.dtype == S8:
            raise InvalidTypeError(
                f"{name}: an int8 pack has its scales along axis 0, which are the inputs here. "
                "Pack w as float32 or bfloat16"
            )
        x, filters, pack = dequantize(x) if type(x) is Quantized else x, w._array, w._pack
    elif type(w) is not Quantized:
        w = filters = as_operand(w, f"{name}: w")
    x = x if type(x) is Quantized else as_operand(x, f"{name}: x")
    before_x, before_w, operands = factors(x, filters, dtype)
    try:
        form = _known_form(name, x.shape, w.shape, *settings)
    except TypeError:  # such as a list, which cannot be a key
        form = form_of(name, x.shape, w.shape, *settings)
    ending = append_ending(
        operands, name, x, w, bias, post_ops, dtype, out, out_scale, out_zero_point, w.shape[0]
    )
    if out_scale is not None:
        operands[-2:] = [by_channel(values, len(w.shape)) for values in operands[-2:]]
    return apply(_operation(name, form, before_x, before_w, pack, ending), operands, out)


@lru_cache(4096)
def _operation(
    name: str, form: Form, before_x: Links, before_w: Links, pack: FilterPack | None, ending: Ending
) -> Convolve:
    fields = fields_of(name, ("x", "w"), before_x, before_w, ending)
    return Convolve(form=form, biased=ending[0], pack=pack, **fields)
