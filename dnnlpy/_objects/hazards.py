"""Forms on which oneDNN's own primitive is known to crash, or to write where it must not."""

from collections.abc import Callable, Iterator

from .._core.dtypes import BYTES
from .._ffi.descs import EMPTY, RUNTIME_DIM, Desc
from .._ffi.kernels import Spec
from .._plan.blocked import is_whole
from .._plan.views import View, simplify

Descs = dict[str, Desc]
_INT32 = 1 << 31
_L1_SHARE = 24 << 10  # a reorder blocks a run of more bytes, on a CPU with the smallest cache


def hazard(spec: Spec) -> str:
    """Why oneDNN must not be given this primitive, or "" if no reason is known."""
    descs = {name: desc for name, desc in spec.descs if desc.ndim}
    causes = *_of_any_kind(spec, descs), *_BY_KIND.get(spec.kind, lambda *_: ())(spec, descs)
    return causes[0] if causes else ""


def is_read_past(spec: Spec, name: str) -> bool:
    """Whether a kernel may load a whole vector at the end of this operand, and so pass its end."""
    is_narrow = dict(spec.descs).get("src", EMPTY).dtype in BYTES
    is_read = name != "dst" or any(link.name == "sum" for link in spec.post_ops)
    if spec.kind == "resampling_forward":
        return is_narrow if name == "src" else is_read
    return spec.kind == "deconvolution_forward" and is_narrow and is_read and name != "weights"


def _is_runtime(desc: Desc) -> bool:
    return RUNTIME_DIM in desc.shape + desc.strides


def _has_gaps(desc: Desc) -> bool:
    if not desc.strides or _is_runtime(desc) or 0 in desc.shape:
        return False
    view = _view(desc)
    return not (is_whole(desc) if desc.blocks else view.transpose(view.order).is_dense)


def _view(desc: Desc) -> View:
    return View(0, 0, desc.shape, tuple(s * desc.dtype.itemsize for s in desc.strides), desc.dtype)


def _post_operands(descs: Descs) -> Descs:
    return {name: desc for name, desc in descs.items() if name.startswith("post")}


def _of_any_kind(spec: Spec, descs: Descs) -> Iterator[str]:
    if any(link.row.compares for link in spec.post_ops):
        yield "a comparison as a post-op can fail to compile, and every later kernel with it"
    for name, desc in _post_operands(descs).items():
        if desc.ndim != descs["dst"].ndim:
            yield f"oneDNN reads {name} at the rank of dst, which it does not have"
        if _is_runtime(desc):
            yield f"oneDNN takes no runtime dims in {name}"
    for name, desc in descs.items():
        is_read_as_dense = name.startswith(("post", "bias")) or spec.kind.startswith("layer")
        if is_read_as_dense and any(n > 1 and not s for n, s in zip(desc.shape, desc.strides)):
            yield f"oneDNN ignores a zero stride in {name}, and reads past its end"
    if spec.kind not in ("reorder", "eltwise_forward", "binary"):
        for name, desc in descs.items():
            if max(desc.shape) >= _INT32:
                yield f"oneDNN keeps the sizes of {name} in 32 bits, and crashes beyond"


def _binary(spec: Spec, descs: Descs) -> Iterator[str]:
    if any(desc.shape == (1,) and desc.strides not in ((), (1,)) for desc in descs.values()):
        yield "oneDNN crashes on a vector of one element whose stride is not 1"


def _layer_norm(spec: Spec, descs: Descs) -> Iterator[str]:
    if _has_gaps(descs["dst"]):
        yield "oneDNN's layer norm overwrites the gaps in a strided dst"


def _matmul(spec: Spec, descs: Descs) -> Iterator[str]:
    dst, operands = descs["dst"], _post_operands(descs)
    if dst.ndim > 2 and operands:
        if any(map(_is_runtime, descs.values())):
            yield "oneDNN crashes on runtime dims with batch axes and a binary post-op"
        elif dst.strides and not dst.blocks and not _view(dst).is_dense:
            yield "oneDNN crashes on a binary post-op if a batched dst is not row-major"


def _reorder(spec: Spec, descs: Descs) -> Iterator[str]:
    src, dst = descs["src"], descs["dst"]
    if not any(d.blocks or not d.strides or _is_runtime(d) for d in (src, dst)):
        target, source = simplify([_view(dst), _view(src)])
        scatters = source.ndim == 1 and source.is_dense and not target.is_dense
        is_long = source.size * src.dtype.itemsize > _L1_SHARE and source.size % 16
        if scatters and is_long and target.strides[0] // dst.dtype.itemsize % 4 == 0:
            yield "oneDNN divides by zero as it plans to scatter a long run that 16 does not divide"


def _resampling(spec: Spec, descs: Descs) -> Iterator[str]:
    if set(descs["src"].shape[2:]) == {1}:
        yield "oneDNN can pass the end of its operands as it resamples a single pixel"


def _softmax(spec: Spec, descs: Descs) -> Iterator[str]:
    dst = descs["dst"]
    reach = max((n * s for n, s in zip(dst.padded_shape, dst.strides) if n > 1), default=1)
    if not dst.blocks and max(dst.strides, default=0) > reach:
        yield "oneDNN's softmax writes past the end of a dst with a long stride on an axis of 1"
    if dst.dtype.itemsize == 1 and spec.settings[1] in dict(dst.blocks):
        yield "an 8-bit softmax on a blocked axis fails to compile, and every later kernel with it"


_BY_KIND: dict[str, Callable[[Spec, Descs], Iterator[str]]] = {
    "binary": _binary,
    "layer_normalization_forward": _layer_norm,
    "matmul": _matmul,
    "reorder": _reorder,
    "resampling_forward": _resampling,
    "softmax_forward": _softmax,
}
