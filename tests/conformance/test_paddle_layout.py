"""NHWC and NCHW, and the pointer to bfloat16 data.

The cases are from PaddlePaddle's paddle/fluid/framework/data_layout_transform_test.cc (Apache-2.0).
"""

import numpy as np
import pytest

import dnnlpy as dn

SHAPE = (2, 3, 1, 2)


@pytest.mark.parametrize(
    ("source", "target", "shape", "axes"),
    [("nhwc", "nchw", (2, 2, 3, 1), (0, 3, 1, 2)), ("nchw", "nhwc", (2, 1, 2, 3), (0, 2, 3, 1))],
)
def test_float64_changes_layout_and_the_input_stays(randn, source, target, shape, axes):
    x = randn(*SHAPE, dtype=np.float64)
    before = x.copy()
    result = dn.convert_layout(x, source, target)
    assert result.shape == shape
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, before.transpose(axes), strict=True)
    np.testing.assert_array_equal(dn.convert_layout(result, target, source), before, strict=True)
    np.testing.assert_array_equal(x, before, strict=True)


def test_bfloat16_memory_points_at_the_array(randn):
    x = randn(*SHAPE, dtype=dn.bfloat16)
    memory = dn.Memory.from_numpy(x)
    assert memory.desc == dn.MemoryDesc(SHAPE, "bf16")
    assert memory.raw.ctypes.data == memory.numpy().ctypes.data == x.ctypes.data
