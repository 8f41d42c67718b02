"""The text of ONEDNN_VERBOSE: its lines, and the descriptors and attributes in them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import post
from .._core.arrays import Shape
from .._core.attributes import Attr, Granularity, PerGroup, PerTensor
from .._core.dtypes import label
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._core.post_ops import PostOp
from .._ffi.descs import RUNTIME_DIM
from .desc import MemoryDesc

MARKER = re.compile(r"(?:onednn|dnnl)_verbose,")
_NUMBER = r"\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"  # a program's locale may give it a decimal comma
_HEAD = re.compile(rf"(?:v\d+,)?(?:{_NUMBER},)?(?:(primitive|graph|ukernel),)?(exec|create)\b")
_BODY = re.compile(
    rf"(?::(?:cache_\w+|\w+_hit|from_\w+|external))?,((?:[^,]*,){{7}}[\w*:]+)(?:,({_NUMBER}))?"
)
_DESC = re.compile(
    r"(?P<name>\w+?)[_:](?P<dtype>undef|f[48]_\w+|e8m0|b?f\d+|[su]\d+):(?P<properties>[apo0]*)"
    r":(?P<layout>.*?)(?:_mask(?P<mask>\d+))?"
)
_ARGUMENTS = {"wei": "weights", "bia": "bias", "data": "src"}


class Line(NamedTuple):
    """The fields that describe a primitive, as oneDNN prints them."""

    engine: str
    kind: str
    impl: str
    propagation: str
    descs: str
    attributes: str
    auxiliary: str
    problem: str


class Event(NamedTuple):
    """A creation or an execution in a log."""

    api: str  # "primitive", or another of oneDNN's
    executes: bool
    fields: str | None  # those of a Line, unless they are cut off
    ms: float | None


def events(text: str) -> Iterator[Event]:
    """Each event in a line of text, which may have other output before and after it."""
    for piece in MARKER.split(text)[1:]:
        if head := _HEAD.match(piece):
            body = _BODY.match(piece, head.end())
            ms = float(body[2].replace(",", ".")) if body and body[2] else None
            yield Event(head[1] or "primitive", head[2] == "exec", body[1] if body else None, ms)


def dims(text: str) -> Shape:
    """The shape of "2x*x16"."""
    return tuple(RUNTIME_DIM if size == "*" else int(size) for size in text.split("x"))


def masked(shape: Shape, mask: int) -> Shape:
    """The shape with 1 on each axis whose bit is not set."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))


class Logged(NamedTuple):
    """A descriptor in a line, which does not have its shape."""

    dtype: str
    layout: str  # such as "blocked:aBcd8b::f0"
    was_any: bool
    mask: int  # of a matmul's bias

    @property
    def tag(self) -> str:
        return self.layout.split(":")[1]

    @property
    def is_opaque(self) -> bool:
        """Whether only a primitive can make this layout: it has int8 compensation, or no tag."""
        return not self.layout.startswith("blocked") or bool(re.search(":f[1-9]", self.layout))

    def desc(self, shape: Shape) -> MemoryDesc:
        """The descriptor, less any submemory offset, which the log does not give."""
        if self.tag == "*":
            return MemoryDesc(shape, self.dtype)
        return MemoryDesc.parse(f"{self.dtype}::{self.layout}", shape)


def logged_descs(text: str) -> dict[str, list[Logged]]:
    """The descriptors that are not empty, by dnnlpy's names for their arguments."""
    found: dict[str, list[Logged]] = {}
    for word in text.split():
        if not (match := _DESC.fullmatch(word)):
            raise InvalidArgumentsError(f"{word!r} is not a memory descriptor")
        if match["dtype"] != "undef":
            was_any, mask = "a" in match["properties"], int(match["mask"] or 0)
            name = _ARGUMENTS.get(match["name"], match["name"])
            found.setdefault(name, []).append(
                Logged(match["dtype"], match["layout"], was_any, mask)
            )
    return found


def attributes(line: Line, dst: MemoryDesc) -> Attr:
    """The line's attributes, on a primitive with this result."""
    found = dict(word.removeprefix("attr-").partition(":")[::2] for word in line.attributes.split())
    for harmless in ("scratchpad", "deterministic"):
        found.pop(harmless, None)
    # A "+" before a digit belongs to an exponent.
    scales, zero_points, post_ops = (
        [entry.split(":") for entry in re.split(r"\+(?=[a-z])", found.pop(name, "")) if entry]
        for name in ("scales", "zero-points", "post-ops")
    )
    fpmath: Any = found.pop("fpmath", "strict").split(":")[0]
    if found:
        raise unbound(f"the attribute {', '.join(found)}")
    return Attr(
        dict(_granularity(line.kind, dst.ndim, "f32", *entry) for entry in scales),
        dict(_granularity(line.kind, dst.ndim, "s32", *entry) for entry in zero_points),
        [_post_op(dst, *entry) for entry in post_ops],
        fpmath,
    )


def unbound(what: str) -> UnimplementedError:
    return UnimplementedError(f"dnnlpy does not bind {what}")


def _granularity(
    kind: str, rank: int, dtype: str, name: str, mask: str, *rest: str
) -> tuple[str, Granularity]:
    name = "src" if name == "src0" and kind != "binary" else _ARGUMENTS.get(name, name)
    extras = [word for word in rest if word not in (dtype, "host_scalar")]
    if not extras:
        return name, int(mask) or PerTensor()
    if len(extras) == 1 and re.fullmatch(r"\d+x\d+", extras[0]) and int(mask) << 2 == 3 << rank:
        return name, PerGroup(*dims(extras[0]))
    what = "scales" if dtype == "f32" else "zero points"
    raise unbound(f"{what} of the form {':'.join((mask, *rest))}")


def _post_op(dst: MemoryDesc, name: Any, *rest: str) -> PostOp:
    if name == "sum" and rest[1:] in ((), ("0",), ("0", label(dst.dtype))):
        return post.accumulate(float(rest[0]) if rest else 1.0)
    if name.startswith("eltwise_") and len(rest) <= 2:
        alpha, beta, *_ = *map(float, rest), 0.0, 0.0
        return post.eltwise(name, alpha, beta)
    if name.startswith("binary_") and name != "binary_select":
        dtype, mask, tag, strides, *_ = *rest, "", ""
        shape = masked(dst.shape, int(mask))
        if strides:
            return post.binary(name, MemoryDesc(shape, dtype, strides=dims(strides)))
        return post.binary(name, MemoryDesc(shape, dtype, None if tag in ("", "*") else tag))
    raise unbound(f"the post-op {':'.join((name, *rest))}")
