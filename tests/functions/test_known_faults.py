"""Each call that oneDNN alone gets wrong, with the right answer written out."""

from itertools import product

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import dnnlpy as dn

F32 = np.float32
sizes = pytest.mark.parametrize("shape", [(2, 3), (515, 259)], ids=["small", "threaded"])
SPECIAL = [
    ("relu", (), nan, nan),
    ("relu", (), -inf, 0),
    ("clip", (0, 2), nan, nan),
    ("hardsigmoid", (), nan, nan),
    ("exp", (), nan, nan),
    ("exp", (), -inf, 0),
    ("exp", (), 89, inf),
    ("gelu", (), inf, inf),
    ("log", (), 1e-40, -92.10341),
    ("log", (), 0, -inf),
    ("log", (), -1, nan),
    ("maximum", (1,), nan, nan),
    ("minimum", (1,), nan, nan),
    ("greater", (1,), nan, 0),
    ("greater_equal", (1,), nan, 0),
    ("less", (1,), nan, 0),
    ("less_equal", (1,), nan, 0),
    ("not_equal", (1,), nan, 1),
    ("power", (0,), 0, 1),
    ("power", (0,), nan, 1),
]


@pytest.fixture(autouse=True)
def two_threads():
    with dn.threads(2):
        yield


def ending_in(value, shape, dtype=F32):
    """Ones, and the value in the last thread's share."""
    x = np.ones(shape, dtype)
    x.flat[-1] = value
    return x


@sizes
@pytest.mark.parametrize("how", ["alone", "in place", "post-op", "packed post-op"])
@pytest.mark.parametrize("name, args, value, right", SPECIAL)
def test_special_values(name, args, value, right, how, shape):
    x = ending_in(value, shape)
    expected = getattr(dn.reference, name)(np.ones(shape, F32), *args).astype(F32)
    expected.flat[-1] = right
    if "post-op" in how:
        a, b = np.zeros((shape[0], 32), F32), np.ones((32, shape[1]), F32)
        b = dn.pack(b) if "packed" in how else b
        actual = dn.matmul(a, b, post_ops=[dn.post.add(x), getattr(dn.post, name)(*args)])
    else:
        actual = getattr(dn, name)(x, *args, out=x if how == "in place" else None)
    assert_allclose(actual.astype(F32), expected, rtol=1e-5, atol=1e-7)


@sizes
@pytest.mark.parametrize(
    "name, right", [("maximum", nan), ("minimum", nan), ("greater", 0), ("greater_equal", 0)]
)
def test_nan_in_either_array(name, right, shape):
    x, ones = ending_in(nan, shape), np.ones(shape, F32)
    fused = dn.matmul(ones, np.eye(shape[1], dtype=F32), post_ops=getattr(dn.post, name)(x))
    for actual in (getattr(dn, name)(x, ones), getattr(dn, name)(ones, x), fused):
        assert_array_equal(actual[-1, -2:], [name != "greater", right])


@sizes
def test_the_careful_plan_accumulates_once(shape):
    out, a = np.full(shape, 10, F32), ending_in(nan, (shape[0], 32))
    post_ops = [dn.post.accumulate(), dn.post.relu()]
    dn.matmul(a, np.ones((32, shape[1]), F32), post_ops=post_ops, out=out)
    assert (out[:-1] == 42).all() and np.isnan(out[-1]).all()


def test_8_bit_products_do_not_saturate():
    assert dn.matmul(np.uint8([[255, 255]]), np.int8([[127], [127]])).tolist() == [[64770]]


@pytest.mark.parametrize("left, right", [*product([np.uint8, np.int8], repeat=2)])
@pytest.mark.parametrize("k, spread", [(256, 256), (4096, 4)])
def test_8_bit_products_are_exact(left, right, k, spread):
    rng = np.random.default_rng(0)
    a, b = ((np.iinfo(t).max - rng.integers(0, spread, (64, k))).astype(t) for t in (left, right))
    expected = (a.astype(float) @ b.T).astype(np.int32)
    assert_array_equal(dn.matmul(a, b.T), expected, strict=True)
    assert_array_equal(dn.matmul(a, b.T, bias=np.ones(64, np.int32)), expected + 1, strict=True)


