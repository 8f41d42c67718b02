"""Reshapes that read the axes in straight or reverse order.

The cases are from OpenVINO's reshape_opt_kernel.cpp tests (Intel, Apache-2.0).
"""

import numpy as np
import pytest

import dnnlpy as dn

SIX = [1, 2, 3, 4, 5, 6]
TWELVE = [11, 12, 13, 14, 15, 16, 21, 22, 23, 24, 25, 26]
TWELVE_REVERSED = [[11, 21, 13, 23, 15, 25], [12, 22, 14, 24, 16, 26]]
SHAPES = [(2, 3, 2), (1, 2, 3, 2), (1, 1, 1, 1, 2, 3, 2)]
CASES = [
    (SIX, (3, 2), "straight", [[1, 2, 3], [4, 5, 6]]),
    (SIX, (3, 2), "straight", SIX),
    (SIX, (3, 2), "reverse", [[1, 3, 5], [2, 4, 6]]),
    (SIX, (3, 2), "reverse", [1, 3, 5, 2, 4, 6]),
    *((TWELVE, shape, "straight", [TWELVE[:6], TWELVE[6:]]) for shape in SHAPES),
    *((TWELVE, shape, "reverse", TWELVE_REVERSED) for shape in SHAPES),
]


def with_function(x, axes, shape):
    return dn.transpose(x, axes).reshape(shape)


def with_objects(x, axes, shape):
    source = dn.Memory.from_numpy(x)
    permuted = dn.Memory(source.desc.permute_axes(np.argsort(axes)), source)
    dense = permuted.reorder(dn.MemoryDesc(permuted.desc.shape, "s32"))
    return dn.Memory(dense.desc.reshape(shape), dense).numpy()


@pytest.mark.parametrize("reshape", [with_function, with_objects])
@pytest.mark.parametrize(("values", "shape", "order", "expected"), CASES)
def test_reshape(reshape, values, shape, order, expected):
    x, expected = np.int32(values).reshape(shape), np.int32(expected)
    axes = tuple(range(x.ndim))[:: 1 if order == "straight" else -1]
    np.testing.assert_array_equal(reshape(x, axes, expected.shape), expected, strict=True)
