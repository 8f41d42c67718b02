"""Packed weights."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy.testing import assert_close

pytestmark = pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_one_pack_serves_any_rows_rank_and_threads(dtype, threads, randn):
    weights, rest = randn(130, 70), (randn(70), [dn.post.gelu()])
    ours, theirs = dn.pack(weights, dtype), dn.reference.pack(weights, dtype)
    for rows in [(), (0,), (1,), (7,), (513,), (2, 9), (3, 1, 2, 5)]:
        x = randn(*rows, 130)
        with dn.threads(threads):
            actual = dn.matmul(x, ours, *rest)
        assert actual.dtype == np.float32
        assert_close(actual, dn.reference.matmul(x, theirs, *rest))


@pytest.mark.parametrize("k, n", [(0, 4), (4, 0), (1, 1), (1, 70), (70, 1), (64, 64), (40_000, 3)])
def test_a_pack_is_near_the_plain_product(dtype, k, n, randn):
    x, weights = randn(k, 5).T, randn(n, k).T
    error = {"float32": 2e-5, "bfloat16": 0.02, "int8": 0.08}[dtype] * k**0.5
    assert_close(x @ dn.pack(weights, dtype), x.astype(float) @ weights, atol=error)


def test_a_row_does_not_depend_on_its_batch(dtype, randn):
    x, packed = randn(300, 96), dn.pack(randn(96, 40), dtype)
    x[1] *= 1e6
    x[2] = 0
    whole = x @ packed
    assert not whole[2].any()
    for row in (0, 1, 299):
        assert_close(x[row] @ packed, whole[row], rtol=0 if dtype == "int8" else None)


def test_a_pack_is_frozen(dtype, randn):
    x, weights = randn(3, 32), randn(32, 16)
    packed = dn.pack(weights, dtype)
    before = x @ packed
    weights[...] = 0
    plain = packed.weights
    (plain.values if dtype == "int8" else plain)[...] = 0
    dn.cache_clear()
    assert_array_equal(x @ packed, before)


def test_the_weights_of_a_pack_outlive_it(dtype, randn):
    weights = randn(64, 64)
    plain, expected = dn.pack(weights, dtype).weights, dn.reference.pack(weights, dtype).weights
    dn.pack(0 * weights, dtype)
    if dtype == "int8":
        plain, expected = dn.dequantize(plain), dn.dequantize(expected)
    assert_array_equal(plain, expected)


def test_a_pickle_holds_plain_weights_and_public_names(dtype, randn):
    x, packed = randn(3, 130), dn.pack(randn(130, 70), dtype)
    data = pickle.dumps(packed)
    assert len(data) < 130 * 70 * np.dtype(dtype).itemsize + 1500
    assert not any("dnnlpy." in arg for _, arg, _ in pickletools.genops(data) if type(arg) is str)
    for clone in (pickle.loads(data), copy.deepcopy(packed), dn.pack(packed, dtype)):
        assert (clone.shape, clone.dtype) == ((130, 70), dtype)
        assert_array_equal(x @ clone, x @ packed)


@pytest.mark.parametrize("rows", [2, 600])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_special_input_spoils_its_row_only(dtype, value, rows, randn):
    x, packed = randn(rows, 96), dn.pack(randn(96, 40), dtype)
    before = x @ packed
    x[-1, 50] = value
    actual = x @ packed
    assert not np.isfinite(actual[-1]).any()
    assert_close(actual[:-1], before[:-1])
    if np.isnan(value):
        assert np.isnan(dn.matmul(x, packed, post_ops=[dn.post.relu()])[-1]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_special_weight_is_kept_or_refused(dtype, value, randn):
    weights = randn(20, 20)
    weights[3, 5] = value
    if dtype == "int8":
        with pytest.raises(dn.InvalidArgumentsError, match="NaN or infinity"):
            dn.pack(weights, dtype)
    else:
        finite = np.isfinite(randn(4, 20) @ dn.pack(weights, dtype))
        assert (finite == (np.arange(20) != 5)).all()


@pytest.mark.parametrize("scale", [1e-25, 1e30])
def test_tiny_and_huge_rows_keep_their_digits(dtype, scale, randn):
    x, weights = randn(4, 64), randn(64, 32)
    assert_close((x * scale) @ dn.pack(weights, dtype) / scale, x @ weights, atol=0.5)
