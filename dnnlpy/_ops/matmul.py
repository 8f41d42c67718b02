"""matmul and pack."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.arrays import Array, ArrayLike, Output
from .._core.dtypes import DTypeLike, as_dtype
from .._core.errors import InvalidTypeError
from .._core.naming import public
from .._core.post_ops import PostOp
from .._core.quantized import Quantized
from .._core.weights import (
    Pack,
    PackedWeights,
    are_filters,
    checked_activations,
    has_extreme_columns,
    is_pair_limited,
    pack_form,
)
from .._lowering.matmul.packed import PackKind
from .contraction import NO_POST_OPS, Ending, Links, append_ending, factors, fields_of
from .dispatch import apply, apply_binary, as_operand
from .filters import PackedFilters
from .lookup import lookup_of
from .movement import astype
from .packing import PackLayout, layout_for
from .product import MatMul
from .quantization import dequantize, quantize

_MATRIX_AXES = [(-2, -1)] * 3  # what `x @= pack` passes


@lru_cache(1024)
def _operation(before_a: Links, before_b: Links, pack: PackLayout | None, ending: Ending) -> MatMul:
    return MatMul(pack=pack, **fields_of("matmul", ("a", "b"), before_a, before_b, ending))


_NO_ENDING: Ending = False, (), False, None
PLAIN_PRODUCT = _operation((), (), None, _NO_ENDING)


def matmul(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized | PackedWeights,
    bias: ArrayLike | None = None,
    post_ops: Iterable[PostOp] = NO_POST_OPS,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    *,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
) -> Array:
    """post_ops(a @ b + bias), with np.matmul's shapes.

    Args:
        a: an array or a Quantized.
        b: an array, a pack or a Quantized.
        bias: anything that broadcasts to the result.
        post_ops: steps from `dn.post`, applied after the bias.
        dtype: the result's. 8-bit integers give an exact int32. For two Quantized operands, int32
            is ONNX's MatMulInteger, and int8 or uint8 with `out_scale` is its QLinearMatMul.
        out: an array to hold the result.
        out_scale, out_zero_point: of an 8-bit result: one value, or one for each column.

    Returns:
        `out`, or else a new row-major array.
    """
    if (
        type(a) is ndarray
        and bias is dtype is out is out_scale is out_zero_point is None
        and post_ops is NO_POST_OPS
    ):
        if type(b) is ndarray:
            return apply_binary(PLAIN_PRODUCT, a, b)
        if type(b) is Packed:
            return apply_binary(b._product, a, b._array)
    dtype = None if dtype is None else as_dtype(dtype)
    before_a: Links = ()
    before_b: Links = ()
    layout = None
    operands: list[Any] = [a, b]
    if type(b) is Packed:
        layout, operands = b._layout, [dequantize(a) if type(a) is Quantized else a, b._array]
    elif type(a) is Quantized or type(b) is Quantized:
        before_a, before_b, operands = factors(a, b, dtype)
    ending = append_ending(
        operands, "matmul", a, b, bias, post_ops, dtype, out, out_scale, out_zero_point
    )
    return apply(_operation(before_a, before_b, layout, ending), operands, out)


class Packed(PackedWeights):
    """A packed (K, N) matrix, laid out for this CPU's matmul kernel. Make one with `pack`."""

    def __init__(
        self,
        weights: ArrayLike | Quantized | Pack,
        dtype: DTypeLike | None = None,
        activations: DTypeLike | None = None,
    ) -> None:
        weights = pack_form(weights, dtype, quantize, dequantize, astype)
        self.shape, self.dtype = weights.shape, weights.dtype
        self.activations = checked_activations(activations, self.dtype)
        kind = PackKind(self.dtype, self.activations is not None)
        if isinstance(weights, Quantized):
            kind = kind._replace(
                is_pair_limited=is_pair_limited(weights.values),
                is_extreme=has_extreme_columns(weights.values, weights.scale),
            )
        self._layout = layout_for(self.shape, kind)
        self._array = self._layout.store(weights)
        self._product = _operation((), (), self._layout, _NO_ENDING)

    @property
    def weights(self) -> Array | Quantized:
        """A plain copy of the matrix: an array, or a Quantized for an int8 pack."""
        return self._layout.load(self._array)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._layout.nbytes

    def __rmatmul__(self, x: ArrayLike | Quantized) -> Array:
        return matmul(x, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        is_plain = options.pop("axes", _MATRIX_AXES) == _MATRIX_AXES and options.keys() <= {"out"}
        if ufunc is not np.matmul or method != "__call__" or inputs[0] is self or not is_plain:
            return NotImplemented
        return matmul(inputs[0], self, out=options["out"][0] if options else None)

    def __getitem__(self, index: Any) -> Array:
        """`packed[:, ids]` is the columns at integer `ids`, in float32, as tied embeddings need."""
        if (
            type(index) is not tuple
            or len(index) != 2
            or type(index[0]) is not slice
            or index[0] != slice(None)
        ):
            raise InvalidTypeError("a pack gives only whole columns, as in packed[:, ids]")
        ids = np.arange(self.shape[1])[index[1]] if type(index[1]) is slice else index[1]
        op = lookup_of("packed[:, ids]", ("pack", "ids"), 1, self._layout)
        return apply(op, (self._array, as_operand(ids, "packed[:, ids]: ids")))

    def __reduce__(self) -> tuple[Any, ...]:
        return public(pack), (
            self.weights,
            self.dtype.name,
            *["int16"] * (self.activations is not None),
        )

    def __repr__(self) -> str:
        blocked = self._layout.slabs[0].blocked
        return f"<Packed {self.dtype} {self.shape} as {blocked.tag if blocked else 'ab'}>"


def pack(
    weights: ArrayLike | Quantized | Pack,
    dtype: DTypeLike | None = None,
    activations: DTypeLike | None = None,
) -> Any:
    """A copy of weights in the layout that their kernel reads, so that no call rearranges them.

    Args:
        weights: a (K, N) matrix for `matmul(x, packed)` or `x @ packed`, or filters with 3 to 5
            axes for `conv`. They may be a Quantized, or another pack.
        dtype: float32 by default. bfloat16 rounds the weights, and x at each call. int8 quantizes
            each column or filter, and at each call each row or image of x.
        activations: np.int16 makes an int8 matrix keep about 16 bits of x, and not 8.

    Returns:
        A `Packed`, or for filters a `PackedFilters`. A type checker cannot tell which.
    """
    if are_filters(weights) and activations is None:
        return PackedFilters(weights, dtype)
    return Packed(weights, dtype, activations)
