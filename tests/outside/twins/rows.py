"""Softmax and layer norm, as functions and as objects."""

import torch
from outside import X, floats, in_torch
from torch.nn import functional

import dnnlpy as dn

ONE = dn.PerTensor()
ARGUMENTS = {
    "layer_norm.scale": [floats(24, seed=1)],
    "layer_norm.shift": [floats(24, seed=2)],
}
SCALED = {"attr": dn.Attr({"src": ONE, "dst": ONE}, post_ops=[dn.post.add(dn.MemoryDesc(X.shape))])}
SCALED |= {"src_scale": 1.5, "dst_scale": 0.25, "post_args": [floats(*X.shape, seed=3)]}
AFFINE = {"scale": floats(24, seed=1), "shift": floats(24, seed=2)}
STATISTICS = {"mean": floats(3, 5), "variance": abs(floats(3, 5, seed=1)) + 1}
CALLS = {
    "Softmax": [
        {"src": X, **settings}
        for settings in (
            *({"axis": axis, "log": log} for axis in (0, 1, -1) for log in (False, True)),
            {"dst": X, **SCALED},
        )
    ],
    "LayerNorm": [
        {"src": X, **settings}
        for settings in (
            {},
            {"scale": AFFINE["scale"]},
            {"shift": AFFINE["shift"]},
            {"dst": X, "eps": 0.3, **AFFINE},
            {**AFFINE, **SCALED},
            {"rms": True, "eps": 0.3, **AFFINE},
            {"stats": STATISTICS["mean"], "eps": 0.3, **STATISTICS, **AFFINE},
        )
    ],
}


def softmax(x, axis=-1):
    return in_torch(torch.softmax, x, axis)


def log_softmax(x, axis=-1):
    return in_torch(torch.log_softmax, x, axis)


def layer_norm(x, scale=None, shift=None, **settings):
    return in_torch(functional.layer_norm, x, x.shape[-1:], scale, shift, **settings)


def _stored(x, src_scale=1, dst_scale=1, post_args=(0,), **_):
    return (x * src_scale + post_args[0]) / dst_scale


def Softmax(src, axis=-1, log=False, **given):
    return _stored((log_softmax if log else softmax)(src, axis), **given)


def LayerNorm(src, eps=1e-5, scale=1, shift=0, rms=False, mean=None, variance=None, **given):
    if mean is not None:
        normal = (src - mean[..., None]) / (variance[..., None] + eps) ** 0.5
    else:
        function = functional.rms_norm if rms else functional.layer_norm
        normal = in_torch(function, src, src.shape[-1:], eps=eps)
    return _stored(normal * scale + shift, **given)
