"""Pooling, resizing, the norms of images and concatenation: known values, plans and bad input."""

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close

INF, NAN, LOWEST = np.inf, np.nan, float(np.finfo(np.float32).min)
layouts = pytest.mark.parametrize(("channels", "last"), [(1, 0), (3, 0), (3, 1), (16, 0), (16, 1)])


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def image(values, channels, last, dtype=np.float32):
    values = np.asarray(values, dtype)
    x = np.broadcast_to(values, (2, channels, *values.shape))
    return channels_last(x) if last else x.copy()


@layouts
@pytest.mark.parametrize(
    ("function", "values", "arguments", "expected"),
    [
        (dn.max_pool, [NAN, 1, 2, NAN, 3, 4], (2,), [NAN, NAN, 4]),
        (dn.max_pool, [-INF, -INF, -INF, 1], (2,), [-INF, 1]),
        (dn.max_pool, [[-INF, -INF], [-INF, -INF]], (2,), [[-INF]]),
        (dn.max_pool, [LOWEST, -INF], (2,), [LOWEST]),
        (dn.max_pool, [INF, 0], (2,), [INF]),
        (dn.max_pool, [-LOWEST, 0, 1e-40, 0], (2,), [-LOWEST, 1e-40]),
        (dn.max_pool, [-1, -2], (2, 2, 2), [-INF, -1, -INF]),
        (dn.max_pool, [5], (2, 1, 1, 2), [-INF]),  # the dilated window steps over the pixel
        (dn.avg_pool, [3e38, 3e38], (2,), [3e38]),
        (dn.avg_pool, [2, 4], (2, 2, 2), [0, 3, 0]),
        (dn.avg_pool, [3, 3, 3, 6], (3, 2, 1, True), [2, 4, 3]),
        (dn.avg_pool, [3, 3, 3, 6], (3, 2, 1, True, False), [3, 4, 6]),
        (dn.resize, [1, INF, 1], (9, "linear"), [1, 1, INF, INF, INF, INF, INF, 1, 1]),
        (dn.resize, [NAN, 1, NAN], (1, "linear"), [1]),
        (dn.resize, [0, 1, 2, 3], (2,), [1, 3]),
    ],
)
def test_known_values(channels, last, function, values, arguments, expected):
    actual = function(image(values, channels, last), *arguments)
    np.testing.assert_array_equal(actual, image(expected, channels, last))


