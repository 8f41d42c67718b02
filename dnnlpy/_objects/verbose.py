"""From a line of ONEDNN_VERBOSE to the raw primitive that it describes."""

import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.arrays import Shape
from .._core.attributes import Attr
from .._core.errors import Error, InvalidArgumentsError, InvalidTypeError, UnimplementedError
from .._ffi.descs import RUNTIME_DIM
from .._ffi.kernels import is_reference
from .._plan.views import broadcast_shapes
from .base import Primitive
from .desc import MemoryDesc
from .elementwise import Binary, Eltwise, Reorder
from .logs import Line, attributes, dims, events, logged_descs, masked, unbound
from .matmul import Matmul
from .rows import LayerNorm, Reduction, Softmax


class Problem(NamedTuple):
    """A primitive, and what else a line says about its calls."""

    primitive: Any
    optional: tuple[str, ...]  # the operands that a call brings, and that have no descriptor
    shapes: dict[str, Shape]  # of the logged call, for descriptors with runtime dims


def from_verbose(line: str) -> Any:
    """The raw primitive that a line of ONEDNN_VERBOSE describes, with its attributes.

    `line` is an "exec" or "create" line of oneDNN 3.2 or later, with or without other text around
    it. An inner product gives a Matmul. The layouts are the logged ones, unless the program left
    them to oneDNN and oneDNN chooses better here. A line that is no forward primitive on the CPU,
    or that dnnlpy does not bind, raises UnimplementedError.
    """
    if not isinstance(line, str):
        raise InvalidTypeError(f"from_verbose takes a line of text, not {type(line).__name__}")
    found = [event for event in events(line) if event.api == "primitive"]
    if len(found) != 1:
        raise InvalidArgumentsError(
            'from_verbose takes one "exec" or "create" line of a primitive, with its '
            f"onednn_verbose prefix, and {line[:80]!r} has {len(found)}"
        )
    if not found[0].fields:
        raise InvalidArgumentsError(f"the line is cut off: {line[-80:]!r}")
    return problem_of(Line(*found[0].fields.split(","))).primitive


def check_bound(line: Line) -> None:
    """Raise unless the line is of a forward primitive on the CPU, of a kind that has a class."""
    if not re.fullmatch(r"cpu(:\d+)?", line.engine):
        raise UnimplementedError("dnnlpy runs no GPU primitives")
    if line.propagation.startswith("backward"):
        raise UnimplementedError("dnnlpy runs no backward primitives")
    if line.kind not in _KINDS:
        raise unbound(line.kind)


def problem_of(line: Line) -> Problem:
    """The line's problem, on its logged layouts or else on those that oneDNN chooses here."""
    check_bound(line)
    logged = None
    try:
        logged = _Reader(line, loose=False).problem()
    except Error:
        if ":a" not in line.descs:
            raise
    if logged is None:
        return _Reader(line, loose=True).problem()
    if ":a" in line.descs and logged.primitive.impl != line.impl:
        with suppress(Error):
            chosen = _Reader(line, loose=True).problem()
            if chosen.primitive.impl == line.impl or is_reference(logged.primitive.impl):
                return chosen
    return logged


class _Reader:
    """Makes a line's primitive. If `loose`, a layout that the program left open is open again."""

    def __init__(self, line: Line, loose: bool) -> None:
        self.line, self.loose = line, loose
        self.logged = logged_descs(line.descs)
        self.options = dict(word.partition(":")[::2] for word in line.auxiliary.split())
        self.optional: tuple[str, ...] = ()
        self.shapes: dict[str, Shape] = {}

    def problem(self) -> Problem:
        try:
            primitive = _KINDS[self.line.kind](self)
        except Error:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InvalidArgumentsError(
                f"the line does not describe a {self.line.kind} as oneDNN does ({error!r})"
            ) from None
        return Problem(primitive, self.optional, self.shapes)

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
        if "attr" in inspect.signature(cls).parameters:
            more["attr"] = attr
        elif attr.scales or attr.zero_points or attr.post_ops:
            raise unbound(f"{self.line.kind} with attributes")
        return cls(*args, **more, raw=True)


def _reorder(r: _Reader) -> Primitive:
    mask = int(r.options.get("runtime-dim-mask", 0))
    src, dst = (r.runtime(name, r.operands[0], mask) for name in ("src", "dst"))
    return r.make(Reorder, dst, src, dst)


def _eltwise(r: _Reader) -> Primitive:
    src, numbers = r.desc("src", r.operands[0]), (float(r.options[n]) for n in ("alpha", "beta"))
    return r.make(Eltwise, src, r.options["alg"], src, src, *numbers)


def _binary(r: _Reader) -> Primitive:
    first, second, *condition = (r.desc("src", s, i) for i, s in enumerate(r.operands))
    dst = r.desc("dst", broadcast_shapes(first.shape, second.shape) or first.shape)
    return r.make(
        Binary, dst, r.options["alg"], first, second, dst, condition=next(iter(condition), None)
    )


def _softmax(r: _Reader) -> Primitive:
    src, dst = (r.desc(name, r.operands[0]) for name in ("src", "dst"))
    log = {"softmax_accurate": False, "softmax_log": True}.get(r.options["alg"])
    if log is None:
        raise unbound(r.options["alg"])
    return r.make(Softmax, dst, src, dst, int(r.options["axis"]), log)


def _layer_norm(r: _Reader) -> Primitive:
    r.flags("CH")
    src, dst = (r.desc(name, r.operands[0]) for name in ("src", "dst"))
    return r.make(LayerNorm, dst, src, dst)


def _reduction(r: _Reader) -> Primitive:
    src, dst = map(r.desc, ("src", "dst"), r.operands)
    numbers = [float(r.options[name]) for name in ("p", "eps")] * ("norm" in r.options["alg"])
    return r.make(Reduction, dst, r.options["alg"], src, dst, *numbers)


def _matmul(r: _Reader) -> Primitive:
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


def _inner_product(r: _Reader) -> Primitive:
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


_KINDS: dict[str, Callable[[_Reader], Primitive]] = {
    "binary": _binary,
    "eltwise": _eltwise,
    "inner_product": _inner_product,
    "layer_normalization": _layer_norm,
    "matmul": _matmul,
    "reduction": _reduction,
    "reorder": _reorder,
    "softmax": _softmax,
}
