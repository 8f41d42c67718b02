"""Descriptor size, reshape and permute_axes.

The cases are from oneDNN's tests/gtests/api/test_memory_desc_ops.cpp (Intel, Apache-2.0).
"""

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy._ffi import descs
from dnnlpy._ffi.library import check, ffi, lib

RUNTIME = ((dn.RUNTIME_DIM,), (1,))
EMPTY = ()


def make(shape=None, layout=None, padded=None):
    """An f32 descriptor from a tag or strides. oneDNN has no constructor that takes `padded`."""
    if shape is None:
        return dn.MemoryDesc.empty()
    md = dn.MemoryDesc(shape, "f32", **{"tag" if isinstance(layout, str) else "strides": layout})
    if padded is None:
        return md
    private = descs.clone(md._desc.handle)  # the original is shared through a cache
    sizes = ffi.new("int64_t **")
    check(lib.dnnl_memory_desc_query(private.handle, lib.dnnl_query_padded_dims, sizes), "query")
    sizes[0][0 : len(padded)] = padded
    result = dn.MemoryDesc._of(private, None)
    assert (result.padded_shape, md.padded_shape) == (padded, shape)
    return result


# A source, and a shape that it cannot take. The first three are refused in both directions.
OTHER_VOLUME = [
    (((2, 2, 1, 1), "abcd"), ((2, 2, 2, 1, 1), "abcde")),
    (((2, 1), (1, 1)), ((2, 1, 2), (2, 2, 1))),
    (((6, 2), "ab"), ((6,), "a")),
]
BAD_RESHAPES = [
    (((2, 3, 0, 2), "cdba"), (6, 0, 2)),
    (((6, 2), "ba"), (12,)),
    (((6, 2), (3, 1)), (12,)),
    (((6, 1, 2), (4, 2, 1), (6, 2, 2)), (6, 2)),
    (((6, 2, 2), (6, 2, 1), (6, 3, 2)), (6, 4)),
    (((6,), (1,), (12,)), (2, 3)),
    (((2, 8, 3, 4), "aBcd8b"), (2, 96)),
    (EMPTY, ()),
    (RUNTIME, (dn.RUNTIME_DIM,)),
]
RESHAPES = [
    (((2, 0, 2), "abc"), ((2, 0, 2, 1), "abcd")),
    (((2, 0, 2), "abc"), ((2, 0, 1, 2, 1), "abcde")),
    (((2, 1, 0, 2), "abcd"), ((2, 0, 2, 1), "abcd")),
    (((31, 1, 0, 2), "Abcd16a"), ((1, 31, 0, 2, 1), "aBcde16b")),
    (((2, 3, 0, 2), (6, 2, 2, 1)), ((6, 0, 2), (2, 2, 1))),
    (((2, 1), (2, 2)), ((2,), (2,))),
    (((2, 1), (2, 2)), ((2, 1, 1), (2, 2, 1))),
    (((2, 1), (2, 2)), ((2, 1, 1), (2, 1, 2))),
    (((2, 1), (2, 2)), ((2, 1, 1), (2, 2, 2))),
    (((2, 2), "ab"), ((2, 2, 1), "abc")),
    (((2, 1), "ab"), ((1, 2, 1, 1), "abcd")),
    (((1, 2, 1), "abc"), ((2,), "a")),
    (((3, 4, 5, 6), "ABcd16b16a"), ((1, 3, 4, 5, 6), "aBCde16c16b")),
    (((2, 1, 1), (2, 2, 1), (2, 1, 2)), ((2, 1), (2, 1), (2, 2))),
    (((6, 2), "ab"), ((3, 2, 2), "abc")),
    (((6, 2), "ab"), ((2, 3, 2), "abc")),
    (((6, 2), "ba"), ((2, 3, 2), (3, 1, 6))),
    (((6, 2), (4, 1), (6, 4)), ((2, 3, 2), (12, 4, 1), (2, 3, 4))),
    (((1, 15, 12), "aBc8b"), ((1, 15, 3, 4), "aBcd8b")),
    (((1, 15, 12), "aBc8b"), ((1, 15, 2, 3, 2), "aBcde8b")),
    (((15, 3, 4), "abc"), ((3, 5, 6, 1, 2), "abcde")),
    (((15, 3, 4), "bca"), ((3, 5, 6, 1, 2), (5, 1, 30, 30, 15))),
]
# Going back, either size-1 axis could be the padded one.
ONE_WAY = [(((2, 1, 1), (2, 1, 1), (2, 2, 1)), ((2, 1), (2, 1), (2, 2)))]
BAD_PERMUTATIONS = [
    *((((2, 2, 1, 1), "abcd"), (0, 1, 2, last)) for last in (2, 4, -1)),
    (EMPTY, ()),
    (RUNTIME, (0,)),
]
PERMUTATIONS = [
    (((2, 1), "ab"), ((2, 1), "ab"), (0, 1)),
    (((2, 1), "ab"), ((1, 2), "ba"), (1, 0)),
    (((2, 1), "ba"), ((1, 2), "ab"), (1, 0)),
    (((2, 3), (4, 1), (2, 4)), ((3, 2), (1, 4), (4, 2)), (1, 0)),
    (((3, 2), (2, 30)), ((2, 3), (30, 2)), (1, 0)),
    (((2, 3, 4, 5), "acdb"), ((2, 4, 5, 3), "abcd"), (0, 3, 1, 2)),
    (((2, 3, 4, 5), "cdba"), ((4, 5, 3, 2), "abcd"), (3, 2, 0, 1)),
    (((2, 15, 3, 4), "ABcd16b16a"), ((15, 2, 3, 4), "BAcd16a16b"), (1, 0, 2, 3)),
    (
        ((3, 2, 15, 3, 4, 5), "aBCdef16b16c"),
        ((3, 15, 2, 3, 4, 5), "aCBdef16c16b"),
        (0, 2, 1, 3, 4, 5),
    ),
]


