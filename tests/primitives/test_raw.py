"""Raw primitives, and what the others say about being rewritten."""

import copy
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import output_of

import dnnlpy as dn
from dnnlpy import RUNTIME_DIM, Attr, Memory, post, reference
from dnnlpy import MemoryDesc as md
from dnnlpy._core import algorithms
from dnnlpy._ffi.features import has_rms_norm
from dnnlpy.testing import assert_close

ROWS, IMAGE = md((6, 20)), md((2, 16, 6, 6), tag="nhwc")
CHAIN = Attr(post_ops=[post.add(md((1, 20))), post.relu()])
# The class, its arguments, and the shapes of a call's operands.
CASES = {
    "Matmul": ((ROWS, md((20, 20)), None, md((1, 20)), CHAIN), [(6, 20), (20, 20), (1, 20)]),
    "Eltwise": (("eltwise_gelu_erf", ROWS), [(6, 20)]),
    "Binary": (("binary_mul", ROWS, ROWS, None, CHAIN), [(6, 20)] * 2),
    "Reorder": ((ROWS, md((6, 20), tag="ba")), [(6, 20)]),
    "Softmax": ((ROWS, None, 0, True), [(6, 20)]),
    "LayerNorm": ((ROWS,), [(6, 20), (20,), (20,)]),
    "Reduction": (("reduction_mean", ROWS, md((6, 1))), [(6, 20)]),
    "Convolution": ((IMAGE, md((8, 16, 3, 3)), None, None, 2, 1), [IMAGE.shape, (8, 16, 3, 3)]),
    "Deconvolution": ((IMAGE, md((8, 16, 3, 3)), None, None, 2, 1), [IMAGE.shape, (8, 16, 3, 3)]),
    "Pooling": (("pooling_max", IMAGE, None, 3, 2, 1), [IMAGE.shape]),
    "Resampling": (("resampling_linear", IMAGE, md((2, 16, 9, 4), tag="nhwc")), [IMAGE.shape]),
    "BatchNorm": ((IMAGE,), [IMAGE.shape, *[(16,)] * 4]),
    "Concat": (([ROWS, ROWS], None, 1), [(6, 20)] * 2),
}


def call_of(name):
    """The operands by position, the others, and the result by the reference."""
    arguments, shapes = CASES[name]
    rng = np.random.default_rng(0)
    operands = [rng.random(shape, np.float32) - 0.5 * (len(shape) > 1) for shape in shapes]
    operands = [tuple(operands)] if name == "Concat" else operands
    more = {"post_args": [rng.random((1, 20), np.float32)]} if CHAIN in arguments else {}
    return operands, more, getattr(reference, name)(*arguments)(*operands, **more)


@pytest.mark.parametrize("name", CASES)
def test_every_implementation_runs_alone(name, repickle):
    operands, more, expected = call_of(name)
    first = getattr(dn, name)(*CASES[name][0], raw=True)
    assert first.raw and first.impl == first.impls[0]
    for index, impl in enumerate(first.impls):
        chosen = repickle(getattr(dn, name)(*CASES[name][0], raw=True, impl=index))
        assert chosen.impl == copy.copy(chosen).impl == impl
        assert repr(chosen).endswith(f"; raw, on {impl}>")
        assert_close(chosen(*operands, **more), expected)
    memories = [[*map(Memory.from_numpy, x)] if name == "Concat" else x for x in operands]
    if name != "Concat":
        memories[0] = Memory.from_numpy(operands[0]).reorder(first.src_desc)
    assert dn.explain(first, *memories, **more).kernels == [first.impl]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("decorator", [dn.fuse, dn.freeze])
def test_inside_the_decorators(name, decorator):
    operands, more, expected = call_of(name)
    primitive = getattr(dn, name)(*CASES[name][0], raw=True)
    is_joined = name == "Concat"
    function = decorator(lambda *given: primitive(*([given] if is_joined else given), **more) * 2)
    for _ in range(2):
        assert_close(function(*(operands[0] if is_joined else operands)), expected * 2)


