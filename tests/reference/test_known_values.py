"""Pins the reference to values that are known without it."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dnnlpy import Attr, PerAxis, PerGroup, post, reference

F32, S8 = (SimpleNamespace(shape=(1,), dtype=np.dtype(code)) for code in "fb")


@pytest.mark.parametrize(
    ("name", "at_minus_one", "at_two"),
    [
        ("gelu_erf", -0.15865525, 1.95449974),
        ("gelu_tanh", -0.15880801, 1.95459769),
        ("logistic", 0.26894142, 0.88079708),
        ("swish", -0.26894142, 1.76159416),
        ("mish", -0.30340146, 1.94395896),
        ("soft_relu", 0.31326169, 2.12692801),
        ("elu", -0.63212056, 2),
        ("tanh", -0.76159416, 0.96402758),
        ("hardsigmoid", 1 / 3, 5 / 6),
        ("hardswish", -1 / 3, 5 / 3),
        ("log", math.nan, 0.69314718),
        ("clip", 0, 1),
    ],
)
def test_eltwise(name, at_minus_one, at_two):
    result = reference.Eltwise(name, F32)(np.float32([-1, 2, math.nan]))
    assert result.dtype == np.float64
    assert_allclose(result, [at_minus_one, at_two, math.nan], rtol=1e-7)


def test_rows():
    x = np.float32([1, 2, 3])
    assert_allclose(reference.softmax(x + 1000), [0.09003057, 0.24472847, 0.66524096], rtol=1e-7)
    assert_allclose(reference.layer_norm(x, 2, 1, eps=1 / 3), [-1, 1, 3])
    assert_allclose(reference.Reduction("norm_lp_sum", F32, F32, eps=11)([2, -1, 3]), [5])


def test_matmul_adds_the_bias_before_post_ops():
    chain = [post.relu(), post.multiply(2)]
    result = reference.matmul([[1.0, 2], [3, 4]], [[5.0, 6], [7, 8]], [-20, 1], chain)
    assert result.tolist() == [[0, 46], [46, 102]]


def test_matmul_attributes_apply_in_onednns_order():
    attr = Attr({"weights": PerAxis(1), "dst": 0}, {"src": 0, "dst": 0}, [post.relu()])
    scales = {"weights_scale": [0.5, 1, 100], "dst_scale": 2}
    mm = reference.Matmul(S8, S8, S8, F32, attr)
    weights = [[1, -1, 1], [2, -2, 2]]
    result = mm([[3, 4]], weights, [1, 1, 1], src_zero_point=1, dst_zero_point=-3, **scales)
    assert result.tolist() == [[0, -3, 127]]  # -0.5 rounds to even, relu gives 0, 397.5 saturates


def test_a_grouped_scale_covers_adjacent_rows():
    mm = reference.Matmul(F32, S8, attr=Attr({"weights": PerGroup(2)}))
    assert mm([[1, 2, 3, 4]], np.ones((4, 1)), weights_scale=[1, 10]).tolist() == [[73]]


def test_quantize_matches_the_example_of_onnx_quantize_linear():
    q = reference.quantize(np.float32([0, 2, 3, 1000, -254, -1000]), np.uint8, None, 2, 128)
    assert q.values.tolist() == [128, 129, 130, 255, 1, 0]


@pytest.mark.parametrize(
    ("shape", "layout", "expected"),
    [
        ((2, 3), {"tag": "ba"}, [0, 2, 4, 1, 3, 5]),
        ((2, 3), {"strides": (8, 2)}, [0, 2, 4, 8, 10, 12]),
        ((1, 2, 2, 2), {"tag": "nhwc"}, [0, 2, 4, 6, 1, 3, 5, 7]),
        ((1, 5, 1, 2), {"tag": "nChw4c"}, [0, 4, 1, 5, 2, 6, 3, 7, 8, 12]),
        ((2, 5), {"tag": "AB2b2a2b"}, [0, 1, 4, 5, 8, 2, 3, 6, 7, 10]),
    ],
)
def test_offsets(shape, layout, expected):
    assert reference.offsets(shape, **layout).ravel().tolist() == expected


def test_derived_layouts():
    layout = reference.offsets((2, 3, 4))
    assert reference.padded_shape((2, 17, 5, 4), "nChw8c") == (2, 24, 5, 4)
    assert reference.permute_axes(layout, (1, 2, 0))[3, 1].tolist() == [15, 19, 23]
    assert reference.submemory(layout, (1, 1, 2), (1, 2, 1)).tolist() == [[[21, 22]]]
