"""What all primitives share: they check operands against descriptors, and run an Operation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.algorithms import Link
from .._core.arrays import Shape, as_array, broadcasts_to
from .._core.attributes import Attr, Granularity, values_shape
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.naming import public
from .._ffi.descs import RUNTIME_DIM
from .._ffi.kernels import Spec
from .._ffi.threads import get_num_threads
from .._lowering.aliasing import check_writable
from .._lowering.chains import ADD, DIV, MUL, SUB
from .._ops.dispatch import apply, as_operand
from .._ops.operation import Operation
from .._plan.routines import make_plan
from .._plan.views import View
from .desc import MemoryDesc
from .memory import Memory, described, row_major, view_of
from .operands import Operand, as_parameter, checked_operand, parameter_dtype, require_desc
from .support import nominal_size, spec_for

Steps = list[tuple[Link, str | None]]  # links, each with the name of its operand
_ARGUMENTS = ("src", "src0", "src1", "condition", "weights", "bias", "dst")


def as_is(link: Link) -> Link:
    """The link on oneDNN's own kernel, which the objects keep where it is less precise."""
    return link._replace(raw=not link.row.precise)


class Primitive:
    """An immutable operation on fixed descriptors. It holds no operands, and is safe in threads.

    An operand is a Memory with the argument's descriptor or, if that is plain, any array of its
    shape and dtype. The result is `out` if given; else an array, or a Memory if the first operand
    is one or the destination is blocked.
    """

    _kind = ""  # of the kernel that does the work
    _optional: tuple[str, ...] = ()  # the arguments that have no descriptor

    def __init__(
        self, arguments: tuple[Any, ...], descs: dict[str, MemoryDesc | None], attr: Attr | None
    ) -> None:
        self._arguments = arguments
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

    def _finish(
        self, op: Operation, scaled: Sequence[str] = (), shifted: Sequence[str] = ()
    ) -> None:
        """Check the descriptors, and give a layout to each that has none.

        The operands of `op` have the names of the arguments.
        """
        self._op = op
        allowed = [f"{n}_scale" for n in scaled] + [f"{n}_zero_point" for n in shifted]
        for name, granularity in self._parameters.items():
            if name not in allowed:
                raise InvalidArgumentsError(f"{self._name} has no {name}; it has {allowed}")
            values_shape(granularity, self._static(name.split("_")[0]).shape)
        self._checked_shape({name: self._static(name).shape for name in self._descs})
        for name, desc in self._descs.items():
            if desc.tag == "any":
                self._descs[name] = self._choose_layout(name)
        check_writable(view_of(self._static("dst"), 1), f"{self._name}: dst")
        self._is_static = not any(desc.has_runtime_dims for desc in self._descs.values())
        self._wanted = {*self._descs, *self._parameters} - {"dst"}
        # An array of this shape and dtype needs no further check.
        self._plain = {n: (d.shape, d.dtype) for n, d in self._descs.items() if not d.blocks}

    def _choose_layout(self, name: str) -> MemoryDesc:
        return row_major(self._descs[name].shape, self._descs[name].dtype)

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

    def _spec(self, *settings: Any) -> Spec:
        descs = {name: self._static(name) for name in self._descs}
        return spec_for(self._kind, descs, self._parameters, self._attr, settings)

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

    @property
    def impl(self) -> str:
        """The name of the oneDNN kernel that does the main work, or "none"."""
        views = {n: view_of(self._static(n), slot) for slot, n in enumerate(self._descs, 1)}
        for slot, name in enumerate(self._parameters, len(views) + 1):
            shape = values_shape(self._parameters[name], views[name.split("_")[0]].shape)
            views[name] = View.dense(slot, shape, parameter_dtype(name))
        op = described(self._op, self._static("dst"), False, None)
        operands = [views[name] for name in op.operands]
        plan = make_plan(
            lambda b: op.lower(b, views["dst"], operands), get_num_threads(), False, False
        )
        kernels = sorted((kernel.spec.kind != self._kind, kernel.impl) for kernel in plan.kernels)
        return kernels[0][1] if kernels else "none"

    def _operation(self, operands: dict[str, Operand]) -> Operation:
        """The operation for a call. It may replace operands by what it computes from them."""
        return self._op

    def _call(self, given: dict[str, Any], post_args: Sequence[Any], out: Any) -> Any:
        given = {name: value for name, value in given.items() if value is not None}
        if self._attr.post_ops or type(post_args) is not tuple or post_args:
            given |= self._post_operands(post_args, out)
        if given.keys() != self._wanted:
            self._check_names(given)
        wraps = type(next(iter(given.values()))) is Memory
        if out is not None:
            given["dst"] = out
        operands = {name: self._operand(name, value) for name, value in given.items()}
        desc = self._descs["dst"]
        if not self._is_static:
            shapes = {name: (layout or x).shape for name, (x, layout) in operands.items()}
            shape = self._checked_shape({n: shapes[n] for n in shapes if n in self._descs})
            desc = desc._with_shape(shape) if desc.has_runtime_dims else desc
        for name, granularity in self._parameters.items():
            x, layout = operands.get(name.split("_")[0], (desc, None))
            values = as_parameter(
                given[name], f"{self._name}: {name}", granularity, (layout or x).shape
            )
            operands[name] = values, None
        op = self._operation(operands)
        arrays, layouts = zip(*[operands[name] for name in op.operands])
        if out is not None:
            apply(
                described(op, desc, None, operands["dst"][1], *layouts), arrays, operands["dst"][0]
            )
            return out
        op = described(op, desc, wraps, None, *layouts)
        return Memory._of_result(desc, apply(op, arrays)) if op.layouts[0] else apply(op, arrays)

    def _operand(self, name: str, value: Any) -> Operand:
        if type(value) is np.ndarray and (value.shape, value.dtype) == self._plain.get(name):
            return value, None
        title = f"{self._name}: {'out' if name == 'dst' else name}"
        if name in self._descs:
            return checked_operand(title, value, self._descs[name], name == "dst")
        return (as_array if type(value) is Memory else as_operand)(value, title), None

    def _check_names(self, given: dict[str, Any]) -> None:
        if missing := self._wanted - given.keys():
            raise InvalidArgumentsError(f"{self._name} needs {', '.join(sorted(missing))}")
        if extra := given.keys() - self._wanted - {*self._optional}:
            raise InvalidArgumentsError(f"{self._name} was made without {', '.join(sorted(extra))}")

    def _post_operands(self, post_args: Sequence[Any], out: Any) -> dict[str, Any]:
        names = [name for name in self._descs if name.startswith("post")]
        if not isinstance(post_args, list | tuple) or len(post_args) != len(names):
            raise InvalidArgumentsError(
                f"{self._name}: post_args must list one operand for each of {len(names)} binary "
                "post-ops"
            )
        if out is None and "dst" in self._op.operands:
            raise InvalidArgumentsError(f"{self._name}: accumulate needs out, which it adds to")
        return dict(zip(names, post_args))

    def __reduce__(self) -> tuple[Any, ...]:
        return public(type(self)), self._arguments

    def __repr__(self) -> str:
        descs = ", ".join(f"{name}={desc!r}" for name, desc in self._descs.items())
        return f"<{self._name} {descs}>"
