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
from .._ffi.descs import Desc
from .._ffi.kernels import MAX_POST_OPS, Kernel, Spec, implementations
from .._ffi.threads import get_num_threads
from .desc import MemoryDesc
from .hazards import hazard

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


def exact_spec(
    kind: str,
    descs: Mapping[str, MemoryDesc],
    parameters: Mapping[str, Granularity],
    attr: Attr,
    settings: tuple[Any, ...],
) -> Spec:
    """The primitive on these very descriptors, with all the threads."""
    masks = [masks_of({n: g}, descs[n.split("_")[0]].ndim)[0] for n, g in parameters.items()]
    links = tuple(link for link, _ in attr.post_ops)
    given = tuple((name, desc._desc) for name, desc in descs.items())
    return Spec(kind, given, settings, links, tuple(masks), attr.fpmath, threads=get_num_threads())


def offered(name: str, spec: Spec) -> tuple[str, ...]:
    """The implementations of an exact spec. There may be none."""
    _refuse_hazard(name, spec)
    try:
        return implementations(spec)
    except (UnimplementedError, InvalidArgumentsError):
        return ()


def own_kernel(name: str, spec: Spec, chosen: Mapping[str, MemoryDesc] | None = None) -> Kernel:
    """oneDNN's primitive for an exact spec, or an error that says why there is none.

    `chosen` has the layouts that "any" has stood for so far. They hold at any thread count.
    """
    _require_features(name, spec)
    _refuse_hazard(name, spec)
    try:
        kernel = Kernel(spec)
    except (UnimplementedError, InvalidArgumentsError):
        if names := offered(name, spec):
            raise UnimplementedError(
                f"{name}: oneDNN does not offer impl {spec.choice!r} for these descriptors. "
                f"Choose from {', '.join(names)}"
            ) from None
        layouts = [f"{arg} {label(d.dtype)} {_layout(d)}" for arg, d in spec.descs if d.ndim]
        raise UnimplementedError(_no_kernel(name, spec._replace(choice=None), layouts)) from None
    open_ = {arg for arg, desc in spec.descs if desc.format_kind == "any"}
    if chosen and any(kernel.desc(arg) != chosen[arg]._desc for arg in open_):
        fixed = tuple((arg, chosen[arg]._desc if arg in open_ else d) for arg, d in spec.descs)
        return own_kernel(name, spec._replace(descs=fixed))
    return kernel


def _layout(desc: Desc) -> str:
    return desc.tag if desc.strides else desc.format_kind


def _refuse_hazard(name: str, spec: Spec) -> None:
    if cause := hazard(spec):
        raise UnimplementedError(f"{name}: oneDNN's own primitive is refused, because {cause}")


def require_kernel(name: str, spec: Spec) -> None:
    """Raise, with the culprit, unless oneDNN has the primitive."""
    _require_features(name, spec)
    if not _exists(spec):
        dtypes = [f"{arg} {label(desc.dtype)}" for arg, desc in spec.descs]
        raise UnimplementedError(
            f"{_no_kernel(name, spec, dtypes)}. "
            "dnnlpy's functions, such as dn.matmul, take any dtype"
        )


def _require_features(name: str, spec: Spec) -> None:
    features.require("weight decompression" if spec.decompress else "")
    features.require("grouped scales" if any(groups for *_, groups in spec.masks) else "")
    features.require(spec.settings[0] if spec.settings else "")
    if len(spec.post_ops) > MAX_POST_OPS:
        raise UnimplementedError(f"{name}: post-op {MAX_POST_OPS} is one more than oneDNN takes")


def _no_kernel(name: str, spec: Spec, operands: list[str]) -> str:
    """Say what oneDNN lacks. Its status gives no reason, so this tries simpler primitives."""
    culprits = [what for what, simpler in _simplifications(spec) if _exists(simpler)]
    cause = f" with {culprits[0]}" if culprits else ""
    version = ".".join(map(str, features.VERSION[:2]))
    given = ", ".join(operands)
    return f"{name}: oneDNN {version} on {features.isa()} has no kernel for {given}{cause}"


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