@pytest.mark.parametrize("raw", [True, False])
def test_attributes_and_statistics_of_the_row_primitives(randn, raw):
    x, row, mean = randn(6, 20), randn(20), randn(6)
    wide, scaled = x.astype(float), Attr({"src": 0, "dst": 0})
    softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    quantizing = dn.Softmax(ROWS, md((6, 20), "u8"), attr=scaled, raw=raw)
    assert_close(quantizing(x, src_scale=2, dst_scale=1 / 64), np.round(softmax * 128))
    total = dn.Reduction("sum", ROWS, md((1, 20)), attr=CHAIN, raw=raw)
    assert_close(total(x, post_args=[row]), np.maximum(wide.sum(0, keepdims=True) + row, 0))
    given = dn.LayerNorm(ROWS, eps=1, stats=md((6,)), raw=raw)
    expected = (wide - mean[:, None]) / 2 * row
    assert_close(given(x, row, mean=mean, variance=np.full(6, 3, "f")), expected)
    if not raw or has_rms_norm():
        rms = dn.LayerNorm(ROWS, eps=0, rms=True, raw=raw)
        assert_close(rms(x, row), wide / np.sqrt((wide**2).mean(1, keepdims=True)) * row)


def test_the_values_are_onednns_own():
    assert dn.Eltwise("relu", md((1,)), raw=True)(np.float32([np.nan])) == 0
    big = np.int32([16777217])
    assert dn.Binary("add", *[md((1,), "s32")] * 2, raw=True)(big, big * 0) == 16777216


def test_any_array_gives_the_same(randn):
    x = randn(6, 20)
    square = dn.Eltwise("square", ROWS, raw=True)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), "f", offset=1).reshape(x.shape)
    for odd in (np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), unaligned):
        assert_array_equal(square(odd), x * x)
    assert "does not lie as its descriptor says" in dn.explain(square, unaligned)
    wide = np.zeros((6, 40), "f")
    square(x, out=wide[:, ::2])
    assert_array_equal(wide[:, ::2], x * x)
    assert not wide[:, 1::2].any()
    y = x.copy()
    assert_array_equal(square(y, out=y[::-1]), x * x)
    with pytest.raises(dn.InvalidArgumentsError, match="descriptor"):
        square(x[:5])


def test_a_submemory_keeps_its_offset(randn):
    x = randn(8, 24)
    part = md(x.shape).submemory((6, 20), (1, 3))
    reorder = dn.Reorder(part, ROWS, raw=True)
    assert_array_equal(reorder(Memory(part, x)), x[1:7, 3:23])
    assert_array_equal(reorder(x[:6, :20].copy()), x[:6, :20])


@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_runtime_dims_stay_runtime(randn, tag):
    mm = dn.Matmul(md((RUNTIME_DIM, 20), tag=tag), md((20, 7)), raw=True)
    w = randn(20, 7)
    for rows in (2, 33, 0):
        x = randn(rows, 20)
        assert_close(mm(x, w), x.astype(float) @ w)


@pytest.mark.parametrize("dtype", ["u8", "s8"])
def test_quantized_with_any_weights_at_any_thread_count(dtype):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 60, (9, 64)), 2 * rng.integers(-30, 30, (64, 48), np.int8)
    attr = Attr({"weights": dn.PerAxis(1)}, {"src": dn.PerTensor()}, [post.accumulate(2)])
    mm = dn.Matmul(md(x.shape, dtype), md(w.shape, "s8", "any"), attr=attr, raw=True)
    weights, scale = Memory.from_numpy(w).reorder(mm.weights_desc), np.arange(48) / 64
    for threads in (1, 2):
        out = np.ones((9, 48), "f")
        with dn.threads(threads):
            mm(x.astype(mm.src_desc.dtype), weights, weights_scale=scale, src_zero_point=3, out=out)
        assert_close(out, (x - 3) @ w * scale + 2)


def test_both_scales_of_a_binary(randn):
    x, y = randn(6, 20), randn(6, 20)
    add = dn.Binary("add", ROWS, ROWS, attr=Attr({"src0": 0, "src1": 0}), raw=True)
    assert_close(add(x, y, src0_scale=2, src1_scale=3), 2.0 * x + 3.0 * y)
    assert dn.explain(add, x, y, src0_scale=np.float32(2), src1_scale=3).kernels == [add.impl]


