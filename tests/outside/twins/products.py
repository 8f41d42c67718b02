"""Products, packs and quantization. test_int8.py has the int8 packs, which have no exact twin."""

import ml_dtypes
import numpy as np
import torch
from outside import X, floats, in_onnx, in_torch, integers

from dnnlpy import Quantized

W, BIAS = floats(24, 7) / 16, floats(7)
A8, B8 = integers(np.uint8, 5, 24), integers(np.int8, 24, 7)
QA, QB = Quantized(A8, 2.0**-6, 120), Quantized(B8, 2.0**-7, -3)
BY_COLUMN = Quantized(B8, 2.0 ** -np.arange(4, 11), np.arange(7) - 3, axis=1)

ARGUMENTS = {
    "dequantize.q": [QA, BY_COLUMN],
}
CALLS = {
    "pack": [
        {"weights": W},
        {"weights": W, "dtype": ml_dtypes.bfloat16},
        {"weights": floats(4, 3, 2, 2), "dtype": ml_dtypes.bfloat16},
        {"weights": Quantized(B8, BY_COLUMN.scale, axis=1), "dtype": "s8", "activations": np.int16},
    ],
    "matmul": [
        {"a": X, "b": W},
        {"a": X, "b": W, "bias": BIAS},
        {"a": X[0, 0], "b": floats(2, 24, 7) / 16, "bias": 1.5},
        {"a": A8, "b": B8},
        {"a": QA, "b": BY_COLUMN, "bias": BIAS},
        {"a": X / 16, "b": QB},
        {"a": QA, "b": QB, "dtype": np.int32},
        {"a": QA, "b": QB, "dtype": np.uint8, "out_scale": 2.0**-5, "out_zero_point": 100},
    ],
    "quantize": [
        {"x": X},
        {"x": X, "axis": 1},
        {"x": X, "dtype": np.uint8},
        {"x": X, "scale": 0.04},
        {"x": X, "dtype": np.uint8, "scale": 1.0, "zero_point": 3},
        {"x": X, "axis": 0, "scale": np.float32([0.03, 1, 0.2]), "zero_point": np.int8([5, -7, 0])},
    ],
}


def _inputs(q):
    return q.values, q.scale, np.broadcast_to(q.zero_point, q.scale.shape).astype(q.dtype)


def dequantize(q):
    return in_onnx("DequantizeLinear", *_inputs(q), axis=q.axis or 0)


def quantize(x, dtype=np.int8, axis=None, scale=None, zero_point=0):
    x = x.astype(np.float32)
    if scale is None and dtype == np.uint8:
        return in_onnx("DynamicQuantizeLinear", x, outputs=3)
    if scale is None:
        scale = np.abs(x).max(tuple(a for a in range(x.ndim) if a != axis)) / 127
    scale = np.asarray(scale, np.float32)
    zero_points = np.full(scale.shape, zero_point, dtype)
    return in_onnx("QuantizeLinear", x, scale, zero_points, axis=axis or 0), scale, zero_point


def pack(weights, dtype=None, activations=None):
    if isinstance(weights, Quantized):
        return weights.values, weights.scale, weights.zero_point
    return in_torch(lambda w: w.to(torch.bfloat16 if dtype else torch.float32).double(), weights)


def matmul(a, b, bias=0, dtype=None, out_scale=None, out_zero_point=None):
    if out_scale is not None:
        output = np.float32(out_scale), dtype(out_zero_point)
        return in_onnx("QLinearMatMul", *_inputs(a), *_inputs(b), *output)
    if dtype == np.int32:
        return in_onnx("MatMulInteger", a.values, b.values, _inputs(a)[2], _inputs(b)[2])
    a, b = (dequantize(x) if isinstance(x, Quantized) else x for x in (a, b))
    if a.dtype.kind in "iu":
        return in_onnx("MatMulInteger", a, b)
    return a.astype(np.float64) @ b + bias
