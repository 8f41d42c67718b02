"""Reductions, where, rms_norm and attention against NumPy, over shapes, strides and dtypes."""

import warnings

import numpy as np
from cases import F32, FLOATS, NOT_FINITE, S8, S32, SPECIALS, U8, check_close, property_test

import dnnlpy as dn


def call(case, function, expected, dtype, *args, **kwargs):
    out = case.maybe_out(expected.shape, dtype)
    actual = function(*args, **kwargs, out=out)
    assert actual is out if out is not None else actual.dtype == dtype
    case.tally(function, *args, **kwargs)
    return actual


def some_axes(case, ndim):
    several = case.permutation(ndim)[: case.pick(2, 2, 3, 0)]
    return case.pick(*range(-ndim, 0), *range(ndim), None, several)


@property_test(kernels=0.6)
def test_statistics(case):
    name = case.pick("sum", "max", "var", "mean", "min", "std")
    dtype = case.pick(*FLOATS)
    x = case.array(case.shape(empty=name not in ("max", "min")), dtype, NOT_FINITE)
    settings = {"axis": some_axes(case, x.ndim), "keepdims": case.chance(2)}
    if name in ("var", "std"):
        settings["ddof"] = case.pick(0, 1, 2.5)
    wide = x.astype(np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        expected = np.asarray(getattr(np, name)(wide, **settings))
        sums = name in ("sum", "mean")
        size = getattr(np, name)(np.abs(wide), **settings) if sums else 0
    actual = call(case, getattr(dn, name), expected, dtype, x, **settings)
    if name in ("max", "min"):
        np.testing.assert_array_equal(actual.astype(np.float64), expected)
    else:  # float16 has steps of 6e-8 near zero
        check_close(actual, expected, atol=3e-7 * size + 6e-8 * (dtype == np.float16))


@property_test
def test_searches(case):
    name = case.pick("argmax", "argmin")
    x = case.array(case.shape(most=5000, empty=False), case.pick(*FLOATS, S8), NOT_FINITE, True)
    settings = {"axis": case.pick(None, *range(-x.ndim, x.ndim)), "keepdims": case.chance(2)}
    expected = np.asarray(getattr(np, name)(x.astype(np.float64), **settings))
    actual = call(case, getattr(dn, name), expected, np.intp, x, **settings)
    np.testing.assert_array_equal(actual, expected)


@property_test(kernels=0.5)
def test_where(case):
    shape, dtype = case.shape(), case.pick(*FLOATS)
    kind = case.pick(bool, bool, bool, F32, S8, U8, S32, np.float64)
    truth = np.array(case.values(case.broadcastable(shape), kind, (np.nan, 1e-300, 1e-40)))
    truth[case.rng.random(truth.shape) < 0.4] = 0
    condition = case.place(truth)
    a, b = (case.array(case.broadcastable(shape), dtype, SPECIALS) for _ in range(2))
    b = case.pick(b, b, 0, -np.inf, 0.1)
    a, b = case.pick((a, b), (b, a))
    expected = np.where(condition, *(np.asarray(x, dtype).astype(np.float64) for x in (a, b)))
    actual = call(case, dn.where, expected, dtype, condition, a, b).astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@property_test(kernels=0.7)
def test_rms_norm(case):
    dtype, eps = case.pick(*FLOATS), case.pick(1e-5, 0.0, 0.5)
    x = case.array(case.shape((2, 1, 3, 4)), dtype, (*NOT_FINITE, 1e30, 1.5e19, 1e-25))
    scale = case.array(x.shape[-1:], case.pick(F32, dtype)) if case.chance(2) else None
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide**2).sum(-1, keepdims=True) / x.shape[-1] + eps)
    expected *= 1 if scale is None else scale.astype(np.float64)
    check_close(call(case, dn.rms_norm, expected, dtype, x, scale, eps), expected, atol=1e-7)


@property_test(kernels=0.7)
def test_attention(case):
    dtype, causal, scale = case.pick(*FLOATS), case.chance(2), case.pick(None, 0.1, -0.2, 1)
    batch, heads, group = case.shape((0, 1, 2), most=4), case.pick(1, 2, 3), case.pick(1, 2, 3)
    queries, keys = (case.pick(5, 1, 17, 2, 40, 70, 300, 0) for _ in range(2))
    keys = case.pick(keys, keys, queries, 700)
    if queries * keys > 20_000:  # to stay quick
        batch, heads, group = (), min(heads, 2), min(group, 2)
    width, other = case.pick(8, 1, 5, 32), case.pick(8, 1, 3, 40)
    shared = (*case.broadcastable(batch), heads, keys)
    q = case.array((*batch, heads * group, queries, width), dtype, exact=True)
    k = case.array((*shared, width), dtype, exact=True)
    v = case.array((*shared, other), dtype, exact=True)
    wide_k, wide_v = (x.astype(np.float64).repeat(group, -3) for x in (k, v))
    scores = q.astype(np.float64) @ wide_k.mT * (scale or width**-0.5)
    mask = None
    if kind := case.pick(None, "boolean", "additive"):
        shape = case.broadcastable(scores.shape)
        mask = case.array(shape, bool if kind == "boolean" else dtype, (-np.inf,), exact=True)
        scores += np.where(mask, 0, -np.inf) if kind == "boolean" else mask.astype(np.float64)
    if causal:
        scores[..., np.arange(keys) - keys > np.arange(queries)[:, None] - queries] = -np.inf
    expected = np.nan_to_num(np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)) @ wide_v
    actual = call(case, dn.attention, expected, dtype, q, k, v, mask, causal, scale)
    check_close(actual, expected, atol=dn.testing.tolerance(dtype) / 2)
