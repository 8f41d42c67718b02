"""float16 conversions on CPUs for which oneDNN has none, bit for bit as NumPy's.

Kernels work on a number's bits by reading it as int32. Denormals are moved to the binade below the
normals, where their bits count evenly too.
"""

import numpy as np

from ..._core.algorithms import Link
from ..._core.dtypes import F16, S32
from ..._ffi.floats import INVALID, OVERFLOW
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import ADD, MUL, SUB, Chain, as_post_ops

_NORMAL = 2.0**-14  # the smallest normal float16
_INFINITE = 65536.0
_DROPPED = 8192  # float32 has this many values for each of float16's
_BIAS = 112  # the difference of the exponents' biases


def scaled_chain(
    b: Builder, dst: View, src: View, factor: float, chain: Chain, watch: int = 0
) -> None:
    """dst = chain(src * factor), in exactly one kernel."""
    links, operands = as_post_ops(chain)
    views = {"src0": src, "src1": b.constant(factor), "dst": dst, **operands}
    b.sure_kernel("binary", views, "mul", post_ops=links, watch=watch)


def _unary(name: str, alpha: float = 0, beta: float = 0) -> tuple[Link, None]:
    return Link(name, alpha, beta), None


def _bits(view: View) -> View:
    return view._replace(dtype=S32)


def _bent(b: Builder, corner: float, slope: float) -> Chain:
    """Changes the slope below a corner."""
    return [(SUB, b.constant(corner)), _unary("relu", slope), (ADD, b.constant(corner))]


def _sign(x: View) -> Chain:
    """From 0 to -1 where x has its sign bit set."""
    return [(ADD, _bits(x)), _unary("clip", -1, 0)]


def narrowed(b: Builder, x: View) -> View:
    """The float16 values of dense float32 ones, four bytes apart. A NaN stops the plan."""
    shape, x = x.shape, x.regroup((x.size,))
    coarse, rounded, words = (b.temp(x.shape) for _ in range(3))
    # Beside `coarse`, float32's own rounding leaves 11 bits of |x| / 8192, or a denormal's fewer.
    scaled_chain(
        b, coarse, x, 1, [_unary("abs"), _unary("clip", 1.5 * _NORMAL, _INFINITE)], INVALID
    )
    largest = b.constant(_INFINITE / _DROPPED)
    to_steps = [_unary("abs"), (SUB, coarse), (ADD, coarse), (Link("min"), largest)]
    scaled_chain(b, rounded, x, 1 / _DROPPED, [*to_steps, *_bent(b, _NORMAL / _DROPPED, 0.5)])
    in_low_half = _unary("linear", 1 / _DROPPED, 2.0**23 - (_BIAS - 13) * 1024)
    signed = [*_sign(x), _unary("linear", -(2.0**28)), (ADD, _bits(rounded))]
    scaled_chain(b, words, coarse, 0, [*signed, in_low_half])
    return words.regroup(shape)._replace(dtype=F16)


def widen(b: Builder, dst: View, high: View) -> None:
    """To dense float32, from words with a float16 in their high half. Only finite ones pass."""
    dst, high = (view.regroup((view.size,)) for view in (dst, high))
    signs, magnitudes = b.temp(dst.shape), b.temp(dst.shape)
    shift = {"src": _bits(dst), "dst": _bits(magnitudes), "src_scale": b.constant(1 / 8)}
    shift["dst_zero_point"] = b.constant(np.array(_BIAS << 23, S32))
    b.sure_kernel("eltwise_forward", {"src": high, "dst": dst}, "abs", 0, 0)
    b.sure_kernel("reorder", shift, masks=(("src_scale", 0, ()), ("dst_zero_point", 0, ())))
    # Scaled up by the bias, an exponent of all ones overflows. The signs scale down again.
    to_factor = _unary("linear", 2.0 ** (1 - _BIAS), 2.0**-_BIAS)
    scaled_chain(b, signs, magnitudes, 0, [*_sign(high), to_factor])
    finish = [*_bent(b, _NORMAL * 2.0**_BIAS, 2), (MUL, signs)]
    scaled_chain(b, dst, magnitudes, 2.0**_BIAS, finish, OVERFLOW)
