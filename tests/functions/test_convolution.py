"""Convolutions: known values, repaired faults, errors, packs and plans."""

import gc
import pickle
import re
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import dnnlpy as dn
from dnnlpy.testing import assert_close


def plain_conv(x, w, padding=0):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *[(padding, padding)] * 2])
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@pytest.mark.parametrize("taps", [3, 64, 1001])
def test_a_signal_is_correlated_as_in_numpy(randn, taps):
    x, w = randn(20_001), randn(taps)
    expected = np.correlate(x.astype(np.float64), w)
    assert_close(dn.conv(x[None, None], w[None, None])[0, 0], expected)
    assert "NumPy" not in dn.explain(dn.conv, x[None, None], w[None, None])
    full = np.convolve(x.astype(np.float64), w)
    assert_close(dn.conv_transpose(x[None, None], w[None, None])[0, 0], full)


@pytest.mark.parametrize("prepare", [np.asarray, dn.pack])
def test_a_long_sum_keeps_its_digits(randn, prepare):
    x, w = np.full((1, 1, 100_500), 0.1, np.float32), np.full((1, 1, 100_000), 1e-5, np.float32)
    assert_close(dn.conv(x, prepare(w)), np.full((1, 1, 501), 0.1), rtol=5e-5)
    x, w = randn(2, 2002, 4, 5), randn(4, 1001, 3, 3)
    halves = [plain_conv(*pair, 1) for pair in zip(np.split(x, 2, 1), np.split(w, 2))]
    assert_close(dn.conv(x, prepare(w), padding=1, groups=2), np.concatenate(halves, 1))
    x, w = randn(1, 1, 30_000), randn(1, 1, 9001)
    x[0, 0, -2] = np.nan
    spread = np.kron(w[0, 0], [1.0, 0])[:-1]
    expected = np.correlate(x[0, 0].astype(np.float64), spread)[::2]
    assert_close(dn.conv(x, prepare(w), stride=2, dilation=2)[0, 0], expected)
    assert_close(dn.conv(x[..., :-4], prepare(w), stride=2, dilation=2)[0, 0], expected[:-2])


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_bfloat16_groups_of_one_channel_do_not_leak(special):
    x, w = np.ones((1, 16, 3, 40), dn.bfloat16), np.ones((256, 1, 1, 3), dn.bfloat16)
    x[0, 9, 1, 10] = special
    assert (dn.conv(x, w, groups=16)[0, :144] == 3).all()


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("channels", [1, 3, 20])
def test_a_special_pixel_reaches_only_its_windows(randn, channels, special):
    x, w = randn(2, channels, 20, 64), randn(channels, channels, 3, 3)
    x[1, 0, 7, 33] = special
    expected = np.maximum(plain_conv(x, w, 1), 0)
    assert_close(dn.conv(x, w, padding=1, post_ops=[dn.post.relu()]), expected)
    assert_close(dn.conv(x, w, padding=1), plain_conv(x, w, 1))


@pytest.mark.parametrize("prepare", [np.asarray, dn.pack])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_padding_holds_real_zeros(randn, special, prepare):
    x, w = randn(1, 16, 6, 6), randn(16, 16, 3, 3)
    w[2, 0, 0, 0] = special
    assert_close(dn.conv(x, prepare(w), padding=1), plain_conv(x, w, 1))


def test_a_window_wholly_in_padding_gives_the_bias(randn):
    x, w, bias = randn(1, 16, 4, 4), randn(32, 16, 3, 3), randn(32)
    assert_close(dn.conv(x, w, bias, padding=6), plain_conv(x, w, 6) + bias[:, None, None])


def test_huge_padding_takes_no_memory(randn):
    x, w = randn(1, 4, 8, 8), randn(4, 4, 3, 3)
    assert_close(dn.conv(x, w, padding=10**6, dilation=10**6), plain_conv(x, w[..., 1:2, 1:2]))


def test_empty_operands(randn):
    assert dn.conv(randn(0, 3, 8, 8), randn(4, 3, 3, 3)).shape == (0, 4, 6, 6)
    assert dn.conv(randn(1, 3, 8), dn.pack(randn(0, 3, 3), np.int8)).shape == (1, 0, 6)
    for w in (randn(2, 0, 3), dn.pack(randn(2, 0, 3), np.int8)):
        assert dn.conv(randn(1, 0, 4), w, np.float32([1, 2])).tolist() == [[[1, 1], [2, 2]]]


