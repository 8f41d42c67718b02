"""Primitive attributes as plain values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, get_args

from .arguments import as_axis, as_ints
from .arrays import Shape
from .errors import InvalidArgumentsError, InvalidTypeError
from .naming import public
from .post_ops import PostOp, checked

FpmathMode = Literal["strict", "bf16", "f16", "tf32", "any"]
FPMATH_MODES = get_args(FpmathMode)


@dataclass(frozen=True)
class PerTensor:
    """One scale or zero point for the whole operand."""

    def __reduce__(self) -> tuple[Any, ...]:
        return public(PerTensor), ()


@dataclass(frozen=True)
class PerAxis:
    """One scale or zero point for each index of an axis."""

    axis: int

    def __reduce__(self) -> tuple[Any, ...]:
        return public(PerAxis), (self.axis,)


@dataclass(frozen=True)
class PerGroup:
    """One value for each `rows` by `columns` block of a matrix. Needs a newer oneDNN than 3.2."""

    rows: int
    columns: int = 1

    def __reduce__(self) -> tuple[Any, ...]:
        return public(PerGroup), (self.rows, self.columns)


Granularity = PerTensor | PerAxis | PerGroup | int


def mask_of(granularity: Granularity, ndim: int) -> int:
    """oneDNN's mask: bit i is set if the values vary along axis i."""
    if isinstance(granularity, PerTensor):
        return 0
    if isinstance(granularity, PerAxis):
        return 1 << as_axis(granularity.axis, ndim)
    if isinstance(granularity, PerGroup):
        return 3 << as_axis(-2, ndim, "PerGroup: axis")
    if not 0 <= granularity < 1 << ndim:
        raise InvalidArgumentsError(f"mask {granularity} does not fit {ndim} dimensions")
    return granularity


def values_shape(granularity: Granularity, shape: Shape) -> Shape:
    """The shape of the scales or zero points of an operand of this shape, at its rank."""
    mask = mask_of(granularity, len(shape))
    sizes = tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))
    if not isinstance(granularity, PerGroup):
        return sizes
    rows, columns = as_ints((granularity.rows, granularity.columns), "PerGroup's sizes")
    if min(rows, columns) < 1 or shape[-2] % rows or shape[-1] % columns:
        raise InvalidArgumentsError(f"{granularity} does not divide shape {shape}")
    return (*sizes[:-2], shape[-2] // rows, shape[-1] // columns)


@dataclass(frozen=True, init=False)
class Attr:
    """Scales, zero points, post-ops and the fpmath mode of a primitive.

    `scales` and `zero_points` map an argument's name ("src", "weights", "dst", "src0", "src1") to
    PerTensor(), PerAxis(axis), PerGroup(rows, columns) or a oneDNN mask. The values come with each
    call. `fpmath` names the narrowest type in which oneDNN may do float32 arithmetic.
    """

    scales: Mapping[str, Granularity]
    zero_points: Mapping[str, Granularity]
    post_ops: tuple[PostOp, ...]
    fpmath: FpmathMode

    def __init__(
        self,
        scales: Mapping[str, Granularity] | None = None,
        zero_points: Mapping[str, Granularity] | None = None,
        post_ops: Iterable[PostOp] = (),
        fpmath: FpmathMode = "strict",
    ) -> None:
        if fpmath not in FPMATH_MODES:
            raise InvalidArgumentsError(f"fpmath is one of {FPMATH_MODES}, not {fpmath!r}")
        vars(self).update(
            scales=_frozen(scales, "scales"),
            zero_points=_frozen(zero_points, "zero_points"),
            post_ops=checked(post_ops),
            fpmath=fpmath,
        )

    def __repr__(self) -> str:
        return (
            f"Attr(scales={dict(self.scales)}, zero_points={dict(self.zero_points)}, "
            f"post_ops={list(self.post_ops)}, fpmath={self.fpmath!r})"
        )

    def __hash__(self) -> int:
        return hash((frozenset(self.scales.items()), frozenset(self.zero_points.items())))

    def __reduce__(self) -> tuple[Any, ...]:
        return public(Attr), (dict(self.scales), dict(self.zero_points), self.post_ops, self.fpmath)


def _frozen(table: Mapping[str, Granularity] | None, name: str) -> Mapping[str, Granularity]:
    table = {} if table is None else table
    if not isinstance(table, Mapping) or not all(
        isinstance(g, Granularity) for g in table.values()
    ):
        raise InvalidTypeError(
            f"{name} maps argument names to PerTensor(), PerAxis(), PerGroup() or an integer mask, "
            f"and got {table!r}. The values themselves come with each call"
        )
    return MappingProxyType(dict(table))
