"""ResNet-50, and single image calls on shapes that a seed draws, on each engine."""

import runpy
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import onnx_session

MODEL = "microsoft/resnet-50"


class ResNetCase(NamedTuple):
    """The peers run float32 in each case: int8 is judged against that."""

    batch: int
    precision: str
    seed: int
    group = "resnet"

    @property
    def name(self):
        return f"{self.precision} ResNet-50, batch {self.batch}"

    def images(self):
        """Smooth blotches, which are nearer to a photo than noise is."""
        coarse = np.random.default_rng(self.seed).standard_normal((self.batch, 3, 14, 14))
        return coarse.repeat(16, 2).repeat(16, 3).astype(np.float32)


class ImageCase(NamedTuple):
    title: str
    function: str  # dnnlpy's name
    shape: tuple
    argument: tuple | int  # the filters' shape, the window, or the new size
    settings: dict
    seed: int
    group = "image"
    precision = "f32"

    @property
    def name(self):
        return f"{self.title} {'×'.join(map(str, self.shape))}"

    def operands(self):
        rng = np.random.default_rng(self.seed)
        x = rng.standard_normal(self.shape, np.float32)
        if not self.function.startswith("conv"):
            return x, self.argument
        w = rng.standard_normal(self.argument) / np.sqrt(np.prod(self.argument[1:]))
        return x, w.astype(np.float32)


def resnet_cases(seed):
    return [ResNetCase(batch, precision, seed) for precision in ("f32", "int8") for batch in (1, 8)]