@pytest.mark.parametrize("channels", [2, 64, 4000])
@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 255), (np.int8, 127), (np.int8, -127)])
def test_8_bit_sums_neither_saturate_nor_round(dtype, value, channels):
    x, w = np.full((1, channels, 3, 3), value, dtype), np.full((16, channels, 3, 3), 127, np.int8)
    x[0, 0, 0, 0] -= np.sign(value).astype(dtype)
    assert dn.conv(x, w).ravel().tolist() == [int(x.sum(dtype=np.int64)) * 127] * 16


def test_an_int8_pack_of_large_weights_does_not_saturate():
    x = np.full((1, 64, 4, 4), 255, np.float32)
    w = dn.pack(dn.Quantized(np.full((16, 64, 1, 1), 127, np.int8), 1.0), np.int8)
    assert_close(dn.conv(x, w), np.full((1, 16, 4, 4), 255.0 * 127 * 64))


def test_an_int8_pack_quantizes_each_image_by_itself(randn):
    x, w = randn(3, 16, 12, 12), randn(32, 16, 3, 3)
    x[1] *= 1e4
    x[2, 0, 0, 0] = np.inf
    actual, expected = dn.conv(x, dn.pack(w, np.int8), padding=1), plain_conv(x, w, 1)
    for index in (0, 1):
        error = np.linalg.norm(actual[index] - expected[index])
        assert error < 0.03 * np.linalg.norm(expected[index])
    assert np.isnan(actual[2]).all()


@pytest.mark.parametrize("channels", [3, 20])
def test_a_depthwise_int8_post_op_reaches_the_last_channels(randn, channels):
    x, residual = np.full((1, channels, 6, 13), 255, np.float32), randn(1, channels, 6, 13)
    w = dn.pack(dn.Quantized(np.ones((channels, 1, 1, 1), np.int8), 2.0**-8), np.int8)
    actual = dn.conv(x, w, groups=channels, post_ops=[dn.post.add(channels_last(residual))])
    assert_close(actual, residual + 255 / 256)


def test_the_copy_that_folds_an_image_minds_the_gaps_between_rows(randn):
    x = randn(2, 12, 4, 16)[:, :11]
    out = np.zeros((2, 12, 16, 4), np.float32)[:, :11].swapaxes(2, 3)
    np.testing.assert_array_equal(dn.astype(x, np.float32, out=out), x)


def test_float64_goes_to_numpy(randn):
    x, w = randn(1, 2, 5, 5, dtype=np.float64), randn(3, 2, 2, 2)
    with pytest.warns(dn.FallbackWarning, match="x is float64"):
        actual = dn.conv(x, w, np.ones(3))
    assert actual.dtype == np.float64
    assert_close(actual, plain_conv(x, w) + 1)


def test_out_may_be_the_input(randn):
    for channels in (1, 16):
        x, w = channels_last(randn(4, channels, 70, 64)), randn(channels, channels, 3, 3)
        expected = plain_conv(x, w, 1) + x
        assert dn.conv(x, w, padding=1, post_ops=[dn.post.accumulate()], out=x) is x
        assert_close(x, expected)


def test_same_padding_divides_or_multiplies_the_size(randn):
    x, w = randn(1, 2, 9, 10), randn(2, 2, 3, 1)
    assert dn.conv(x, w, stride=2, padding="same").shape == (1, 2, 5, 5)
    assert dn.conv_transpose(x, w, stride=2, padding="same").shape == (1, 2, 18, 20)


def test_a_huge_stride_takes_the_first_window(randn):
    x, w = randn(1, 16, 5, 5), randn(16, 16, 3, 3)
    assert_close(dn.conv(x, w, stride=2**31 - 1, padding=1), plain_conv(x, w, 1)[..., :1, :1])


