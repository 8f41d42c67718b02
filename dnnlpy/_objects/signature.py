"""A primitive's descriptors and attributes, and the checks that they go together."""

from collections.abc import Sequence
from typing import Any

from .._core.algorithms import Link
from .._core.arrays import Shape, broadcasts_to
from .._core.attributes import Attr, Granularity, values_shape
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._ffi.descs import RUNTIME_DIM
from .._lowering.chains import ADD, DIV, MUL, SUB
from .desc import MemoryDesc
from .operands import require_desc
from .support import nominal_size

Steps = list[tuple[Link, str | None]]  # links, each with the name of its operand
_ARGUMENTS = ("src", "src0", "src1", "condition", "weights", "bias", "dst")


def as_is(link: Link) -> Link:
    """The link on oneDNN's own kernel, where that is less precise but within the tolerance."""
    return link._replace(raw=link.row.tolerable)


class Signature:
    """The half of a primitive that runs nothing."""

    def __init__(self, descs: dict[str, MemoryDesc | None], attr: Attr | None) -> None:
        self._name = type(self).__name__
        self._attr = Attr() if attr is None else attr
        if not isinstance(self._attr, Attr):
            raise InvalidTypeError(f"{self._name}: attr must be an Attr, not {attr!r}")
        self._descs = {name: desc for name, desc in descs.items() if desc is not None}
        for index, (link, operand) in enumerate(self._attr.post_ops):
            if link.row.operands and link.name != "sum":
                self._descs[f"post{index}"] = operand
        for name, desc in self._descs.items():
            require_desc(desc, f"{self._name}: {name}")
        self._parameters: dict[str, Granularity] = {
            **{f"{name}_scale": g for name, g in self._attr.scales.items()},
            **{f"{name}_zero_point": g for name, g in self._attr.zero_points.items()},
        }

    def _check(self, scaled: Sequence[str], shifted: Sequence[str]) -> None:
        """Check the shapes, and that only these arguments have scales and zero points."""
        allowed = [f"{n}_scale" for n in scaled] + [f"{n}_zero_point" for n in shifted]
        for name, granularity in self._parameters.items():
            if name not in allowed:
                others = ", ".join(allowed) or "no scales or zero points"
                raise InvalidArgumentsError(f"{self._name} has no {name}; it takes {others}")
            values_shape(granularity, self._static(name.split("_")[0]).shape)
        self._checked_shape({name: self._static(name).shape for name in self._descs})

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        """The shape of the result. Raises unless the operands' shapes go together."""
        return shapes["src"]

    def _checked_shape(self, shapes: dict[str, Shape]) -> Shape:
        """As `_dst_shape`, but also checks the post-ops' operands, and dst if it is among these."""
        shape = self._dst_shape(shapes)
        if shapes.get("dst", shape) != shape:
            given = ", ".join(f"{name} {own}" for name, own in shapes.items() if name != "dst")
            raise InvalidArgumentsError(
                f"{self._name}: dst {shapes['dst']} does not fit the shapes of {given}: "
                f"dst must be {shape}"
            )
        for name, own in shapes.items():
            if name.startswith("post") and not broadcasts_to(own, shape):
                raise InvalidArgumentsError(
                    f"{self._name}: {name} has shape {own}, which does not broadcast to {shape}"
                )
        return shape

    def _default_shape(self) -> Shape:
        """The shape of dst, with RUNTIME_DIM where it depends on an operand's."""
        first, second = (
            self._dst_shape({name: self._static(name, factor).shape for name in self._descs})
            for factor in (1, 2)
        )
        return tuple(size if size == other else RUNTIME_DIM for size, other in zip(first, second))

    def _role(self, name: str, axis: int) -> Any:
        """A key for the axis, which counts from the end. Axes with equal keys are equally long."""
        return axis

    def _static(self, name: str, factor: int = 1) -> MemoryDesc:
        """The descriptor with a size for each runtime dim: another argument's, or a typical one."""
        desc = self._descs[name]
        if not desc.has_runtime_dims:
            return desc
        known: dict[Any, int] = {}
        for other, given in self._descs.items():
            for axis, size in enumerate(given.shape, -given.ndim):
                role = self._role(other, axis)
                if size != RUNTIME_DIM and (size != 1 or other == "dst" or role == "K"):
                    known.setdefault(role, size)
        typical = nominal_size(self._parameters) * factor
        shape = [
            known.get(self._role(name, axis), typical) if size == RUNTIME_DIM else size
            for axis, size in enumerate(desc.shape, -desc.ndim)
        ]
        return MemoryDesc(shape, desc.dtype)

    def _before(self, name: str) -> Steps:
        """What turns an operand's stored values into real ones."""
        steps = ((SUB, f"{name}_zero_point"), (MUL, f"{name}_scale"))
        return [step for step in steps if step[1] in self._parameters]

    def _after(self) -> Steps:
        """The post-ops, then what turns real values into the destination's."""
        post_ops: Steps = [
            (
                as_is(link),
                "dst" if link.name == "sum" else f"post{i}" if link.row.operands else None,
            )
            for i, (link, _) in enumerate(self._attr.post_ops)
        ]
        steps = ((DIV, "dst_scale"), (ADD, "dst_zero_point"))
        return post_ops + [step for step in steps if step[1] in self._parameters]

    def _chained(self, names: Sequence[str], steps: Steps) -> dict[str, Any]:
        """The arguments for an Operation that reads these operands, and then takes these steps."""
        operands = (*names, *(name for _, name in steps if name))
        links = tuple(link for link, _ in steps)
        return {
            "name": self._name,
            "operands": operands,
            "links": links,
            "dtype": self.dst_desc.dtype,
        }

    @property
    def attr(self) -> Attr:
        """The attributes."""
        return self._attr

    def arg_desc(self, name: str) -> MemoryDesc:
        """The descriptor of "src", "post0" and so on, with "any" resolved. Empty if absent."""
        if name not in _ARGUMENTS and name not in self._descs:
            raise InvalidArgumentsError(f"{self._name} has {', '.join(self._descs)}, not {name!r}")
        return self._descs.get(name) or MemoryDesc.empty()

    @property
    def src_desc(self) -> MemoryDesc:
        """The descriptor of the first operand."""
        return next(iter(self._descs.values()))

    @property
    def dst_desc(self) -> MemoryDesc:
        """The descriptor of the result."""
        return self._descs["dst"]
