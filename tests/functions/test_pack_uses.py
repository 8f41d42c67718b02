"""16-bit activations, columns, and int8 without VNNI."""

import pickle

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close


@pytest.mark.parametrize("shape", [(64,), (1, 64), (3, 5, 64), (700, 64)], ids=str)
def test_16_bit_activations_leave_only_the_weights_error(randn, shape):
    x, w, bias = randn(*shape) ** 3, randn(64, 40), randn(40)
    packed = pickle.loads(pickle.dumps(dn.pack(w, np.int8, activations=np.int16)))
    weights = dn.dequantize(packed.weights).astype(float)
    # A row's step is its range over 255 * 254, and each term is off by at most half of that.
    step = (x.max(-1).clip(0) - x.min(-1).clip(None, 0))[..., None] / (255 * 254)
    actual = dn.matmul(x, packed, bias, [dn.post.relu()])
    expected = np.maximum(x @ weights + bias, 0)
    assert_close(actual, expected, atol=step / 2 * np.abs(weights).sum(0))
    x.flat[0] = np.nan
    actual, expected = (x @ packed).reshape(-1, 40), (x @ weights).reshape(-1, 40)
    assert_close(actual, expected, atol=(step * np.abs(weights).sum(0)).reshape(-1, 40))


@pytest.mark.parametrize(
    "dtype, activations", [("f32", "int16"), ("int8", "int32"), ("int8", "?!")]
)
def test_bad_activations(dtype, activations):
    with pytest.raises(dn.InvalidTypeError, match=r"activations|dtype"):
        dn.pack(np.ones((2, 2)), dtype, activations)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("k", [5, 130, 5000])
def test_a_pack_gives_its_columns(dtype, k):
    w = np.random.default_rng(0).integers(-1, 2, (k, 77)).astype(np.float32) * np.arange(
        77, dtype="f"
    )
    packed = dn.pack(w, dtype)
    for ids in (
        3,
        [76, 0, -1],
        np.array([[1, 64], [17, 1]], np.uint8),
        slice(60, None),
        np.arange(0),
    ):
        assert packed[:, ids].dtype == np.float32
        assert_close(packed[:, ids], w[:, ids], rtol=0.01)
    with pytest.raises(IndexError, match="77"):
        packed[:, [77]]
    with pytest.raises(dn.InvalidTypeError, match="whole columns"):
        packed[0]


def test_numpys_matmul_takes_a_pack(randn):
    x, w = randn(3, 8), randn(8, 8)
    expected = x @ w
    assert_close(np.matmul(x, dn.pack(w)), expected)
    x @= dn.pack(w)
    assert_close(x, expected)


@pytest.mark.parametrize("rows", [1, 3, 300])
@pytest.mark.parametrize("given", ["floats", "quantized"])
def test_int8_is_exact_on_any_cpu_and_takes_a_byte_a_weight(rows, given):
    values = np.random.default_rng(0).choice([127, 127, -127, 100], (256, 200)).astype(np.int8)
    packed = dn.pack(dn.Quantized(values, 1.0) if given == "quantized" else values * 1.0, np.int8)
    held = packed.weights.values.astype(int)
    assert packed.nbytes < 1.4 * values.size
    if given == "quantized":
        np.testing.assert_array_equal(held, values)
    else:
        assert np.abs(held[::2] + held[1::2]).max() == 128
    x = np.full((rows, 256), 255, np.float32)
    assert_close(x @ packed, x @ (held * packed.weights.scale.astype(float)))


@pytest.mark.parametrize("dtype", ["f32", "int8"])
@pytest.mark.parametrize("shape", [(32, 16, 3, 3), (3, 3, 5, 5)], ids=str)
def test_packed_filters_keep_few_forms_for_many_image_sizes(randn, shape, dtype):
    packed = dn.pack(randn(*shape), dtype)
    for turn in range(24):
        image = randn(1 + turn % 3, shape[1], 1 + turn * 7 % 31, 1 + turn * 29 % 131)
        with dn.threads(1 + turn % 2):
            dn.conv(image, packed, padding="same")
    assert len(packed._pack.forms) <= 6


@pytest.mark.parametrize("activations", [None, np.int16])
def test_a_column_of_zeros_gives_zeros(randn, activations):
    x, w = randn(5, 67) * 1e5, randn(67, 35) * 1e-5
    w[:, 3] = 0
    packed = dn.pack(w, np.int8, activations)
    np.testing.assert_array_equal((x @ packed)[:, 3], 0)
    x[2, 0] = np.nan
    np.testing.assert_array_equal((x @ packed)[:, 3], [0, 0, np.nan, 0, 0])


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 6])
@pytest.mark.parametrize("window", [(1, 33), (3, 3), (7, 7)], ids=str)
def test_int8_filters_never_saturate_across_positions(channels, window):
    # Each pair of channels is within the limit, but not a pair that starts one place later.
    values = np.zeros((16, channels, *window), np.int8)
    values[:, 0] = 127
    values[:, 2::2] = 127
    if channels % 2 == 0:
        values[:, 1::2, :, ::2], values[:, ::2, :, ::2] = 127, 0
    x = np.full((1, channels, 9, 40), 255, np.float32)
    actual = dn.conv(x, dn.pack(dn.Quantized(values, 1.0), np.int8))
    assert_close(actual, np.full(actual.shape, 255.0 * values[0].sum(dtype=int)))


@pytest.mark.parametrize("activations", [None, np.int16])
@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize(("weight", "value"), [(2e36, 1e-3), (1e-35, 1e30)])
def test_int8_columns_whose_sums_are_out_of_range(activations, rows, weight, value):
    w, x = np.full((256, 3000), weight, np.float32), np.full((rows, 256), value, np.float32)
    w[1::2, 1], x[1] = -weight, 0
    x[0, 1::2] = 0
    expected = x.astype(float) @ w.astype(float)
    actual = x @ dn.pack(w, np.int8, activations)
    np.testing.assert_allclose(actual, expected, rtol=0.02, atol=1e-4 * expected.max())
    filters = dn.pack(w.T[:8, :, None], np.int8)
    actual = dn.conv(x[:, :, None], filters)[:, :, 0]
    np.testing.assert_allclose(actual, expected[:, :8], rtol=0.02, atol=1e-4 * expected.max())
