"""What dn.testing.assert_close lets through, and what it must not."""

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [("d", 1e-13, 1e-10), ("f", 1e-5, 1e-4), ("e", 1e-3, 1e-2), (dn.bfloat16, 1e-2, 1e-1)],
)
def test_the_tolerance_follows_the_dtype(dtype, near, far):
    assert_close(np.ones(2, dtype), [1, 1 + near])
    with pytest.raises(AssertionError, match=r"1 of 2 elements.*At \(1,\)"):
        assert_close(np.ones(2, dtype), [1, 1 + far])


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (np.float32([NAN, INF, -INF]), [NAN, INF, -INF], {}),
        (np.float16([INF]), [1e6], {}),
        (np.float32([1e-4, 100]), [0, 100], {}),
        (np.ones((0, 2), "f"), np.ones((0, 2)), {}),
        (np.int8([3]), [4], {"atol": 1}),
    ],
)
def test_passes(actual, expected, options):
    assert assert_close(actual, expected, **options) is None


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (np.float32([NAN]), [0], {}),
        (np.float32([0]), [NAN], {}),
        (np.float32([INF]), [-INF], {}),
        (np.float32([3e38]), [INF], {}),
        (np.float32([INF, 1]), [INF, 2], {}),
        (np.float32([1e-4, 100]), [0, 100], {"atol": 0}),
        (np.float32([0]), [1e-20], {}),
        (np.float32([1, 1]), [[1, 1]], {}),
        (np.int32([2**24 + 1]), [2**24], {}),
        (np.int64([2**60 + 1]), [2**60], {}),
        (np.uint8([44]), [300], {}),
        (np.uint8([44]), [300], {"rtol": 0.01}),
        (np.complex64([1 + 1j]), [1], {}),
    ],
)
def test_fails(actual, expected, options):
    with pytest.raises(AssertionError, match="differ"):
        assert_close(actual, expected, **options)
