"""The Operation of a raw primitive: one kernel of oneDNN, on the descriptors as they were given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._core.arrays import Array, Shape
from .._core.dtypes import U8
from .._core.errors import InvalidArgumentsError
from .._ffi.descs import EMPTY, RUNTIME_DIM, Desc, with_strides
from .._ffi.kernels import Spec
from .._lowering.copy.copying import copy, dense_copy
from .._ops.operation import Operation
from .._plan.builder import Builder
from .._plan.views import View
from .desc import MemoryDesc
from .hazards import is_read_past
from .memory import is_plain, view_of
from .operands import parameter_dtype
from .support import own_kernel

_VECTOR_BYTES = 64


@dataclass(frozen=True, eq=False)
class Raw(Operation):
    """An operand is copied on its way only if the kernel cannot take it where it lies."""

    spec: Spec
    descs: Mapping[str, MemoryDesc]  # with a layout for each "any"
    repaired: Operation  # what the primitive computes if it is not raw

    def takes_blocked(self, index: int | None) -> bool:
        return True

    @property
    def first_reusable(self) -> int:
        return len(self.operands) - ("dst" in self.operands)

    def reference(self, *arrays: Array) -> Array:
        named = dict(zip(self.operands, arrays))
        for name in named.keys() - self.repaired.operands:
            if name.endswith("_scale"):
                named[name.removesuffix("_scale")] = named[name] * named[name.split("_")[0]]
        return self.repaired.reference(*(named[name] for name in self.repaired.operands))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        if not dst.size:  # some kernels divide by its size
            return
        given = dict(zip(self.operands, views))
        parameters = {name for name, *_ in self.spec.masks}
        for name in parameters:
            dense = dense_copy(b, given[name], parameter_dtype(name))
            given[name] = View.dense(dense.slot, (dense.size,), dense.dtype, dense.offset)
        # oneDNN itself describes the optional operands, such as a layer norm's scale.
        others = [name for name in given if name not in self.descs]
        added = tuple((n, given[n].desc if n in parameters else EMPTY) for n in others)
        spec = self.spec._replace(descs=self.spec.descs + added, threads=b.threads)
        kernel = own_kernel(self.name, spec, self.descs)
        b.depends_on_threads = True

        buffers, result = [], dst
        for name, desc in spec.descs:
            view = dst if name == "dst" else given[name]
            if name in self.descs:
                wanted = sized(self.descs[name], view.shape)
            else:
                desc = desc if name in parameters else kernel.desc(name)
                wanted = MemoryDesc(desc.shape, desc.dtype)
            kernel.actual[name] = wanted._desc
            placed = view
            if not _lies_as(view, wanted):
                placed = self._room(b, name, wanted, "it does not lie as its descriptor says")
            elif is_read_past(spec, name):
                placed = self._room(b, name, wanted, "the kernel reads past its end")
            if name in given and placed != given[name]:
                copy(b, placed, given[name])
            result = placed if name == "dst" else result
            # A plain view starts at its first element, and oneDNN adds the offset itself.
            skipped = 0 if placed.blocked else wanted.submemory_offset * wanted.dtype.itemsize
            buffers.append(placed.at(placed.slot, placed.offset - skipped))
        b.kernel(kernel, buffers)
        if result != dst:
            copy(b, dst, result)

    def _room(self, b: Builder, name: str, desc: MemoryDesc, why: str) -> View:
        """Working memory in the layout of `desc`."""
        view, buffer = _layout(desc), b.temp((desc.nbytes + _VECTOR_BYTES,), U8)
        if not view.blocked and view.size > view.unbroadcast().size:
            raise InvalidArgumentsError(
                f"{self.name}: {name} needs a copy because {why}, and {desc!r} has a zero stride"
            )
        b.note(f"{name} is copied, because {why}")
        skipped = 0 if view.blocked else desc.submemory_offset * desc.dtype.itemsize
        return view.at(buffer.slot, buffer.offset + skipped)


def _layout(desc: MemoryDesc) -> View:
    """As `view_of`. Weights that carry int8 compensation are no plain array, whatever their tag."""
    view = view_of(desc, 0)
    if is_plain(desc) and not desc.submemory_offset and _has_extras(desc._desc):
        return view._replace(strides=(0,) * desc.ndim, blocked=desc._desc)
    return view


def _has_extras(desc: Desc) -> bool:
    return desc != with_strides(desc.shape, desc.dtype, desc.strides)


def _lies_as(view: View, desc: MemoryDesc) -> bool:
    wanted = _layout(desc)
    if view.blocked or wanted.blocked:
        return view.blocked == wanted.blocked
    steps = all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, wanted.strides))
    same = (view.shape, view.dtype) == (wanted.shape, wanted.dtype)
    return same and (not view.size or (steps and view.aligned))


def sized(desc: MemoryDesc, shape: Shape) -> MemoryDesc:
    """The descriptor with a call's sizes. Fixed strides stay, and runtime ones leave no gap."""
    if not desc.has_runtime_dims:
        return desc
    usual = desc._with_shape(shape)
    if desc.blocks:
        return usual
    strides = list(desc.strides)
    reach = max((s * n for s, n in zip(strides, shape) if s != RUNTIME_DIM), default=1)
    for axis in reversed(view_of(usual, 0).order):
        if strides[axis] == RUNTIME_DIM:
            strides[axis] = max(reach, 1)
            reach *= shape[axis]
    return MemoryDesc(shape, desc.dtype, strides=strides)
