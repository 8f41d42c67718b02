"""The convolution operation: its shapes, its dtypes and its ways to the lowering."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core import formulas
from .._core.algorithms import with_operands
from .._core.arrays import Array, Shape
from .._core.convolving import Form, by_channel, convolve
from .._core.dtypes import BF16, S8
from .._core.errors import InvalidArgumentsError
from .._core.geometry import channels_last
from .._core.weights import as_pack_reads
from .._lowering.convolution import lowering, packed
from .._lowering.convolution.filters import Filters
from .._lowering.convolution.problem import Conv, convolution_cost, within_memory
from .._lowering.matmul.product import Factor
from .._plan.builder import Builder
from .._plan.machine import UNPACKED_READS, Cost
from .._plan.views import View
from .contraction import Contraction, rounded_for
from .filters import FilterPack
from .operation import Result


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolve(Contraction):
    form: Form
    biased: bool = False  # whether the first link's operand is a vector, along the channels
    pack: FilterPack | None = None
    as_onednn: bool = False  # whether w has oneDNN's shape

    def _grouped_shape(self, w: Shape) -> Shape:
        """Groups, the outputs and inputs of one, and the window."""
        groups, window = self.form.groups, self.form.geometry.window
        if self.as_onednn:
            return (groups, *w[-len(window) - 2 :])
        sides = (w[0] // groups, w[1])
        return (groups, *(sides[::-1] if self.form.transposed else sides), *window)

    def _grouped(self, view: View, w: Shape) -> View:
        """Filters of shape `w`, or their scales, in the grouped shape."""
        view = view.broadcast_to(w)
        if self.as_onednn:
            return view if len(w) > len(self.form.geometry.window) + 2 else view.expand_dims(0)
        each = w[0] // self.form.groups
        split = view.laid_out(
            (self.form.groups, each, *w[1:]), (view.strides[0] * each, *view.strides)
        )
        return split.transpose([0, 2, 1, *range(3, split.ndim)]) if self.form.transposed else split

    def _trailing(self, views: Sequence[View]) -> list[View]:
        """The operands of the links, each ready to broadcast."""
        rest = list(views[self.first_reusable :])
        for _ in self.form.geometry.window * self.biased:
            rest[0] = rest[0].expand_dims(-1)
        return rest

    def _shape(self, x: Shape, w: Shape) -> Shape:
        groups, outputs, *_ = self._grouped_shape(w)
        return self.form.output(x, groups * outputs, self.name)

    def result(self, views: Sequence[View]) -> Result:
        (x, *_), (w, *_), rest = self._split(views)
        shape = self._shape(x.shape, w.shape)
        result = self._result(views, shape, channels_last(x.ndim))
        if self.biased and rest[0].shape not in ((), (1,), shape[1:2]):
            raise InvalidArgumentsError(
                f"{self.name}: bias has shape {rest[0].shape}, and must have one value for each of "
                f"{shape[1]} output channels"
            )
        for index, view in enumerate(self._trailing(views), self.first_reusable):
            self.check_broadcast(index, view, shape)
            self.check_real(index, view, result.dtype)
        return result

    def follows(self, axis: int, dst: View, views: Sequence[View]) -> list[int | None] | None:
        if axis:
            return None
        images, filters, _ = self._split(views)
        axes = [view.aligned_axis(0, dst) for view in (*images, *self._trailing(views))]
        return [*axes[: len(images)], *[None] * len(filters), *axes[len(images) :]]

    def cost(self, dst: View, views: Sequence[View]) -> Cost:
        (x, *_), (w, *_), _ = self._split(views)
        cost = convolution_cost(dst, x, self._grouped_shape(w.shape), self.form.transposed)
        copies = 1 if self.pack or w.blocked else UNPACKED_READS
        return cost._replace(weight_bytes=w.size * w.dtype.itemsize * copies)

    def takes_blocked(self, index: int | None) -> bool:
        return index in (None, 0, 1 + len(self.before_a))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        (x, *of_x), (w, *of_w), _ = self._split(views)
        w = self.pack.view if self.pack else w
        filters = Filters(
            w if w.blocked else self._grouped(w, w.shape),
            self._grouped_shape(w.shape),
            [(link, self._grouped(view, w.shape)) for link, view in zip(self.before_b, of_w)],
            self.pack,
        )
        src = Factor(x, [(link, v.broadcast_to(x.shape)) for link, v in zip(self.before_a, of_x)])
        rest = [view.broadcast_to(dst.shape) for view in self._trailing(views)]
        geometry, extra = self.form.geometry, self.form.extra
        if extra:
            geometry = geometry._replace(after=tuple(a - n for a, n in zip(geometry.after, extra)))
        after = list(with_operands(self._links_into(dst.dtype, views), rest))
        conv = Conv(dst, src, filters, geometry, self.form.transposed, after, self.fpmath)
        if self.pack and w.dtype == S8:
            packed.in_bytes(b, conv, self.pack.scales, self.pack.sums)
        else:
            rounds = self.pack and w.dtype == BF16
            within_memory(b, conv, packed.in_bfloat16 if rounds else lowering.convolve)

    def _sums(self, x: Array, w: Array) -> Array:
        sizes = self._shape(x.shape, w.shape)[2:]
        w = w.reshape(self._grouped_shape(w.shape)) if self.as_onednn else self.form.grouped(w)
        return convolve(x, w, self.form.geometry, sizes, self.form.transposed)

    def _rest(self, arrays: Sequence[Array]) -> list[Array]:
        rest = list(arrays[self.first_reusable :])
        return [by_channel(rest[0], arrays[0].ndim), *rest[1:]] if self.biased else rest

    def formula(self, *arrays: Array) -> Array:
        x, w = arrays[:2]
        common = self._summing_dtype(x, w)
        value = self._sums(x.astype(common, copy=False), w.astype(common, copy=False))
        dtype = common if self.dtype is None else self.dtype
        value = formulas.chain(self._links_into(dtype, arrays), value, *self._rest(arrays))
        return rounded_for(dtype, value)

    def reference(self, *arrays: Array) -> Array:
        (x, *of_x), (w, *of_w), _ = self._split(arrays)
        if self.pack:
            x = as_pack_reads(x, w.dtype)
            w = formulas.as_floats(w) * self.pack.scales[..., None] if w.dtype == S8 else w
        x = formulas.chain(self.before_a, formulas.as_floats(x), *of_x)
        w = formulas.chain(self.before_b, formulas.as_floats(w), *of_w)
        rest = map(formulas.as_floats, self._rest(arrays))
        return formulas.chain(self.links, self._sums(x, w), *rest)
