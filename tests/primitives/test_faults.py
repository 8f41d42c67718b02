"""Calls on which oneDNN alone is wrong, leaves its output unwritten, or crashes.

Sharing one primitive between threads is in test_contract.py.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import output_of

import dnnlpy as dn
from dnnlpy import Attr, Memory, MemoryDesc, post, reference
from dnnlpy._ffi.features import VERSION
from dnnlpy.testing import assert_close

GAP = 99
NAN, INF = np.nan, np.inf


def filled(shape, strides=None, dtype="f32"):
    """Small whole numbers, with GAP in each place between and after them."""
    md = MemoryDesc(shape, dtype, strides=strides)
    memory = Memory(md, np.full(md.nbytes + 16, GAP, md.dtype))
    memory.numpy()[...] = np.random.default_rng(shape).integers(1, 6, shape)
    return memory


def check(name, settings, sources, out, post_op=None, operand=None):
    attr = {"attr": Attr(post_ops=[post_op(operand.desc)])} if post_op else {}
    extra = {"post_args": [operand]} if post_op else {}
    arguments = (*settings, *(source.desc for source in sources), out.desc)
    expected = getattr(reference, name)(*arguments, **attr)(*sources, **extra)
    out.numpy()[...] = GAP
    getattr(dn, name)(*arguments, **attr)(*sources, **extra, out=out)
    assert_close(out.numpy(), expected)
    out.numpy()[...] = GAP
    assert (out.raw.view(out.desc.dtype) == GAP).all()


# The class, its algorithm, the dtype, then (shape, strides) of each source and of dst.
LAYOUTS = {
    "size-1 stride, mul": (
        ("Binary", ["mul"], "f32"),
        [((1, 2, 1, 2), (4, 2, 4, 1)), ((1, 1, 1, 1), None), ((1, 2, 1, 2), (4, 2, 4, 1))],
    ),
    "size-1 stride, mul to dense": (
        ("Binary", ["mul"], "f32"),
        [((1, 2, 1, 2), (4, 2, 4, 1)), ((1, 1, 1, 1), None), ((1, 2, 1, 2), None)],
    ),
    "size-1 stride, add": (
        ("Binary", ["add"], "f32"),
        [((1, 2, 3), (6, 3, 1)), ((1, 2, 3), (24, 3, 1)), ((1, 2, 3), None)],
    ),
    "size-1 stride, s8 mul": (
        ("Binary", ["mul"], "s8"),
        [((2,), None), ((1,), (2,)), ((2,), None)],
    ),
    "size-1 stride, matmul": (
        ("Matmul", [], "f32"),
        [((1, 8), None), ((8, 1), (1, 7)), ((1, 1), None)],
    ),
    "size-1 stride, softmax": (("Softmax", [], "f32"), [((2, 1), (1, 17))] * 2),
    "s8 across layouts": (
        ("Binary", ["add"], "s8"),
        [((2, 2), (1, 2)), ((2, 2), (1, 2)), ((2, 2), None)],
    ),
    "layer norm, strided src": (("LayerNorm", [], "f32"), [((2, 3), (4, 1)), ((2, 3), None)]),
    "layer norm, padded dst": (("LayerNorm", [], "f32"), [((2, 3), (4, 1))] * 2),
    "eltwise across layouts": (("Eltwise", ["square"], "f32"), [((2, 3), (1, 2)), ((2, 3), None)]),
    "layer norm of a vector": (("LayerNorm", [], "f32"), [((5,), None)] * 2),
    "reduction of no axis": (("Reduction", ["sum"], "f32"), [((2, 3), None)] * 2),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_layouts(case):
    (name, settings, dtype), layouts = LAYOUTS[case]
    *sources, out = (filled(*layout, dtype) for layout in layouts)
    check(name, settings, sources, out)


@pytest.mark.parametrize(
    ("dtype", "shape", "post_op", "operand"),
    [
        ("f32", (2, 2, 1), post.add, (1, 2, 1)),
        ("f32", (2, 2, 1), post.multiply, (1, 2, 1)),
        ("u8", (1, 1, 16, 17), post.multiply, (1, 1, 1, 17)),
    ],
)
def test_size_1_axes_with_a_binary_post_op(dtype, shape, post_op, operand):
    a, b, out, operand = (filled(s, None, dtype) for s in (shape, shape, shape, operand))
    check("Binary", ["add"], [a, b], out, post_op, operand)


@pytest.mark.parametrize(
    ("shapes", "operand"),
    [
        ([(2, 2, 1), (1, 1, 1), (2, 2, 1)], ((2, 1, 1), (2, 1, 1))),
        ([(2, 2, 1), (2, 1, 2), (2, 2, 2)], ((1, 2, 2), (4, 1, 2))),
    ],
)
def test_a_strided_post_op_operand(shapes, operand):
    *sources, out = map(filled, shapes)
    check("Matmul", [], sources, out, post.add, filled(*operand))


@pytest.mark.parametrize("shape", [(1, 1, 5), (2, 1, 5), (2, 1, 1), (1, 1, 1)])
def test_runtime_dims_at_rank_3_with_a_binary_post_op(randn, shape):
    w, operand = randn(1, 4, 5), randn(*shape)
    attr = Attr(post_ops=[post.add(MemoryDesc(shape, "f32"))])
    mm = dn.Matmul(MemoryDesc((2, dn.RUNTIME_DIM, 4), "f32"), MemoryDesc(w.shape, "f32"), attr=attr)
    for x in (randn(2, 3, 4), randn(2, 1, 4), randn(2, 40, 4)):
        assert_close(mm(x, w, post_args=[operand]), x.astype(float) @ w + operand)


@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_a_dst_scale_for_each_column(dtype):
    x, w, scale = filled((3, 4), None, dtype), filled((4, 20), None, dtype), np.arange(1, 21)
    arguments = (x.desc, w.desc, MemoryDesc((3, 20), "f32"), None, Attr({"dst": dn.PerAxis(-1)}))
    if VERSION < (3, 3):
        with pytest.raises(dn.UnimplementedError, match="dst_scale"):
            dn.Matmul(*arguments)
    else:
        result = dn.Matmul(*arguments)(x, w, dst_scale=scale)
        assert_close(result.numpy(), x.numpy().astype(float) @ w.numpy() / scale)


def test_a_strided_dst_with_a_zero_point():
    out = filled((4,), (2,))
    reorder = dn.Reorder(MemoryDesc((4,), "s8"), out.desc, Attr(zero_points={"src": 0}))
    reorder(np.int8([1, 2, -3, 127]), src_zero_point=3, out=out)
    assert out.raw.view("f")[:8].tolist() == [-2, GAP, -1, GAP, -6, GAP, 124, GAP]


@pytest.mark.parametrize("limit", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}], ids=str)
def test_fewer_threads_than_planned(limit):
    code = """
