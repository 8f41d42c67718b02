"""What matmul and conv share: both add up products of two factors, then apply an epilogue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from .._core import formulas
from .._core.algorithms import BINARY, DEQUANTIZE, FINITE_OR_NAN, QUANTIZE, Link
from .._core.arrays import Array, Shape, as_array, check_dtype
from .._core.dtypes import BF16, BYTES, F32, FLOATS, INTEGERS, S8, S32, DType, float_result, native
from .._core.errors import InvalidArgumentsError, InvalidTypeError
from .._core.post_ops import PostOp, checked
from .._core.quantized import Quantized, checked_parameters
from .._core.weights import Pack
from .._plan.views import View
from .elementwise import scalar
from .operation import Operation, Result
from .quantization import parts_of

NO_POST_OPS = ()
_SCALARS = (float, int)

Links = tuple[Link, ...]
Ending = tuple[bool, Links, bool, DType | None]  # biased, post-ops, requantized, dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Contraction(Operation):
    """The operands are the first factor's parts, then the second's, then those of the links."""

    before_a: Links = ()  # what turns quantized values into real ones
    before_b: Links = ()
    pack: object = None  # if the second factor is one
    fpmath: str = "strict"
    saturates: bool = False  # whether an infinity may end as an integer dtype's largest value

    takes_epilogue = True

    def _split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        b, rest = 1 + len(self.before_a), self.first_reusable
        return operands[:b], operands[b:rest], operands[rest:]

    def _result(self, views: Sequence[View], shape: Shape, order: Shape | None = None) -> Result:
        """The result of this shape, in the dtype that the factors give it."""
        a, b = views[0], views[1 + len(self.before_a)]
        natural = self._natural_dtype(a.dtype, b.dtype)
        if natural is not None and (self.dtype is None or self.dtype in FLOATS + INTEGERS):
            return Result(shape, natural if self.dtype is None else self.dtype, order)
        if self.pack or self.before_a or self.before_b:
            raise InvalidTypeError(
                f"{self.name}: with a pack or a Quantized, all dtypes must be float32 or narrower; "
                f"got {a.dtype}, {b.dtype} and dtype={self.dtype}. Use dn.astype(x, np.float32)"
            )
        sample = self.attempt(np.matmul, np.ones(1, a.dtype), np.ones(1, b.dtype))
        dtype = sample.dtype if self.dtype is None else self.dtype
        self.check_real(int(b.dtype.kind == "c"), b if b.dtype.kind == "c" else a, dtype)
        asked = f"{self.name}: oneDNN has no kernel for dtype={dtype}, so NumPy computes this"
        return Result(shape, dtype, order, self.fallback(views, 2) if natural is None else asked)

    def _natural_dtype(self, a: DType, b: DType) -> DType | None:
        if self.pack:
            if b == F32 or a.kind == "c":
                return float_result(a, F32)
            return BF16 if a == b == BF16 else F32
        if self.before_a or self.before_b:
            return float_result(a, b, F32)
        return S32 if a in BYTES and b in BYTES else float_result(a, b)

    def _links_into(self, dtype: DType, operands: Sequence[Any]) -> Links:
        """The links, and for an integer result one more, so that an infinity does not saturate."""
        may_be_infinite = not self.saturates and any(x.dtype.kind not in "biu" for x in operands)
        return (*self.links, *[FINITE_OR_NAN] * (dtype.kind in "iu" and may_be_infinite))

    def _summing_dtype(self, a: Array, b: Array) -> DType:
        """The dtype in which NumPy adds up the products."""
        asked = [] if self.dtype is None or self.dtype.kind not in "iufc" else [self.dtype]
        return np.result_type(np.matmul(a.flat[:0], b.flat[:0]), *asked)


def rounded_for(dtype: DType, value: Array) -> Array:
    """NumPy's result, rounded and saturated where a kernel's store to this dtype would be."""
    rounds = dtype.kind in "iu" and (value.dtype.kind == "f" or dtype in BYTES)
    return formulas.saturate(value, dtype) if rounds else value


def factors(a: Any, b: Any, dtype: DType | None) -> tuple[Links, Links, list[Any]]:
    """The links that make each factor real, and the factors, each followed by its links' operands.

    An int32 result of 8-bit factors leaves their scales out.
    """
    unscaled = dtype == S32 and all(getattr(x, "dtype", None) in BYTES for x in (a, b))
    (before_a, left), (before_b, right) = _factor(a, unscaled), _factor(b, unscaled)
    return before_a, before_b, left + right


def _factor(x: Any, unscaled: bool) -> tuple[Links, list[Any]]:
    if type(x) is not Quantized:
        return (), [x]
    values, *parameters = parts_of(x)
    used = (x.zero_point.any(), not unscaled)
    links = tuple(link for link, use in zip(DEQUANTIZE, used) if use)
    return links, [values, *(p for p, use in zip(parameters, used) if use)]


def append_ending(
    operands: list[Any],
    name: str,
    a: Any,
    b: Any,
    bias: Any,
    post_ops: Iterable[PostOp],
    dtype: DType | None,
    out: Any,
    out_scale: Any,
    out_zero_point: Any,
    channels: int | None = None,
) -> Ending:
    """Append to `operands` what follows the product of a and b, and describe those steps.

    If the result is requantized, its scale and zero point come last: one, or one for each channel.
    """
    if bias is not None:
        operands.append(_scalar_for(a, b, bias) if type(bias) in _SCALARS else bias)
    links: Links = ()
    for link, operand in checked(post_ops) if post_ops is not NO_POST_OPS else ():
        links += (link,)
        if link.name == "sum":
            if out is None:
                raise InvalidArgumentsError(f"{name}: accumulate adds to out, so out must be given")
            operands.append(out)
            if dtype is None and isinstance(out, ndarray):  # what out holds must not be narrowed
                dtype = native(out.dtype)
        elif link.name in BINARY:
            operands.append(_scalar_for(a, b, operand) if type(operand) in _SCALARS else operand)
    requantized = out_scale is not None or out_zero_point is not None
    if requantized:
        dtype = getattr(out, "dtype", None) if dtype is None else dtype
        operands += _output_quantization(name, dtype, out_scale, out_zero_point, channels)
    return bias is not None, links, requantized, dtype


def _scalar_for(a: Any, b: Any, value: float) -> Any:
    """In float32 if the product is, so that a post-op can read it."""
    in_float32 = isinstance(b, Pack) or all(getattr(x, "dtype", S8) in FLOATS for x in (a, b))
    return scalar(value, F32, "") if in_float32 else value


def _output_quantization(
    name: str, dtype: DType | None, scale: Any, zero_point: Any, channels: int | None
) -> tuple[Array, Array]:
    if dtype is None or dtype not in BYTES or scale is None:
        raise InvalidArgumentsError(
            f"{name}: a quantized result needs out_scale, and a dtype of int8 or uint8"
        )
    scale = as_array(scale, f"{name}: out_scale")
    zero_point = as_array(0 if zero_point is None else zero_point, f"{name}: out_zero_point")
    count = max(scale.size, zero_point.size) if channels is None else channels
    scale, zero_point = checked_parameters(scale, zero_point, dtype, count, f"{name}: out_")
    return scale, zero_point.astype(F32)


def fields_of(
    name: str, names: tuple[str, str], before_a: Links, before_b: Links, ending: Ending
) -> dict[str, Any]:
    """The fields of the Contraction for a call whose factors have these `names`."""
    biased, links, requantized, dtype = ending
    if dtype is not None:
        check_dtype(dtype, f"{name}: the result", numbers=True)
    operands = [names[0]] * (1 + len(before_a)) + [names[1]] * (1 + len(before_b))
    operands += ["bias"] * biased
    operands += [f"the operand of post_ops[{i}]" for i, op in enumerate(links) if op.row.operands]
    operands += ["out_scale", "out_zero_point"] * requantized
    return {
        "name": name,
        "operands": tuple(operands),
        "before_a": before_a,
        "before_b": before_b,
        "links": (*[Link("add")] * biased, *links, *QUANTIZE * requantized),
        "dtype": dtype,
    }
