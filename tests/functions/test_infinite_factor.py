"""An infinite factor after a smooth post-op, which the property tests leave out.

The float64 reference keeps a tiny result, and so gives infinity. In float32 that result is 0, and
the product is NaN, fused or not.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn

inf, nan = np.inf, np.nan


def by_function(x, step, factor):
    return dn.matmul(x, np.ones((1, 20), np.float32), post_ops=[step, dn.post.multiply(factor)])


def by_matmul_object(x, step, factor):
    attr = dn.Attr(post_ops=[step, dn.post.multiply(dn.MemoryDesc(factor.shape))])
    primitive = dn.Matmul(dn.MemoryDesc(x.shape), dn.MemoryDesc((1, 20)), attr=attr)
    return primitive(x, np.ones((1, 20), np.float32), post_args=[factor])


def by_binary_object(x, step, factor):
    desc = dn.MemoryDesc((len(x), 20))
    attr = dn.Attr(post_ops=[step, dn.post.multiply(dn.MemoryDesc(factor.shape))])
    primitive = dn.Binary("add", desc, desc, attr=attr)
    return primitive(x.repeat(20, 1), np.zeros(desc.shape, np.float32), post_args=[factor])


@pytest.mark.parametrize("run", [by_function, by_matmul_object, by_binary_object])
@pytest.mark.parametrize(
    ("name", "times_infinity"),
    [
        ("sigmoid", [nan, inf, inf, inf]),
        ("softplus", [nan, inf, inf, inf]),
        ("silu", [nan, -inf, nan, inf]),
        ("gelu", [nan, -inf, nan, inf]),
        ("mish", [nan, -inf, nan, inf]),
        ("tanh", [-inf, -inf, nan, inf]),
    ],
)
def test_zero_times_infinity_is_nan(run, name, times_infinity):
    x = np.float32([[-200], [-1], [0], [1]])
    factor = np.float32([[inf, -inf] * 10])
    expected = np.outer(times_infinity, np.sign(factor))
    assert_array_equal(run(x, getattr(dn.post, name)(), factor), expected)
