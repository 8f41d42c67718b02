"""Attention at the sizes and in the layouts that models have."""

import tracemalloc

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close


def expected_of(q, k, v, seen=True):
    group = q.shape[-3] // k.shape[-3]
    k, v = (x.astype(np.float64).repeat(group, -3) for x in (k, v))
    weights = np.exp(q.astype(np.float64) @ k.mT / q.shape[-1] ** 0.5) * seen
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("queries", "keys"), [(1, 77), (33, 33), (150, 1100), (700, 700)])
def test_causal_heads_against_a_cache(randn, queries, keys, threads):
    q = randn(2, queries, 4, 16).transpose(0, 2, 1, 3)
    k, v = cache = np.full((2, 2, 2, keys + 5, 16), np.nan, np.float32)[..., :keys, :]
    cache[...] = randn(*cache.shape)
    with dn.threads(threads):
        actual = dn.attention(q, k, v, causal=True)
        assert "NumPy" not in str(dn.explain(dn.attention, q, k, v, causal=True))
    assert_close(actual, expected_of(q, k, v, np.tri(queries, keys, keys - queries)))
    assert np.shares_memory(actual.transpose(0, 2, 1, 3).reshape(2, queries, 64), actual)


def test_a_long_sequence_never_holds_its_scores(randn):
    q, k, v = randn(3, 1, 8192, 8)
    dn.cache_clear()
    tracemalloc.start()
    with dn.threads(2):
        actual = dn.attention(q, k, v, causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192 * 8192 * 4 / 10
    rows = np.arange(0, 8192, 127)
    assert_close(actual[:, rows], expected_of(q[:, rows], k, v, np.arange(8192) <= rows[:, None]))


@pytest.mark.parametrize("length", [6, 600])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_hidden_key_has_no_effect(randn, length, value):
    q, k, v = randn(3, 2, length, 8)
    mask = np.arange(length) < length - 1
    masked, causal = expected_of(q, k, v, mask), expected_of(q, k, v, np.tri(length))
    k[0, -1], v[1, -1] = value, value
    assert_close(dn.attention(q, k, v, mask), masked)
    assert_close(dn.attention(q, k, v, np.where(mask, 0, -np.inf)), masked)
    actual = dn.attention(q, k, v, causal=True)
    assert_close(actual[:, :-1], causal[:, :-1])
    assert not np.isfinite(actual[:, -1]).any()


@pytest.mark.parametrize("length", [6, 300])
def test_a_query_that_sees_no_key_gives_zeros(randn, length):
    q, k, v = randn(3, 2, length, 8)
    mask = np.arange(length)[:, None] != 2
    actual = dn.attention(q, k, v, mask)
    assert not actual[:, 2].any()
    assert_close(actual, expected_of(q, k, v, mask))


def test_matrices_and_other_dtypes(randn):
    q, k, v = randn(3, 1, 5, 8)
    expected = expected_of(q, k, v, np.tri(5))[0]
    assert_close(dn.attention(q[0], k[0], v[0], causal=True), expected)
    with pytest.warns(dn.FallbackWarning):
        assert_close(dn.attention(q[0].astype(np.float64), k[0], v[0], causal=True), expected)
    assert_close(dn.attention(q, k, v, causal=True, out=k)[0], expected)


def test_it_joins_other_steps(randn):
    q, k, v = randn(3, 8, 4, 100, 16)
    frozen = dn.freeze(lambda q, k, v: dn.attention(q * 2, k, v, causal=True) + 1)
    assert_close(frozen(q, k, v), expected_of(q * 2, k, v, np.tri(100)) + 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": np.ones(8, np.float32)}, "each must be"),
        ({"q": np.ones((4, 5, 7), np.float32)}, "widths"),
        ({"v": np.ones((2, 6, 8), np.float32)}, "lengths"),
        ({"q": np.ones((3, 5, 8), np.float32)}, "must divide"),
        ({"mask": np.ones((5, 4), bool)}, "mask has shape"),
        ({"mask": np.ones(5, np.int64)}, "mask is int64"),
        ({"scale": np.inf}, "scale"),
    ],
)
def test_bad_input(randn, change, message):
    with pytest.raises(dn.Error, match=message):
        dn.attention(**{"q": randn(4, 5, 8), "k": randn(2, 5, 8), "v": randn(2, 5, 8), **change})