def both_ways(rows):
    return rows + [row[::-1] for row in rows]


def test_no_row_is_missing():
    tables = (OTHER_VOLUME, BAD_RESHAPES, RESHAPES, ONE_WAY, BAD_PERMUTATIONS, PERMUTATIONS)
    assert sum(map(len, tables)) == 49


def test_size():
    ones, spread = (make((1, 1, 1, 1), strides) for strides in ((1, 1, 1, 1), (8, 4, 2, 1)))
    blocked = make((1, 4, 1, 1), "nChw8c")
    assert ones == spread
    assert blocked not in (ones, spread)
    assert (ones.nbytes, spread.nbytes, blocked.nbytes) == (4, 4, 32)


@pytest.mark.parametrize(("source", "target"), both_ways(RESHAPES) + ONE_WAY, ids=str)
def test_reshape(source, target):
    assert make(*source).reshape(target[0]) == make(*target)


@pytest.mark.parametrize(
    ("source", "shape"), [(a, b[0]) for a, b in both_ways(OTHER_VOLUME)] + BAD_RESHAPES, ids=str
)
def test_reshape_is_refused(source, shape):
    md = make(*source)
    with pytest.raises(dn.InvalidArgumentsError):
        md.reshape(shape)


@pytest.mark.parametrize(("source", "target", "permutation"), PERMUTATIONS, ids=str)
def test_permute_axes_and_back(source, target, permutation):
    assert make(*source).permute_axes(permutation) == make(*target)
    assert make(*target).permute_axes(np.argsort(permutation)) == make(*source)


@pytest.mark.parametrize(("source", "permutation"), BAD_PERMUTATIONS, ids=str)
def test_permute_axes_is_refused(source, permutation):
    md = make(*source)
    with pytest.raises(dn.InvalidArgumentsError):
        md.permute_axes(permutation)
