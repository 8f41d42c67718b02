"""The reductions and `where`, whose twins are NumPy's own, and `rms_norm` and `attention`."""

from outside import X, floats, in_torch
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

ARGUMENTS = {
    **{f"{name}.axis": [0, -1, (0, 2)] for name in ("sum", "mean", "max", "min", "var", "std")},
    "ddof": [1],
    "where.condition": [X > 0, floats(5, 1, seed=3)],
    "rms_norm.scale": [floats(24, seed=1)],
}

_Q, _K, _V = floats(2, 6, 5, 8) / 3, floats(2, 6, 7, 8) / 3, floats(2, 6, 7, 4)
_PLAIN = {"q": _Q, "k": _K, "v": _V}
CALLS = {
    "attention": [
        _PLAIN,
        {**_PLAIN, "mask": floats(2, 1, 5, 7) > 0},
        {**_PLAIN, "mask": floats(5, 1) > 0},
        {**_PLAIN, "mask": floats(6, 1, 7), "scale": 0.2},
        {"q": _Q, "k": _K[:, :2], "v": _V[:, :2], "causal": True},
    ]
}


def rms_norm(x, scale=None, eps=1e-5):
    return in_torch(functional.rms_norm, x, x.shape[-1:], scale, eps)


def attention(q, k, v, mask=None, causal=False, scale=None):
    mask = causal_lower_right(q.shape[-2], k.shape[-2]) if causal else mask
    function = functional.scaled_dot_product_attention
    return in_torch(function, q, k, v, mask, scale=scale, enable_gqa=True)
