"""For each kind of primitive in a log, the arguments of its class."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .. import post
from .._core.arrays import Shape
from .._core.attributes import Attr
from .._core.errors import Error, UnimplementedError
from .._ffi.descs import RUNTIME_DIM
from .._plan.views import broadcast_shapes
from .base import Primitive
from .convolution import Convolution, Deconvolution
from .desc import MemoryDesc
from .elementwise import Binary, Eltwise, Reorder
from .images import BatchNorm, Concat, Pooling, Resampling
from .logs import Line, Logged, attributes, dims, logged_descs, masked, unbound
from .matmul import Matmul
from .rows import LayerNorm, Reduction, Softmax


class Reader:
    """Makes a line's primitive. If `loose`, a layout that the program left open is open again."""

    def __init__(self, line: Line, loose: bool) -> None:
        self.line, self.loose = line, loose
        self.logged = logged_descs(line.descs)
        self.options = dict(word.partition(":")[::2] for word in line.auxiliary.split())
        self.optional: tuple[str, ...] = ()
        self.shapes: dict[str, Shape] = {}

    @property
    def operands(self) -> list[Shape]:
        """The shapes in a problem such as "2x3:3x4"."""
        return [dims(text) for text in self.line.problem.split(":")]

    @property
    def sizes(self) -> dict[str, int]:
        """The numbers in a problem such as "mb1ic3_ih224"."""
        return {key: int(size) for key, size in re.findall(r"([a-z]+)(-?\d+)", self.line.problem)}

    def spatial(self, letter: str) -> Shape:
        """For "k", the numbers kd, kh and kw, as far as the problem has them."""
        sizes = self.sizes
        return tuple(sizes[letter + axis] for axis in "dhw" if f"i{axis}" in sizes)

    @property
    def image(self) -> Shape:
        """The shape of src, in a problem of either form."""
        if "mb" in self.sizes:
            return self.sizes["mb"], self.sizes["ic"], *self.spatial("i")
        return dims(self.line.problem.removeprefix("x"))

    def window(self, transposed: bool = False) -> tuple[Shape, list[tuple[int, int]], Shape]:
        """The strides, padding and dilations. The padding at the end follows from the sizes."""
        padding = []
        for i, o, k, step, gap, before in zip(*map(self.spatial, "ioksdp")):
            i, o = (o, i) if transposed else (i, o)
            least = (o - 1) * step + (k - 1) * (gap + 1) + 1 - i - before
            after = before if least <= before < least + step else max(least, 0)
            padding.append((before, max(least, 0) if transposed else after))
        return self.spatial("s"), padding, tuple(gap + 1 for gap in self.spatial("d"))

    def desc(self, name: str, shape: Shape, index: int = 0) -> MemoryDesc:
        logged = self.logged[name][index]
        is_open = (self.loose and logged.was_any) or (name == "weights" and logged.is_opaque)
        return MemoryDesc(shape, logged.dtype, "any") if is_open else logged.desc(shape)

    def bias(self, shape: Shape) -> MemoryDesc | None:
        return self.desc("bias", shape) if "bias" in self.logged else None

    def runtime(self, name: str, shape: Shape, mask: int) -> MemoryDesc:
        """The descriptor with RUNTIME_DIM on the mask's axes, whose sizes the call has had."""
        self.shapes[name] = shape
        return self.desc(
            name, tuple(RUNTIME_DIM if mask >> a & 1 else n for a, n in enumerate(shape))
        )

    def flags(self, known: str) -> str:
        """A normalization's flags. It notes which of scale and shift a call brings."""
        flags = self.options["flags"]
        if others := set(flags) - set(known):
            raise unbound(f"{self.line.kind} with the flags {''.join(sorted(others))}")
        self.optional = ("scale",) * ("C" in flags) + ("shift",) * ("H" in flags)
        return flags

    def make(
        self, cls: Callable[..., Primitive], result: MemoryDesc, *args: Any, **more: Any
    ) -> Any:
        """The raw primitive of these arguments, with the line's attributes."""
        attr = more.pop("attr", None) or attributes(self.line, result)
        if cls is not Concat:
            more["attr"] = attr
        elif attr.scales or attr.zero_points or attr.post_ops:
            raise unbound(f"{self.line.kind} with attributes")
        return cls(*args, **more, raw=True)


