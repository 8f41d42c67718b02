"""Algorithms whose own kernels lose small results, rebuilt from kernels that do not."""

import math

from ..._core.algorithms import Link
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import ADD, MUL, RAW_EXP, Chain, Lower

COMPOSED = ("exp", "soft_relu")
_ATANH_TERMS = 7  # for an error of 1e-8 at 1/3


def _unary(*links: Link) -> Chain:
    return [(link, None) for link in links]


def compose(b: Builder, dst: View, x: View, link: Link, lower: Lower) -> None:
    b.note(f"{link.name} from other kernels, because oneDNN's own loses small results")
    if link.name == "exp":  # the kernel gives 0 for a result that should be denormal
        lower(b, dst, x, _unary(Link("linear", 0.5), RAW_EXP, Link("square")))
        return
    # The soft_relu kernel is off by 1e-6 where the result is 1e-16. With t = exp(-|alpha x|),
    # the result is a relu plus log(1 + t) / alpha, and log(1 + t) = 2 atanh(s) for s = t / (2 + t).
    s, squared, series = (b.temp(dst.shape) for _ in range(3))
    alpha = link.alpha
    lower(b, s, x, _unary(Link("abs"), Link("linear", -abs(alpha), -math.log(2)), Link("logistic")))
    lower(b, squared, s, _unary(Link("square")))
    last, *others = (2 / alpha / (2 * n + 1) for n in reversed(range(_ATANH_TERMS)))
    horner: list[tuple[Link, View | None]] = [
        step for c in others for step in ((MUL, squared), (Link("linear", 1, c), None))
    ]
    horner[:2] = _unary(Link("linear", last, others[0]))
    lower(b, series, squared, [*horner, (MUL, s)])
    half_line = Link("clip", 0, math.inf) if alpha > 0 else Link("clip", -math.inf, 0)
    lower(b, dst, x, [(half_line, None), (ADD, series)])
