"""Eltwise, Binary and Reorder."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy import Attr, Binary, Eltwise, Memory, MemoryDesc, Reorder, post, reference
from dnnlpy._core.algorithms import BINARY, ELTWISE
from dnnlpy.testing import assert_close

MD = MemoryDesc((5, 19), "f32")
SETTINGS = [{}, {"alpha": 0.25, "beta": 2}]


def md(*shape, dtype="f32", tag=None):
    return MemoryDesc(shape, dtype, tag)


@pytest.mark.parametrize("settings", SETTINGS, ids=["defaults", "settings"])
@pytest.mark.parametrize("row", ELTWISE.values(), ids=list(ELTWISE))
def test_each_eltwise_in_place_under_each_name(randn, row, settings):
    for name in (row.name, *row.aliases):
        x = randn(5, 19) * 2
        expected = reference.Eltwise(row.name, MD, **settings)(x)
        assert_close(Eltwise(name, MD, **settings)(x, out=x), expected)


@pytest.mark.parametrize("name", [name for name in BINARY if name != "power"])
@pytest.mark.parametrize("shapes", [[(5, 19)] * 2, [(1, 19), (5, 19)], [(5, 1), (1, 19)]], ids=str)
def test_each_binary_with_broadcast(randn, name, shapes):
    a, b = (randn(*shape).round() for shape in shapes)
    arguments = (name, *(md(*shape) for shape in shapes))
    assert_close(Binary(*arguments)(a, b), reference.Binary(*arguments)(a, b))


@pytest.mark.parametrize("indices", [(0, 1, 0), (0, 1, 1), (0, 0, 0)], ids=str)
def test_binary_in_place_with_scales_and_post_ops(randn, indices):
    arrays = [randn(5, 19), randn(5, 19)]
    a, b, out = (arrays[index] for index in indices)
    attr = Attr(
        {"src0": 0, "src1": 0}, post_ops=[post.abs(), post.multiply(MD), post.accumulate(2)]
    )
    expected = np.abs(a * 0.5 - b.astype(float) * 3) * a + 2 * out
    Binary("sub", MD, MD, attr=attr)(a, b, src0_scale=0.5, src1_scale=3, post_args=[a], out=out)
    assert_close(out, expected)


def test_the_default_dst_follows_src_without_its_gaps():
    blocked, padded = md(2, 9, 3, tag="aBc8b"), MemoryDesc((2, 3), "f32", strides=(1, 5))
    assert Eltwise("relu", blocked).dst_desc == Binary("add", blocked, blocked).dst_desc == blocked
    assert Eltwise("relu", padded).dst_desc == md(2, 3, tag="ba")
    assert Binary("add", md(2, 1, dtype="s8"), md(1, 3)).dst_desc == md(2, 3, dtype="s8")


@pytest.mark.parametrize("strides", [(0, 1), (0, 0)])
def test_a_broadcast_src_gets_a_writable_dst(strides):
    src = Memory(MemoryDesc((2, 3), "f32", strides=strides))
    assert_close(Eltwise("exp", src.desc)(src).numpy(), np.ones((2, 3)))


def test_padding_is_zero_after_a_function_that_moves_zero():
    src = Memory(md(1, 3, 2, tag="aBc4b"))
    out = Memory(src.desc, np.full(8, 7, "f"))
    Eltwise("linear", src.desc, alpha=1, beta=5)(src, out=out)
    assert out.raw.view("f").tolist() == [5, 5, 5, 0] * 2


def test_reorder_quantizes_and_dequantizes():
    x, scale = np.float32([[0.25, 0.75, 100], [-1, -5, -600]]), [0.5, 2]
    real, whole = md(2, 3), md(2, 3, dtype="u8", tag="ba")
    down = Reorder(real, whole, Attr({"dst": dn.PerAxis(0)}, {"dst": dn.PerTensor()}))
    up = Reorder(whole, real, Attr({"src": 1}, {"src": 0}))
    q = down(x, dst_scale=scale, dst_zero_point=100)
    assert q.flags.f_contiguous
    assert q.tolist() == [[100, 102, 255], [100, 98, 0]]
    assert up(q, src_scale=scale, src_zero_point=100).tolist() == [[0, 1, 77.5], [0, -4, -200]]


@pytest.mark.parametrize("tag", ["ba", "AB16b16a"])
def test_reorder_within_one_buffer(randn, tag):
    x = randn(32, 48)
    src = Memory.from_numpy(x.copy())
    dst = Memory(md(32, 48, tag=tag), src)
    assert_array_equal(Reorder(src.desc, dst.desc)(src, out=dst).numpy(), x)


@pytest.mark.parametrize("tag", ["ab", "AB16b16a"])
def test_reorder_accumulates(randn, tag):
    x, y = randn(5, 19), randn(5, 19)
    out = Memory.from_numpy(y).reorder(md(5, 19, tag=tag))
    Reorder(MD, out.desc, Attr(post_ops=[post.accumulate(2)]))(x, out=out)
    assert_close(out.numpy(), x + 2 * y.astype(float))


@pytest.mark.parametrize("tag", ["ab", "AB16b16a"])
@pytest.mark.parametrize("dtype", ["s32", "s8", "u8"])
@pytest.mark.parametrize("source", ["f32", "bf16", "f64"])
def test_reorder_saturates_far_outside_the_range(source, dtype, tag):
    src, dst = md(1, 4, dtype=source), md(1, 4, dtype=dtype, tag=tag)
    x, limits = np.array([[3e9, -3e9, np.inf, -np.inf]], src.dtype), np.iinfo(dst.dtype)
    assert np.asarray(Reorder(src, dst)(x)).tolist() == [[limits.max, limits.min] * 2]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Eltwise("rellu", MD), "rellu.*choose from"),
        (lambda: Eltwise("add", MD), "unknown algorithm"),
        (lambda: Eltwise("relu", MD, md(19, 5)), r"dst \(19, 5\)"),
        (lambda: Eltwise("relu", MD, alpha="much"), "alpha"),
        (lambda: Eltwise("clip", MD, alpha=2, beta=1), "above beta"),
        (lambda: Eltwise("soft_relu", MD, alpha=0), "must not be 0"),
        (lambda: Eltwise("relu", MD, attr=Attr({"src": 0})), "no src_scale"),
        (lambda: Eltwise("relu", MD, MemoryDesc((5, 19), "f32", strides=(0, 1))), "dst"),
        (lambda: Binary("relu", MD, MD), "unknown algorithm"),
        (lambda: Binary("add", MD, md(19)), "one rank"),
        (lambda: Binary("add", MD, md(5, 2)), "do not broadcast"),
        (lambda: Binary("add", md(1, 19), md(1, 19), MD), r"dst must be \(1, 19\)"),
        (lambda: Binary("add", MD, MD, np.ones((5, 19))), "dst must be a MemoryDesc"),
        (lambda: Binary("add", MD, MD, condition=MD), "no condition"),
        (lambda: Reorder(MD, md(19, 5)), "shape"),
        (lambda: Reorder(MD, None), "dst must be a MemoryDesc"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        make()


def test_binary_power_points_to_the_function():
    with pytest.raises(dn.UnimplementedError, match=r"dn\.power"):
        Binary("power", MD, MD)
