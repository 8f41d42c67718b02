"""The kinds of primitive, each with the arguments of its dnnl_<kind>_primitive_desc_create."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._core.arrays import Shape
from .descs import dims
from .features import require
from .library import ENGINE, constant, ffi, lib

Handles = dict[str, Any]  # the descriptors, by argument name
_INFERENCE = lib.dnnl_forward_inference


def _matmul(md: Handles) -> tuple[Any, ...]:
    return ENGINE, md["src"], md["weights"], md.get("bias", ffi.NULL), md["dst"]


def _reorder(md: Handles) -> tuple[Any, ...]:
    return md["src"], ENGINE, md["dst"], ENGINE


def _layer_norm(md: Handles, eps: float, *named_flags: str) -> tuple[Any, ...]:
    flags = _normalization_flags(md, *named_flags)
    gives_statistics = "mean" in md and "use_global_stats" not in named_flags
    propagation = lib.dnnl_forward_training if gives_statistics else _INFERENCE
    return ENGINE, propagation, md["src"], md["dst"], md.get("mean", ffi.NULL), eps, flags


def _batch_norm(md: Handles, eps: float, *flags: str) -> tuple[Any, ...]:
    """`flags` are oneDNN's, such as "use_global_stats", less those for scale and shift."""
    return ENGINE, _INFERENCE, md["src"], md["dst"], eps, _normalization_flags(md, *flags)


def _normalization_flags(md: Handles, *flags: str) -> int:
    affine = [f"use_{name}" for name in ("scale", "shift") if name in md]
    return sum(map(constant, (*affine, *flags)))


def _convolution(family: str, md: Handles, *geometry: Shape) -> tuple[Any, ...]:
    """`geometry` is the strides, the dilations counted from 0, and the padding before and after."""
    algorithm = constant(f"{family}_direct")
    return ENGINE, _INFERENCE, algorithm, *_matmul(md)[1:], *map(dims, geometry)


def _pooling(md: Handles, algorithm: str, *geometry: Shape) -> tuple[Any, ...]:
    """`geometry` is the strides, the window, and then the dilations and padding, as above."""
    operands = md["src"], md["dst"]
    return ENGINE, _INFERENCE, constant(f"pooling_{algorithm}"), *operands, *map(dims, geometry)


def _resampling(md: Handles, algorithm: str) -> tuple[Any, ...]:
    return ENGINE, _INFERENCE, constant(f"resampling_{algorithm}"), ffi.NULL, md["src"], md["dst"]


def _concat(md: Handles, axis: int) -> tuple[Any, ...]:
    sources = [handle for name, handle in md.items() if name.startswith("part")]
    return ENGINE, md["dst"], len(sources), axis, sources


def _by_algorithm(family: str, md: Handles, algorithm: str, *numbers: float) -> tuple[Any, ...]:
    require(algorithm)
    sources = [md[name] for name in ("src", "src0", "src1", "condition") if name in md]
    propagation = [_INFERENCE] * (family in ("eltwise", "softmax"))
    return ENGINE, *propagation, constant(f"{family}_{algorithm}"), *sources, md["dst"], *numbers


# Each takes the descriptors and then a Spec's settings, and gives all arguments but the attributes.
KINDS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "batch_normalization_forward": _batch_norm,
    "binary": partial(_by_algorithm, "binary"),
    "concat": _concat,
    "convolution_forward": partial(_convolution, "convolution"),
    "deconvolution_forward": partial(_convolution, "deconvolution"),
    "eltwise_forward": partial(_by_algorithm, "eltwise"),
    "layer_normalization_forward": _layer_norm,
    "matmul": _matmul,
    "pooling_forward": _pooling,
    "reduction": partial(_by_algorithm, "reduction"),
    "reorder": _reorder,
    "resampling_forward": _resampling,
    "softmax_forward": partial(_by_algorithm, "softmax"),
}
