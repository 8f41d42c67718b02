"""Asks oneDNN whether it has a primitive, and finds out why not."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._ffi import features
from .._ffi.descs import RUNTIME_DIM
from .._ffi.kernels import Kernel, Spec
from ..arrays import Shape
from ..attributes import Attr, Granularity, PerGroup, mask_of
from ..dtypes import label
from ..errors import InvalidArgumentsError, UnimplementedError
from .desc import MemoryDesc

_NOMINAL = 128


def nominal(shape: Shape) -> Shape:
    """With a typical size for each runtime dim. oneDNN's runtime kernels are slow, and crash."""
    return tuple(_NOMINAL if size == RUNTIME_DIM else size for size in shape)


def spec_for(
    kind: str,
    descs: Mapping[str, MemoryDesc],
    parameters: Mapping[str, Granularity],
    attr: Attr,
    settings: tuple[Any, ...],
) -> Spec:
    """The primitive on dense operands. Odd strides can crash oneDNN as early as creation."""
    rank = descs["dst"].ndim
    dense = []
    for name, desc in descs.items():
        shape = (1,) * (rank - desc.ndim) + tuple(size or 1 for size in nominal(desc.shape))
        dense.append((name, MemoryDesc(shape, desc.dtype)._desc))
    masks = tuple(
        (name, mask_of(g, rank), (g.rows, g.columns) if isinstance(g, PerGroup) else ())
        for name, g in parameters.items()
    )
    links = tuple(link for link, _ in attr.post_ops)
    return Spec(kind, tuple(dense), settings, links, masks, attr.fpmath)


def require_kernel(name: str, spec: Spec) -> None:
    """Raise, with the culprit, unless oneDNN has the primitive. Its status gives no reason."""
    features.require("weight decompression" if spec.decompress else "")
    features.require("grouped scales" if any(groups for *_, groups in spec.masks) else "")
    features.require(spec.settings[0] if spec.settings else "")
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
