"""What all primitives share: checking operands against descriptors, attributes, and running."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._core.algorithms import Link
from .._core.arrays import Array, Shape, as_array, as_output, check_dtype
from .._core.attributes import Attr, Granularity, values_shape
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._ffi.descs import RUNTIME_DIM
from .._ffi.kernels import Spec
from .._ffi.threads import get_num_threads
from .._lowering.aliasing import OVERLAPS, check_writable, lower_safely, relation
from .._lowering.chains import ADD, DIV, MUL, SUB, Chain
from .._lowering.copy.copying import copy, dense_copy
from .._plan.buffers import allocator
from .._plan.builder import Builder
from .._plan.routines import Routine
from .._plan.views import View
from .desc import MemoryDesc, show
from .memory import Memory, is_plain, row_major, view_of
from .operands import (
    as_parameter,
    checked_operand,
    checked_values,
    fits,
    parameter_dtype,
    require_desc,
)
from .support import nominal_size, spec_for

Views = dict[str, View]
_MOST_ROUTINES = 64


def as_is(link: Link) -> Link:
    """An object runs oneDNN's own kernel where the functions have a more precise way."""
    return link._replace(raw=not link.row.precise)


class Primitive:
    """An immutable operation on fixed descriptors. It holds no operands, and is safe in threads.

    An operand is a Memory with the argument's descriptor or, if that is plain, any array of its
    shape and dtype. The result is `out` if given; else an array, or a Memory if the first operand
    is one or the destination is blocked.
    """

    _kind = ""  # of the kernel that does the work
    _optional: tuple[str, ...] = ()  # the arguments that have no descriptor
    _reusable: tuple[str, ...] = ()  # the arguments that are read element by element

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
        self._routines: dict[Any, tuple[Routine, Callable[[], Any]]] = {}

    def _finish(self, scaled: Sequence[str] = (), shifted: Sequence[str] = ()) -> None:
        """Check the descriptors, and give a layout to each that has none."""
        allowed = [f"{n}_scale" for n in scaled] + [f"{n}_zero_point" for n in shifted]
        for name, granularity in self._parameters.items():
            if name not in allowed:
                raise InvalidArgumentsError(f"{self._name} has no {name}; it has {allowed}")
            values_shape(granularity, self._static(name.split("_")[0]).shape)
        self._check_all({name: desc.shape for name, desc in self._descs.items()})
        for name, desc in self._descs.items():
            if desc.tag == "any":
                self._descs[name] = self._choose_layout(name)
        check_writable(view_of(self._static("dst"), 1), f"{self._name}: dst")

    def _choose_layout(self, name: str) -> MemoryDesc:
        return row_major(self._descs[name].shape, self._descs[name].dtype)

    def _check_all(self, shapes: dict[str, Shape]) -> None:
        self._check(shapes)
        for name, shape in shapes.items():
            if name.startswith(("post", "bias")) and not fits(shape, shapes["dst"]):
                raise InvalidArgumentsError(
                    f"{self._name}: {name} has shape {show(shape)}, which does not broadcast to "
                    f"dst's {show(shapes['dst'])}"
                )

    def _check(self, shapes: dict[str, Shape]) -> None:
        """Raise unless these shapes, which may have runtime dims, go together."""
        if shapes["src"] != shapes["dst"]:
            raise InvalidArgumentsError(
                f"{self._name}: src has shape {show(shapes['src'])} and dst {show(shapes['dst'])}"
            )

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        return shapes["src"]

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        """The views are plain, but for those that `_keeps_blocked`."""
        raise NotImplementedError

    def _separable(self, ndim: int) -> int:
        return ndim if self._reusable else 0

    def _keeps_blocked(self, name: str) -> bool:
        return False

    def _role(self, name: str, axis: int) -> Any:
        """Which axes share a size. `axis` counts from the end."""
        return axis

    def _static(self, name: str) -> MemoryDesc:
        """With the size that another argument gives each runtime dim, or else a typical one."""
        desc = self._descs[name]
        if not desc.has_runtime_dims:
            return desc
        known: dict[Any, int] = {}
        for other, given in self._descs.items():
            for axis, size in enumerate(given.shape, -given.ndim):
                role = self._role(other, axis)
                if size != RUNTIME_DIM and (size != 1 or other == "dst" or role == "K"):
                    known.setdefault(role, size)
        typical = nominal_size(self._parameters)
        shape = [
            known.get(self._role(name, axis), typical) if size == RUNTIME_DIM else size
            for axis, size in enumerate(desc.shape, -desc.ndim)
        ]
        return MemoryDesc(shape, desc.dtype)

    def _spec(self, *settings: Any) -> Spec:
        descs = {name: self._static(name) for name in self._descs}
        return spec_for(self._kind, descs, self._parameters, self._attr, settings)

    @property
    def attr(self) -> Attr:
        """The attributes."""
        return self._attr

    def arg_desc(self, name: str) -> MemoryDesc:
        """The descriptor of "src", "post0" and so on, with "any" resolved. Empty if absent."""
        known = ("src", "src0", "src1", "condition", "weights", "bias", "dst")
        if name not in known and name not in self._descs:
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
        views = {
            name: view_of(self._static(name), slot) for slot, name in enumerate(self._descs, 2)
        }
        for slot, name in enumerate(self._parameters, len(views) + 2):
            shape = values_shape(self._parameters[name], views[name.split("_")[0]].shape)
            views[name] = View.dense(slot, shape, parameter_dtype(name))
        builder = Builder(get_num_threads(), careful=False)
        dst = views.pop("dst")
        self._lower_any(builder, dst, {**views, "previous": dst})
        kernels = sorted((k.spec.kind != self._kind, k.impl) for k in builder.finish().kernels)
        return kernels[0][1] if kernels else "none"

    def _lower_any(self, b: Builder, dst: View, views: Views) -> None:
        accumulates = any(link.name == "sum" for link, _ in self._attr.post_ops)
        views = {
            name: dense_copy(b, v, v.dtype) if v.blocked and not self._keeps_blocked(name) else v
            for name, v in views.items()
            if name != "previous" or accumulates
        }
        target = (
            b.temp(dst.shape, dst.dtype) if dst.blocked and not self._keeps_blocked("dst") else dst
        )
        self._lower(b, target, views)
        if target is not dst:
            copy(b, dst, target)

    def _before(self, name: str, views: Views) -> Chain:
        """What turns an operand's stored values into real ones."""
        steps = ((SUB, f"{name}_zero_point"), (MUL, f"{name}_scale"))
        return [(link, views[key]) for link, key in steps if key in views]

    def _after(self, views: Views) -> Chain:
        """The post-ops, then what turns real values into the destination's."""
        chain: list[tuple[Link, View | None]] = [
            (as_is(link), views.get("previous" if link.name == "sum" else f"post{index}"))
            for index, (link, _) in enumerate(self._attr.post_ops)
        ]
        steps = ((DIV, "dst_scale"), (ADD, "dst_zero_point"))
        return chain + [(link, views[key]) for link, key in steps if key in views]

    def _call(self, given: dict[str, Any], post_args: Sequence[Any], out: Any) -> Any:
        operands = {name: value for name, value in given.items() if value is not None}
        if self._attr.post_ops or type(post_args) is not tuple or post_args:
            operands |= self._post_operands(post_args, out)
        if out is not None:
            operands["dst"] = out
        arrays, signature = [], []
        for name, value in operands.items():
            if type(value) is Memory:
                signature += [name, value.desc, value._array.flags.aligned]
                value = value._array
            else:
                if type(value) is not np.ndarray or name in self._parameters:
                    value = self._as_array(name, value)
                signature += [name, value.shape, value.strides, value.dtype, value.flags.aligned]
            arrays.append(value)
        relations = []
        if out is not None:
            target = as_output(arrays.pop(), f"{self._name}: out")
            relations = [relation(target, array) for array in arrays]
        key = (*signature, *relations)
        if (found := self._routines.get(key)) is None:
            found = self._prepare(operands, arrays + ([] if out is None else [target]), relations)
            if len(self._routines) >= _MOST_ROUTINES:
                self._routines.clear()
            self._routines[key] = found
        routine, new_result = found
        if out is None:
            out = new_result()
            target = out._array if type(out) is Memory else out
        routine.run((target, *arrays))
        return out

    def _post_operands(self, post_args: Sequence[Any], out: Any) -> dict[str, Any]:
        names = [name for name in self._descs if name.startswith("post")]
        if not isinstance(post_args, list | tuple) or len(post_args) != len(names):
            raise InvalidArgumentsError(
                f"{self._name}: post_args must list one operand for each of {len(names)} binary "
                "post-ops"
            )
        operands = dict(zip(names, post_args))
        if any(link.name == "sum" for link, _ in self._attr.post_ops):
            if out is None:
                raise InvalidArgumentsError(f"{self._name}: accumulate needs out, which it adds to")
            operands["previous"] = out
        return operands

    def _as_array(self, name: str, value: Any) -> Array:
        if name == "dst":
            return as_output(value, f"{self._name}: out")
        array = as_array(value, f"{self._name}: {name}")
        return as_parameter(array, f"{self._name}: {name}") if name in self._parameters else array

    def _prepare(
        self, operands: dict[str, Any], arrays: list[Array], relations: list[int]
    ) -> tuple[Routine, Callable[[], Any]]:
        wanted = {*self._descs, *self._parameters} - {"dst"}
        if missing := wanted - operands.keys():
            raise InvalidArgumentsError(f"{self._name} needs {', '.join(sorted(missing))}")
        if extra := operands.keys() - wanted - {"dst", "previous", *self._optional}:
            raise InvalidArgumentsError(f"{self._name} was made without {', '.join(sorted(extra))}")
        views = {
            name: self._view(name, value, array, 1 if name == "dst" else slot)
            for slot, ((name, value), array) in enumerate(zip(operands.items(), arrays), 2)
        }
        shapes = {name: view.shape for name, view in views.items() if name in self._descs}
        wrapped = None
        if "dst" not in views:
            desc = self._descs["dst"]
            if desc.has_runtime_dims:
                desc = desc._with_shape(self._dst_shape(shapes))
            views["dst"] = view_of(desc, 1)
            gapless = is_plain(desc) and views["dst"].transpose(views["dst"].order).is_dense
            if type(next(iter(operands.values()))) is Memory or not is_plain(desc):
                wrapped = desc
            elif not gapless:
                views["dst"] = View.dense(1, desc.shape, desc.dtype)
        self._check_all({**shapes, "dst": views["dst"].shape})
        for name, granularity in self._parameters.items():
            views[name] = checked_values(
                f"{self._name}: {name}", views[name], granularity, views[name.split("_")[0]].shape
            )
        dst = views.pop("dst")
        check_writable(dst, f"{self._name}: out")
        inputs = list(views.values())
        relations = [
            OVERLAPS if same and not self._may_be_dst(name, view, dst) else same
            for same, (name, view) in zip(relations, views.items())
        ]

        def lower(b: Builder, dst: View, inputs: Sequence[View]) -> None:
            self._lower_any(b, dst, dict(zip(views, inputs)))

        plain = not any(view.blocked for view in (dst, *inputs))
        safety = (relations, 0, self._separable(dst.ndim) if plain else 0)
        routine = Routine(lambda b: lower_safely(b, lower, dst, inputs, *safety))
        return routine, partial(Memory, wrapped) if wrapped else allocator(dst)

    def _view(self, name: str, value: Any, array: Array, slot: int) -> View:
        view = value._view(slot) if type(value) is Memory else View.of(array, slot)
        name = "dst" if name == "previous" else name
        if name not in self._descs:
            check_dtype(view.dtype, f"{self._name}: {name}", numbers=True)
            return view
        return checked_operand(
            f"{self._name}: {'out' if name == 'dst' else name}", view, self._descs[name]
        )

    def _may_be_dst(self, name: str, view: View, dst: View) -> bool:
        elementwise = name in (*self._reusable, "previous") or name.startswith("post")
        return elementwise and view.is_laid_out_as(dst)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        descs = ", ".join(f"{name}={desc!r}" for name, desc in self._descs.items())
        return f"<{self._name} {descs}>"
