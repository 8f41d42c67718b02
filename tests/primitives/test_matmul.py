"""Matmul and Attr. The grid of attributes is in tests/conformance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import output_of

import dnnlpy as dn
from dnnlpy import Attr, Matmul, Memory, MemoryDesc, PerAxis, PerTensor, post
from dnnlpy._ffi.features import isa
from dnnlpy.testing import assert_close


def md(*shape, dtype="f32", tag=None):
    return MemoryDesc(shape, dtype, tag)


@pytest.mark.parametrize(
    ("a", "b"),
    [((5, 7), (7, 3)), ((2, 5, 7), (1, 7, 3)), ((2, 1, 5, 7), (1, 3, 7, 4)), ((0, 7), (7, 3))],
)
def test_batches_broadcast_and_a_vector_is_a_bias(randn, a, b):
    x, w, bias = randn(*a), randn(*b), randn(b[-1])
    mm = Matmul(md(*a), md(*b), bias=md(*(1,) * (len(a) - 1), b[-1]))
    assert_close(mm(src=x, weights=w, bias=bias), x.astype(float) @ w + bias)


@pytest.mark.parametrize(
    ("src", "weights", "attr", "dst"),
    [
        ("f32", "f32", None, "f32"),
        ("u8", "s8", None, "s32"),
        ("s8", "s8", Attr(zero_points={"src": 0}), "s32"),
        ("s8", "s8", Attr(scales={"src": 0}), "f32"),
    ],
)
def test_the_default_dst(src, weights, attr, dst):
    mm = Matmul(md(2, 3, dtype=src, tag="ba"), md(3, 4, dtype=weights), attr=attr)
    assert mm.dst_desc == md(2, 4, dtype=dst)


@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_narrow_floats_are_right_or_refused_by_name(randn, name):
    src, weights = md(9, 40, dtype=name), md(40, 17, dtype=name)
    try:
        mm = Matmul(src, weights)
    except dn.UnimplementedError as error:
        assert name == "f16" or not isa().startswith("avx512")
        assert all(part in str(error) for part in (f"src {name}", isa(), "dn.matmul"))
        return
    x, w = (randn(*desc.shape, dtype=desc.dtype) for desc in (src, weights))
    assert mm(x, w).dtype == src.dtype
    assert_close(mm(x, w), x.astype(float) @ w.astype(float))


@pytest.mark.parametrize("mode", ["strict", "bf16", "f16", "tf32", "any"])
def test_fpmath_bounds_the_error(randn, mode):
    x, w = randn(64, 64), randn(64, 64)
    mm = Matmul(md(64, 64), md(64, 64), attr=Attr(fpmath=mode))
    assert mm.attr.fpmath == mode
    rtol = dn.testing.tolerance("f32" if mode == "strict" else "bf16")
    assert_close(mm(x, w), x.astype(float) @ w, rtol=rtol)


@pytest.mark.parametrize(("src", "weights"), [("f32", "f32"), ("s8", "s8"), ("u8", "s8")])
@pytest.mark.parametrize("rows", [1, 33, dn.RUNTIME_DIM])
def test_weights_in_the_chosen_layout_serve_and_pickle(randn, repickle, src, weights, rows):
    shift = {} if src == "f32" else {"src_zero_point": 3}
    attr = Attr(zero_points={"src": 0} if shift else {})
    mm = Matmul(md(rows, 70, dtype=src), md(70, 50, dtype=weights, tag="any"), attr=attr)
    x = np.abs(randn(rows if rows > 0 else 5, 70) * 20).astype(mm.src_desc.dtype)
    w = (randn(70, 50) * 20).astype(mm.weights_desc.dtype)
    packed = Memory.from_numpy(w).reorder(mm.weights_desc)
    assert_array_equal(packed.numpy(), w)
    expected = (x.astype(float) - (3 if shift else 0)) @ w
    assert_close(mm(x, packed, **shift), expected)
    assert_close(repickle(mm)(x, repickle(packed), **shift), expected)


def test_a_chain_whose_operand_is_also_out(randn):
    x, w, row, out = randn(6, 7), randn(7, 8), randn(1, 8), randn(6, 8)
    chain = [post.multiply(md(1, 8)), post.accumulate(0.5), post.tanh(), post.subtract(md(6, 8))]
    mm = Matmul(md(6, 7), md(7, 8), attr=Attr(post_ops=chain))
    expected = np.tanh(x.astype(float) @ w * row + 0.5 * out) - out
    assert mm.arg_desc("post3") == md(6, 8)
    assert_close(mm(x, w, post_args=[row, out], out=out), expected)


def test_a_runtime_dim_may_meet_a_static_one(randn):
    x, w = randn(2, 3), randn(3, 4)
    for mm in (
        Matmul(md(dn.RUNTIME_DIM, 3), md(3, 4), md(2, 4)),
        Matmul(md(2, dn.RUNTIME_DIM), md(3, 4)),
    ):
        assert_close(mm(x, w), x.astype(float) @ w)


def test_a_runtime_dst_keeps_its_tag(randn):
    mm = Matmul(md(dn.RUNTIME_DIM, 3), md(3, 4), md(dn.RUNTIME_DIM, 4, tag="ba"))
    assert mm(randn(2, 3), randn(3, 4)).flags.f_contiguous


def test_an_axis_beyond_int32_does_not_crash():
    code = """
