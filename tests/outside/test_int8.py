"""The range that 8-bit values use, and their error against NumPy's float product."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_less

import dnnlpy as dn

pytestmark = [
    pytest.mark.neighbours,
    pytest.mark.parametrize("module", [dn, dn.reference], ids=["product", "reference"]),
]
SLACK = 1 + 1e-4  # for the float32 division that picks each whole number
WIDENING = 2  # the most by which a pack may widen a scale, so that pairs of rows do not saturate


def weights(randn, k):
    return randn(k, 48) * np.geomspace(0.01, 100, 48, dtype=np.float32)


def column_step(w):
    return np.abs(w).max(0).astype(np.float64) / 127


def row_step(x):
    """255 steps span a row and 0."""
    return (x.max(1, initial=0) - x.min(1, initial=0).astype(np.float64))[:, None] / 255


def check_product(actual, x, w, x_step, w_step):
    """Each factor is off by at most half its step, and the sum rounds in float32."""
    x, w = x.astype(np.float64), w.astype(np.float64)
    largest = (np.abs(x) + x_step / 2) @ (np.abs(w) + w_step / 2)
    bound = SLACK * (largest - np.abs(x) @ np.abs(w)) + (len(w) + 4) * 2.0**-24 * largest
    assert_array_less(np.abs(actual - x @ w), bound)


def test_quantize_reaches_127_in_each_column(module, randn):
    w = weights(randn, 64)
    q = module.quantize(w, np.int8, axis=1)
    assert_array_equal(np.abs(q.values.astype(int)).max(0), 127)
    assert (q.values.min(), q.values.max()) == (-127, 127)
    assert_array_less(np.abs(module.dequantize(q) - w) / column_step(w), SLACK / 2)


def test_quantize_reaches_both_ends_of_uint8(module, randn):
    x = randn(1, 500)
    q = module.quantize(x, np.uint8)
    assert (q.values.min(), q.values.max()) == (0, 255)
    assert_array_less(np.abs(module.dequantize(q) - x) / row_step(x), SLACK / 2)


@pytest.mark.parametrize("k", [2, 7, 256])
def test_error_of_a_quantized_product(module, randn, k):
    x, w = randn(40, k), weights(randn, k)
    actual = module.matmul(module.quantize(x, np.uint8), module.quantize(w, np.int8, axis=1))
    check_product(actual, x, w, row_step(x.reshape(1, -1)), column_step(w))


@pytest.mark.parametrize("k", [2, 7, 256])
def test_range_and_error_of_a_pack(module, randn, k):
    x, w = randn(40, k), weights(randn, k)
    packed = module.pack(w, np.int8)
    q = packed.weights
    widening = q.scale / column_step(w)
    assert widening.min() > 1 / SLACK and widening.max() < WIDENING * SLACK
    assert q.values.min() >= -127 and not q.zero_point.any()
    assert_array_less(np.abs(q.values - w / q.scale.astype(np.float64)), SLACK / 2)
    check_product(module.matmul(x, packed), x, w, row_step(x), q.scale)


def test_a_pack_reaches_127_where_no_pair_of_rows_can_saturate(module, randn):
    w = weights(randn, 64)
    w[1::2] = 0
    packed = module.pack(w, np.int8)
    assert_array_equal(np.abs(packed.weights.values.astype(int)).max(0), 127)
    x = np.eye(64, dtype=np.float32)  # quantized without error
    assert_array_less(np.abs(module.matmul(x, packed) - w) / column_step(w), SLACK / 2)


def test_error_with_16_bit_activations(module, randn):
    x, w = randn(9, 64), weights(randn, 64)
    packed = module.pack(w, np.int8, activations=np.int16)
    held = packed.weights.values * packed.weights.scale.astype(np.float64)
    check_product(module.matmul(x, packed), x, held, row_step(x) / 254, np.zeros(48))
