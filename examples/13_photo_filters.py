"""Blur, sharpen and resize a photo.

    python examples/13_photo_filters.py photo.jpg folder

This writes blurred.png, sharpened.png and resized.png into the folder, and needs Pillow to decode
and save them. With no arguments, it draws a picture of its own and writes nothing.
"""

import sys
from pathlib import Path

import numpy as np

import dnnlpy as dn


def blur(x, sigma):
    """A Gaussian blur of each channel: down the columns, and then along the rows."""
    radius, channels = round(3 * sigma), x.shape[1]
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1, dtype=np.float32) / sigma) ** 2)
    for axis, window in ((2, (-1, 1)), (3, (1, -1))):
        # The padding is black. Dividing by the weight that falls inside keeps the edges bright.
        inside = np.convolve(np.ones(x.shape[axis], np.float32), bell)[radius:][: x.shape[axis]]
        filters = np.tile(bell.reshape(window), (channels, 1, 1, 1))
        x = dn.divide(dn.conv(x, filters, padding="same", groups=channels), inside.reshape(window))
    return x


def sharpen(x, sigma, amount):
    """Add to the image the detail that a blur would take from it."""
    return dn.add(x, dn.multiply(dn.subtract(x, blur(x, sigma)), amount))


def resize(x, width):
    """Keep the proportions. Averaging first keeps fine stripes from turning into false ones."""
    height = max(round(x.shape[2] * width / x.shape[3]), 1)
    factors = [max(old // new, 1) for old, new in zip(x.shape[2:], (height, width))]
    return dn.resize(dn.avg_pool(x, factors, ceil_mode=True), (height, width), "linear")


def to_bytes(x):
    return dn.astype(dn.round(dn.clip(x, 0, 255)), np.uint8)


def filtered(pixels):
    """Each filter's result for a uint8 array of (height, width, channels), in that form too."""
    image = pixels.transpose(2, 0, 1)[None]  # (N, C, H, W), and still channels-last in memory
    x = dn.astype(image, np.float32)
    results = {
        "blurred": to_bytes(blur(x, sigma=3)),
        "sharpened": to_bytes(sharpen(x, sigma=1.5, amount=1)),
        "resized": resize(image, width=200),  # uint8 in, uint8 out
    }
    return {name: result[0].transpose(1, 2, 0) for name, result in results.items()}


def draw():
    """An orange disc on a blue gradient."""
    y, x = np.ogrid[:360, :480]
    sky = np.stack(np.broadcast_arrays(60 + y // 4, 90 + x // 8, 200), -1)
    disc = (y - 180) ** 2 + (x - 240) ** 2 < 100**2
    return np.where(disc[..., None], (220, 150, 60), sky).astype(np.uint8)


def describe(name, pixels):
    step = np.abs(np.diff(pixels.astype(int), axis=1)).max(initial=0)
    print(f"{name:10} {pixels.shape}, mean {pixels.mean():.1f}, steepest edge {step}")


def main(arguments):
    if len(arguments) not in (0, 2):
        sys.exit(__doc__)
    if arguments:
        from PIL import Image

    pixels = np.asarray(Image.open(arguments[0]).convert("RGB")) if arguments else draw()
    describe("original", pixels)
    for name, result in filtered(pixels).items():
        describe(name, result)
        if arguments:
            Path(arguments[1]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(result).save(Path(arguments[1]) / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1:])