@layouts
def test_a_mean_of_bytes_rounds_to_even(channels, last):
    sums = np.arange(255 * 6)
    x = ((sums[:, None] + np.arange(6)) // 6).reshape(-1, 3)
    actual = dn.avg_pool(image(x, channels, last, np.uint8), (2, 3))
    assert actual.dtype == np.uint8
    assert (actual[..., 0] == np.rint(sums / 6)).all()


def test_a_mean_reads_data_at_any_offset():
    buffer = np.ones(200, np.float32)
    for start in range(4):
        x = buffer[start : start + 144].reshape(1, 9, 16).mT
        assert (dn.avg_pool(x, 2) == 1).all()


@pytest.mark.parametrize(("size", "count"), [(2, 41), (94, 47), (4000, 3000), (30011, 29989)])
def test_nearest_takes_the_pixel_that_holds_the_centre(size, count):
    actual = dn.resize(np.arange(size, dtype=np.float32)[None, None], count)
    assert actual[0, 0].tolist() == [(2 * i + 1) * size // (2 * count) for i in range(count)]


def test_linear_positions_on_a_long_axis(randn):
    x, count = randn(1, 1, 300_007), 200_003
    at = (np.arange(count) + 0.5) * x.size / count - 0.5
    assert_close(dn.resize(x, count, "linear")[0, 0], np.interp(at, np.arange(x.size), x[0, 0]))


@pytest.mark.parametrize("shape", [(1, 2, 300_000), (1, 2, 4096), (1, 2, 600, 700)])
def test_huge_windows(randn, shape):
    x, axes = randn(*shape) + 1000, tuple(range(2, len(shape)))
    assert_close(dn.avg_pool(x, shape[2:]), x.mean(axes, np.float64, keepdims=True))
    assert (dn.max_pool(x, shape[2:]) == x.max(axes, keepdims=True)).all()


@pytest.mark.parametrize("window", [9, 64, 65, 513, 5001])
@pytest.mark.parametrize(("shape", "stride"), [((1, 1, 200_000), 1), ((2, 3, 9000), 2)])
def test_long_sliding_windows(randn, shape, stride, window):
    x = randn(*shape) + 100
    sums = np.pad(x.cumsum(-1, np.float64), [(0, 0), (0, 0), (1, 0)])
    means = (sums[..., window:] - sums[..., :-window]) / window
    assert_close(dn.avg_pool(x, window, stride), means[..., ::stride])
    x[..., : window + 3] = -INF
    windows = np.lib.stride_tricks.sliding_window_view(x, window, -1)[..., :: 7 * stride, :]
    assert (dn.max_pool(x, window, stride)[..., ::7] == windows.max(-1)).all()


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize("sizes", [(40, 50), (5000,), (9001,), (2, 3, 2, 3)])
@pytest.mark.parametrize("mean", [1e5, 1e7])
def test_group_norm_of_a_small_spread_about_a_large_mean(randn, arrange, sizes, mean):
    x, scale, shift = randn(2, 32, *sizes) + mean, randn(32), randn(32)
    rows = x.astype(np.float64).reshape(2, 4, -1)
    expected = (rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)
    assert_close(dn.group_norm(arrange(x), 4, eps=0), expected.reshape(x.shape))
    expected = (expected.reshape(x.shape).swapaxes(1, -1) * scale + shift).swapaxes(1, -1)
    assert_close(dn.group_norm(arrange(x), 4, scale, shift, eps=0), expected)


@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_group_norm_with_an_infinite_scale(randn, arrange):
    x, scale = arrange(np.sign(randn(1, 4, 40_000))), np.float32([INF, 1, 1, -INF])
    assert (dn.group_norm(x, 2, scale)[0, ::3] == x[0, ::3] * scale[::3, None]).all()


CALLS = [
    lambda x: dn.max_pool(x, 3, 2, 1),
    lambda x: dn.max_pool(x, 3, 1, dilation=2),
    lambda x: dn.avg_pool(x, 3, 2, 1, ceil_mode=True),
    lambda x: dn.resize(x, (30, 51), "linear"),
    lambda x: dn.resize(x, 80),
    lambda x: dn.concatenate([x, x], 1 if x.shape[1] > 1 else 0),
]


@layouts
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_kernels_do_the_work_and_the_order_stays(channels, last, dtype):
    x = image(np.arange(1600).reshape(40, 40) % 251, channels, last, dtype)
    for call in CALLS + [lambda x: dn.group_norm(x, 1)] * (dtype == np.float32):
        result, report = call(x), str(dn.explain(call, x))
        assert (np.moveaxis(result, 1, -1) if last else result).flags.c_contiguous
        assert result.dtype == dtype
        assert "NumPy" not in report
        assert "careful" not in report


@pytest.mark.parametrize("tag", ["nChw8c", "nChw16c"])
def test_blocked_operands_are_not_reordered(randn, tag):
    desc = dn.MemoryDesc((2, 32, 8, 8), np.float32, tag)
    x = dn.Memory.from_numpy(randn(*desc.shape)).reorder(desc)
    larger = dn.MemoryDesc((2, 32, 9, 16), np.float32, "any")
    for primitive in (dn.Pooling("max", desc, kernel=2), dn.Resampling("linear", desc, larger)):
        assert primitive.dst_desc.blocks == desc.blocks
        assert primitive.impl.startswith("jit")
        assert "reorder" not in str(dn.explain(primitive, x)) or "sse41" in primitive.impl


@pytest.mark.parametrize("decorator", [dn.fuse, dn.freeze])
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
def test_recorded(randn, decorator, arrange):
    def network(module, x):
        small = module.max_pool(module.relu(x), 3, 2, 1)
        again = module.resize(module.avg_pool(small, 2), x.shape[2:], "linear")
        return module.silu(module.group_norm(module.concatenate([x, again], 1), 4))

    x, recorded = arrange(randn(12, 16, 48, 48)), decorator(lambda x: network(dn, x))
    for _ in range(2):
        assert_close(recorded(x), network(dn.reference, x))
        x[3, 2, 1, 0] = NAN


def test_out_may_be_the_input(randn):
    for arrange in (np.asarray, channels_last):
        for name, *arguments in (("max_pool", 3, 1, 1), ("avg_pool", 3, 1, 1), ("group_norm", 2)):
            x = arrange(randn(6, 8, 50, 50))
            x[1, 1, 1, 1] = NAN
            expected = getattr(dn.reference, name)(x, *arguments)
            assert_close(getattr(dn, name)(x, *arguments, out=x), expected)
    x = np.arange(10.0, dtype=np.float32)
    assert dn.concatenate([x[5:], x[:5]], out=x).tolist() == [5, 6, 7, 8, 9, 0, 1, 2, 3, 4]


def test_dtypes_without_a_kernel():
    x = np.array([[[2**40 + 1, 2**40]]])
    with pytest.warns(dn.FallbackWarning):
        results = [dn.max_pool(x, 2, padding=1), dn.resize(x, 1), dn.avg_pool(x, 2)]
    assert [r.ravel().tolist() for r in results] == [[2**40 + 1, 2**40], [2**40], [2**40 + 0.5]]
    assert dn.concatenate([["a"], ["bc"]]).tolist() == ["a", "bc"]
    assert dn.concatenate([1, [[2.5]]], None).tolist() == [1, 2.5]


X, DESC = np.zeros((1, 4, 5, 5), np.float32), dn.MemoryDesc((1, 4, 5, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dn.max_pool(X, (2, 6)), "axis 3 has size 5"),
        (lambda: dn.max_pool(X[0, 0], 2), "spatial axes"),
        (lambda: dn.max_pool(X, 2.0), "integers"),
        (lambda: dn.max_pool(X, 2, 0), "stride"),
        (lambda: dn.max_pool(X + 0j, 2), "complex"),
        (lambda: dn.avg_pool(X, 2, padding=2, count_include_pad=False), "only padding"),
        (lambda: dn.avg_pool(X, 2, padding=2**31 - 1), "too large|allocate"),
        (lambda: dn.resize(X, 2, "cubic"), "choose from nearest, linear"),
        (lambda: dn.resize(X, 0), "size"),
        (lambda: dn.resize(X, 2**31 - 1), "too large"),
        (lambda: dn.resize(X[:, :, :0], 2), "axis 2 has size 0"),
        (lambda: dn.group_norm(X, 3), "4 channels"),
        (lambda: dn.group_norm(X, 2, np.ones(5)), "scale"),
        (lambda: dn.concatenate([]), "at least one"),
        (lambda: dn.concatenate(3), "sequence"),
        (lambda: dn.concatenate([X, X[:, :2]]), r"arrays\[1\]"),
        (lambda: dn.concatenate([X, X], 4), "axis 4"),
        (lambda: dn.Pooling("mean", DESC, kernel=2), "choose from"),
        (lambda: dn.Pooling("max", DESC), "kernel"),
        (lambda: dn.Pooling("max", DESC, DESC, kernel=2), "dst must be"),
        (lambda: dn.Resampling("linear", DESC, dn.MemoryDesc((1, 3, 5, 5))), "dst must be"),
        (lambda: dn.BatchNorm(DESC)(X, X[0, :, 0, 0], None), "variance"),
        (lambda: dn.BatchNorm(dn.MemoryDesc((dn.RUNTIME_DIM, 4))), "runtime"),
        (lambda: dn.Concat([DESC, DESC])([X]), "2 operands"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(dn.Error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_the_maximum_of_padding_alone_is_the_lowest_value_of_the_result(dtype):
    x, lowest = np.full((1, 16, 1), 5, dtype), np.iinfo(dtype).min

    def pooled(x):
        return dn.max_pool(x, 2, 2, 1, dilation=2)

    assert (pooled(x) == lowest).all()
    assert (dn.fuse(lambda x: dn.astype(pooled(x), np.float32) * 2)(x) == 2 * int(lowest)).all()
    src, dst = dn.MemoryDesc(x.shape, dtype), dn.MemoryDesc(x.shape, "f32")
    settings = {"kernel": 2, "strides": 2, "padding": 1, "dilations": 2}
    assert (np.asarray(dn.Pooling(algorithm="max", src=src, dst=dst, **settings)(x)) == -INF).all()