def _reorder(r: Reader) -> Primitive:
    mask = int(r.options.get("runtime-dim-mask", 0))
    src, (logged,) = r.runtime("src", r.operands[0], mask), r.logged["dst"]
    dst = (
        _compensated(logged, src.shape)
        if logged.is_opaque
        else r.runtime("dst", r.operands[0], mask)
    )
    return r.make(Reorder, dst, src, dst)


def _compensated(logged: Logged, shape: Shape) -> MemoryDesc:
    """Weights with int8 compensation. Only a primitive can describe them, so this asks one."""
    masks = dict(re.findall(r":(s8|zp)m(\d+)", logged.layout))
    dtype, weights = "s8" if "s8" in masks else "u8", MemoryDesc(shape, logged.dtype, "any")
    attr = Attr(zero_points={"src": 0} if "zp" in masks else {})
    mask = int(max(masks.values(), default=0))
    product: Matmul | Convolution
    with suppress(Error, IndexError):
        if mask >> len(shape) - 1:
            product = Matmul(
                MemoryDesc((*shape[:-2], 128, shape[-2]), dtype), weights, attr=attr, raw=True
            )
        else:
            groups, (_, channels, *window) = (shape[0], shape[1:]) if mask == 3 else (1, shape)
            image = MemoryDesc((1, groups * channels, *(n + 13 for n in window)), dtype, "any")
            product = Convolution(image, weights, attr=attr, raw=True)
        chosen, plain = product.weights_desc, MemoryDesc(shape, logged.dtype, logged.tag)
        # Without VNNI, ":sa" halves the weights, which is then no copy.
        if (
            masks
            and chosen.blocks == plain.blocks
            and chosen != plain
            and ":sa" not in logged.layout
        ):
            return chosen
    raise UnimplementedError(
        "no primitive here has the layout and int8 compensation of these weights"
    )


def _eltwise(r: Reader) -> Primitive:
    src, numbers = r.desc("src", r.operands[0]), (float(r.options[n]) for n in ("alpha", "beta"))
    return r.make(Eltwise, src, r.options["alg"], src, src, *numbers)


def _binary(r: Reader) -> Primitive:
    first, second, *condition = (r.desc("src", s, i) for i, s in enumerate(r.operands))
    dst = r.desc("dst", broadcast_shapes(first.shape, second.shape) or first.shape)
    return r.make(
        Binary, dst, r.options["alg"], first, second, dst, condition=next(iter(condition), None)
    )


def _softmax(r: Reader) -> Primitive:
    src, dst = (r.desc(name, r.operands[0]) for name in ("src", "dst"))
    log = {"softmax_accurate": False, "softmax_log": True}.get(r.options["alg"])
    if log is None:
        raise unbound(r.options["alg"])
    return r.make(Softmax, dst, src, dst, int(r.options["axis"]), log)


def _layer_norm(r: Reader) -> Primitive:
    flags = r.flags("CHM" if "M" in r.options["flags"] else "CHG")
    src, dst = (r.desc(name, r.operands[0]) for name in ("src", "dst"))
    stats = r.desc("stats", src.shape[:-1]) if "G" in flags else None
    return r.make(LayerNorm, dst, src, dst, stats=stats, rms="M" in flags)


def _reduction(r: Reader) -> Primitive:
    src, dst = map(r.desc, ("src", "dst"), r.operands)
    numbers = [float(r.options[name]) for name in ("p", "eps")] * ("norm" in r.options["alg"])
    return r.make(Reduction, dst, r.options["alg"], src, dst, *numbers)


def _matmul(r: Reader) -> Primitive:
    a, b = r.operands[:2]
    mask_a, mask_b = map(int, r.options.get("runtime_dims_masks", "0:0").split(":"))
    shape = *(m if n == 1 else n for m, n in zip(a[:-2], b[:-2])), a[-2], b[-1]
    last = 1 << len(a) - 1
    dst = r.runtime("dst", shape, (mask_a & ~last) | (mask_b & ~(last >> 1)))
    src, weights = r.runtime("src", a, mask_a), r.runtime("weights", b, mask_b)
    bias = r.bias(masked(dst.shape, r.logged["bias"][0].mask)) if "bias" in r.logged else None
    if bias:
        r.shapes["bias"] = masked(shape, r.logged["bias"][0].mask)
    return r.make(Matmul, dst, src, weights, dst, bias)


