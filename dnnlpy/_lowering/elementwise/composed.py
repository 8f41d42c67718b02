"""Algorithms whose own kernels lose small results or are slow, rebuilt from other kernels."""

import math
from collections.abc import Sequence

from ..._core.algorithms import Link
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import ADD, MUL, RAW_EXP, Chain, Lower

COMPOSED = ("exp", "soft_relu", "tanh")
# tanh(x) / x as a ratio of polynomials in x * x, with a relative error of 1e-8 up to the limit.
_TANH_LIMIT = 8.2
_TANH_ABOVE = (1.0, 0.1343454143, 0.003559531671, 2.168325688e-05, 1.49033028e-08)
_TANH_BELOW = (1.0, 0.4676786968, 0.02611919043, 0.000339105474, 8.396452041e-07)
_ATANH_TERMS = 7  # for an error of 1e-8 at 1/3


def _unary(*links: Link) -> Chain:
    return [(link, None) for link in links]


# The kernel alone gives 0 for a result that should be denormal.
_EXP = _unary(Link("linear", 0.5), RAW_EXP, Link("square"))


def with_exp_inline(chain: Chain) -> Chain:
    """The chain with post-ops for each exp, which then needs no kernel of its own."""
    return [part for step in chain for part in (_EXP if step[0] == Link("exp") else [step])]


def _polynomial(x: View, coefficients: Sequence[float]) -> Chain:
    """The chain from x to its polynomial, whose coefficients start with the constant."""
    last, before, *others = reversed(coefficients)
    horner = [step for c in others for step in ((MUL, x), (Link("linear", 1, c), None))]
    return [*_unary(Link("linear", last, before)), *horner]


def _tanh(b: Builder, dst: View, x: View, lower: Lower) -> None:
    b.note("tanh from other kernels, because oneDNN's own is slow on this CPU")
    squared, ratio = b.temp(dst.shape), b.temp(dst.shape)
    lower(b, squared, x, _unary(Link("clip", -_TANH_LIMIT, _TANH_LIMIT), Link("square")))
    lower(b, ratio, squared, [*_polynomial(squared, _TANH_BELOW), (Link("pow", 1, -1), None)])
    # Beyond the limit the ratio stays as it is, and the product passes 1.
    finish = [(MUL, ratio), (MUL, x), (Link("clip", -1, 1), None)]
    lower(b, dst, squared, [*_polynomial(squared, _TANH_ABOVE), *finish])


def compose(b: Builder, dst: View, x: View, link: Link, lower: Lower) -> None:
    if link.name == "tanh":
        _tanh(b, dst, x, lower)
        return
    b.note(f"{link.name} from other kernels, because oneDNN's own loses small results")
    if link.name == "exp":
        lower(b, dst, x, _EXP)
        return
    # The soft_relu kernel is off by 1e-6 where the result is 1e-16. With t = exp(-|alpha x|),
    # the result is a relu plus log(1 + t) / alpha, and log(1 + t) = 2 atanh(s) for s = t / (2 + t).
    s, squared, series = (b.temp(dst.shape) for _ in range(3))
    alpha = link.alpha
    lower(b, s, x, _unary(Link("abs"), Link("linear", -abs(alpha), -math.log(2)), Link("logistic")))
    lower(b, squared, s, _unary(Link("square")))
    terms = [2 / alpha / (2 * n + 1) for n in range(_ATANH_TERMS)]
    lower(b, series, squared, [*_polynomial(squared, terms), (MUL, s)])
    half_line = Link("clip", 0, math.inf) if alpha > 0 else Link("clip", -math.inf, 0)
    lower(b, dst, x, [(half_line, None), (ADD, series)])
