"""Asks oneDNN whether it has a primitive, and finds out why not."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from .._core.arguments import as_ints
from .._core.arrays import Shape
from .._core.attributes import Attr, Granularity, PerGroup, mask_of
from .._core.dtypes import F32, FP8, label
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._ffi import features
from .._ffi.kernels import MAX_POST_OPS, Kernel, Spec
from .desc import MemoryDesc

_NOMINAL = 128


def nominal_size(parameters: Mapping[str, Granularity]) -> int:
    """A typical size for a runtime dim. oneDNN's own runtime kernels are slow, and crash."""
    groups = [(g.rows, g.columns) for g in parameters.values() if isinstance(g, PerGroup)]
    return math.lcm(_NOMINAL, *(max(n, 1) for sizes in groups for n in as_ints(sizes, "PerGroup")))


def masks_of(
    parameters: Mapping[str, Granularity], rank: int
) -> tuple[tuple[str, int, Shape], ...]:
    return tuple(
        (name, mask_of(g, rank), (g.rows, g.columns) if isinstance(g, PerGroup) else ())
        for name, g in parameters.items()
    )


def spec_for(
    kind: str,
    descs: Mapping[str, MemoryDesc],
    parameters: Mapping[str, Granularity],
    attr: Attr,
    settings: tuple[Any, ...],
) -> Spec:
    """The primitive on dense operands of a typical size. Others can crash oneDNN at creation."""
    rank = descs["dst"].ndim
    typical = (*[2] * rank, *[nominal_size(parameters)] * 2)[-rank:]
    dense = []
    for name, desc in descs.items():
        sizes = (1,) * (rank - desc.ndim) + desc.shape
        shape = [1 if size == 1 else usual for size, usual in zip(sizes, typical)]
        # Where a CPU has no fp8 kernel, the values are widened.
        dense.append((name, MemoryDesc(shape, F32 if desc.dtype in FP8 else desc.dtype)._desc))
    links = tuple(link for link, _ in attr.post_ops)
    return Spec(kind, tuple(dense), settings, links, masks_of(parameters, rank), attr.fpmath)


def require_kernel(name: str, spec: Spec) -> None:
    """Raise, with the culprit, unless oneDNN has the primitive. Its status gives no reason."""
    features.require("weight decompression" if spec.decompress else "")
    features.require("grouped scales" if any(groups for *_, groups in spec.masks) else "")
    features.require(spec.settings[0] if spec.settings else "")
    if len(spec.post_ops) > MAX_POST_OPS:
        raise UnimplementedError(f"{name}: post-op {MAX_POST_OPS} is one more than oneDNN takes")
    if _exists(spec):
        return
    dtypes = ", ".join(f"{arg} {label(desc.dtype)}" for arg, desc in spec.descs)
    culprits = [what for what, simpler in _simplifications(spec) if _exists(simpler)]
    cause = f" with {culprits[0]}" if culprits else ""
    version = ".".join(map(str, features.VERSION[:2]))
    raise UnimplementedError(
        f"{name}: oneDNN {version} on {features.isa()} has no kernel for {dtypes}{cause}. "
        "dnnlpy's functions, such as dn.matmul, take any dtype"
    )


def _exists(spec: Spec) -> bool:
    try:
        Kernel(spec)
    except (UnimplementedError, InvalidArgumentsError):
        return False
    return True


def _simplifications(spec: Spec) -> Iterator[tuple[str, Spec]]:
    for entry in spec.masks:
        others = tuple(other for other in spec.masks if other != entry)
        yield f"this {entry[0]} (mask {entry[1]})", spec._replace(masks=others)
    for count in reversed(range(len(spec.post_ops))):
        yield (
            f"post-op {count} ({spec.post_ops[count]})",
            spec._replace(post_ops=spec.post_ops[:count]),
        )
    yield "this bias", spec._replace(descs=tuple(d for d in spec.descs if d[0] != "bias"))
    yield "these attributes", spec._replace(masks=(), post_ops=(), fpmath="strict")
