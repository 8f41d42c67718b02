"""What Matmul and the convolutions share: src, weights and a bias, with their attributes."""

from collections.abc import Sequence
from typing import Any

from .._core.arrays import ArrayLike, Output
from .._core.dtypes import BYTES, F32, FLOATS, S32, DType
from .._lowering.chains import ADD
from .base import Primitive, Steps
from .desc import MemoryDesc
from .memory import Memory

ARGUMENTS = ("src", "weights", "dst")  # each may have a scale and a zero point


class Weighted(Primitive):
    """A primitive that runs a Contraction."""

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
        src: ArrayLike,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        src_scale: ArrayLike | None = None,
        weights_scale: ArrayLike | None = None,
        dst_scale: ArrayLike | None = None,
        src_zero_point: ArrayLike | None = None,
        weights_zero_point: ArrayLike | None = None,
        dst_zero_point: ArrayLike | None = None,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Apply `weights` to `src`, and return dst.

        Give each scale and zero point that `attr` names. `post_args` has one operand for each
        binary post-op.
        """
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

    def _default_dtype(self, weights_are_whole: bool = True) -> DType:
        src, is_plain = self.src_desc.dtype, not (self._attr.scales or self._attr.post_ops)
        if src in BYTES and weights_are_whole and is_plain:
            return S32
        return src if src in FLOATS else F32

    def _fields(self) -> dict[str, Any]:
        """The fields of the Contraction."""
        left, right = self._before("src"), self._before("weights")
        names = ["src", *(str(n) for _, n in left), "weights", *(str(n) for _, n in right)]
        bias: Steps = [(ADD, "bias")] if "bias" in self._descs else []
        return {
            "before_a": tuple(link for link, _ in left),
            "before_b": tuple(link for link, _ in right),
            "fpmath": self._attr.fpmath,
            "saturates": True,
            **self._chained(names, [*bias, *self._after()]),
        }
