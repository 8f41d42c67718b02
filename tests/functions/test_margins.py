"""Inputs at the very edge of a rule, where being off by one or by a flag shows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy.testing import assert_close


@pytest.mark.parametrize("width", [16, 768])
def test_layer_norm_of_rows_whose_variance_alone_overflows(width):
    signs = np.tile(np.float32([1, -1]), (8, width // 2))
    assert_close(dn.layer_norm(signs * np.float32(2.0**80)), signs)


@pytest.mark.parametrize("pair", [(64, 64), (64, 65), (-64, -64), (-64, -65)], ids=str)
@pytest.mark.parametrize("rows", [1, 8, 64])
def test_int8_packs_on_both_sides_of_the_pair_limit(pair, rows):
    """Without VNNI, 255 * 129 does not fit the 16 bits in which a kernel adds two terms."""
    values = np.tile(np.int8(pair)[:, None], (32, 64))
    packed = dn.pack(dn.Quantized(values, 1.0), np.int8)
    x = np.full((rows, 64), 255, np.float32)
    assert_close(x @ packed, x.astype(float) @ values)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_every_byte_in_a_few_rows_times_a_large_matrix(dtype):
    """Without VNNI, such rows are multiplied in two halves."""
    x = np.tile(np.arange(256).astype(dtype), (2, 1))
    w = np.random.default_rng(0).integers(-128, 128, (256, 256), np.int8)
    assert_array_equal(dn.matmul(x, w), x.astype(np.int64) @ w)


@pytest.mark.parametrize("name", ["greater", "greater_equal", "less", "less_equal"])
def test_ties_in_a_fused_comparison_whose_second_operand_is_computed(name):
    x = np.arange(-8, 8, dtype=np.float32)
    fused = dn.fuse(lambda x, y: getattr(dn, name)(x, dn.abs(y)))
    assert_array_equal(fused(x, -x), getattr(np, name)(x, np.abs(x)))


@pytest.mark.parametrize("decorate", [dn.fuse, dn.freeze])
def test_attention_keeps_its_scale_when_its_rows_are_padded(randn, decorate):
    attend = decorate(lambda x: dn.attention(y := x * 2, y, y, scale=0.05))
    for rows in (3, 5, 6, 7, 9, 13, 15):
        x = randn(rows, 8)
        y = x.astype(float) * 2
        weights = np.exp(0.05 * y @ y.T)
        assert_close(attend(x), weights / weights.sum(1, keepdims=True) @ y)


@pytest.mark.parametrize("function, shape", [(dn.matmul, (4, 4)), (dn.conv, (4, 4, 1))])
def test_an_infinity_beside_integer_weights_does_not_saturate(function, shape):
    x = np.full(shape, np.inf, np.float32)
    with pytest.raises(dn.InvalidArgumentsError, match="NaN or infinite"):
        function(x, np.ones(shape, np.int8), dtype=np.int8)


@pytest.mark.parametrize("k", [8, 3000])
@pytest.mark.parametrize("step", [dn.post.add, dn.post.multiply])
def test_a_post_op_reads_what_out_held_before(randn, k, step):
    a, b, out = randn(64, k), randn(k, 48) / k, randn(64, 48)
    expected = getattr(np, step.__name__)(a.astype(float) @ b, out)
    assert_close(dn.matmul(a, b, post_ops=[step(out)], out=out), expected)


@pytest.mark.parametrize("function", [dn.conv, dn.max_pool])
def test_same_padding_puts_an_odd_element_at_the_end(function):
    x = np.float32([[[1, 2, 4]]])
    window, expected = (
        (np.ones((1, 1, 2), "f4"), [3, 6, 4]) if function is dn.conv else (2, [2, 4, 4])
    )
    assert_array_equal(function(x, window, stride=1, padding="same"), [[expected]])


def test_a_post_op_of_a_convolution_reads_what_out_held_before(randn):
    x, w = randn(1, 2048, 8, 8), randn(64, 2048, 1, 1) / 2048
    out = randn(1, 8, 8, 64).transpose(0, 3, 1, 2)
    expected = np.einsum("nchw,oc->nohw", x, w[..., 0, 0].astype(float)) * out
    with dn.threads(1):  # where the kernel keeps its partial sums in out
        assert_close(dn.conv(x, w, post_ops=[dn.post.multiply(out)], out=out), expected)
