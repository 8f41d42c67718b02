"""Reductions, where and rms_norm: each route, special values, memory and bad input."""

import tracemalloc

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close


def is_native(function, *args, **kwargs):
    return "NumPy" not in str(dn.explain(function, *args, **kwargs))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((20_001, 3), 1),
        ((20_001, 3), 0),
        ((301, 700), 0),
        ((301, 700), 1),
        ((50, 2003), 1),
        ((2, 140_009), 1),
        ((300, 8, 5), 1),
        ((7, 1001, 3), 1),
        ((40, 17, 33), 1),
        ((6, 10, 20, 21), (0, 2, 3)),
        ((301, 700), None),
    ],
    ids=str,
)
def test_each_form_is_right_and_native(randn, shape, axis):
    x = randn(*shape) + 2
    for name in ("sum", "min", "std"):
        expected = getattr(np, name)(x.astype(np.float64), axis)
        assert_close(getattr(dn, name)(x, axis), expected, rtol=2e-6)
        assert is_native(getattr(dn, name), x, axis)


@pytest.mark.parametrize(("shape", "axis"), [((5,), 0), ((300, 3), 1), ((3, 70_000), 1)], ids=str)
@pytest.mark.parametrize("value", [-np.inf, np.finfo(np.float32).min, np.nan])
def test_extremes_of_special_values(shape, axis, value):
    x = np.full(shape, -np.inf, np.float32)
    x.flat[1] = value
    np.testing.assert_array_equal(dn.max(x, axis), x.max(axis))
    np.testing.assert_array_equal(dn.min(-x, axis), (-x).min(axis))


@pytest.mark.parametrize(("shape", "axis"), [((1 << 22,), 0), ((1 << 20, 3), 0), ((64, 1024), 1)])
def test_long_sums_are_accurate(shape, axis):
    x = np.full(shape, 10_000.1, np.float32)
    assert_close(dn.mean(x, axis), x.astype(np.float64).mean(axis), rtol=2e-6, atol=0)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_large_mean_does_not_spoil_a_variance(randn, axis):
    x = randn(300, 200) + 1e6
    assert_close(dn.var(x, axis), x.astype(np.float64).var(axis), rtol=1e-5)
    assert not dn.std(np.full_like(x, 0.1), axis).any()


def test_squares_may_overflow():
    x = np.array([[3e38, -3e38], [1e30, 0]], np.float32)
    assert_close(dn.std(x, 1), [3e38, 5e29], atol=0)
    assert_close(dn.rms_norm(x), [[1, -1], [2**0.5, 0]])
    assert_close(dn.rms_norm(np.full(3, 1e-22, np.float32), eps=0), [1, 1, 1])


def test_a_mean_of_equal_whole_numbers_is_exact():
    assert all(dn.mean(np.ones(count, np.float32)) == 1 for count in (41, 47, 55))


def test_empty_axes():
    x = np.empty((0, 3), np.float32)
    assert dn.sum(x, 0).tolist() == [0, 0, 0]
    assert np.isnan([dn.mean(x), dn.var(x), dn.std(x)]).all()
    assert dn.max(x, 1).shape == (0,)
    for function in (dn.max, dn.min, dn.argmax, dn.argmin):
        with pytest.raises(dn.InvalidArgumentsError, match="empty axis"):
            function(x, 0)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float64, np.complex64])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "var"])
def test_other_dtypes_are_numpys(name, dtype):
    x = np.arange(200, 224).reshape(4, 6).astype(dtype)
    with pytest.warns(dn.FallbackWarning):
        actual = getattr(dn, name)(x, 1)
    np.testing.assert_array_equal(actual, getattr(np, name)(x, 1), strict=True)


def test_out_may_overlap(randn):
    x = randn(40, 30)
    expected = x.sum(1)
    assert_close(dn.sum(x, 1, out=x[:, 3]), expected)
    x[0, 0] = np.nan
    expected = np.where(x > 0, x, 1)
    np.testing.assert_array_equal(dn.where(x > 0, x, 1, out=x), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dn.sum(x, 2), "out of range"),
        (lambda x: dn.sum(x, (0, -2)), "twice"),
        (lambda x: dn.mean(x, 1.0), "must be an integer"),
        (lambda x: dn.argmax(x, (0, 1)), "must be an integer"),
        (lambda x: dn.var(x, ddof="1"), "ddof"),
        (lambda x: dn.max(x, 0, out=x), "out has shape"),
        (lambda x: dn.where(x > 0, x, x.T), "do not broadcast"),
        (lambda x: dn.rms_norm(x, x[:, 0]), "scale has shape"),
        (lambda x: dn.rms_norm(x, eps=-1), "eps"),
    ],
)
def test_bad_input(randn, call, message):
    with pytest.raises(dn.Error, match=message):
        call(randn(2, 3))


def test_steps_before_and_after_join_a_reduction_in_tiles(randn):
    a, b = randn(501, 64), randn(400, 64)
    distances = dn.freeze(lambda a, b: dn.sqrt(dn.sum((a[:, None] - b) ** 2, -1)))
    dn.cache_clear()
    tracemalloc.start()
    with dn.threads(2):
        actual = distances(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 501 * b.nbytes / 5
    assert_close(actual[::20], np.linalg.norm(a[::20, None].astype(np.float64) - b, axis=-1))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "std"])
@pytest.mark.parametrize(("axis", "keepdims"), [(0, False), (1, True), (2, False), ((0, 2), False)])
def test_an_epilogue(randn, name, axis, keepdims):
    x = randn(40, 50, 130)
    shift = randn(*x.sum(axis, keepdims=keepdims).shape[-1:])

    def body(module, x):
        return abs(shift - getattr(module, name)(x * 2, axis, keepdims=keepdims)) + 1

    assert_close(dn.freeze(lambda x: body(dn, x))(x), body(np, x.astype(np.float64)))


def test_masking_with_infinity_is_native(randn):
    scores = randn(3, 70, 70)
    for mask in (np.tri(70, dtype=bool), scores > 0):
        expected = np.where(mask, scores, -np.inf)
        np.testing.assert_array_equal(dn.where(mask, scores, -np.inf), expected, strict=True)
        assert is_native(dn.where, mask, scores, -np.inf)


@pytest.mark.parametrize("dtype", [np.float32, dn.bfloat16, np.float16])
def test_where_keeps_every_bit(dtype):
    x = np.array([1e-40, -0.0, 0.0, np.inf, -np.inf, 6e-8, 0.1] * 9).astype(dtype)
    assert dn.where(np.ones(63, bool), x, x[::-1].copy()).tobytes() == x.tobytes()
    assert dn.where(np.zeros(63, bool), 1, x).tobytes() == x.tobytes()


def test_where_follows_numpys_dtypes():
    mask, big = np.array([True, False]), np.array([2**40 + 1, 5])
    for a, b in ((1, 0), (1, 0.5), (big, 0), (big.astype(np.uint8), 0.5), (mask, False)):
        with pytest.warns(dn.FallbackWarning):
            actual = dn.where(mask, a, b)
        np.testing.assert_array_equal(actual, np.where(mask, a, b), strict=True)


def test_rms_norm_of_one_row_takes_few_kernels(randn):
    x, scale = randn(1, 576), randn(576)
    assert is_native(dn.rms_norm, x, scale)
    dn.cache_clear()  # after many values of eps, a new one costs a kernel more
    assert len(dn.explain(dn.rms_norm, x, scale).kernels) <= 3