@sizes
@pytest.mark.parametrize("dtype", [F32, dn.bfloat16, np.int8])
def test_an_empty_sum_is_zero_then_bias_and_post_ops(dtype, shape):
    a, b = np.ones((shape[0], 0), dtype), np.ones((0, shape[1]), dtype)
    out = np.full(shape, nan, F32)
    assert (dn.matmul(a, b, out=out) == 0).all()
    assert (dn.matmul(a, b, -3, [dn.post.square()], out=out) == 9).all()


@sizes
@pytest.mark.parametrize(
    "name, args, dtype, value, right",
    [
        ("add", (0,), np.int32, 16777217, 16777217),
        ("relu", (), np.int32, 2**31 - 1, 2**31 - 1),
        ("add", (100,), np.uint8, 200, 44),
    ],
)
def test_integer_arithmetic_is_numpys(name, args, dtype, value, right, shape):
    with pytest.warns(dn.FallbackWarning):
        actual = getattr(dn, name)(ending_in(value, shape, dtype), *args)
    assert (actual.dtype, actual.flat[-1]) == (dtype, right)


@pytest.mark.parametrize("post_op", [dn.post.add(0), dn.post.relu(), dn.post.maximum(0)])
def test_integer_post_ops_keep_an_exact_product_exact(post_op):
    a = np.full(4097, 127, np.int8)
    assert dn.matmul(a, a, post_ops=[post_op]) == 66080513


@pytest.mark.parametrize("copies", [1, 40_000])
def test_astype_truncates_and_quantize_rounds(copies):
    x = np.tile(F32([1.5, 2.5, -1.7, 126.9]), (copies, 1))
    assert (dn.astype(x, np.int8) == [1, 2, -1, 126]).all()
    assert (dn.quantize(x, scale=1).values == [2, 2, -2, 127]).all()
    x[-1, -1] = nan
    with pytest.raises(dn.InvalidArgumentsError, match="NaN"):
        dn.quantize(x, scale=1)


@pytest.mark.parametrize(
    "dtype", ["f2", dn.bfloat16, "f4", ">f4", "f8", "i1", "i4", "c16", "S3", "M8[s]", "i1,f4"]
)
def test_movement_keeps_every_bit(dtype):
    data = np.random.default_rng(0).bytes(4 * 256 * 257 * np.dtype(dtype).itemsize)
    x = np.frombuffer(data, dtype).reshape(4, 256, 257)
    for part in (x, x[:2, :3, :5]):
        actual = dn.transpose(part, (1, 2, 0))  # a 3-cycle, which is not its own inverse
        assert actual.flags.c_contiguous and actual.dtype == dtype
        assert actual.tobytes() == part.transpose(1, 2, 0).tobytes()
        assert dn.convert_layout(actual, "hwc", "chw").tobytes() == part.tobytes()


@sizes
@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_spoils_the_whole_slice_and_no_other(name, axis, value, shape):
    actual = np.moveaxis(getattr(dn, name)(ending_in(value, shape), axis), axis, 1)
    assert np.isnan(actual[-1]).all()
    share = 1 / shape[axis]
    assert_allclose(actual[:-1], share if name == "softmax" else np.log(share), rtol=1e-5)


@sizes
@pytest.mark.parametrize("axis", [0, 1])
def test_the_maximum_of_only_minus_infinity_is_not_finite(axis, shape):
    assert np.isnan(dn.softmax(np.full(shape, -inf, F32), axis)).all()


def test_long_sums_stay_accurate():
    x = np.tile(F32([9999, 10001]), 2**23)
    assert_allclose(dn.matmul(x, np.broadcast_to(F32(1), x.shape)), 1e4 * 2**24, rtol=1e-4)
    assert_allclose(dn.layer_norm(x)[-2:], [-1, 1], rtol=1e-2)
    assert_allclose(dn.softmax(x)[-2:] * 2**23, [0.119203, 0.880797], rtol=1e-3)


def test_log_keeps_its_digits_near_one():
    x = F32([1 + 2**-23, 1.001])
    assert_allclose(dn.log(x), [1.1920928e-07, 9.9954719e-04], rtol=1e-4)