x, w, out = (np.ones(shape, "f") for shape in [(200, 300), (300, 260), (200, 260)])
dn.Matmul(dn.MemoryDesc(x.shape, "f32"), dn.MemoryDesc(w.shape, "f32"))(x, w, out=out)
print(out.min(), out.max())
"""
    assert output_of(code, env={"OMP_NUM_THREADS": "8", **limit}).split() == ["300.0", "300.0"]


def describe(*arrays):
    return [MemoryDesc(x.shape, x.dtype) for x in arrays]


def test_two_int8_products_do_not_saturate():
    x, w = np.uint8([[255, 255]]), np.int8([[127], [127]])
    assert dn.Matmul(*describe(x, w))(x, w).tolist() == [[64770]]


@pytest.mark.parametrize("tag", ["ab", "any"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("low", "k"), [(-128, 256), (120, 4096)], ids=["random", "beyond 2**24"])
def test_int8_products_are_exact(tag, dtype, low, k):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(low, 128, s).astype(t) for s, t in [((64, k), dtype), ((k, 64), np.int8)])
    mm = dn.Matmul(*describe(x), MemoryDesc(w.shape, "s8", tag))
    result = mm(x, Memory.from_numpy(w).reorder(mm.weights_desc))
    assert_array_equal(result, (x.astype(float) @ w.astype(float)).astype(np.int32), strict=True)


def test_s32_is_exact_beyond_float32():
    x = np.int32([16777217, 2**31 - 1, -(2**31), -16777217])
    (md,) = describe(x)
    assert_array_equal(dn.Binary("add", md, md)(x, np.zeros_like(x)), x)
    assert dn.Binary("add", md, md)(x, x).tolist() == [33554434, 2**31 - 1, -(2**31), -33554434]
    assert dn.Eltwise("relu", md)(x).tolist() == [16777217, 2**31 - 1, 0, 0]
    assert_array_equal(dn.Reorder(md, md)(x[::-1]), x[::-1])
    assert dn.Reduction("sum", md, MemoryDesc((1,), "s32"))(x).tolist() == [-1]


def test_u8_addition_saturates():
    x = np.uint8([200, 20])
    assert dn.Binary("add", *describe(x, x))(x, x // 2).tolist() == [255, 30]


def test_an_empty_inner_axis_gives_the_bias_and_post_ops():
    x, w, bias = np.ones((2, 0), "f"), np.ones((0, 3), "f"), np.float32([[-1, 0, 2]])
    out = np.full((2, 3), GAP, "f")
    mm = dn.Matmul(*describe(x, w, out, bias), attr=Attr(post_ops=[post.relu()]))
    assert mm(x, w, bias, out=out).tolist() == [[0, 0, 2]] * 2


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        *((name, NAN, NAN) for name in ("relu", "clip", "hardsigmoid", "exp")),
        ("gelu_erf", INF, INF),
        ("log", 1e-40, -92.1034),
    ],
)
def test_eltwise_of_special_values(name, x, expected):
    assert_close(dn.Eltwise(name, MemoryDesc((1,), "f32"))(np.float32([x])), [expected])


@pytest.mark.parametrize(("name", "expected"), {"max": NAN, "min": NAN, "ge": 0, "gt": 0}.items())
def test_binary_of_nan(name, expected):
    x = np.float32([NAN, 1])
    assert_array_equal(dn.Binary(name, *describe(x, x))(x, x[::-1].copy()), [expected] * 2)


def test_rows_with_special_values():
    x = np.float32([[NAN, 1, 2], [INF, 1, 2], [-INF] * 3])
    src, dst = describe(x, x[:, :1])
    assert np.isnan(dn.Softmax(src)(x)).all()
    assert_array_equal(dn.Reduction("max", src, dst)(x).ravel(), [NAN, INF, -INF])
    assert_array_equal(dn.Reduction("min", src, dst)(x).ravel(), [NAN, 1, -INF])


def test_a_long_sum_keeps_its_digits():
    x = np.full(2**24, 10001, "f")
    assert_close(dn.Reduction("sum", *describe(x, x[:1]))(x), [10001.0 * 2**24])


def test_an_f16_transpose_keeps_every_bit_pattern():
    bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    reorder = dn.Reorder(*(MemoryDesc(bits.shape, "f16", tag) for tag in ("ab", "ba")))
    assert_array_equal(reorder(bits.view(np.float16)).view(np.uint16), bits)
