"""Unary functions and post-ops."""

import numpy as np
from outside import OUT_BEFORE, floats, in_torch
from torch.nn import functional

ARGUMENTS = {
    "alpha": [0.3, -1.5],
    "beta": [2.5, 0.4, -2.0],
    "negative_slope": [0.3, -2.0],
    "approximate": ["tanh"],
    "lo": [-0.75, 3.0],
    "hi": [1.25],
    "clip.lo": [-0.75, floats(24), 3.0],
    "post.linear.scale": [-0.3],
    "post.linear.shift": [1.5],
    "post.accumulate.scale": [-0.3],
}


def clip(x, lo=None, hi=None):
    return np.clip(x, lo, hi)


def log_sigmoid(x):
    return in_torch(functional.logsigmoid, x)


def post_linear(x, scale=1, shift=0):
    return scale * x + shift


def post_accumulate(x, scale=1):
    return x + scale * OUT_BEFORE.astype(np.float64)