for m, k, tag in [(2**32, 1, "ab"), (1, 2**32, "ab"), (4, 2**32, "any")]:
    try:
        dn.Matmul(dn.MemoryDesc((m, k), "f32"), dn.MemoryDesc((k, 1), "f32", tag)).impl
    except dn.Error:
        pass
print("alive")
"""
    assert output_of(code) == "alive"


def test_attr_is_an_immutable_value(repickle):
    scales = {"weights": PerAxis(-1), "src": dn.PerGroup(1, 32), "dst": 0}
    chain = [post.gelu(), post.add(md(2, 3)), post.accumulate(2), post.clip(-1, 1)]
    attr = Attr(scales, {"src": PerTensor()}, chain, "bf16")
    other = repickle(attr)
    scales.clear()
    chain.clear()
    assert (other, hash(other)) == (attr, hash(attr))
    assert attr != Attr()
    with pytest.raises(AttributeError):
        attr.fpmath = "any"
    with pytest.raises(TypeError):
        attr.scales["src"] = 0


def build(dtype="f32", **attr):
    return Matmul(md(2, 3, dtype=dtype), md(3, 4, dtype=dtype), attr=Attr(**attr))


def call(dtype="f32", attr=None, **given):
    mm = build(dtype, **attr or {})
    return mm(np.ones((2, 3), mm.src_desc.dtype), np.ones((3, 4), mm.src_desc.dtype), **given)


SCALED, SHIFTED = {"scales": {"weights": PerAxis(1)}}, {"zero_points": {"src": 0}}
RUNTIME = md(dn.RUNTIME_DIM, dn.RUNTIME_DIM)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Matmul(md(2, 3), md(4, 5)), "K differs"),
        (lambda: Matmul(md(3), md(3)), "rank"),
        (lambda: Matmul(md(1, 2, 3), md(3, 4)), "rank"),
        (lambda: Matmul(md(2, 2, 3), md(3, 3, 4)), "batch"),
        (lambda: Matmul(md(2, 3), md(3, 4), md(4, 2)), r"dst must be \(2, 4\)"),
        (lambda: Matmul(md(2, 3), md(3, 4), bias=md(1, 3)), "bias"),
        (lambda: Matmul(md(2, 3), md(3, 4), bias=np.ones(4)), "bias must be a MemoryDesc"),
        (lambda: Matmul(np.ones((2, 3)), md(3, 4)), "src must be a MemoryDesc"),
        (lambda: Matmul(md(2, 3), MemoryDesc.empty()), "weights is the empty"),
        (lambda: Matmul(md(2, 3), md(3, 4), attr=[post.relu()]), "must be an Attr"),
        (lambda: Matmul(RUNTIME, RUNTIME)(np.ones((2, 3), "f"), np.ones((4, 2), "f")), "K differs"),
        (lambda: build(scales={"bias": 0}), "no bias_scale"),
        (lambda: build(scales={"src": 0.5}), "come with each call"),
        (lambda: build(scales={"src": 4}), "mask 4"),
        (lambda: build(scales={"src": PerAxis(2)}), "axis"),
        (lambda: build(fpmath="fast"), "fpmath"),
        (lambda: build(post_ops=["relu"]), r"post_ops\[0\]"),
        (lambda: build(post_ops=[post.add(1.0)]), "post0 must be a MemoryDesc"),
        (lambda: build(post_ops=[post.add(None)]), "post0 must be a MemoryDesc"),
        (lambda: build(post_ops=[post.add(md(3, 4))]), "does not broadcast"),
        (lambda: call(bias=np.ones(4, "f")), "without bias"),
        (lambda: call(src_scale=2), "without src_scale"),
        (lambda: call(post_args=[1]), "post_args"),
        (lambda: call(post_args=np.ones((2, 4), "f")), "post_args"),
        (lambda: call(attr={"post_ops": [post.add(md(2, 4))]}), "post_args"),
        (lambda: call(attr={"post_ops": [post.accumulate()]}), "needs out"),
        (lambda: call(attr=SCALED), "needs weights_scale"),
        (lambda: call(attr=SCALED, weights_scale=[1, 2, 3]), r"weights_scale.*\(4,\)"),
        (lambda: call("s8", SHIFTED, src_zero_point=0.5), "src_zero_point"),
        (lambda: call("s8", SHIFTED, src_zero_point=2**32 + 1), "src_zero_point"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        make()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: build("f64"), "src f64"),
        (lambda: build(post_ops=[post.relu(), post.power(md(2, 4))]), r"post-op 1 \(power\)"),
        (lambda: build(post_ops=[post.relu()] * 33), "post-op 32"),
    ],
)
def test_what_onednn_lacks_is_named(make, cause):
    with pytest.raises(dn.UnimplementedError, match=cause):
        make()
