"""The algorithms by oneDNN's names, and the primitives that take attributes."""

import numpy as np
import pytest
import torch
from outside import X, algorithms, floats, in_torch, integers
from torch.nn import functional

import dnnlpy as dn

ELTWISE = {
    "clip": lambda x, alpha=0, beta=1: x.clamp(alpha, beta),
    "clip_v2": lambda x, alpha=0, beta=1: x.clamp(alpha, beta),
    "elu": lambda x, alpha=1, beta=0: functional.elu(x, alpha),
    "gelu_erf": lambda x, **_: functional.gelu(x),
    "gelu_tanh": lambda x, **_: functional.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, alpha=1 / 6, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "hardswish": lambda x, alpha=1 / 6, beta=0.5: x * (alpha * x + beta).clamp(0, 1),
    "linear": lambda x, alpha=1, beta=0: alpha * x + beta,
    "logistic": lambda x, **_: x.sigmoid(),
    "mish": lambda x, **_: functional.mish(x),
    "pow": lambda x, alpha=1, beta=1: alpha * x**beta,
    "relu": lambda x, alpha=0, beta=0: functional.leaky_relu(x, alpha),
    "soft_relu": lambda x, alpha=1, beta=0: functional.softplus(x, alpha),
    "swish": lambda x, alpha=1, beta=0: x * (alpha * x).sigmoid(),
}
BINARY = {"max": torch.maximum, "min": torch.minimum, "power": torch.pow}
REDUCTIONS = {
    "max": lambda x, axes, **_: x.amax(axes),
    "min": lambda x, axes, **_: x.amin(axes),
    "sum": lambda x, axes, **_: x.sum(axes),
    "mean": lambda x, axes, **_: x.mean(axes),
    "mul": lambda x, axes, **_: torch.tensor(np.prod(x.numpy(), axes)),
    "norm_lp_max": lambda x, axes, p, eps: x.norm(p, axes).clamp(eps ** (1 / p)),
    "norm_lp_sum": lambda x, axes, p, eps: (x.norm(p, axes) ** p + eps) ** (1 / p),
    "norm_lp_power_p_max": lambda x, axes, p, eps: (x.norm(p, axes) ** p).clamp(eps),
    "norm_lp_power_p_sum": lambda x, axes, p, eps: x.norm(p, axes) ** p + eps,
}

DESC, Y, ROW = dn.MemoryDesc(X.shape), floats(*X.shape, seed=1), floats(1, 1, 24)
A8, B8, ONE = integers(np.uint8, 5, 24), integers(np.int8, 24, 7), dn.PerTensor()
STEPS = [dn.post.linear(0.5, -1), dn.post.subtract(dn.MemoryDesc(ROW.shape))]
WITH_STEPS = {"attr": dn.Attr(post_ops=STEPS), "post_args": [ROW]}
ELTWISE_CALLS = [
    {"algorithm": name, **settings}
    for name in algorithms(lambda name: dn.Eltwise(name, DESC))
    for settings in ({}, {"alpha": 0.3, "beta": 0.7}, {"alpha": -1.5, "beta": 3.0})
]
BINARY_NAMES = algorithms(lambda name: dn.post.binary(name, 0))

