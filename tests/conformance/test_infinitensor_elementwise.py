"""Binary, pow and unary operations.

The cases are from the element-wise test of InfiniTensor's oneDNN backend,
test/kernels/intelcpu/test_mkl_element_wise.cc (Apache-2.0).
"""

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy.testing import assert_close

RAMP = np.arange(12, dtype=np.float32).reshape(1, 2, 2, 3)
MD = dn.MemoryDesc(RAMP.shape, "f32")


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("add", RAMP, [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22]),
        ("subtract", RAMP, [0] * 12),
        ("multiply", RAMP, [0, 1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121]),
        ("divide", np.ones_like(RAMP), [1] * 12),
    ],
)
def test_binary(name, x, expected):
    expected = np.reshape(expected, x.shape).astype(np.float32)
    for operation in (getattr(dn, name), dn.Binary(name, MD, MD)):
        np.testing.assert_array_equal(operation(x, x.copy()), expected, strict=True)


def test_power_of_two_tensors():
    x = np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1)
    assert_close(dn.power(x, x.copy()), np.reshape([1, 1, 4, 27], x.shape))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("relu", lambda x: np.maximum(x, 0)),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("abs", np.abs),
        ("tanh", np.tanh),
    ],
)
def test_unary(name, formula):
    for operation in (getattr(dn, name), dn.Eltwise(name, MD)):
        assert_close(operation(RAMP), formula(RAMP.astype(float)), rtol=1e-6, atol=0)
