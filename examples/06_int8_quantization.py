"""int8 matmul: the easy way with a pack, and step by step as ONNX defines it."""

import numpy as np

import dnnlpy as dn

rng = np.random.default_rng(0)
x = rng.standard_normal((64, 256), np.float32)
weights = rng.standard_normal((256, 128), np.float32) / 16
exact = x @ weights


def report(name, result):
    error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
    print(f"{name:20} relative error {error:.2%}")
    assert error < 0.02


# A pack quantizes the weights by column once, and x by row at each call.
report("int8 pack", x @ dn.pack(weights, np.int8))

qx = dn.quantize(x, np.uint8)  # one scale and one zero point
qw = dn.quantize(weights, np.int8, axis=1)  # a scale for each column
report("Quantized operands", dn.matmul(qx, qw))

# QLinearMatMul quantizes the result too.
y = dn.matmul(qx, qw, dtype=np.uint8, out_scale=0.04, out_zero_point=128)
report("uint8 result", dn.dequantize(dn.Quantized(y, 0.04, 128)))

# MatMulInteger is exact on every CPU.
sums = dn.matmul(qx, qw, dtype=np.int32)
assert np.array_equal(sums, (qx.values.astype(np.int32) - qx.zero_point) @ qw.values)
