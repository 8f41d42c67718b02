"""matmul and pack."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from .._ffi.descs import Desc, with_tag
from .._ffi.kernels import Kernel, Spec
from .._lowering.copying import copy
from .._lowering.matmul import LONGEST_INT32_SUM
from .._lowering.matmul_kernel import is_fast
from .._lowering.packed import ZERO_POINT
from .._plan.buffers import allocate
from .._plan.routines import Routine
from .._plan.views import View
from ..algorithms import DEQUANTIZE, FINITE_OR_NAN, QUANTIZE, Link
from ..arrays import Array, Shape
from ..dtypes import BYTES, F32, S8, S32, U8, DType, as_dtype
from ..errors import InvalidArgumentsError
from ..post import PostOp, checked
from ..quantized import FrozenWeights, Quantized, checked_parameters, frozen_form
from .dispatch import apply, pair
from .product import MatMul, PackLayout, unpack
from .quantization import dequantize, parts_of, quantize

_NOMINAL_ROWS = 128  # oneDNN's choice of layout depends on M; this one is fast for every M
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
    extra = 2 if pack and pack.dtype == S8 else len(before_b)
    names = ["a"] * (1 + len(before_a)) + ["b"] * (1 + extra) + ["bias"] * biased
    names += [f"the operand of post_ops[{i}]" for i, link in enumerate(links) if link.row.operands]
    names += ["out_scale", "out_zero_point"] * requantized
    last = QUANTIZE if requantized else (FINITE_OR_NAN,) * (dtype in BYTES)
    links = (*[_BIAS] * biased, *links, *last)
    return MatMul("matmul", tuple(names), before_a, before_b, pack, links, dtype)


_PLAIN = _operation((), (), None, False, None, False)


def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    post_ops: Iterable[PostOp] = (),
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
        and post_ops == ()
    ):
        return pair(_PLAIN, a, b)
    dtype = None if dtype is None else as_dtype(dtype)
    before_a: tuple[Link, ...] = ()
    before_b: tuple[Link, ...] = ()
    layout = None
    if type(b) is Packed:
        layout, operands = b._layout, [dequantize(a) if type(a) is Quantized else a, *b._operands]
    elif type(a) is Quantized or type(b) is Quantized:
        unscaled = dtype == S32 and all(getattr(x, "dtype", None) in BYTES for x in (a, b))
        (before_a, left), (before_b, right) = _factor(a, unscaled), _factor(b, unscaled)
        operands = left + right
    else:
        operands = [a, b]
    if bias is not None:
        operands.append(bias)
    links = []
    for link, operand in checked(post_ops) if post_ops != () else ():
        links.append(link)
        if link.name == "sum":
            if out is None:
                raise InvalidArgumentsError("matmul: accumulate adds to out, so out must be given")
            operands.append(out)
        elif link.row.operands:
            operands.append(operand)
    requantized = out_scale is not None or out_zero_point is not None
    if requantized:
        dtype = getattr(out, "dtype", None) if dtype is None else dtype
        operands += _output_quantization(dtype, out_scale, out_zero_point)
    op = _operation(before_a, before_b, layout, bias is not None, dtype, requantized, *links)
    return apply(op, operands, out)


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
    count = max(np.size(scale), np.size(zero_point))
    scale, zero_point = checked_parameters(scale, zero_point, dtype, count, "matmul: out_")
    return scale, zero_point.astype(F32)


@lru_cache(256)
def _layout(shape: Shape, dtype: DType, stored: DType) -> PackLayout:
    if 0 in shape:
        return PackLayout(dtype, None)
    k, n = shape
    src = View.dense(0, (_NOMINAL_ROWS, k), U8 if stored == S8 else stored)
    dst = View.dense(0, (_NOMINAL_ROWS, n), F32)
    descs = (("src", src.desc), ("weights", with_tag(shape, stored, "any")), ("dst", dst.desc))
    chosen: Desc = Kernel(Spec("matmul", descs)).desc("weights")
    return PackLayout(dtype, chosen if chosen.blocks else None)


class Packed(FrozenWeights):
    """A frozen (K, N) matrix, laid out for this CPU's matmul kernel. Make one with `pack`."""

    def __init__(self, weights: Array | Quantized) -> None:
        self.shape, self.dtype = weights.shape, weights.dtype
        matrix = weights.values if isinstance(weights, Quantized) else weights
        too_long = self.dtype == S8 and self.shape[0] > LONGEST_INT32_SUM
        stored = self.dtype if is_fast(self.dtype) and not too_long else F32
        self._layout = _layout(self.shape, self.dtype, stored)
        self._operands = [_stored(matrix, stored, self._layout.blocked)]
        if isinstance(weights, Quantized):
            offsets = -ZERO_POINT * matrix.sum(0, dtype=np.int64)
            scales = np.broadcast_to(weights.scale, self.shape[1:])
            self._operands += [scales.copy(), offsets.astype(F32)]
        for array in self._operands:
            array.flags.writeable = False

    @property
    def weights(self) -> Array | Quantized:
        """A plain copy of the matrix: an array, or a Quantized for an int8 pack."""
        return unpack(self._layout, *self._operands[:2])

    def __rmatmul__(self, x: Any) -> Array:
        return matmul(x, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return pack, (self.weights, self.dtype.name)

    def __repr__(self) -> str:
        blocked = self._layout.blocked
        return f"<Packed {self.dtype} {self.shape} as {blocked.tag if blocked else 'ab'}>"


def _stored(matrix: Array, dtype: DType, blocked: Desc | None) -> Array:
    """The matrix in its kernel's layout. If that is blocked, the array only marks its start."""
    plain = np.ascontiguousarray(matrix, dtype)
    raw = allocate((blocked.size if blocked else plain.nbytes,), U8, recycle=False)
    stored = np.ndarray(matrix.shape, dtype, raw, strides=(0, 0) if blocked else None)
    dst = View.of(stored, 1)._replace(blocked=blocked)
    Routine(lambda b: copy(b, dst, View.of(plain, 2))).run((stored, plain))
    raw.base.flags.writeable = False  # type: ignore[union-attr]
    return stored


def pack(weights: Any, dtype: Any = None) -> Packed:
    """A frozen copy of a (K, N) matrix, for `matmul(x, packed)` or `x @ packed` with any x.

    It is float32 unless `dtype` asks otherwise. bfloat16 rounds the weights, and x at each call.
    int8 quantizes the weights by column, and x by row at each call.
    """
    return Packed(frozen_form(weights, dtype, quantize, dequantize))
