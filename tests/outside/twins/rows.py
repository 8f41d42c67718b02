"""Softmax and layer norm, as functions and as objects."""

import torch
from outside import X, floats, in_torch
from torch.nn import functional

ARGUMENTS = {
    "layer_norm.scale": [floats(24, seed=1)],
    "layer_norm.shift": [floats(24, seed=2)],
    "LayerNorm.scale": [floats(24, seed=1)],
    "LayerNorm.shift": [floats(24, seed=2)],
    "Softmax.log": [True],
    "src": [X],
    "dst": [X],
}


def softmax(x, axis=-1):
    return in_torch(torch.softmax, x, axis)


def log_softmax(x, axis=-1):
    return in_torch(torch.log_softmax, x, axis)


def layer_norm(x, scale=None, shift=None, **settings):
    return in_torch(functional.layer_norm, x, x.shape[-1:], scale, shift, **settings)


def Softmax(src, dst=None, axis=-1, log=False):
    return (log_softmax if log else softmax)(src, axis)


def LayerNorm(src, dst=None, **settings):
    return layer_norm(src, **settings)
