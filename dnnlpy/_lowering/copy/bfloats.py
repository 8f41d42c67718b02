"""bfloat16 conversions on CPUs for which oneDNN has none.

A bfloat16 is the high half of a float32. So once values are rounded, a copy of bytes converts them.
"""

from ..._core.algorithms import Link
from ..._core.dtypes import BF16
from ..._ffi.floats import DENORMAL, INVALID, OVERFLOW, UNDERFLOW
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import ADD
from .halves import scaled_chain

_DROPPED = 65536.0  # float32 has this many values for each of bfloat16's


def high_halves(words: View) -> View:
    return words._replace(offset=words.offset + 2, dtype=BF16)


def rounded(b: Builder, x: View) -> View:
    """Dense float32 values, rounded to the nearest bfloat16. An extreme one stops the plan."""
    line, result = x.regroup((x.size,)), b.temp((x.size,))

    def times(factor: float) -> tuple[Link, None]:
        return Link("pow", factor, 1), None

    # Beside 65536 x, float32's own rounding leaves 8 bits of x.
    to_negated = [(ADD, line), times(1 / _DROPPED), (ADD, line), (Link("linear", -_DROPPED), None)]
    # Taking the error from x keeps the sign of a zero.
    by_its_error = [(ADD, line), times(-1), (ADD, line)]
    watch = INVALID | OVERFLOW | UNDERFLOW | DENORMAL
    scaled_chain(b, result, line, -_DROPPED, [*to_negated, *by_its_error], watch)
    return result.regroup(x.shape)
