"""The Matmul primitive."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

from .._core.arrays import Shape
from .._core.attributes import Attr
from .._core.dtypes import BYTES, F32, FLOATS, FP8, NIBBLES, S32, native
from .._core.errors import InvalidArgumentsError
from .._ffi.kernels import Spec, fast_kernel
from .._lowering.chains import ADD
from .._lowering.copy.copying import copy, dense_copy
from .._lowering.elementwise.lowering import elementwise
from .._lowering.matmul.kernel import LONGEST_AXIS, is_fast
from .._lowering.matmul.lowering import matmul
from .._lowering.matmul.product import Factor, Product
from .._plan.blocked import is_whole
from .._plan.builder import Builder
from .._plan.views import View
from .base import Primitive, Views
from .desc import MemoryDesc, show
from .operands import agree, fits, joined, require_desc
from .support import require_kernel

_ARGUMENTS = ("src", "weights", "dst")


class Matmul(Primitive):
    """dst = post_ops(src @ weights + bias), with scales and zero points from `attr`.

    All have one rank, and batch axes of size 1 broadcast. `dst` defaults to row-major: int32 for
    8-bit operands with no scales or post-ops, else the dtype of a float `src`, else float32. With
    `RUNTIME_DIM`, each call's shapes get a kernel of their own, which is then reused.
    """

    _kind = "matmul"

    def __init__(
        self,
        src: MemoryDesc,
        weights: MemoryDesc,
        dst: MemoryDesc | None = None,
        bias: MemoryDesc | None = None,
        attr: Attr | None = None,
    ) -> None:
        arguments = (
            src,
            weights,
            dst,
            None if isinstance(bias, MemoryDesc) and not bias.ndim else bias,
            attr,
        )
        require_desc(src, "Matmul: src")
        require_desc(weights, "Matmul: weights")
        super().__init__(arguments, dict(zip((*_ARGUMENTS, "bias"), arguments[:4])), attr)
        if dst is None:
            exact = src.dtype in BYTES and not (self._attr.scales or self._attr.post_ops)
            shape = self._dst_shape({"src": src.shape, "weights": weights.shape})
            dtype = S32 if exact else src.dtype if src.dtype in FLOATS else F32
            self._descs["dst"] = MemoryDesc(shape, dtype)
        self._decompresses = src.dtype in FLOATS and weights.dtype in BYTES + NIBBLES
        self._finish(_ARGUMENTS, _ARGUMENTS)
        require_kernel("Matmul", self._spec()._replace(decompress=self._decompresses))

    @property
    def weights_desc(self) -> MemoryDesc:
        """The descriptor of the weights: reorder them to it once, if it was "any"."""
        return self.arg_desc("weights")

    @property
    def bias_desc(self) -> MemoryDesc:
        """The descriptor of the bias, or the empty one."""
        return self.arg_desc("bias")

    def __call__(
        self,
        src: Any,
        weights: Any,
        bias: Any = None,
        *,
        src_scale: Any = None,
        weights_scale: Any = None,
        dst_scale: Any = None,
        src_zero_point: Any = None,
        weights_zero_point: Any = None,
        dst_zero_point: Any = None,
        post_args: Sequence[Any] = (),
        out: Any = None,
    ) -> Any:
        """Multiply. `post_args` has one operand for each binary post-op."""
        given = {
            "src": src,
            "weights": weights,
            "bias": bias,
            "src_scale": src_scale,
            "weights_scale": weights_scale,
            "dst_scale": dst_scale,
            "src_zero_point": src_zero_point,
            "weights_zero_point": weights_zero_point,
            "dst_zero_point": dst_zero_point,
        }
        return self._call(given, post_args, out)

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        src, weights = shapes["src"], shapes["weights"]
        if not 2 <= len(src) == len(weights):
            raise InvalidArgumentsError(
                f"Matmul: src {show(src)} and weights {show(weights)} need one rank, of 2 or more"
            )
        return (*joined(src[:-2], weights[:-2]), src[-2], weights[-1])

    def _check(self, shapes: dict[str, Shape]) -> None:
        src, weights, dst = (shapes[name] for name in _ARGUMENTS)
        wanted = self._dst_shape(shapes)
        given = f"Matmul: src has shape {show(src)} and weights {show(weights)}"
        if not agree(src[-1], weights[-2]):
            raise InvalidArgumentsError(f"{given}: their K differs")
        if not fits(src[:-2], wanted[:-2]) or not fits(weights[:-2], wanted[:-2]):
            raise InvalidArgumentsError(f"{given}: the batch axes do not broadcast")
        if len(dst) != len(wanted) or not all(map(agree, dst, wanted)):
            raise InvalidArgumentsError(f"{given}, so dst must be {show(wanted)}, not {show(dst)}")

    def _choose_layout(self, name: str) -> MemoryDesc:
        desc = self._descs[name]
        src, dst = (self._static(other) for other in ("src", "dst"))
        sizes = (*src.shape, *dst.shape)
        ordinary = min(sizes) > 0 and max(sizes) <= LONGEST_AXIS
        if name == "weights" and ordinary and (desc.dtype not in BYTES or is_fast(desc.dtype)):
            descs = {n: MemoryDesc(d.shape, d.dtype)._desc for n, d in (("src", src), ("dst", dst))}
            # Of the attributes, only this one changes the layout, by the compensation it stores.
            masks = tuple(mask for mask in self._spec().masks if mask[0] == "src_zero_point")
            spec = Spec(
                "matmul",
                (*descs.items(), (name, desc._desc)),
                masks=masks,
                fpmath=self._attr.fpmath,
                decompress=self._decompresses,
            )
            if (kernel := fast_kernel(spec)) and kernel.desc(name).blocks:
                recipe = (methodcaller("arg_desc", name), (self,))
                return MemoryDesc._chosen(kernel.desc(name), recipe)
        return super()._choose_layout(name)

    def _role(self, name: str, axis: int) -> Any:
        return "K" if (name, axis) in (("src", -1), ("weights", -2)) else axis

    def _keeps_blocked(self, name: str) -> bool:
        return name == "weights"

    def _lower(self, b: Builder, dst: View, views: Views) -> None:
        after = self._after(views)
        if "bias" in views:
            after = [(ADD, views["bias"]), *after]
        narrow = self._decompresses or views["weights"].dtype in FP8
        narrow &= (
            not self._before("src", views) and max(dst.shape + views["src"].shape) <= LONGEST_AXIS
        )
        if narrow and dst.size and views["src"].size and (product := self._as_given(b, dst, views)):
            elementwise(b, dst, product, after)
            return
        left, right = (self._factor(b, name, views) for name in ("src", "weights"))
        matmul(b, Product(dst, left, right, after, self._attr.fpmath))

    def _as_given(self, b: Builder, dst: View, views: Views) -> View | None:
        """oneDNN's own kernel for compressed weights, if it has a fast one."""
        spec = self._spec()
        masks = tuple(entry for entry in spec.masks if not entry[0].startswith("dst"))
        if any(mask not in (0, 1 << dst.ndim - 1) and not groups for _, mask, groups in masks):
            return None  # oneDNN accepts these, and misreads them
        names = ["src", "weights", *(name for name, *_ in masks)]
        if any(views[n].dtype in NIBBLES and views[n].shape[-1] % 2 for n in names):
            return None  # rows that end in half a byte have no dense layout
        dense = {n: views[n] if views[n].blocked else _stored_densely(views[n]) for n in names}
        dense["dst"] = View.dense(0, dst.shape, F32)
        product = Product(dst, Factor(views["src"]), Factor(views["weights"]))
        kernel = fast_kernel(
            Spec(
                "matmul",
                tuple((name, view.desc) for name, view in dense.items()),
                masks=masks,
                fpmath=spec.fpmath,
                decompress=self._decompresses,
                threads=b.threads_for(product.nanoseconds),
            )
        )
        if kernel is None:
            return None
        for name, view in dense.items():
            if name in views and view.is_laid_out_as(views[name]):
                dense[name] = views[name]
                continue
            dense[name] = b.temp(view.shape, view.dtype)._replace(blocked=view.blocked)
            if name != "dst":
                copy(b, dense[name], views[name])
        b.kernel(kernel, list(dense.values()))
        return dense["dst"]

    def _factor(self, b: Builder, name: str, views: Views) -> Factor:
        view, before = views[name], self._before(name, views)
        if view.blocked and (view.dtype in NIBBLES or not is_whole(view.blocked)):
            view = dense_copy(b, view, view.dtype)
        return Factor(view, [(link, _per_element(b, v, view.shape)) for link, v in before if v])


def _stored_densely(view: View) -> View:
    dense = View.dense(0, view.shape, native(view.dtype))
    return dense._replace(blocked=dense.desc) if view.dtype in NIBBLES else dense


def _per_element(b: Builder, values: View, shape: Shape) -> View:
    """Values that broadcast to `shape`: those of groups are repeated over their group."""
    target = tuple(1 if n == 1 else size for n, size in zip(values.shape, shape))
    if target == values.shape:
        return values
    repeated = b.temp(target, values.dtype)
    groups = tuple(size for n, full in zip(values.shape, target) for size in (n, full // n))
    copy(
        b, repeated.regroup(groups), values.regroup(tuple(m for n in values.shape for m in (n, 1)))
    )
    return repeated
