"""MemoryDesc: construction, queries, derived descriptors and value semantics."""

import copy
import re

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy import RUNTIME_DIM, MemoryDesc, reference
from dnnlpy._ffi.descs import format_tags

BLOCKED = MemoryDesc((2, 12, 3, 4), "f32", "nChw8c")
PLAIN = MemoryDesc((4, 6), "f32")
# oneDNN's header defines these as gOI..., against their names.
MISNAMED = ("gIOhw2i8o16i2o", "gIOdhw2i8o16i2o")
SAMPLES = [
    PLAIN,
    BLOCKED,
    MemoryDesc.empty(),
    MemoryDesc((4, 6), "bf16"),
    MemoryDesc((4, 6), "f32", "ba"),
    MemoryDesc((4, 6), "f32", "any"),
    MemoryDesc((4, 6), "f32", strides=(8, 1)),
    MemoryDesc((4, 0), "s8"),
    MemoryDesc((RUNTIME_DIM, 6), "f32"),
    MemoryDesc((4, 6), "f32", strides=(RUNTIME_DIM, 1)),
    BLOCKED.reshape((2, 12, 12)),
    BLOCKED.permute_axes((1, 2, 0, 3)),
    PLAIN.submemory((2, 3), (1, 2)),
    PLAIN.submemory((2, 3), (1, 1)),
]


def offsets(md):
    return np.reshape([md.offset(index) for index in np.ndindex(md.shape)], md.shape)


@pytest.mark.parametrize("rank", range(1, 13))
def test_every_tag_and_alias_places_elements_as_the_reference_does(rank):
    rng, wrong = np.random.default_rng(rank), []
    tags = {t: s for t, s in format_tags().items() if len(re.match(r"\D+", s)[0]) == rank}
    tags.pop("any", None)
    assert tags
    for tag, spelling in tags.items():
        # A blocked axis runs one element into its second block, where the buffer stays small.
        units = reference.padded_shape((1,) * rank, spelling)
        shape = tuple(n + 1 if n > 1 else 2 + (axis == rank - 1) for axis, n in enumerate(units))
        md = MemoryDesc(shape, "u8", tag)
        expected = reference.offsets(shape, spelling if tag in MISNAMED else tag)
        ends = np.diag(np.array(shape) - 1)
        indices = list(map(tuple, [*ends, *rng.integers(shape, size=(4, rank))]))
        padded = reference.padded_shape(shape, tag)
        found = ([md.offset(i) for i in indices], md.padded_shape, md.nbytes)
        right = found == ([expected[i] for i in indices], padded, np.prod(padded))
        if not right or MemoryDesc(shape, "u8", md.tag) != md:
            wrong.append((tag, spelling))
    assert not wrong


def test_queries():
    md = BLOCKED
    assert (md.shape, md.ndim, md.dtype, md.tag) == ((2, 12, 3, 4), 4, np.float32, "aBcd8b")
    assert (md.strides, md.blocks, md.format_kind) == ((192, 96, 32, 8), ((1, 8),), "blocked")
    assert (md.padded_shape, md.padded_offsets) == ((2, 16, 3, 4), (0, 0, 0, 0))
    assert (md.nbytes, md.submemory_offset, md.has_runtime_dims) == (1536, 0, False)
    assert md.offset((1, 9, 2, 3)) == 192 + 96 + 64 + 24 + 1


@pytest.mark.parametrize("strides", [(3, 1), (1, 2), (8, 2), (1, 5), (0, 1), (0, 0)])
def test_strides(strides):
    md, expected = (
        MemoryDesc((2, 3), "f32", strides=strides),
        reference.offsets((2, 3), None, strides),
    )
    assert md.strides == strides
    np.testing.assert_array_equal(offsets(md), expected)
    assert md.nbytes >= 4 * (expected.max() + 1)


@pytest.mark.parametrize(
    ("name", "dtype"),
    {
        "f64": "d",
        "f32": "f",
        "f16": "e",
        "bf16": dn.bfloat16,
        "s32": "i",
        "s8": "b",
        "u8": "B",
    }.items(),
)
def test_dtypes_by_either_name(name, dtype):
    md = MemoryDesc((3,), name)
    assert md == MemoryDesc([3], np.dtype(dtype))
    assert (md.dtype, md.nbytes) == (dtype, 3 * np.dtype(dtype).itemsize)


def test_descriptors_with_no_size():
    empty, free = MemoryDesc.empty(), MemoryDesc((2, 3), "f32", "any")
    assert (empty.shape, empty.strides, empty.nbytes, empty.format_kind) == ((), (), 0, "undef")
    assert (free.shape, free.strides, free.nbytes, free.tag) == ((2, 3), (), 0, "any")
    assert MemoryDesc((2, 0, 3, 4), "f32", "nChw8c").nbytes == 0
    runtime = MemoryDesc((2, RUNTIME_DIM), "f32")
    assert runtime.has_runtime_dims
    assert (runtime.strides, runtime.tag) == ((RUNTIME_DIM, 1), "*")
    with pytest.raises(dn.InvalidArgumentsError, match="runtime"):
        _ = runtime.nbytes