def _inner_product(r: Reader) -> Primitive:
    """As a matmul: the axes after the first become one, and the weights are transposed."""
    (rows, *inner), columns = r.image, r.sizes["oc"]
    depth, (src,), (weights,) = math.prod(inner), r.logged["src"], r.logged["weights"]
    is_plain = weights.tag.islower() and weights.tag.isalpha() and not weights.is_opaque
    tag = "ba" if weights.tag.startswith("a") else "ab"
    dst = r.desc("dst", (rows, columns))
    attr = attributes(r.line, dst)
    scales, zero_points = (
        {name: 2 if (name, g) == ("weights", 1) else g for name, g in table.items()}
        for table in (attr.scales, attr.zero_points)
    )
    return r.make(
        Matmul,
        dst,
        r.desc("src", r.image) if len(inner) == 1 else MemoryDesc((rows, depth), src.dtype),
        MemoryDesc((depth, columns), weights.dtype, tag if is_plain else "any"),
        dst,
        MemoryDesc((1, columns), r.logged["bias"][0].dtype) if "bias" in r.logged else None,
        attr=Attr(scales, zero_points, attr.post_ops, attr.fpmath),
    )


def _convolution(r: Reader, transposed: bool = False) -> Primitive:
    sizes = r.sizes
    groups, channels = sizes.get("g", 1), (sizes["oc"], sizes["ic"])
    filters = *[groups] * ("g" in sizes), *(n // groups for n in channels), *r.spatial("k")
    src, dst = r.desc("src", r.image), r.desc("dst", (sizes["mb"], sizes["oc"], *r.spatial("o")))
    if "winograd" in r.options["alg"] or "src_fused" in r.logged:
        raise unbound("Winograd or fused depthwise convolutions")
    cls = Deconvolution if transposed else Convolution
    operands = src, r.desc("weights", filters), dst, r.bias(channels[:1])
    return r.make(cls, dst, *operands, *r.window(transposed))


def _pooling(r: Reader) -> Primitive:
    src, dst = r.desc("src", r.image), r.desc("dst", (*r.image[:2], *r.spatial("o")))
    return r.make(Pooling, dst, r.options["alg"], src, dst, r.spatial("k"), *r.window())


def _resampling(r: Reader) -> Primitive:
    src, dst = r.desc("src", r.image), r.desc("dst", (*r.image[:2], *r.spatial("o")))
    return r.make(Resampling, dst, r.options["alg"], src, dst)


def _batch_norm(r: Reader) -> Primitive:
    flags, src = r.flags("GCHR"), r.desc("src", r.image)
    if "G" not in flags:
        raise unbound("a batch_normalization that computes its own statistics")
    attr = attributes(r.line, src)
    fused = replace(attr, post_ops=(post.relu(), *attr.post_ops)) if "R" in flags else attr
    return r.make(BatchNorm, src, src, src, attr=fused)


def _concat(r: Reader) -> Primitive:
    axis, shapes = int(r.options["axis"]), r.operands
    dst = r.desc("dst", (*shapes[0][:axis], sum(s[axis] for s in shapes), *shapes[0][axis + 1 :]))
    return r.make(Concat, dst, [r.desc("src", s, i) for i, s in enumerate(shapes)], dst, axis)


READERS: dict[str, Callable[[Reader], Primitive]] = {
    "batch_normalization": _batch_norm,
    "binary": _binary,
    "concat": _concat,
    "convolution": _convolution,
    "deconvolution": partial(_convolution, transposed=True),
    "eltwise": _eltwise,
    "inner_product": _inner_product,
    "layer_normalization": _layer_norm,
    "matmul": _matmul,
    "pooling": _pooling,
    "reduction": _reduction,
    "reorder": _reorder,
    "resampling": _resampling,
    "softmax": _softmax,
}
