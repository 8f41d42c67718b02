"""Pickles from an earlier version load on any CPU, and compute the same.

9d51a47.pickle was made by `python make.py 9d51a47.pickle` with dnnlpy built at that commit, on
oneDNN 3.2 and AVX-512 with bf16. It holds the arrays that the objects were made from, and one
pickle for each object. Never make it again: give a new kind of object a file of its own.
"""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnnlpy as dn

ARRAYS, PICKLES = pickle.loads(Path(__file__).with_name("9d51a47.pickle").read_bytes())
given = SimpleNamespace(**ARRAYS)
x, w, row = (ARRAYS[name].astype(np.float64) for name in ("x", "w", "row"))
ROW = dn.MemoryDesc(row.shape)
n, c, position = np.indices((2, 12, 6))
BLOCKED_OFFSETS = n * 96 + c // 8 * 48 + position * 8 + c % 8


def load(name):
    return pickle.loads(PICKLES[name])


def check(actual, expected):
    assert actual.dtype == np.float32 and actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=2e-5, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize(("name", "dtype"), [("pack f32", np.float32), ("pack bf16", dn.bfloat16)])
def test_float_packs(name, dtype):
    packed = load(name)
    assert packed.dtype == dtype
    assert_array_equal(packed.weights, w.astype(dtype), strict=True)
    check(given.x @ packed, x.astype(dtype).astype(float) @ w.astype(dtype).astype(float))


def test_an_int8_pack_keeps_its_values():
    packed = load("pack int8")
    assert_array_equal(packed.weights.values, given.pack_values, strict=True)
    assert_array_equal(packed.weights.scale, given.pack_scale, strict=True)
    # Rows that span 0 to 255 are quantized exactly. 255 * (127 + 127) is beyond a 16-bit sum.
    assert_array_equal(given.pack_values[:2, :2], [[127, -127]] * 2)
    rows = given.x8.astype(np.float32)
    rows[:, :2] = 255
    check(rows @ packed, rows @ (given.pack_values * given.pack_scale.astype(float)))


def test_quantized():
    left, right = load("quantized"), load("quantized by axis")
    assert_array_equal(left.values, given.x8, strict=True)
    assert_array_equal(right.values, given.w8, strict=True)
    real = (given.x8 - 100.0) / 4, (given.w8 - np.arange(16)) * np.abs(row)
    check(dn.dequantize(right), real[1])
    check(dn.matmul(left, right), real[0] @ real[1])


@pytest.mark.parametrize(
    ("name", "dtype", "offsets"),
    [
        ("plain", dn.bfloat16, np.arange(24).reshape(6, 4).T),
        ("strided", np.int8, np.arange(80).reshape(4, 20)[:, :12:2]),
        ("blocked", np.float32, BLOCKED_OFFSETS.reshape(2, 12, 2, 3)),
        ("parsed", np.float32, BLOCKED_OFFSETS.reshape(2, 12, 2, 3)),
        ("reshaped", np.float32, BLOCKED_OFFSETS),
        ("permuted", np.float32, np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)),
        ("submemory", np.float32, np.arange(24).reshape(4, 6)[1:3, 2:5]),
    ],
)
def test_descriptors_keep_each_offset(name, dtype, offsets):
    desc = load(f"desc {name}")
    assert (desc.shape, desc.dtype) == (offsets.shape, dtype)
    assert [desc.offset(index) for index in np.ndindex(desc.shape)] == offsets.ravel().tolist()


def test_descriptors_without_offsets():
    assert load("desc empty") == dn.MemoryDesc.empty()
    assert load("desc runtime") == dn.MemoryDesc((dn.RUNTIME_DIM, 6), "u8")
    assert load("desc any") == dn.MemoryDesc((4, 6), "f32", "any")


def test_memory():
    assert_array_equal(load("memory plain").numpy(), given.x.T, strict=True)
    assert load("memory plain").desc == dn.MemoryDesc((16, 4), "f32", "ba")
    blocked = load("memory blocked")
    assert blocked.desc == load("desc blocked")
    assert_array_equal(blocked.raw.view(np.float32)[BLOCKED_OFFSETS.ravel()], given.image.ravel())


def test_attributes():
    assert load("attr grouped") == dn.Attr({"weights": dn.PerGroup(32, 2)}, fpmath="bf16")
    scales, zero_points = {"weights": dn.PerAxis(1), "dst": 0}, {"src": dn.PerTensor()}
    assert load("attr scaled") == dn.Attr(scales, zero_points)
    steps = [dn.post.leaky_relu(0.25), dn.post.subtract(ROW), dn.post.accumulate(0.5)]
    assert load("attr chained") == dn.Attr(post_ops=steps)


def test_post_ops():
    actual = dn.matmul(given.x, given.w, post_ops=load("post-ops"))
    check(actual, np.minimum(np.logaddexp(0, -x @ w) * row, 0.5))


def test_matmul_with_chosen_weights():
    weights = dn.Memory.from_numpy(given.w).reorder(load("desc chosen f32"))
    matmul = load("Matmul")
    assert weights.desc == matmul.weights_desc
    actual = matmul(given.x, weights, given.row, post_args=[given.row], out=given.x.copy())
    product = x @ w + row
    check(actual, np.maximum(product, product / 4) - row + x / 2)


def test_int8_matmul_with_chosen_weights():
    matmul, weights = load("Matmul int8"), load("memory chosen int8")
    assert weights.desc == matmul.weights_desc == load("desc chosen int8")
    assert_array_equal(weights.numpy(), given.w8, strict=True)
    actual = matmul(given.x8, weights, weights_scale=given.row[0], dst_scale=4, src_zero_point=100)
    check(actual, (given.x8 - 100.0) @ given.w8 * row / 4)


def test_elementwise_primitives():
    check(load("Eltwise")(given.x), np.clip(x / 4 + 0.375, 0, 1))
    check(load("Binary")(given.x, given.row, src0_scale=3), 3 * x / row)
    small = load("Reorder")(given.x, dst_scale=2**-6)
    assert small.flags.f_contiguous
    assert_array_equal(small, np.rint(x * 64).clip(-128, 127).astype(np.int8), strict=True)


def test_row_primitives():
    check(load("Softmax")(given.x), x - np.log(np.exp(x).sum(0)))
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5)
    check(load("LayerNorm")(given.x, given.row[0], given.w[0]), normal * row + w[0])
    check(load("Reduction")(given.x), np.cbrt((np.abs(x) ** 3).sum(0, keepdims=True) + 0.5))
