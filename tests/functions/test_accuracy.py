"""Inputs on which float32 arithmetic, done in the obvious order, loses the answer."""

from unittest import mock

import numpy as np
import pytest

import dnnlpy as dn

F32 = np.float32


def normalized(x, eps):
    x = x.astype(np.float64)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


@pytest.mark.parametrize("eps", [1e-5, 1e-12])
@pytest.mark.parametrize("shape", [(768,), (3, 5), (900, 768), (2, 70_001)], ids=str)
def test_layer_norm_of_a_constant_row_is_zero(shape, eps):
    x = np.full(shape, 1234.567, F32)
    assert not dn.layer_norm(x, eps=eps).any()
    assert not dn.LayerNorm(dn.MemoryDesc(shape), eps=eps)(x).any()


@pytest.mark.parametrize("mean", [5, 30, 1e3, -1e5])
@pytest.mark.parametrize("length", [3, 12, 768, 5000])
def test_layer_norm_of_a_row_with_a_large_mean(randn, length, mean):
    x = randn(400, length)
    x[::7] += F32(mean)
    # PyTorch rounds mean / spread once, and so is off by 6e-8 of that.
    atol = 2e-6 + 6e-8 * np.abs(x.mean(-1) / x.std(-1))[:, None]
    dn.testing.assert_close(dn.layer_norm(x), normalized(x, 1e-5), rtol=1e-6, atol=atol)


@pytest.mark.parametrize("value", [0.1, 0.7, 1 / 3])
@pytest.mark.parametrize("weights", [np.asarray, np.asfortranarray, dn.pack])
@pytest.mark.parametrize(
    "m, k, n", [(8, 10**6, 1), (1, 300_007, 3), (3, 4096, 70), (5, 14_336, 70), (600, 9001, 700)]
)
def test_a_long_sum_keeps_its_accuracy(m, k, n, weights, value):
    actual = dn.matmul(np.full((m, k), value, F32), weights(np.full((k, n), value, F32)))
    np.testing.assert_allclose(actual, k * float(F32(value)) ** 2, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("k", [9000, 70_000])
def test_a_long_pack_adds_up_its_parts(dtype, k):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 2, (2, 3, k)).astype(F32), rng.integers(-1, 2, (k, 5)).astype(F32)
    packed = dn.pack(w, dtype)
    actual = dn.matmul(x, packed, F32(3), [dn.post.abs()])
    np.testing.assert_allclose(actual, np.abs(x @ w + 3), atol=k * 1e-6)
    weights = dn.dequantize(packed.weights) if dtype == "int8" else packed.weights
    np.testing.assert_allclose(weights.astype(F32), w, rtol=1e-6)


@pytest.mark.parametrize("x, w", [(1e35, 1e-3), (1e-3, 1e35), (1e36, 1e-30), (1e-30, 1e36)])
@pytest.mark.parametrize("signs", [(1, 1), (1, -1)])
@pytest.mark.parametrize("rows", [1, 700])
def test_a_scaled_product_overflows_only_if_its_result_does(x, w, signs, rows):
    a, b = np.full((rows, 64), x, F32), np.full((64, 40), w, F32) * np.tile(F32(signs), 32)[:, None]
    a[:, 1::2] *= signs[1] > 0
    expected = a.astype(float) @ b
    for left, right in [
        (a, dn.pack(b, np.int8)),
        (a, dn.quantize(b, axis=1)),
        (dn.quantize(a, np.uint8), dn.quantize(b)),
    ]:
        np.testing.assert_allclose(dn.matmul(left, right), expected, rtol=1e-5)


def test_a_scaled_product_that_does_overflow_is_infinite():
    packed = dn.pack(np.full((64, 4), 1e10, F32), np.int8)
    assert np.isposinf(np.full((2, 64), 1e35, F32) @ packed).all()


def test_a_wide_bfloat16_product():
    b = np.zeros((768, 3_000_000), np.uint16).view(dn.bfloat16)  # untouched, so it takes no memory
    b[5, ::100_000] = 2
    actual = dn.matmul(np.ones((8, 768), dn.bfloat16), b)
    np.testing.assert_array_equal(actual.astype(F32), np.tile(b[5].astype(F32), (8, 1)))


@pytest.mark.skipif("bfloat16" not in dn.info().fast_dtypes, reason="needs a bfloat16 kernel")
def test_an_amx_kernel_gets_no_rows_that_it_would_read_past(randn):
    a, b = randn(17, 67, dtype=dn.bfloat16), randn(67, 65, dtype=dn.bfloat16)
    a[8, 0] = np.inf
    dn.cache_clear()
    with mock.patch("dnnlpy._lowering.matmul.kernel.reads_past_rows", lambda: True):
        assert "matmul: src bf16[17x67]," not in dn.explain(dn.matmul, a, b)
        dn.testing.assert_close(dn.matmul(a, b), a.astype(float) @ b.astype(float))
    dn.cache_clear()


def test_one_special_row_redoes_only_its_own_tile(randn):
    x = randn(96, 128, 128)
    x[50, 3] = -np.inf
    with np.errstate(invalid="ignore"):
        exponentials = np.exp(x.astype(float))
        dn.testing.assert_close(dn.softmax(x), exponentials / exponentials.sum(-1, keepdims=True))
    careful = dn.explain(dn.softmax, x).split("careful plan runs")[1:]
    assert len(careful) == 1 and "12288x128" not in careful[0]
