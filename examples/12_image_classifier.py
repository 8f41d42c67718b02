"""ResNet-50 on dnnlpy alone: say what an image shows. Pillow only decodes the file.

pip install -e '.[examples]'
python examples/12_image_classifier.py --dtype int8 photo.jpg
"""

import argparse
import json
from pathlib import Path

import numpy as np

import dnnlpy as dn

MODEL = "microsoft/resnet-50"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class ResNet:
    """A network of bottleneck blocks. `tensors` has the names that transformers gives them."""

    def __init__(self, tensors, depths, dtype="f32"):
        def layer(name, stride=1, dtype=dtype):
            """A convolution, with the batch norm after it folded into its filters."""
            scale, shift, mean, variance = (
                tensors[f"{name}.normalization.{part}"]
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            gain = scale / np.sqrt(variance + 1e-5)
            filters = tensors[f"{name}.convolution.weight"] * gain[:, None, None, None]
            filters, bias = dn.pack(filters, dtype), shift - mean * gain
            return lambda x: dn.conv(x, filters, bias, stride, padding=filters.shape[-1] // 2)

        def block(stage, index):
            name = f"resnet.encoder.stages.{stage}.layers.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            shortcut = layer(f"{name}.shortcut", stride) if index == 0 else lambda x: x
            return shortcut, *(layer(f"{name}.layer.{i}", s) for i, s in enumerate((1, stride, 1)))

        self.stem = layer("resnet.embedder.embedder", 2)
        self.blocks = [block(stage, i) for stage, depth in enumerate(depths) for i in range(depth)]
        self.head, self.bias = (
            dn.pack(tensors["classifier.1.weight"].T),
            tensors["classifier.1.bias"],
        )

    @dn.freeze
    def __call__(self, x):
        """The logits of (N, 3, 224, 224) float32 images."""
        x = dn.max_pool(dn.relu(self.stem(x)), 3, stride=2, padding=1)
        for shortcut, narrow, spatial, widen in self.blocks:
            x = dn.relu(widen(dn.relu(spatial(dn.relu(narrow(x))))) + shortcut(x))
        return dn.avg_pool(x, x.shape[2:])[:, :, 0, 0] @ self.head + self.bias


def download(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MODEL, name))


def load(dtype="f32"):
    from safetensors.numpy import load_file

    depths = json.loads(download("config.json").read_text())["depths"]
    return ResNet(load_file(download("model.safetensors")), depths, dtype)


def prepared(pixels):
    """The model's input for (height, width, 3) bytes: the middle 224 by 224, of 256 at least."""
    x = pixels.transpose(2, 0, 1)[None]
    if (factor := min(x.shape[2:]) // 256) > 1:  # a resize alone would skip most pixels
        x = dn.avg_pool(x, factor)
    size = [round(256 * n / min(x.shape[2:])) for n in x.shape[2:]]
    top, left = ((n - 224) // 2 for n in size)
    x = dn.resize(x, size, "linear")[..., top : top + 224, left : left + 224]
    return (x / np.float32(255) - MEAN[:, None, None]) / STD[:, None, None]


def drawing():
    """A spider's web, for want of a photo."""
    y, x = np.mgrid[-160:160, -160:160]
    radius, turn = np.hypot(x, y), (np.arctan2(y, x) + np.pi / 16) % (np.pi / 8) - np.pi / 16
    threads = (radius * np.abs(turn) < 1) | (radius * np.cos(np.pi / 16 - np.abs(turn)) % 14 < 1.2)
    return np.where(threads[..., None], np.uint8(235), np.uint8([20, 45, 25]))


def decoded(path):
    from PIL import Image

    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Say what an image shows.")
    parser.add_argument("image", nargs="?", help="a file; without one, a drawing of a web")
    parser.add_argument("--dtype", choices=["f32", "bf16", "int8"], default="f32")
    options = parser.parse_args()
    pixels = decoded(options.image) if options.image else drawing()
    chances = dn.softmax(load(options.dtype)(prepared(pixels)))[0]
    labels = json.loads(download("config.json").read_text())["id2label"]
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {labels[str(index)]}")