CALLS = {
    "post.eltwise": ELTWISE_CALLS,
    "post.binary": [{"algorithm": name, "operand": Y} for name in BINARY_NAMES],
    "Eltwise": [
        *({**call, "src": X} for call in ELTWISE_CALLS),
        {"algorithm": "tanh", "src": X, "dst": X, **WITH_STEPS},
    ],
    "Binary": [
        *(
            {"algorithm": name, "src0": X, "src1": other}
            for name in BINARY_NAMES
            if name != "power"  # only a post-op
            for other in (Y, ROW)
        ),
        {"algorithm": "mul", "src0": X, "src1": Y, "dst": X, **WITH_STEPS},
        {"algorithm": "select", "src0": X, "src1": Y, "condition": (Y > 1).astype(np.int8)},
        {
            **{"algorithm": "sub", "src0": X, "src1": Y, "src0_scale": 0.3, "src1_scale": 1.5},
            "attr": dn.Attr({"src0": ONE, "src1": ONE}),
        },
    ],
    "Reduction": [
        *(
            {"algorithm": name, "src": X, "dst": dst, **settings}
            for name in algorithms(lambda name: dn.Reduction(name, DESC, DESC))
            for dst in (X[:, :1], X[:1, :1])
            for settings in ({}, {"p": 3.0, "eps": 150.0}, {"p": 1.5, "eps": 20.0})
        ),
        {"algorithm": "mean", "src": X, "dst": X[:, :1], **WITH_STEPS},
    ],
    "Reorder": [
        {"src": X * 30, "dst": X.astype(np.int8)},
        {"src": X, "dst": X, **WITH_STEPS},
        {
            **{"src": A8, "dst": A8.astype(np.int8), "src_scale": 0.25, "dst_scale": 0.125},
            **{"src_zero_point": 100, "dst_zero_point": -7},
            "attr": dn.Attr({"src": ONE, "dst": ONE}, {"src": ONE, "dst": ONE}),
        },
    ],
    "Matmul": [
        {"src": A8, "weights": B8},
        {"src": X, "weights": floats(1, 24, 24) / 16, "bias": Y[:1, :1], **WITH_STEPS},
        {
            **{"src": A8, "weights": B8, "dst": floats(5, 7), "bias": floats(1, 7)},
            **{"src_scale": 2.0**-6, "weights_scale": 2.0 ** -np.arange(4, 11), "dst_scale": 4.0},
            **{"src_zero_point": 120, "weights_zero_point": -3, "dst_zero_point": 5},
            "attr": dn.Attr(
                {"src": ONE, "weights": dn.PerAxis(1), "dst": ONE},
                {"src": ONE, "weights": ONE, "dst": ONE},
            ),
        },
    ],
}


def _find(algorithm, table, what):
    if algorithm not in table and not hasattr(torch, algorithm):
        pytest.fail(f"{algorithm} has no twin: add it to {what} in tests/outside/twins/objects.py")
    return table.get(algorithm) or (lambda *args, **_: getattr(torch, algorithm)(*args))


def _real(x, name, given):
    x = x.astype(np.float64) - given.get(f"{name}_zero_point", 0)
    return x * given.get(f"{name}_scale", 1)


def _store(x, dtype, given):
    if "post_args" in given:  # STEPS
        x = x / 2 - 1 - given["post_args"][0]
    x = x / given.get("dst_scale", 1) + given.get("dst_zero_point", 0)
    if np.dtype(dtype).kind == "f":
        return x
    return np.rint(x).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def post_eltwise(x, algorithm, **settings):
    return in_torch(_find(algorithm, ELTWISE, "ELTWISE"), x, **settings)


def post_binary(x, algorithm, operand):
    return in_torch(_find(algorithm, BINARY, "BINARY"), x, operand)


def Eltwise(algorithm, src, **given):
    settings = {key: given[key] for key in ("alpha", "beta") if key in given}
    return _store(post_eltwise(src, algorithm, **settings), float, given)


def Binary(algorithm, src0, src1, condition=None, **given):
    a, b = _real(src0, "src0", given), _real(src1, "src1", given)
    result = np.where(condition, a, b) if algorithm == "select" else post_binary(a, algorithm, b)
    return _store(result, float, given)


def Reduction(algorithm, src, dst, p=2, eps=0, **given):
    axes = tuple(axis for axis, size in enumerate(dst.shape) if size == 1)
    twin = _find(algorithm, REDUCTIONS, "REDUCTIONS")
    return _store(in_torch(twin, src, axes, p=p, eps=eps).reshape(dst.shape), float, given)


def Reorder(src, dst, **given):
    return _store(_real(src, "src", given), dst.dtype, given)


def Matmul(src, weights, dst=None, bias=0, **given):
    default = np.int32 if src.dtype.kind in "iu" else float
    product = _real(src, "src", given) @ _real(weights, "weights", given) + bias
    return _store(product, default if dst is None else dst.dtype, given)
