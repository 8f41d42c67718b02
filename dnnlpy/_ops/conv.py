"""conv and conv_transpose."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

from numpy import ndarray

from .._core.algorithms import BINARY, DEQUANTIZE, QUANTIZE, Link
from .._core.arrays import Array, check_dtype
from .._core.convolving import Form, by_channel, form_of
from .._core.dtypes import BYTES, F32, FLOATS, S8, S32, DType, as_dtype, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.post_ops import PostOp, checked
from .._core.quantized import Quantized, checked_parameters
from .convolution import Convolve
from .dispatch import apply, as_operand
from .elementwise import scalar
from .filters import FilterPack, PackedFilters
from .quantization import dequantize, parts_of

Sizes = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]
_known_form = lru_cache(1024, typed=True)(form_of)


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    post_ops: Iterable[PostOp] = (),
    dtype: Any = None,
    out: Any = None,
    *,
    out_scale: Any = None,
    out_zero_point: Any = None,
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
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    post_ops: Iterable[PostOp] = (),
    dtype: Any = None,
    out: Any = None,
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
    dtype, pack = None if dtype is None else as_dtype(dtype), None
    if type(w) is PackedFilters:
        if name != "conv" and w.dtype == S8:
            raise InvalidTypeError(
                f"{name}: an int8 pack has its scales along axis 0, which are the inputs here. "
                "Pack w as float32 or bfloat16"
            )
        x, w, pack = dequantize(x) if type(x) is Quantized else x, w._array, w._pack
    unscaled = dtype == S32 and all(getattr(part, "dtype", None) in BYTES for part in (x, w))
    before_x, images = _parts(x, f"{name}: x", unscaled)
    before_w, filters = _parts(w, f"{name}: w", unscaled)
    x, w = images[0], filters[0]
    try:
        form = _known_form(name, x.shape, w.shape, *settings)
    except TypeError:  # such as a list, which cannot be a key
        form = form_of(name, x.shape, w.shape, *settings)
    rest, links = [] if bias is None else [bias], []
    for link, operand in checked(post_ops):
        links.append(link)
        if link.name == "sum":
            if out is None:
                raise InvalidArgumentsError(f"{name}: accumulate adds to out, so out must be given")
            rest.append(out)
            if dtype is None and isinstance(out, ndarray):  # what out holds must not be narrowed
                dtype = native(out.dtype)
        elif link.name in BINARY:
            rest.append(operand)
    if pack or (x.dtype in FLOATS and w.dtype in FLOATS):
        rest = [scalar(v, F32, "") if type(v) in (float, int) else v for v in rest]
    requantized = out_scale is not None or out_zero_point is not None
    if requantized:
        dtype = getattr(out, "dtype", None) if dtype is None else dtype
        rest += _output_quantization(dtype, out_scale, out_zero_point, w.shape)
    biased = bias is not None
    op = _operation(name, form, before_x, before_w, biased, pack, dtype, requantized, *links)
    return apply(op, [*images, *filters, *rest], out)


@lru_cache(4096)
def _operation(
    name: str,
    form: Form,
    before_x: tuple[Link, ...],
    before_w: tuple[Link, ...],
    biased: bool,
    pack: FilterPack | None,
    dtype: DType | None,
    requantized: bool,
    *links: Link,
) -> Convolve:
    names = ["x"] * (1 + len(before_x)) + ["w"] * (1 + len(before_w)) + ["bias"] * biased
    names += [f"the operand of post_ops[{i}]" for i, link in enumerate(links) if link.row.operands]
    names += ["out_scale", "out_zero_point"] * requantized
    if dtype is not None:
        check_dtype(dtype, f"{name}: the result", numbers=True)
    links = (*[Link("add")] * biased, *links, *QUANTIZE * requantized)
    parts = form, before_x, before_w, biased, pack
    return Convolve(name, tuple(names), *parts, links=links, dtype=dtype)


def _parts(x: Any, name: str, unscaled: bool) -> tuple[tuple[Link, ...], list[Any]]:
    """The links that make an operand real, and the operand followed by theirs."""
    if type(x) is not Quantized:
        return (), [as_operand(x, name)]
    values, *parameters = parts_of(x)
    used = (x.zero_point.any(), not unscaled)
    links = tuple(link for link, use in zip(DEQUANTIZE, used) if use)
    return links, [values, *(p for p, use in zip(parameters, used) if use)]


def _output_quantization(
    dtype: DType | None, scale: Any, zero_point: Any, filters: tuple[int, ...]
) -> list[Array]:
    if dtype is None or dtype not in BYTES or scale is None:
        raise InvalidArgumentsError(
            "conv: a quantized result needs out_scale, and a dtype of int8 or uint8"
        )
    zero_point = 0 if zero_point is None else zero_point
    found = checked_parameters(scale, zero_point, dtype, filters[0], "conv: out_")
    return [by_channel(values.astype(F32), len(filters)) for values in found]
