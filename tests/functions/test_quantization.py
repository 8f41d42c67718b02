"""Quantized values. The literals are the examples in ONNX's operator documentation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnnlpy as dn

F32, U8 = np.float32, np.uint8


def test_quantize_linear():
    q = dn.quantize(F32([0, 2, 3, 1000, -254, -1000]), U8, scale=2, zero_point=128)
    assert_array_equal(q.values, U8([128, 129, 130, 255, 1, 0]), strict=True)


def test_dequantize_linear():
    q = dn.Quantized(U8([0, 3, 128, 255]), 2, 128)
    for each in (q, pickle.loads(pickle.dumps(q))):
        assert_array_equal(dn.dequantize(each), F32([-256, -250, 0, 254]), strict=True)


def test_both_along_an_axis():
    x = [-162, 10, -100, 232, -20, -50, -76, 0, 0, 252, 32, -44, 245, -485, -960, -270, -375, -470]
    values = [3, 89, 34, 200, 74, 59, 5, 24, 24, 87, 32, 13, 245, 99, 4, 142, 121, 102]
    x = F32(x).reshape(1, 3, 3, 2)
    q = dn.quantize(x, U8, axis=1, scale=[2, 4, 5], zero_point=[84, 24, 196])
    assert q.values.ravel().tolist() == values
    assert_array_equal(dn.dequantize(q), x)


@pytest.mark.parametrize(
    "x, scale, zero_point, values",
    [
        ([0, 2, -3, -2.5, 1.34, 0.5], 0.019607844, 153, [153, 255, 0, 26, 221, 179]),
        ([-1.0, -2.1, -1.3, -2.5, -3.34, -4.0], 0.015686275, 255, [191, 121, 172, 96, 42, 0]),
    ],
)
def test_dynamic_quantize_linear(x, scale, zero_point, values):
    q = dn.quantize(F32(x), U8)
    assert_allclose(q.scale, scale, rtol=1e-6)
    assert (q.zero_point, q.values.tolist()) == (zero_point, values)


def test_matmul_integer():
    a = dn.Quantized(U8([[11, 7, 3], [10, 6, 2], [9, 5, 1], [8, 4, 0]]), 0.3, 12)
    b = dn.Quantized(U8([[1, 4], [2, 5], [3, 6]]), 0.7)
    expected = np.int32([[-38, -83], [-44, -98], [-50, -113], [-56, -128]])
    assert_array_equal(dn.matmul(a, b, dtype=np.int32), expected, strict=True)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_qlinear_matmul(batch):
    a, b, expected = (
        np.tile(U8(rows), (*batch, 1, 1))
        for rows in (
            [[208, 236, 0, 238], [3, 214, 255, 29]],
            [[152, 51, 244], [60, 26, 255], [0, 127, 246], [127, 254, 247]],
            [[168, 115, 255], [1, 66, 151]],
        )
    )
    a, b = dn.Quantized(a, 0.0066, 113), dn.Quantized(b, 0.00705, 114)
    actual = dn.matmul(a, b, dtype=U8, out_scale=0.0107, out_zero_point=118)
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("left", [None, 0, 1])
@pytest.mark.parametrize("right", [None, 0, 1])
@pytest.mark.parametrize("dtype", [np.int8, U8])
def test_a_product_is_that_of_the_dequantized_values(left, right, dtype, randn):
    a, b = dn.quantize(randn(33, 70), U8, left), dn.quantize(randn(70, 20), dtype, right)
    expected = dn.dequantize(a).astype(float) @ dn.dequantize(b)
    dn.testing.assert_close(dn.matmul(a, b), expected)
    dn.testing.assert_close(dn.matmul(dn.dequantize(a), b), expected)


@pytest.mark.parametrize("dtype", [np.int8, U8])
@pytest.mark.parametrize("source", [F32, np.float16, dn.bfloat16, np.float64, np.int64])
@pytest.mark.parametrize("x", [[], [0, 0], [-5, -5], [3, 100, -7]])
def test_a_round_trip_is_within_half_a_step(x, source, dtype):
    q = dn.quantize(np.array(x, source), dtype)
    assert_allclose(dn.dequantize(q), x, atol=0.501 * q.scale)


@pytest.mark.parametrize("rows", [2, 600])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_special_values_never_become_8_bit_numbers(value, rows, randn):
    x, w = randn(rows, 128), randn(128, 64)
    x[-1, -1] = value
    for call in (
        lambda: dn.quantize(x),
        lambda: dn.quantize(x, U8, axis=0, scale=0.1),
        lambda: dn.matmul(x, w, dtype=np.int8),
        lambda: dn.matmul(x, dn.quantize(w), dtype=U8, out_scale=0.1),
    ):
        with pytest.raises(dn.InvalidArgumentsError, match="NaN"):
            call()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_special_values_never_become_int32_numbers(value):
    with pytest.raises(dn.InvalidArgumentsError, match="NaN"):
        dn.matmul(F32([[value]]), F32([[1]]), dtype=np.int32)
