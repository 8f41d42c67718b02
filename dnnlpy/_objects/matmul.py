"""The Matmul primitive."""

from operator import methodcaller
from typing import Any

from .._core.arrays import Shape, broadcasts_to
from .._core.attributes import Attr, PerGroup
from .._core.dtypes import BYTES, FLOATS, FP8, NIBBLES
from .._core.errors import InvalidArgumentsError
from .._lowering.matmul.compressed import Compression
from .._lowering.matmul.layouts import weights_layout
from .._ops.product import MatMul, product_shape
from .._plan.views import View
from .desc import MemoryDesc
from .operands import require_desc
from .support import masks_of
from .weighted import ARGUMENTS, Weighted


class Matmul(Weighted):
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
        *,
        raw: bool = False,
        impl: str | int | None = None,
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
        descs = dict(zip((*ARGUMENTS, "bias"), arguments[:4]))
        super().__init__(arguments, descs, attr, raw, impl)
        if dst is None:
            self._descs["dst"] = MemoryDesc(self._default_shape(), self._default_dtype())
        self._decompresses = src.dtype in FLOATS and weights.dtype in BYTES + NIBBLES
        self._finish(self._product(), ARGUMENTS, ARGUMENTS)
        self._require_kernel("Matmul")

    def _product(self) -> MatMul:
        dtypes = self.src_desc.dtype, self.weights_desc.dtype
        is_narrow = self._decompresses or dtypes[1] in FP8
        is_grouped = any(isinstance(g, PerGroup) for g in self._parameters.values())
        masks = masks_of(
            {n: g for n, g in self._parameters.items() if "dst" not in n}, self.dst_desc.ndim
        )
        is_compressed = is_narrow or is_grouped or dtypes[1] in NIBBLES
        compression = Compression(masks, self._decompresses, is_narrow) if is_compressed else None
        return MatMul(compression=compression, **self._fields())

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        src, weights = shapes["src"], shapes["weights"]
        given = f"Matmul: src has shape {src} and weights {weights}"
        if not 2 <= len(src) == len(weights):
            raise InvalidArgumentsError(f"{given}, and they need one rank, of 2 or more")
        shape = product_shape(given, src, weights)
        if not broadcasts_to(bias := shapes.get("bias", ()), shape):
            raise InvalidArgumentsError(
                f"Matmul: bias has shape {bias}, which does not broadcast to {shape}"
            )
        return shape

    def _choose_layout(self, name: str) -> MemoryDesc:
        if name != "weights":
            return super()._choose_layout(name)
        desc = self._descs[name]
        src, dst = (View.dense(0, d.shape, d.dtype) for d in map(self._static, ("src", "dst")))
        # Of the attributes, only this one changes the layout, by the compensation that it stores.
        masks = tuple(mask for mask in self._spec().masks if mask[0] == "src_zero_point")
        options = {"masks": masks, "fpmath": self._attr.fpmath, "decompress": self._decompresses}
        if chosen := weights_layout(src, desc.shape, desc.dtype, dst, **options):
            return MemoryDesc._chosen(chosen, (methodcaller("arg_desc", name), (self,)))
        return super()._choose_layout(name)

    def _role(self, name: str, axis: int) -> Any:
        return "K" if (name, axis) in (("src", -1), ("weights", -2)) else axis
