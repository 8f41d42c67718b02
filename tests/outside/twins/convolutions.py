"""Convolutions, as functions and as objects."""

import numpy as np
from outside import floats, in_onnx, in_torch, integers
from torch.nn import functional

import dnnlpy as dn
from dnnlpy import Quantized

X, W, BIAS = floats(2, 4, 9, 11), floats(6, 4, 3, 3) / 16, floats(6)
X8, W8 = integers(np.uint8, 2, 4, 9, 11), integers(np.int8, 6, 4, 3, 3)
QX, QW = Quantized(X8, 2.0**-6, 120), Quantized(W8, 2.0**-7, -3)
BY_FILTER = Quantized(W8, 2.0 ** -np.arange(7, 13), axis=0)
FLIPPED, UNEVEN = W.swapaxes(0, 1), [(1, 2), (0, 3)]
ONE = dn.PerTensor()


def _object_calls(shape):
    """`shape` is that of the result with no stride or padding."""
    steps = dn.Attr(post_ops=[dn.post.add(dn.MemoryDesc((1, 6, 1, 1), np.float32))])
    return [
        {"src": X8, "weights": W8},
        {"src": X, "weights": W, "bias": BIAS, "strides": 2, "padding": UNEVEN},
        {"src": X, "weights": floats(2, 3, 2, 3, 2) / 16, "dilations": (2, 1)},
        {"src": X, "weights": W, "attr": steps, "post_args": [floats(1, 6, 1, 1)]},
        {
            **{"src": X8, "weights": W8, "dst": floats(*shape)},
            **{"src_scale": 2.0**-6, "weights_scale": 2.0**-7, "dst_scale": 4.0},
            **{"src_zero_point": 120, "weights_zero_point": -3, "dst_zero_point": 5},
            "attr": dn.Attr(*[{"src": ONE, "weights": ONE, "dst": ONE}] * 2),
        },
    ]


CALLS = {
    "conv": [
        {"x": X, "w": W},
        {"x": X, "w": W, "bias": BIAS, "stride": (2, 1), "padding": UNEVEN, "dilation": (1, 2)},
        {"x": X, "w": floats(6, 2, 2, 4) / 16, "padding": "same", "groups": 2},
        {"x": floats(1, 1, 999), "w": floats(1, 1, 40) / 16, "padding": 5},
        {"x": floats(1, 3, 4, 5, 6), "w": floats(3, 1, 2, 3, 3) / 16, "groups": 3, "padding": 3},
        {"x": X8, "w": W8, "padding": 1},
        {"x": QX, "w": QW, "padding": 1, "dtype": np.int32},
        {"x": QX, "w": BY_FILTER, "dtype": np.uint8, "out_scale": 2.0**-3, "out_zero_point": 100},
    ],
    "conv_transpose": [
        {"x": X, "w": FLIPPED, "dtype": np.float32},
        {"x": X, "w": FLIPPED, "bias": BIAS, "stride": 2, "padding": 1, "output_padding": (1, 0)},
        {"x": X, "w": floats(4, 3, 2, 3) / 16, "stride": 3, "dilation": 2, "groups": 2},
        {"x": floats(2, 3, 50), "w": floats(3, 2, 5) / 16, "stride": 2, "output_padding": 1},
        {"x": floats(1, 2, 3, 4, 5), "w": floats(2, 3, 2, 2, 2) / 16, "stride": 2},
    ],
    "Convolution": _object_calls((2, 6, 7, 9)),
    "Deconvolution": _object_calls((2, 6, 11, 13)),
}


def _inputs(q):
    return q.values, q.scale, np.broadcast_to(q.zero_point, q.scale.shape).astype(q.dtype)


def conv(x, w, bias=None, padding=0, dtype=None, out_scale=None, out_zero_point=None, **settings):
    if out_scale is not None:  # rounded before the zero point is added, as QuantizeLinear does
        real = conv(
            *((q.values - 0.0 - q.zero_point) * np.c_[q.scale][..., None, None] for q in (x, w))
        )
        return in_onnx(
            "QuantizeLinear", np.float32(real), np.float32(out_scale), dtype(out_zero_point)
        )
    if dtype == np.int32:
        zero_points = _inputs(x)[2], _inputs(w)[2]
        return in_onnx("ConvInteger", x.values, w.values, *zero_points, pads=[padding] * 4)
    if x.dtype.kind in "iu":
        return in_onnx("ConvInteger", x, w, pads=[padding] * 4)
    if isinstance(padding, list):
        x, padding = np.pad(x, [(0, 0), (0, 0), *padding]), 0
    function = getattr(functional, f"conv{x.ndim - 2}d")
    return in_torch(function, x, w, bias, padding=padding, **settings)


def conv_transpose(x, w, bias=None, padding=0, dtype=None, **settings):
    function = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    if not isinstance(padding, list):
        return in_torch(function, x, w, bias, padding=padding, **settings)
    whole = in_torch(function, x, w, bias, **settings)
    return whole[(..., *(slice(before, -after or None) for before, after in padding))]


def _as_object(function, src, weights, dst=None, bias=None, **given):
    x, w = (
        (np.float64(values) - given.get(f"{name}_zero_point", 0)) * given.get(f"{name}_scale", 1)
        for name, values in (("src", src), ("weights", weights))
    )
    w = w if w.ndim > x.ndim else w[None]
    w = w.swapaxes(1, 2) if function is conv_transpose else w
    settings = {"stride": given.get("strides", 1), "dilation": given.get("dilations", 1)}
    y = function(x, np.concatenate(w), bias, given.get("padding", 0), groups=len(w), **settings)
    y = y + sum(given.get("post_args", ()))
    y = y / given.get("dst_scale", 1) + given.get("dst_zero_point", 0)
    return y.astype(np.int32) if dst is None and src.dtype.kind in "iu" else y


def Convolution(src, weights, **given):
    return _as_object(conv, src, weights, **given)


def Deconvolution(src, weights, **given):
    return _as_object(conv_transpose, src, weights, **given)