@pytest.mark.parametrize(
    ("x", "w", "settings", "message"),
    [
        ((3, 8), (4, 3), {}, "1 to 3 spatial axes"),
        ((1, 3, 8), (4, 3, 3, 3), {}, "same number of axes"),
        ((1, 3, 8), (4, 2, 3), {}, "axis 1 of x has 3 channels.* takes 2"),
        ((1, 3, 8), (4, 1, 3), {"groups": 3}, "groups=3 does not divide"),
        ((1, 3, 8, 4), (4, 3, 3, 3), {"dilation": 2}, "axis 3 has size 4 .* spans 5"),
        ((1, 3, 8), (4, 3, 0), {}, "window must be from 1"),
        ((1, 3, 8), (4, 3, 3), {"stride": 0}, "stride must be from 1"),
        ((1, 3, 8), (4, 3, 3), {"stride": 1.0}, "stride must be integers"),
        ((1, 3, 8), (4, 3, 3), {"padding": -1}, "padding must be from 0"),
        ((1, 3, 8), (4, 3, 3), {"padding": (1, 2)}, "pair for each of 1"),
        ((1, 3, 8), (4, 3, 3), {"padding": "full"}, '"same"'),
        ((1, 3, 8), (4, 3, 3), {"bias": np.ones(6, np.float32)}, "each of 4 output channels"),
        ((1, 3, 8), (4, 3, 3), {"post_ops": [dn.post.add(np.ones(4))]}, "does not broadcast"),
        ((1, 3, 8), (4, 3, 3), {"out_scale": 1}, "int8 or uint8"),
    ],
)
def test_errors_name_the_cause(randn, x, w, settings, message):
    with pytest.raises(dn.InvalidArgumentsError, match=message):
        dn.conv(randn(*x), randn(*w), **settings)


def test_errors_of_the_transpose_and_of_packs(randn):
    x, w = randn(1, 3, 2), randn(3, 4, 3)
    with pytest.raises(dn.InvalidArgumentsError, match="axis 2, output_padding 2"):
        dn.conv_transpose(x, w, stride=2, output_padding=2)
    with pytest.raises(dn.InvalidArgumentsError, match="axis 2 has size 2"):
        dn.conv_transpose(x, w, padding=2)
    with pytest.raises(dn.InvalidTypeError, match="float32 or bfloat16"):
        dn.conv_transpose(x, dn.pack(w, np.int8))
    with pytest.raises(dn.InvalidTypeError, match="not an array"):
        dn.matmul(x, dn.pack(w))
    with pytest.raises(dn.InvalidArgumentsError, match="NaN or infinity"):
        dn.pack(w * np.inf, np.int8)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
def test_a_pack_is_a_frozen_copy_that_no_call_rearranges(randn, dtype):
    w = randn(64, 32, 3, 3)
    packed = dn.pack(w, dtype)
    x = channels_last(randn(2, 32, 7, 7))
    before = dn.conv(x, packed)
    w[...] = 0
    assert before.any()
    np.testing.assert_array_equal(dn.conv(x, pickle.loads(pickle.dumps(packed))), before)
    for threads, size in ((1, 40), (2, 7), (7, 14)):
        with dn.threads(threads):
            steps = dn.explain(dn.conv, channels_last(randn(1, 32, size, size)), packed, padding=1)
        assert "careful" not in steps
        assert not any("64x32x3x3" in line and "reorder" in line for line in steps.splitlines())


def test_a_pack_lives_as_long_as_a_recording_needs_it(randn):
    x, w = randn(1, 16, 8, 8), randn(16, 16, 3, 3)
    frozen = dn.freeze(lambda x: dn.conv(x, dn.pack(w)))
    frozen(x)
    gc.collect()
    assert_close(frozen(x), plain_conv(x, w))
    packed = dn.pack(w)
    dn.conv(x, packed)
    forms = [weakref.ref(form) for form in packed._pack.forms.values()]
    del packed
    assert forms
    assert not any(form() is not None for form in forms)


@pytest.mark.parametrize("decorator", [dn.fuse, dn.freeze])
def test_scale_shift_residual_and_activation_become_post_ops(randn, decorator):
    x, w = channels_last(randn(2, 32, 14, 14)), randn(32, 32, 3, 3) / 16
    packed, (scale, shift) = dn.pack(w), randn(2, 32, 1, 1)

    @decorator
    def block(x):
        y = dn.relu(dn.conv(x, packed, padding=1) * scale + shift)
        return dn.relu(dn.conv(y, packed, padding=1) * scale + shift + x)

    y = np.maximum(plain_conv(x, w, 1) * scale + shift, 0)
    assert_close(block(x), np.maximum(plain_conv(y, w, 1) * scale + shift + x, 0))
    steps = dn.explain(block, x)
    assert "convolution + mul + add + add + relu" in steps
    assert not any(word in steps for word in ("reorder", "binary", "eltwise", "NumPy"))


