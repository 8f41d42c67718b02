"""float32 to float16 on CPUs for which oneDNN has no such conversion, bit for bit as NumPy's."""

from .._ffi.programs import INVALID
from .._plan.builder import Builder
from .._plan.views import View
from ..algorithms import Link
from ..dtypes import F16, S32
from .chains import ADD, SUB, Chain, as_post_ops

_NORMAL = 2.0**-14  # the smallest normal float16
_INFINITE = 65536.0
_DROPPED = 8192  # float32 has this many values for each of float16's


def as_halves(b: Builder, x: View) -> View:
    """The float16 values of dense float32 ones, four bytes apart. A NaN stops the plan."""
    shape, x = x.shape, x.regroup((x.size,))

    def kernel(src: View, factor: float, chain: Chain, watch: int = 0) -> View:
        links, operands = as_post_ops(chain)
        views = {"src0": src, "src1": b.constant(factor), "dst": b.temp(x.shape), **operands}
        found = b.try_kernel("binary", views, "mul", post_ops=links, watch=watch)
        assert found, "oneDNN has a binary kernel on every CPU"
        return views["dst"]

    def unary(name: str, alpha: float = 0, beta: float = 0) -> tuple[Link, None]:
        return Link(name, alpha, beta), None

    # Beside `coarse`, float32's own rounding leaves 11 bits of |x| / 8192, or a denormal's fewer.
    coarse = kernel(x, 1, [unary("abs"), unary("clip", 1.5 * _NORMAL, _INFINITE)], INVALID)
    normal = _NORMAL / _DROPPED
    rounded = kernel(
        x,
        1 / _DROPPED,
        [
            *(unary("abs"), (SUB, coarse), (ADD, coarse), (Link("min"), b.constant(8))),
            # Denormals move to the binade below the normals, so that the bits count evenly.
            *((SUB, b.constant(normal)), unary("relu", 0.5), (ADD, b.constant(normal))),
        ],
    )
    # Read as int32, x gives its sign, and `rounded` 8192 times the other bits, plus a bias.
    sign = [(ADD, x._replace(dtype=S32)), unary("clip", -1, 0), unary("linear", -(2.0**28))]
    in_low_half = unary("linear", 1 / _DROPPED, 2.0**23 - 99 * 1024)
    words = kernel(coarse, 0, [*sign, (ADD, rounded._replace(dtype=S32)), in_low_half])
    return words.regroup(shape)._replace(dtype=F16)