def test_the_objects_keep_a_small_softplus():
    x, one = np.linspace(-80, -10, 281, dtype=F32)[:, None], np.ones((1, 1), F32)
    src, attr = dn.MemoryDesc(x.shape), dn.Attr(post_ops=[dn.post.softplus()])
    product = dn.Matmul(src, dn.MemoryDesc(one.shape), attr=attr)
    for result in (dn.Eltwise("soft_relu", src)(x), product(x, one)):
        assert_allclose(np.asarray(result), np.log1p(np.exp(x.astype(float))), rtol=2e-5)


def test_softplus_and_log_sigmoid_keep_their_signs():
    x = np.linspace(5, 80, 301, dtype=F32)
    assert dn.softplus(-x).min() >= 0 and dn.log_sigmoid(x).max() <= 0


@pytest.mark.parametrize("threads", [3, 4, 16])
@pytest.mark.parametrize("k, n", [(4096, 64), (33_000, 8)])
def test_a_batch_with_a_long_k_is_summed_whole(threads, k, n):
    x = np.arange(1, 3, dtype=np.float32)[:, None, None] * np.ones((k, n), np.float32)
    with dn.threads(threads):
        for left in (x.mT, x.mT.copy()):
            assert dn.matmul(left, x).tolist() == [[[k] * n] * n, [[4 * k] * n] * n]


@pytest.mark.parametrize("shape", [(8, 8), (3, 8, 8), (8, 128), (16, 16)])
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_small_transposes_keep_denormal_and_nan_bit_patterns(shape, dtype):
    patterns = np.array([1, 0x7F81, 0xFF81, 0x7F80_0001, 2**24 + 1]).astype(dtype)
    x = np.resize(patterns, shape).mT
    assert dn.transpose(x, range(x.ndim)).tobytes() == x.tobytes()


def test_a_float64_product_is_computed_in_float64():
    a, b = np.float32([[1, 2**-30]]), np.ones((2, 1), np.float32)
    with pytest.warns(dn.FallbackWarning):
        assert dn.matmul(a, b, dtype=np.float64) == 1 + 2**-30


@pytest.mark.filterwarnings("ignore::dnnlpy.FallbackWarning")
@pytest.mark.parametrize(
    "dtype, held", [("i1", np.int64(2**40)), ("i1", np.float32(0.25)), ("f4", np.float64(1e9 + 1))]
)
def test_accumulate_keeps_what_a_wider_out_held(dtype, held):
    ones, out = np.ones((2, 2), dtype), np.full((2, 2), held)
    dn.matmul(ones, ones, post_ops=[dn.post.accumulate()], out=out)
    assert (out == held + 2).all()


@pytest.mark.parametrize("k", [5, 513])
def test_a_nan_in_a_bfloat16_product_stays_in_its_row_and_column(k):
    a, b = np.ones((515, k), dn.bfloat16), np.ones((k, 517), dn.bfloat16)
    a[7, 0] = b[-1, 3] = np.nan
    expected = np.full((515, 517), k, np.float32)
    expected[7], expected[:, 3] = np.nan, np.nan
    np.testing.assert_array_equal(dn.matmul(a, b, dtype=np.float32), expected)


@pytest.mark.parametrize("dtype", [np.float32, dn.bfloat16, np.float16])
@pytest.mark.parametrize("size", [7, 100_003])
def test_relu_in_place_keeps_nan(dtype, size):
    x = np.resize(np.array([np.nan, -1, 2, np.inf, -np.inf, 0, -np.nan], dtype), size)
    expected = dn.reference.relu(x)
    dn.testing.assert_close(dn.relu(x, out=x), expected, rtol=0)


def test_int32_rounds_to_bfloat16_as_numpy_does():
    beside_a_tie = np.arange(-40, 41, dtype=np.int32) - 543_162_368
    dn.testing.assert_close(
        dn.astype(beside_a_tie, dn.bfloat16), beside_a_tie.astype(dn.bfloat16), rtol=0
    )


@pytest.mark.parametrize("k", [257, 385, 514, 770])
def test_an_int8_pack_is_exact_into_a_batch_with_gaps(randn, k):
    x, w = randn(3, 130, k), randn(k, 96)
    out = np.zeros((3, 132, 98), np.float32)[:, 1:-1, 1:-1]
    dn.matmul(x, dn.pack(w, np.int8), out=out)
    dn.testing.assert_close(out, dn.reference.matmul(x, dn.reference.pack(w, np.int8)), atol=1e-3)