@pytest.mark.parametrize("dtype", ["f32", "int8"])
def test_fusion_cuts_a_network_along_its_batch(randn, dtype):
    x, w, bias = randn(8, 16, 48, 48), randn(16, 16, 3, 3) / 12, randn(16)
    packed = dn.pack(w, dtype)

    def network(x):
        y = dn.relu(dn.conv(x, packed, bias, padding=1))
        return dn.conv(y, packed, bias, padding=1) + y

    with dn.threads(2):
        assert_close(dn.freeze(network)(x), network(x))
        assert dn.explain(dn.freeze(network), x).splitlines()[3].startswith("  for each")


@pytest.mark.parametrize(
    ("x", "w", "groups"),
    [
        ((1, 1, 200, 200), (1, 1, 31, 31), 1),
        ((1, 3, 99, 101), (3, 1, 5, 5), 3),
        ((2, 15, 30, 30), (21, 5, 3, 3), 3),
        ((1, 32, 3000), (32, 1, 301), 32),
        ((1, 16, 3000), (32, 16, 301), 1),
        ((1, 1, 20, 20, 40), (1, 1, 3, 3, 3), 1),
    ],
    ids=str,
)
def test_awkward_shapes_run_on_fast_kernels(randn, x, w, groups):
    steps = dn.explain(dn.conv, randn(*x), randn(*w), padding="same", groups=groups)
    assert "NumPy" not in steps
    assert not any("ref" in kernel for kernel in steps.kernels)


def test_an_object_keeps_blocked_images_blocked(randn):
    x, w = randn(2, 32, 10, 10), randn(32, 32, 3, 3)
    tag = "nChw16c" if "512" in dn.info().isa else "nChw8c"
    blocked = dn.MemoryDesc(x.shape, np.float32, tag)
    conv = dn.Convolution(blocked, dn.MemoryDesc(w.shape, np.float32, "any"), blocked, padding=1)
    src = dn.Memory.from_numpy(x).reorder(blocked)
    weights = dn.Memory.from_numpy(w).reorder(conv.weights_desc)
    assert_close(conv(src, weights).numpy(), plain_conv(x, w, 1))
    assert "reorder" not in dn.explain(conv, src, weights)
    assert not conv.impl.startswith("ref")


@pytest.mark.parametrize("dilation", [1, 3])
def test_a_long_signal_is_upsampled_without_a_strided_kernel(randn, dilation):
    x, w = randn(1, 1, 1 << 17), randn(1, 1, 3)
    expected = np.zeros(2 * x.size - 1 + 2 * dilation)
    for tap in range(3):
        expected[tap * dilation :: 2][: x.size] += w[0, 0, tap] * x[0, 0].astype(float)
    settings = {"stride": 2, "dilation": dilation}
    assert_close(dn.conv_transpose(x, w, **settings)[0, 0], expected)
    assert "conv_strided" not in dn.explain(dn.conv_transpose, x, w, **settings)


@pytest.mark.parametrize("function", [dn.conv, dn.conv_transpose])
def test_no_kernel_gets_a_row_that_takes_seconds_to_plan(randn, function):
    x, w = randn(1, 16, 100_001), randn(16, 16, 3)
    twin = getattr(dn.reference, function.__name__)
    assert_close(function(x, w, padding=1), twin(x, w, padding=1))
    lines = [line for line in dn.explain(function, x, w, padding=1).split("\n") if "src" in line]
    widths = [re.search(r"convolution.*-> f32\[1x16x(\d+)", line) for line in lines]
    assert max(int(width[1]) for width in widths if width) <= 32 << 10


@pytest.mark.parametrize(("groups", "outputs"), [(1, 70), (3, 70), (2, 4), (3, 2)])
@pytest.mark.parametrize("zero_point", [0, 3])
def test_bytes_with_one_input_channel(groups, outputs, zero_point):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, (2, groups, 3), np.int8)
    w = rng.integers(-9, 9, (groups * outputs, 1, 3), np.int8)
    scales = 2.0 ** rng.integers(-2, 0, len(w))
    expected = ((x - zero_point).repeat(outputs, 1) * w[:, 0].astype(int)).sum(-1) * scales + 1
    factors = dn.Quantized(x, 1.0, zero_point), dn.Quantized(w, scales, axis=0)
    assert_close(dn.conv(*factors, np.ones(len(w), np.float32), groups=groups)[..., 0], expected)
