"""The convolution operation: its shapes, its dtypes and its ways to the lowering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import formulas
from .._core.algorithms import FINITE_OR_NAN, Link, with_operands
from .._core.arrays import Array, Shape
from .._core.convolving import Form, by_channel, convolve
from .._core.dtypes import BF16, BYTES, F32, FLOATS, INTEGERS, S8, S32, DType, float_result
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.filters import as_pack_reads
from .._core.geometry import channels_last
from .._lowering.convolution import lowering, packed
from .._lowering.convolution.filters import Filters
from .._lowering.convolution.problem import Conv, convolution_cost
from .._lowering.matmul.product import Factor
from .._plan.builder import Builder
from .._plan.machine import UNPACKED_READS, Cost
from .._plan.views import View
from .filters import FilterPack
from .operation import Operation, Result


@dataclass(frozen=True, eq=False)
class Convolve(Operation):
    """The operands are x's parts, then w's, then those of the links."""

    form: Form
    before_x: tuple[Link, ...] = ()  # what turns quantized values into real ones
    before_w: tuple[Link, ...] = ()
    biased: bool = False  # whether the first link's operand is a vector, along the channels
    pack: FilterPack | None = None
    fpmath: str = "strict"
    as_onednn: bool = False  # whether w has oneDNN's shape, and an infinity may saturate

    takes_epilogue = True

    def _split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        w, rest = 1 + len(self.before_x), self.first_reusable
        return operands[:w], operands[w:rest], operands[rest:]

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
        shape, order = self._shape(x.shape, w.shape), channels_last(x.ndim)
        natural = self._natural_dtype(x.dtype, w.dtype)
        if natural is not None and (self.dtype is None or self.dtype in FLOATS + INTEGERS):
            result = Result(shape, natural if self.dtype is None else self.dtype, order)
        elif self.pack or self.before_x or self.before_w:
            raise InvalidTypeError(
                f"{self.name}: with a pack or a Quantized, all dtypes must be float32 or narrower; "
                f"got {x.dtype}, {w.dtype} and dtype={self.dtype}. Use dn.astype(x, np.float32)"
            )
        else:
            sample = self.attempt(np.matmul, np.ones(1, x.dtype), np.ones(1, w.dtype))
            dtype = sample.dtype if self.dtype is None else self.dtype
            self.check_real(int(w.dtype.kind == "c"), w if w.dtype.kind == "c" else x, dtype)
            asked = f"{self.name}: oneDNN has no kernel for dtype={dtype}, so NumPy computes this"
            result = Result(shape, dtype, order, asked if natural else self.fallback(views, 2))
        if self.biased and rest[0].shape not in ((), (1,), shape[1:2]):
            raise InvalidArgumentsError(
                f"{self.name}: bias has shape {rest[0].shape}, and must have one value for each of "
                f"{shape[1]} output channels"
            )
        for index, view in enumerate(self._trailing(views), self.first_reusable):
            self.check_broadcast(index, view, shape)
            self.check_real(index, view, result.dtype)
        return result

    def _natural_dtype(self, x: DType, w: DType) -> DType | None:
        if self.pack:
            if w == F32 or x.kind == "c":
                return float_result(x, F32)
            return BF16 if x == w == BF16 else F32
        if self.before_x or self.before_w:
            return float_result(x, w, F32)
        return S32 if x in BYTES and w in BYTES else float_result(x, w)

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
        return index in (None, 0, 1 + len(self.before_x))

    def _links_into(self, dtype: DType, operands: Sequence[Any]) -> tuple[Link, ...]:
        """The links, and for an integer result one more, so that an infinity does not saturate."""
        may_be_infinite = not self.as_onednn and any(x.dtype.kind not in "biu" for x in operands)
        return (*self.links, *[FINITE_OR_NAN] * (dtype.kind in "iu" and may_be_infinite))

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        (x, *of_x), (w, *of_w), _ = self._split(views)
        w = self.pack.view if self.pack else w
        filters = Filters(
            w if w.blocked else self._grouped(w, w.shape),
            self._grouped_shape(w.shape),
            [(link, self._grouped(view, w.shape)) for link, view in zip(self.before_w, of_w)],
            self.pack,
        )
        src = Factor(x, [(link, v.broadcast_to(x.shape)) for link, v in zip(self.before_x, of_x)])
        rest = [view.broadcast_to(dst.shape) for view in self._trailing(views)]
        geometry, extra = self.form.geometry, self.form.extra
        if extra:
            geometry = geometry._replace(after=tuple(a - n for a, n in zip(geometry.after, extra)))
        after = list(with_operands(self._links_into(dst.dtype, views), rest))
        conv = Conv(dst, src, filters, geometry, self.form.transposed, after, self.fpmath)
        if self.pack and w.dtype == S8:
            packed.in_bytes(b, conv, self.pack.scales, self.pack.sums)
        elif self.pack and w.dtype == BF16:
            packed.in_bfloat16(b, conv)
        else:
            lowering.convolve(b, conv)

    def _sums(self, x: Array, w: Array) -> Array:
        sizes = self._shape(x.shape, w.shape)[2:]
        w = w.reshape(self._grouped_shape(w.shape)) if self.as_onednn else self.form.grouped(w)
        return convolve(x, w, self.form.geometry, sizes, self.form.transposed)

    def _rest(self, arrays: Sequence[Array]) -> list[Array]:
        rest = list(arrays[self.first_reusable :])
        return [by_channel(rest[0], arrays[0].ndim), *rest[1:]] if self.biased else rest

    def formula(self, *arrays: Array) -> Array:
        x, w = arrays[:2]
        asked = [] if self.dtype is None or self.dtype.kind not in "iufc" else [self.dtype]
        common = np.result_type(np.matmul(x.flat[:0], w.flat[:0]), *asked)
        value = self._sums(x.astype(common, copy=False), w.astype(common, copy=False))
        dtype = common if self.dtype is None else self.dtype
        value = formulas.chain(self._links_into(dtype, arrays), value, *self._rest(arrays))
        rounds = dtype.kind in "iu" and (value.dtype.kind == "f" or dtype in BYTES)
        return formulas.saturate(value, dtype) if rounds else value

    def reference(self, *arrays: Array) -> Array:
        (x, *of_x), (w, *of_w), _ = self._split(arrays)
        if self.pack:
            x = as_pack_reads(x, w.dtype)
            w = formulas.as_floats(w) * self.pack.scales[..., None] if w.dtype == S8 else w
        x = formulas.chain(self.before_x, formulas.as_floats(x), *of_x)
        w = formulas.chain(self.before_w, formulas.as_floats(w), *of_w)
        rest = map(formulas.as_floats, self._rest(arrays))
        return formulas.chain(self.links, self._sums(x, w), *rest)
