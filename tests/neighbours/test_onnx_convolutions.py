"""The convolutions, and their references, on ONNX's own node tests."""

import importlib

import numpy as np
import pytest

import dnnlpy as dn

pytestmark = pytest.mark.neighbours


def node_tests(operator):
    from onnx.backend.test.case import node
    from onnx.helper import get_attribute_value

    importlib.import_module(f"{node.__name__}.{operator.lower()}")  # which registers them
    for case in node._NodeTestCases:
        first = case.model.graph.node[0]
        if first.op_type == operator:
            inputs, (expected,) = case.data_sets[0]
            yield {a.name: get_attribute_value(a) for a in first.attribute}, inputs, expected


def settings_of(attributes):
    pads = attributes.get("pads", [0, 0])
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :]))
    return {
        "stride": attributes.get("strides", 1),
        "dilation": attributes.get("dilations", 1),
        "groups": attributes.get("group", 1),
        "padding": "same" if "auto_pad" in attributes else pairs,
    }


def run(module, operator, attributes, inputs):
    settings = settings_of(attributes)
    if operator == "Conv":
        return module.conv(*inputs, **settings)
    if operator == "ConvTranspose":
        extra = attributes.get("output_padding", 0)
        return module.conv_transpose(*inputs, output_padding=extra, **settings)
    if operator == "ConvInteger":
        x, w, x_zero, w_zero = (*inputs, 0, 0)[:4]
        x, w = dn.Quantized(x, 1, x_zero), dn.Quantized(w, 1, w_zero, axis=0)
        return module.conv(x, w, dtype=np.int32, **settings)
    x, w, (scale, zero) = dn.Quantized(*inputs[:3]), dn.Quantized(*inputs[3:6], 0), inputs[6:]
    return module.conv(x, w, dtype=zero.dtype, out_scale=scale, out_zero_point=zero, **settings)


@pytest.mark.parametrize("module", [dn, dn.reference], ids=["product", "reference"])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose", "ConvInteger", "QLinearConv"])
def test_node_tests(module, operator):
    # dnnlpy has no output_shape, which only stands for an output padding.
    cases = [case for case in node_tests(operator) if "output_shape" not in case[0]]
    assert cases
    for attributes, inputs, expected in cases:
        dn.testing.assert_close(run(module, operator, attributes, inputs), expected)
