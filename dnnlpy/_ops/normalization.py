"""Softmax and layer norm."""

from functools import lru_cache
from typing import Any

from .._core.arguments import as_int, as_tolerance
from .._core.arrays import Array
from .dispatch import apply, single
from .operations import LayerNorm, Softmax


@lru_cache(64, typed=True)
def _softmax(name: str, axis: int) -> Softmax:
    return Softmax(name, ("x",), axis, log=name == "log_softmax")


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Array:
    """exp(x) over its sum along `axis`. A slice with a NaN or +inf, or only -inf, is all NaN."""
    return single(_softmax("softmax", as_int(axis, "axis")), x, out)


def log_softmax(x: Any, axis: int = -1, *, out: Any = None) -> Array:
    """The logarithm of `softmax`, computed without underflow."""
    return single(_softmax("log_softmax", as_int(axis, "axis")), x, out)


@lru_cache(64)
def _layer_norm(scaled: bool, shifted: bool, eps: float) -> LayerNorm:
    return LayerNorm("layer_norm", ("x", *["scale"] * scaled, *["shift"] * shifted), eps)


def layer_norm(
    x: Any, scale: Any = None, shift: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Array:
    """(x - mean) / sqrt(variance + eps) * scale + shift, over the last axis."""
    op = _layer_norm(scale is not None, shift is not None, as_tolerance(eps, "layer_norm: eps"))
    return apply(op, [x, *[v for v in (scale, shift) if v is not None]], out)