def test_permute_axes_is_the_inverse_of_transpose():
    md = MemoryDesc((2, 3, 4), "f32").permute_axes((1, 2, 0))
    assert (md.shape, md.strides) == ((4, 2, 3), (1, 12, 4))


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("reshape", [(2, 16, 12)]),
        ("reshape", [(2, 1, 16, 3, 2, 2)]),
        ("permute_axes", [(0, 2, 3, 1)]),
        ("submemory", [(1, 8, 2, 3), (1, 8, 1, 0)]),
    ],
)
def test_derived_layouts(tag, method, arguments):
    shape = (2, 16, 3, 4)
    md = getattr(MemoryDesc(shape, "f32", tag), method)(*arguments)
    expected = getattr(reference, method)(reference.offsets(shape, tag), *arguments)
    np.testing.assert_array_equal(offsets(md), expected)
    assert md.nbytes >= 4 * (expected.max() + 1)


def test_different_descriptors_differ():
    assert len(set(SAMPLES)) == len(SAMPLES)
    assert PLAIN != (4, 6)


def test_equality_and_hash_ignore_the_stride_of_a_size_1_axis():
    assert len({MemoryDesc((1, 3), "f32", strides=(n, 1)) for n in (1, 3, 99)}) == 1


@pytest.mark.parametrize("md", SAMPLES, ids=repr)
def test_pickle_and_copy(repickle, md):
    for other in (repickle(md), copy.copy(md), copy.deepcopy(md)):
        assert (other, hash(other), repr(other)) == (md, hash(md), repr(md))


def test_a_descriptor_is_immutable(repickle):
    shape = [2, 3]
    md = MemoryDesc(shape, "f32")
    shape[0] = 7
    with pytest.raises(AttributeError):
        md.shape = (3, 2)
    assert md.shape == repickle(md).shape == (2, 3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: MemoryDesc((), "f32"), "scalar"),
        (lambda: MemoryDesc((1,) * 13, "f32"), "1 to 12"),
        (lambda: MemoryDesc((2, -1), "f32"), "negative"),
        (lambda: MemoryDesc((2.5,), "f32"), "shape"),
        (lambda: MemoryDesc((2**70,), "f32"), "overflow"),
        (lambda: MemoryDesc((2**40, 2**40), "f32"), "overflow"),
        (lambda: MemoryDesc((2**40, 2**40, 0), "f32"), "overflow"),
        (lambda: MemoryDesc((8, 2), "f32", strides=(2**60, 1)), "overflow"),
        (lambda: MemoryDesc((2,), "f33"), "f33"),
        (lambda: MemoryDesc((2,), np.int64), "int64"),
        (lambda: MemoryDesc((2,), ">f4"), ">f4"),
        (lambda: MemoryDesc((2, 3), "f32", "nchw"), "4 axes"),
        (lambda: MemoryDesc((2, 3, 4, 5), "f32", "nchv"), "near it.*nchw"),
        (lambda: MemoryDesc((2, 3), "f32", "aB0b"), "unknown format tag"),
        (lambda: MemoryDesc((2, 3), "f32", ""), "unknown format tag"),
        (lambda: MemoryDesc((2, 3), "f32", (3, 1)), "tag"),
        (lambda: MemoryDesc((2, 3), "f32", "ab", (3, 1)), "tag"),
        (lambda: MemoryDesc((2, 3), "f32", strides=(1,)), "do not match"),
        (lambda: MemoryDesc((2, 3), "f32", strides=(-3, 1)), "negative"),
        (lambda: MemoryDesc((2, 3), "f32", strides=(2, 1)), "overlap"),
        (lambda: PLAIN.offset((4, 0)), "outside"),
        (lambda: PLAIN.offset((0,)), "outside"),
        (lambda: MemoryDesc((2,), "f32", "any").offset((0,)), "definite layout"),
        (lambda: PLAIN.reshape((5, 5)), "counts differ"),
        (lambda: BLOCKED.reshape((24, 3, 4)), "contiguous"),
        (lambda: PLAIN.permute_axes((0, 1, 2)), "does not permute"),
        (lambda: PLAIN.submemory((2, 3), (3, 0)), "outside"),
        (lambda: PLAIN.submemory((2,), (0,)), "outside"),
        (lambda: PLAIN.submemory((2, 3), (RUNTIME_DIM, 0)), "runtime"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        make()


def test_any_with_runtime_dims_is_refused_with_its_cause():
    with pytest.raises(dn.InvalidArgumentsError, match=r"(?i)runtime"):
        MemoryDesc((RUNTIME_DIM, 3), "f32", "any")


def test_a_region_cannot_start_inside_a_block():
    with pytest.raises(dn.Error, match="block boundaries"):
        BLOCKED.submemory((2, 8, 3, 4), (0, 3, 0, 0))
