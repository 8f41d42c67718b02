"""What oneDNN gained after 3.2: right where the library has it, and a helpful error elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy import Attr, Binary, Matmul, Memory, MemoryDesc, PerAxis, PerGroup
from dnnlpy._ffi.features import VERSION
from dnnlpy.testing import assert_close

newer = pytest.mark.skipif(VERSION < (3, 13), reason="needs oneDNN 3.13")
SRC, BYTES = MemoryDesc((5, 64), "f32"), MemoryDesc((64, 48), "s8")
NARROW = ["f8_e5m2", "f8_e4m3", "s4", "u4"]
FEATURES = {
    **{name: lambda name=name: MemoryDesc((2, 2), name) for name in NARROW},
    "weight decompression": lambda: Matmul(SRC, BYTES),
    "grouped scales": lambda: Matmul(
        MemoryDesc((5, 64), "u8"), BYTES, attr=Attr({"weights": PerGroup(32)})
    ),
    "select": lambda: Binary("select", SRC, SRC),
}


def whole(shape, dtype):
    """Values that every one of these dtypes holds exactly."""
    low = 0 if dtype.startswith("u") else -8
    values = np.random.default_rng(shape).integers(low, 8, shape)
    return values.astype(MemoryDesc((2,), dtype).dtype)


@pytest.mark.skipif(VERSION >= (3, 3), reason="needs oneDNN 3.2")
@pytest.mark.parametrize("feature", FEATURES)
def test_an_old_library_says_how_to_get_it(feature):
    with pytest.raises(dn.UnimplementedError, match=f"no {feature}.*DNNLROOT.*conda-forge"):
        FEATURES[feature]()


@newer
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("shape", "tag"), [((4, 6), "ab"), ((4, 5), "ba"), ((6, 3), "AB16b16a")])
def test_narrow_memory_round_trips(repickle, dtype, shape, tag):
    x = whole(shape, dtype)
    memory = Memory.from_numpy(x.astype("f")).reorder(MemoryDesc(shape, dtype, tag))
    for other in (memory, repickle(memory), Memory.from_numpy(x)):
        assert other.numpy().dtype == x.dtype
        assert_array_equal(other.numpy().astype("f"), x.astype("f"))
        assert_array_equal(other.reorder(MemoryDesc(shape, "f32")).numpy(), x.astype("f"))


@newer
def test_int4_saturates_and_packs_the_low_half_first():
    memory = Memory.from_numpy(np.float32([1, -2, 100, -100, 2.5])).reorder(MemoryDesc((5,), "s4"))
    assert memory.raw.tolist() == [0xE1, 0x87, 0x02]


@newer
@pytest.mark.parametrize("dtype", NARROW[:2])
def test_fp8_matmul(dtype):
    x, w = whole((5, 64), dtype), whole((64, 48), dtype)
    mm = Matmul(MemoryDesc(x.shape, dtype), MemoryDesc(w.shape, dtype))
    assert_close(mm(x, w), x.astype(float) @ w.astype(float))


@newer
@pytest.mark.parametrize("tag", ["ab", "ba", "any"])
@pytest.mark.parametrize("dtype", ["s8", "u8", "s4", "u4"])
@pytest.mark.parametrize("shifted", [False, True], ids=["", "shifted"])
@pytest.mark.parametrize(
    ("granularity", "shape"), [(0, (1, 1)), (PerAxis(1), (1, 48)), (PerGroup(32), (2, 48))], ids=str
)
def test_weight_decompression(randn, tag, dtype, shifted, granularity, shape):
    x, w, scale = randn(5, 64), whole((64, 48), dtype), randn(*shape)
    point = whole(shape, "u8") * shifted
    attr = Attr({"weights": granularity}, {"weights": granularity} if shifted else {})
    mm = Matmul(SRC, MemoryDesc(w.shape, dtype, tag), attr=attr)
    weights = Memory.from_numpy(w).reorder(mm.weights_desc)
    result = mm(x, weights, weights_scale=scale, weights_zero_point=point if shifted else None)
    groups = w.astype(float).reshape(shape[0], -1, 48)
    assert_close(result, x @ ((groups - point[:, None]) * scale[:, None]).reshape(64, 48))


@newer
@pytest.mark.parametrize("shape", [(6, 3), (5, 1), (64, 33)])
def test_int4_weights_with_odd_rows(randn, shape):
    x, w = randn(5, shape[0]), whole(shape, "s4")
    weights = Memory.from_numpy(w)
    for desc in (weights.desc, MemoryDesc(shape, "s4", "any")):
        for operand in (w, weights):
            assert_close(Matmul(MemoryDesc(x.shape), desc)(x, operand), x @ w.astype(float))


@newer
def test_grouped_scales_on_int8_operands(randn):
    x, w, scale = whole((5, 64), "u8"), whole((64, 48), "s8"), randn(2, 48)
    result = FEATURES["grouped scales"]()(x, w, weights_scale=scale)
    assert_close(result, x.astype(float) @ (w * scale.repeat(32, 0).astype(float)))


@pytest.mark.parametrize("rows", [0, -32, 48])
def test_groups_must_divide_the_weights(rows):
    with pytest.raises(dn.InvalidArgumentsError, match="does not divide"):
        Matmul(SRC, BYTES, attr=Attr({"weights": PerGroup(rows)}))


@newer
@pytest.mark.parametrize(("dtype", "odd"), [("f32", np.nan), ("s32", 2**24 + 1), ("s8", -128)])
@pytest.mark.parametrize("shape", [(5, 19), (1, 19)])
def test_select(dtype, odd, shape):
    a, b, condition = whole((5, 19), dtype), whole(shape, dtype) + 20, whole((5, 19), "s8") // 4
    a[:, ::2] = odd
    select = Binary("select", MemoryDesc(a.shape, dtype), MemoryDesc(shape, dtype))
    assert_array_equal(select(a, b, condition), np.where(condition, a, b), strict=True)


def test_an_int32_result_keeps_its_digits_with_scales_along_k():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(200, 256, shape, np.uint8) for shape in ((3, 1030), (1030, 5)))
    scales = np.float32(2.0) ** rng.integers(-3, 2, 1030).astype(np.float32)
    descs = [dn.MemoryDesc(s, t) for s, t in ((a.shape, "u8"), (b.shape, "u8"), ((3, 5), "s32"))]
    try:
        product = dn.Matmul(*descs, attr=dn.Attr(scales={"weights": dn.PerAxis(0)}))
    except dn.UnimplementedError:
        pytest.skip("this oneDNN has no scales along K")
    expected = np.rint(a.astype(float) @ (b * scales[:, None].astype(float)))
    np.testing.assert_array_equal(np.asarray(product(a, b, weights_scale=scales)), expected)
