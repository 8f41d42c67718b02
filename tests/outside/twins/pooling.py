"""Pooling, resizing, the norms of images and concatenation, as functions and as objects."""

import numpy as np
from outside import floats, in_torch, integers
from torch.nn import functional

import dnnlpy as dn

SIGNAL, IMAGE, VOLUME = floats(2, 3, 23), floats(2, 16, 11, 14), floats(1, 2, 6, 7, 8)
LAST = floats(2, 11, 14, 16).transpose(0, 3, 1, 2)
IMAGES = (SIGNAL, IMAGE, LAST, VOLUME)
VECTORS = {name: floats(16, seed=seed) for seed, name in enumerate(("mean", "scale", "shift"))}
VECTORS["variance"] = np.abs(floats(16, seed=4)) + 1
ROW = floats(1, 16, 1, 1)
WITH_ROW = {"attr": dn.Attr(post_ops=[dn.post.add(dn.MemoryDesc(ROW.shape))]), "post_args": [ROW]}
WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": 4, "stride": 3, "padding": 1, "ceil_mode": True},
    {"kernel_size": 2, "padding": 1, "ceil_mode": True},
    {"kernel_size": 5, "ceil_mode": True},
]

CALLS = {
    "max_pool": [
        {"x": x, **window, "dilation": dilation}
        for x in (*IMAGES, integers(np.uint8, 1, 3, 9, 9))
        for window in WINDOWS
        for dilation in (1, 2)[: 1 + (window["kernel_size"] < 4)]
    ],
    "avg_pool": [
        {"x": x, **window, "count_include_pad": counts}
        for x in IMAGES
        for window in WINDOWS
        for counts in (True, False)
    ],
    "resize": [
        {"x": x, "size": [size(n) for n in x.shape[2:]], "mode": mode}
        for x in IMAGES
        for size in (lambda n: 2 * n, lambda n: 4, lambda n: 16)
        for mode in ("nearest", "linear")
    ],
    "group_norm": [
        *({"x": x, "groups": groups} for x in IMAGES for groups in (1, x.shape[1])),
        {"x": LAST, "groups": 4, "scale": VECTORS["scale"], "shift": VECTORS["shift"], "eps": 0.3},
    ],
    "concatenate": [{"arrays": [IMAGE, LAST], "axis": axis} for axis in (0, 1, -1, None)],
    "Pooling": [
        *(
            {"algorithm": name, "src": IMAGE, "kernel": 3, "strides": 2, "padding": 1}
            for name in ("max", "avg_include_padding", "avg_exclude_padding")
        ),
        {"algorithm": "max", "src": LAST, "dst": floats(2, 16, 5, 6), "kernel": 2, "dilations": 2},
        {"algorithm": "max", "src": IMAGE, "kernel": 2, **WITH_ROW},
    ],
    "Resampling": [
        {"algorithm": name, "src": IMAGE, "dst": floats(2, 16, 22, 8), **extra}
        for name in ("nearest", "linear")
        for extra in ({}, WITH_ROW)
    ],
    "BatchNorm": [
        {"src": IMAGE, "mean": VECTORS["mean"], "variance": VECTORS["variance"]},
        {"src": LAST, "dst": IMAGE, "eps": 0.3, **VECTORS, **WITH_ROW},
    ],
    "Concat": [
        {"srcs": [IMAGE, LAST]},
        {"srcs": [IMAGE, LAST[:, :3]], "dst": floats(2, 19, 11, 14), "axis": 1},
    ],
}


def max_pool(x, kernel_size, **settings):
    return in_torch(getattr(functional, f"max_pool{x.ndim - 2}d"), x, kernel_size, **settings)


def avg_pool(x, kernel_size, **settings):
    return in_torch(getattr(functional, f"avg_pool{x.ndim - 2}d"), x, kernel_size, **settings)


def resize(x, size, mode="nearest"):
    linear = ("linear", "bilinear", "trilinear")[x.ndim - 3]
    mode = "nearest-exact" if mode == "nearest" else linear
    return in_torch(functional.interpolate, x, tuple(size), mode=mode)


def group_norm(x, groups, scale=None, shift=None, **settings):
    return in_torch(functional.group_norm, x, groups, scale, shift, **settings)


def Pooling(algorithm, src, kernel, strides=None, padding=0, dilations=1, post_args=(0,), **_):
    settings = {"stride": strides, "padding": padding}
    if algorithm == "max":
        return max_pool(src, kernel, dilation=dilations, **settings) + post_args[0]
    return avg_pool(src, kernel, count_include_pad="include" in algorithm, **settings)


def Resampling(algorithm, src, dst, attr=None, post_args=(0,)):
    return resize(src, dst.shape[2:], algorithm) + post_args[0]


def BatchNorm(src, mean, variance, scale=None, shift=None, eps=1e-5, post_args=(0,), **_):
    normal = in_torch(functional.batch_norm, src, mean, variance, scale, shift, eps=eps)
    return normal + post_args[0]


def Concat(srcs, dst=None, axis=0):
    return np.concatenate(srcs, axis)
