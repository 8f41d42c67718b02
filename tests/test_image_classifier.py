"""The image classifier computes ResNet."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

EXAMPLE = runpy.run_path(Path(__file__).parents[1] / "examples" / "12_image_classifier.py")
DEPTHS = (2, 1)
STEM = "resnet.embedder.embedder"


def blocks():
    """Each block's name and stride, and whether its shortcut is a layer."""
    for stage, depth in enumerate(DEPTHS):
        for i in range(depth):
            yield f"resnet.encoder.stages.{stage}.layers.{i}", 1 + (stage > i == 0), i == 0


@pytest.fixture(scope="module")
def tensors():
    rng, shapes, width = np.random.default_rng(0), {STEM: (16, 3, 7, 7)}, 16
    for name, _, projects in blocks():
        wide = width * (1 + projects)
        shapes |= {f"{name}.shortcut": (wide, width, 1, 1)} if projects else {}
        sides = [(12, width, 1, 1), (12, 12, 3, 3), (wide, 12, 1, 1)]
        shapes |= {f"{name}.layer.{i}": shape for i, shape in enumerate(sides)}
        width = wide
    found = {"classifier.1.weight": rng.normal(0, 0.1, (10, width))}
    found["classifier.1.bias"] = rng.normal(0, 0.1, 10)
    for name, shape in shapes.items():
        found[f"{name}.convolution.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part, mean in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            found[f"{name}.normalization.{part}"] = mean + rng.uniform(-0.3, 0.3, shape[0])
    return {name: value.astype(np.float32) for name, value in found.items()}


def resnet(t, x):
    """The logits in float64, with the channels last."""

    def windows(x, k, stride, filler=0):
        x = np.pad(x, [(0, 0), *[(k // 2, k // 2)] * 2, (0, 0)], constant_values=filler)
        return sliding_window_view(x, (k, k), (1, 2))[:, ::stride, ::stride]

    def layer(name, x, stride=1):
        w, norm = t[f"{name}.convolution.weight"], f"{name}.normalization"
        x = np.einsum("nhwcij,ocij->nhwo", windows(x, w.shape[-1], stride), w)
        x = (x - t[f"{norm}.running_mean"]) / np.sqrt(t[f"{norm}.running_var"] + 1e-5)
        return x * t[f"{norm}.weight"] + t[f"{norm}.bias"]

    x = layer(STEM, x.transpose(0, 2, 3, 1).astype(np.float64), 2).clip(0)
    x = windows(x, 3, 2, -np.inf).max((-2, -1))
    for name, stride, projects in blocks():
        y = layer(f"{name}.layer.1", layer(f"{name}.layer.0", x).clip(0), stride).clip(0)
        shortcut = layer(f"{name}.shortcut", x, stride) if projects else x
        x = (layer(f"{name}.layer.2", y) + shortcut).clip(0)
    return x.mean((1, 2)) @ t["classifier.1.weight"].T + t["classifier.1.bias"]


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8"])
def test_a_small_network(tensors, randn, dtype, batch):
    x = randn(batch, 3, 48, 40)
    actual, expected = EXAMPLE["ResNet"](tensors, DEPTHS, dtype)(x), resnet(tensors, x)
    assert actual.dtype == np.float32
    if dtype == "f32":
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
    assert cosines(actual, expected).min() > 0.999


@pytest.mark.parametrize("shape", [(100, 150), (900, 700)])
def test_any_photo_becomes_the_input(shape):
    x = EXAMPLE["prepared"](np.full((*shape, 3), 255, np.uint8))
    assert (x.shape, x.dtype) == ((1, 3, 224, 224), np.float32)
    np.testing.assert_allclose(x[0, :, 5, 5], [2.2489, 2.4286, 2.64], atol=1e-4)


@pytest.mark.network
def test_resnet_50_against_transformers():
    import torch
    import transformers
    from sklearn.datasets import load_sample_images

    x = np.concatenate([EXAMPLE["prepared"](photo) for photo in load_sample_images().images])
    model = transformers.ResNetForImageClassification.from_pretrained(EXAMPLE["MODEL"])
    with torch.inference_mode():
        expected = model(torch.tensor(x)).logits.numpy()
    np.testing.assert_allclose(EXAMPLE["load"]("f32")(x), expected, rtol=0, atol=1e-3)
    in_bytes = EXAMPLE["load"]("int8")(x)
    print("int8 cosines:", cosines(in_bytes, expected))
    assert in_bytes.argmax(1).tolist() == expected.argmax(1).tolist()
    assert cosines(in_bytes, expected).min() > 0.99