def test_choosing_says_what_would_work():
    with pytest.raises(dn.InvalidArgumentsError, match="raw=True"):
        dn.Softmax(ROWS, impl="ref:any")
    for impl in ("fastest", 99, -1):
        with pytest.raises(dn.UnimplementedError, match=r"Choose from .*ref:any"):
            dn.Softmax(ROWS, raw=True, impl=impl)
    with pytest.raises(dn.UnimplementedError, match="src f32 ab, dst f32 ba"):
        dn.Eltwise("relu", ROWS, md((6, 20), tag="ba"), raw=True)
    assert dn.Eltwise("relu", ROWS, md((6, 20), tag="ba")).impls == ()


def test_forms_that_crash_are_refused():
    code = """
md, RT = dn.MemoryDesc, dn.RUNTIME_DIM
after = lambda op: dn.Attr(post_ops=[op])
add = after(dn.post.add(md((1, 1, 5))))
for cls, *arguments in [
    (dn.Binary, "mul", md((2,), "s8"), md((1,), "s8", strides=(2,))),
    (dn.Binary, "add", md((1, 5)), md((1, 5)), None, after(dn.post.less(md((1, 5))))),
    (dn.Matmul, md((2, RT, 4)), md((1, 4, 5)), None, None, add),
    (dn.Matmul, md((2, 3, 4)), md((1, 4, 5)), md((2, 3, 5), tag="bac"), None, add),
    (dn.Matmul, md((2**32, 1)), md((1, 1))),
    (dn.Matmul, md((2, 4)), md((4, 16)), None, md((1, 16), strides=(16, 0))),
    (dn.Reorder, md((40001,), "u8"), md((40001,), "u8", strides=(4,))),
    (dn.LayerNorm, md((2, 3)), md((2, 3), strides=(4, 1))),
    (dn.LayerNorm, md((17, 2), strides=(0, 1)), md((17, 2))),
    (dn.Softmax, md((40, 1, 1)), md((40, 1, 1), strides=(1, 45, 45))),
    (dn.Softmax, md((2, 2, 40), "u8", "aBc16b"), None, 1),
]:
    try:
        print("made", cls(*arguments, raw=True))
    except dn.UnimplementedError as error:
        assert "is refused, because" in str(error), error
compute()
"""
    assert output_of(code) == ""


def test_a_repr_says_whether_it_was_rewritten(randn):
    square = dn.Eltwise("square", md((64,)))
    assert repr(square).endswith(f"; as given, on {square.impl}>") and not square.raw
    across = dn.Eltwise("elu", ROWS, md((6, 20), tag="ba"), alpha=2)
    for text in (repr(across), dn.explain(across, randn(6, 20))):
        assert "rewritten as " in text and "reorder" in text and "Why: " in text
    assert repr(across).startswith("<Eltwise elu(2, 0) src=")
    assert "post_ops=add + relu" in repr(dn.Matmul(*CASES["Matmul"][0]))
    assert "runtime dims" in repr(dn.Matmul(md((RUNTIME_DIM, 20)), md((20, 7))))


def test_an_error_offers_only_what_works():
    with pytest.raises(dn.InvalidArgumentsError, match="choose from") as error:
        dn.Binary("plus", ROWS, ROWS)
    for name in str(error.value).split("choose from ")[1].split(", "):
        dn.Binary(name, ROWS, ROWS)
    with pytest.raises(dn.InvalidArgumentsError, match="near it") as error:
        md((2, 3, 4, 5), tag="nhw")
    for tag in str(error.value).split("near it: ")[1].split(", "):
        md((2, 3, 4, 5), tag=tag)


def test_the_literals_have_each_name_of_the_table():
    for literal, table in [(algorithms.EltwiseName, "ELTWISE"), (algorithms.BinaryName, "BINARY")]:
        rows = getattr(algorithms, table)
        names = [name for name in get_args(literal) if "select" not in name]
        assert {algorithms.find(name, rows).name for name in names} == rows.keys() - {"power"}