def image_cases(seed):
    rng = np.random.default_rng(seed)

    def near(*sizes):
        return tuple(int(rng.integers(size * 0.75, size * 1.25)) for size in sizes)

    def conv(title, lead, sizes, filters, function="conv", **settings):
        settings = {"padding": filters[-1] // 2} | settings
        return ImageCase(title, function, (*lead, *near(*sizes)), filters, settings, seed)

    def other(title, function, lead, sizes, argument, **settings):
        return ImageCase(title, function, (*lead, *near(*sizes)), argument, settings, seed)

    return [
        conv("signal, 31 taps", (1, 1), [1_000_000], (1, 1, 31)),
        conv("signal, 255 taps", (1, 1), [200_000], (1, 1, 255)),
        conv("filter bank", (4, 1), [16_000], (64, 1, 9)),
        conv("1-D layer", (2, 80), [1500], (128, 80, 3)),
        conv("gray 3×3", (1, 1), [1000, 1000], (1, 1, 3, 3)),
        conv("gray 11×11", (1, 1), [600, 600], (1, 1, 11, 11)),
        conv("RGB blur 5×5", (1, 3), [600, 800], (3, 1, 5, 5), groups=3),
        conv("RGB to RGB 3×3", (1, 3), [500, 500], (3, 3, 3, 3)),
        conv("stem 7×7", (2, 3), [224, 224], (64, 3, 7, 7), stride=2),
        conv("layer 3×3", (4, 64), [56, 56], (64, 64, 3, 3)),
        conv("layer 1×1", (4, 256), [28, 28], (128, 256, 1, 1)),
        conv("depthwise 3×3", (4, 96), [56, 56], (96, 1, 3, 3), groups=96),
        conv("depthwise 7×7", (2, 192), [28, 28], (192, 1, 7, 7), groups=192),
        conv("volume 3×3×3", (1, 1), [64, 96, 96], (1, 1, 3, 3, 3)),
        conv("3-D layer", (1, 16), [16, 40, 40], (32, 16, 3, 3, 3)),
        conv(
            "transposed", (2, 64), [40, 40], (64, 32, 4, 4), "conv_transpose", stride=2, padding=1
        ),
        other("max pool 3×3", "max_pool", (4, 64), [112, 112], 3, stride=2, padding=1),
        other("mean pool 2×2", "avg_pool", (1, 3), [1000, 1400], 2),
        other("linear resize", "resize", (1, 3), [720, 1280], near(480, 800), mode="linear"),
        other("nearest resize", "resize", (2, 64), [40, 40], (128, 128), mode="nearest"),
    ]


def _channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@cache
def _dnnlpy_model(precision):
    example = Path(__file__).parents[1] / "examples" / "12_image_classifier.py"
    return runpy.run_path(str(example))["load"](precision)


def dnnlpy_ways(case, threads):
    """Like PyTorch, it gets the images in both layouts, and the faster one counts."""
    import dnnlpy as dn

    dn.set_num_threads(threads)
    if case.group == "resnet":
        x, call = case.images(), _dnnlpy_model(case.precision)
        return [partial(call, x), partial(call, _channels_last(x))]
    x, argument = case.operands()
    call = partial(getattr(dn, case.function), **case.settings)
    return [partial(call, x, argument), partial(call, _channels_last(x), argument)]


def _torch_model():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.ResNetForImageClassification.from_pretrained(MODEL).requires_grad_(False)


def torch_ways(case, threads):
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    if case.group == "resnet":
        logits = torch.inference_mode()(lambda model, x: model(x).logits)
        x = torch.from_numpy(case.images())
        return [
            partial(logits, _torch_model().to(memory_format=f), x.to(memory_format=f))
            for f in (torch.contiguous_format, torch.channels_last)
        ]
    x, argument = case.operands()
    if case.function == "resize":
        mode = {"linear": "bilinear", "nearest": "nearest-exact"}[case.settings["mode"]]
        call = partial(functional.interpolate, mode=mode)
    else:
        call = partial(getattr(functional, f"{case.function}{x.ndim - 2}d"), **case.settings)

    def in_layout(layout):
        operands = (x, argument)
        return [torch.from_numpy(layout(v)) if isinstance(v, np.ndarray) else v for v in operands]

    return [partial(call, *in_layout(layout)) for layout in (np.asarray, _channels_last)]


def scipy_ways(case, threads):
    """SciPy filters one plane at a time, so it has only the cases that mix no channels."""
    from scipy import fft, ndimage, signal

    if case.group == "resnet" or case.function != "conv":
        return []
    x, w = case.operands()
    if len(x) > 1 or w.shape[:2] != (x.shape[1], 1):
        return []

    def by_plane(correlate):
        with fft.set_workers(threads):
            planes = [correlate(plane, taps) for plane, (taps,) in zip(x[0], w)]
        return (np.stack(planes) if len(planes) > 1 else planes[0][None])[None]

    ways = [
        partial(ndimage.correlate, mode="constant"),
        lambda plane, taps: signal.oaconvolve(plane, np.flip(taps), "same"),
        partial(signal.correlate, mode="same"),
    ]
    return [partial(by_plane, way) for way in ways]


def _onnx_resnet(batch):
    """The graph, built from the layers of the PyTorch model. The runtime folds its batch norms."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants = [], []

    def node(kind, inputs, *tensors, **attributes):
        names = [f"c{len(constants) + i}" for i in range(len(tensors))]
        constants.extend(numpy_helper.from_array(t.numpy(), n) for t, n in zip(tensors, names))
        nodes.append(helper.make_node(kind, [*inputs, *names], [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(part, x):
        conv, norm = part.convolution, part.normalization
        x = node("Conv", [x], conv.weight, strides=conv.stride, pads=conv.padding * 2)
        statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
        return node("BatchNormalization", [x], *statistics, epsilon=norm.eps)

    model = _torch_model()
    x = node("Relu", [layer(model.resnet.embedder.embedder, "x")])
    x = node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (block for stage in model.resnet.encoder.stages for block in stage.layers):
        shortcut = layer(block.shortcut, x) if hasattr(block.shortcut, "convolution") else x
        for part in block.layer[:2]:
            x = node("Relu", [layer(part, x)])
        x = node("Relu", [node("Add", [layer(block.layer[2], x), shortcut])])
    x, head = node("Flatten", [node("GlobalAveragePool", [x])]), model.classifier[1]
    logits = node("Gemm", [x], head.weight, head.bias, transB=1)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", [batch, 3, 224, 224]), (logits, None))
    ]
    graph = helper.make_graph(nodes, "resnet", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString()


def onnxruntime_ways(case, threads):
    if case.group != "resnet":
        return []
    session, feeds = onnx_session(_onnx_resnet(case.batch), threads), {"x": case.images()}
    return [lambda: session.run(None, feeds)[0]]


IMAGES = {
    "dnnlpy": dnnlpy_ways,
    "PyTorch": torch_ways,
    "ONNX Runtime": onnxruntime_ways,
    "SciPy": scipy_ways,
}
