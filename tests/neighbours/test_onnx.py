"""Quantization against ONNX's own reference."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn

pytestmark = pytest.mark.neighbours
BYTES = [np.int8, np.uint8]


def onnx(operator, *inputs, outputs=1, **attributes):
    from onnx.helper import make_node
    from onnx.reference import ReferenceEvaluator

    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs)}
    node = make_node(operator, list(feeds), [f"y{i}" for i in range(outputs)], **attributes)
    results = ReferenceEvaluator(node).run(None, feeds)
    return results if outputs > 1 else results[0]


def quantized(dtype, shape, axis, seed=0):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    count = () if axis is None else shape[axis]
    values, zero_point = (
        rng.integers(limits.min, limits.max + 1, n, dtype) for n in (shape, count)
    )
    scale = np.asarray(rng.uniform(0.01, 0.03, count), np.float32)
    return dn.Quantized(values, scale, zero_point, axis), values, scale, zero_point


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("dtype", BYTES)
def test_quantize_and_dequantize_linear(randn, dtype, axis):
    q, values, scale, zero_point = quantized(dtype, (5, 7, 33), axis)
    along = {} if axis is None else {"axis": axis}
    assert_array_equal(
        dn.dequantize(q), onnx("DequantizeLinear", values, scale, zero_point, **along), strict=True
    )
    near_ties = dn.dequantize(dn.Quantized(values, scale / 2, zero_point, axis))
    for x in (randn(5, 7, 33) * 3, near_ties):
        expected = onnx("QuantizeLinear", x, scale, zero_point, **along)
        assert_array_equal(
            dn.quantize(x, dtype, axis, scale, zero_point).values, expected, strict=True
        )


@pytest.mark.parametrize("shift", [0, 1, 10, -10])
def test_dynamic_quantize_linear(randn, shift):
    x = randn(40, 50) + shift
    values, scale, zero_point = onnx("DynamicQuantizeLinear", x, outputs=3)
    q = dn.quantize(x, np.uint8)
    assert (q.scale, q.zero_point) == (scale, zero_point)
    assert_array_equal(q.values, values, strict=True)


@pytest.mark.parametrize("axes", [(None, None), (None, 1), (0, 1)], ids=str)
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize("left", BYTES)
def test_matmul_integer_and_qlinear_matmul(left, right, axes):
    qa, a, a_scale, a_zero = quantized(left, (19, 130), axes[0], seed=1)
    qb, b, b_scale, b_zero = quantized(right, (130, 37), axes[1], seed=2)
    a_scale, a_zero = a_scale.reshape(-1, 1), a_zero.reshape(-1, 1)
    expected = onnx("MatMulInteger", a, b, a_zero, b_zero)
    assert_array_equal(dn.matmul(qa, qb, dtype=np.int32), expected, strict=True)

    scale, zero = np.float32(np.abs(expected).max() * 1e-5), left(100 * (left is np.uint8))
    expected = onnx("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)
    actual = dn.matmul(qa, qb, dtype=left, out_scale=scale, out_zero_point=zero)
    # ONNX leaves the order of the scales open, so a near tie may round either way.
    assert actual.dtype == expected.dtype
    assert np.abs(actual.astype(int) - expected).max() <= 1
    assert (actual != expected).mean() < 0.005
