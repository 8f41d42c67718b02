"""matmul and pack."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from .._core.algorithms import BINARY, DEQUANTIZE, QUANTIZE, Link
from .._core.arrays import Array, as_array, check_dtype
from .._core.dtypes import BYTES, F32, FLOATS, S8, S32, DType, as_dtype, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.filters import are_filters
from .._core.naming import public
from .._core.post_ops import PostOp, checked
from .._core.quantized import Quantized, checked_parameters
from .._core.weights import PackedWeights, checked_activations, is_pair_limited, pack_form
from .._lowering.matmul.packed import PackKind
from .dispatch import apply, apply_binary, as_operand
from .elementwise import scalar
from .filters import PackedFilters
from .lookup import lookup_of
from .movement import astype
from .packing import PackLayout, layout_for
from .product import MatMul
from .quantization import dequantize, parts_of, quantize

_NONE = ()
_MATRIX_AXES = [(-2, -1)] * 3  # what `x @= pack` passes
_SCALARS = (float, int)
_BIAS = Link("add")


@lru_cache(1024)
def _operation(
    before_a: tuple[Link, ...],
    before_b: tuple[Link, ...],
    pack: PackLayout | None,
    biased: bool,
    dtype: DType | None,
    requantized: bool,
    *links: Link,
) -> MatMul:
    names = ["a"] * (1 + len(before_a)) + ["b"] * (1 + len(before_b)) + ["bias"] * biased
    names += [f"the operand of post_ops[{i}]" for i, link in enumerate(links) if link.row.operands]
    names += ["out_scale", "out_zero_point"] * requantized
    if dtype is not None:
        check_dtype(dtype, "matmul: the result", numbers=True)
    links = (*[_BIAS] * biased, *links, *QUANTIZE * requantized)
    return MatMul("matmul", tuple(names), before_a, before_b, pack, links=links, dtype=dtype)


PLAIN_PRODUCT = _operation((), (), None, False, None, False)


def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    post_ops: Iterable[PostOp] = _NONE,
    dtype: Any = None,
    out: Any = None,
    *,
    out_scale: Any = None,
    out_zero_point: Any = None,
) -> Array:
    """post_ops(a @ b + bias), with np.matmul's shapes. `dtype` is the result's.

    `b` may be a pack, and either operand a Quantized. 8-bit integers give an exact int32. For two
    Quantized operands, dtype=np.int32 is ONNX's MatMulInteger, and int8 or uint8 with `out_scale`
    and `out_zero_point` is its QLinearMatMul.
    """
    if (
        type(b) is ndarray
        and type(a) is ndarray
        and bias is dtype is out is out_scale is out_zero_point is None
        and post_ops is _NONE
    ):
        return apply_binary(PLAIN_PRODUCT, a, b)
    dtype = None if dtype is None else as_dtype(dtype)
    before_a: tuple[Link, ...] = ()
    before_b: tuple[Link, ...] = ()
    layout = None
    if type(b) is Packed:
        layout, operands = b._layout, [dequantize(a) if type(a) is Quantized else a, b._array]
    elif type(a) is Quantized or type(b) is Quantized:
        unscaled = dtype == S32 and all(getattr(x, "dtype", None) in BYTES for x in (a, b))
        (before_a, left), (before_b, right) = _factor(a, unscaled), _factor(b, unscaled)
        operands = left + right
    else:
        operands = [a, b]
    if bias is not None:
        operands.append(_scalar_for(a, b, bias) if type(bias) in _SCALARS else bias)
    links = []
    for link, operand in checked(post_ops) if post_ops is not _NONE else ():
        links.append(link)
        if link.name == "sum":
            if out is None:
                raise InvalidArgumentsError("matmul: accumulate adds to out, so out must be given")
            operands.append(out)
            if dtype is None and isinstance(out, ndarray):  # what out holds must not be narrowed
                dtype = native(out.dtype)
        elif link.name in BINARY:
            operands.append(_scalar_for(a, b, operand) if type(operand) in _SCALARS else operand)
    requantized = out_scale is not None or out_zero_point is not None
    if requantized:
        dtype = getattr(out, "dtype", None) if dtype is None else dtype
        operands += _output_quantization(dtype, out_scale, out_zero_point)
    op = _operation(before_a, before_b, layout, bias is not None, dtype, requantized, *links)
    return apply(op, operands, out)


def _scalar_for(a: Any, b: Any, value: float) -> Any:
    """In float32 if the product is, so that a post-op can read it."""
    in_float32 = all(type(x) is Packed or getattr(x, "dtype", S8) in FLOATS for x in (a, b))
    return scalar(value, F32, "") if in_float32 else value


def _factor(x: Any, unscaled: bool) -> tuple[tuple[Link, ...], list[Any]]:
    if type(x) is not Quantized:
        return (), [x]
    values, *parameters = parts_of(x)
    used = (x.zero_point.any(), not unscaled)
    links = tuple(link for link, use in zip(DEQUANTIZE, used) if use)
    return links, [values, *(p for p, use in zip(parameters, used) if use)]


def _output_quantization(dtype: DType | None, scale: Any, zero_point: Any) -> tuple[Array, Array]:
    if dtype is None or dtype not in BYTES or scale is None:
        raise InvalidArgumentsError(
            "matmul: a quantized result needs out_scale, and a dtype of int8 or uint8"
        )
    zero_point = 0 if zero_point is None else zero_point
    count = max(
        as_array(scale, "matmul: out_scale").size,
        as_array(zero_point, "matmul: out_zero_point").size,
    )
    scale, zero_point = checked_parameters(scale, zero_point, dtype, count, "matmul: out_")
    return scale, zero_point.astype(F32)


class Packed(PackedWeights):
    """A frozen (K, N) matrix, laid out for this CPU's matmul kernel. Make one with `pack`."""

    def __init__(self, weights: Any, dtype: Any = None, activations: Any = None) -> None:
        weights = pack_form(weights, dtype, quantize, dequantize, astype)
        self.shape, self.dtype = weights.shape, weights.dtype
        self.activations = checked_activations(activations, self.dtype)
        is_limited = isinstance(weights, Quantized) and is_pair_limited(weights.values)
        self._layout = layout_for(
            self.shape, PackKind(self.dtype, self.activations is not None, is_limited)
        )
        self._array = self._layout.store(weights)
        self._product = _operation((), (), self._layout, False, None, False)

    @property
    def weights(self) -> Array | Quantized:
        """A plain copy of the matrix: an array, or a Quantized for an int8 pack."""
        return self._layout.load(self._array)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._layout.nbytes

    def __rmatmul__(self, x: Any) -> Array:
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


def pack(weights: Any, dtype: Any = None, activations: Any = None) -> Any:
    """A frozen copy of a (K, N) matrix, for `matmul(x, packed)` or `x @ packed` with any x.

    It is float32 unless `dtype` asks otherwise. bfloat16 rounds the weights, and x at each call.
    int8 quantizes the weights by column, and x by row at each call: to 8 bits, or to about 16 with
    `activations=np.int16`.

    With 3 to 5 axes, the weights are filters for `conv`. int8 then quantizes each filter, and each
    image at each call. The result is a `Packed`, or for filters a `PackedFilters`.
    """
    if are_filters(weights) and activations is None:
        return PackedFilters(weights, dtype)
    return Packed(weights, dtype, activations)
