"""Post-ops: steps that a matmul or binary applies to its result before storing it.

A binary post-op's operand is an array or a scalar in a function call, and a MemoryDesc in an Attr.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._core.algorithms import BINARY, ELTWISE, Link, find
from ._core.arguments import as_float
from ._core.errors import InvalidArgumentsError, InvalidTypeError


class PostOp(NamedTuple):
    """An algorithm with its settings and operand. Make one with the functions of `dn.post`."""

    link: Link
    operand: Any = None

    def __repr__(self) -> str:
        return f"<post-op {self.link}{'' if self.operand is None else f' {self.operand!r}'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        name, alpha, beta, *_ = self.link
        if name in ELTWISE:
            return eltwise, (name, alpha, beta)
        return (binary, (name, self.operand)) if name in BINARY else (accumulate, (alpha,))


def checked(post_ops: Iterable[PostOp]) -> tuple[PostOp, ...]:
    """The post-ops as a tuple, or an error that names the one that is none."""
    single = type(post_ops) is not list and (
        isinstance(post_ops, (PostOp, str)) or not isinstance(post_ops, Iterable)
    )
    items: tuple[Any, ...] = (post_ops,) if single else tuple(post_ops)
    for index, item in enumerate(items):
        if type(item) is not PostOp:
            raise InvalidTypeError(
                f"post_ops[{index}] is {item!r}: call a function of dn.post, as in dn.post.relu()"
            )
    return items


def eltwise(algorithm: str, alpha: float | None = None, beta: float | None = None) -> PostOp:
    """Any eltwise algorithm, by oneDNN's name and with oneDNN's alpha and beta."""
    row = find(algorithm, ELTWISE)
    alpha = row.alpha if alpha is None else as_float(alpha, f"{algorithm}: alpha")
    beta = row.beta if beta is None else as_float(beta, f"{algorithm}: beta")
    if row.name == "soft_relu" and alpha == 0:
        raise InvalidArgumentsError(f"{algorithm}: the sharpness must not be 0")
    if row.name.startswith("clip") and alpha > beta:
        raise InvalidArgumentsError(f"{algorithm}: alpha {alpha} is above beta {beta}")
    return PostOp(Link(row.name, alpha, beta))


def binary(algorithm: str, operand: Any) -> PostOp:
    """Any binary algorithm by name: result = algorithm(result, operand)."""
    return PostOp(Link(find(algorithm, BINARY).name), operand)


def accumulate(scale: float = 1.0) -> PostOp:
    """Add `scale` times what the output held before the call."""
    return PostOp(Link("sum", as_float(scale, "accumulate: scale")))


_GELU = {"none": eltwise("gelu_erf"), "tanh": eltwise("gelu_tanh")}


def gelu(approximate: str = "none") -> PostOp:
    """x * Phi(x), or its tanh form if `approximate` is "tanh"."""
    if not isinstance(approximate, str) or approximate not in _GELU:
        raise InvalidArgumentsError(f'gelu: approximate is "none" or "tanh", not {approximate!r}')
    return _GELU[approximate]


def leaky_relu(negative_slope: float = 0.01) -> PostOp:
    """x where it is positive, else negative_slope * x."""
    return eltwise("relu", negative_slope)


def elu(alpha: float = 1.0) -> PostOp:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return eltwise("elu", alpha)


def softplus(beta: float = 1.0) -> PostOp:
    """log(1 + exp(beta * x)) / beta."""
    return eltwise("soft_relu", beta)


def linear(scale: float = 1.0, shift: float = 0.0) -> PostOp:
    """scale * x + shift."""
    return eltwise("linear", scale, shift)


def clip(lo: float | None = None, hi: float | None = None) -> PostOp:
    """x limited to [lo, hi]. None is no limit, and hi wins if it is below lo."""
    hi = math.inf if hi is None else as_float(hi, "clip: hi")
    lo = -math.inf if lo is None else as_float(lo, "clip: lo")
    return eltwise("clip", min(lo, hi), hi)


def _named(function: Any, name: str, doc: str | None) -> Any:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def named_after(maker: Callable[..., PostOp], function: Any) -> Any:
    """Give a function the name and the docstring of the post-op that it applies."""
    return _named(function, maker.__name__, maker.__doc__)


def _fixed(name: str, doc: str, post_op: PostOp | None = None) -> Callable[[], PostOp]:
    made = post_op or eltwise(name)
    return _named(lambda: made, name, doc)


def _paired(name: str, doc: str) -> Callable[[Any], PostOp]:
    link = binary(name, None).link
    return _named(lambda operand: PostOp(link, operand), name, doc)


abs = _fixed("abs", "The absolute value.")
exp = _fixed("exp", "e to the power x.")
hardsigmoid = _fixed("hardsigmoid", "clip(x / 6 + 1 / 2, 0, 1).")
hardswish = _fixed("hardswish", "x * hardsigmoid(x).")
log = _fixed("log", "The natural logarithm.")
log_sigmoid = _fixed("log_sigmoid", "log(sigmoid(x)).", eltwise("soft_relu", -1))
mish = _fixed("mish", "x * tanh(softplus(x)).")
negative = _fixed("negative", "-x.", eltwise("pow", -1, 1))
reciprocal = _fixed("reciprocal", "1 / x.", eltwise("pow", 1, -1))
relu = _fixed("relu", "maximum(x, 0).")
round = _fixed("round", "The nearest whole number, with ties to even.")
sigmoid = _fixed("sigmoid", "1 / (1 + exp(-x)).")
silu = _fixed("silu", "x * sigmoid(x).")
sqrt = _fixed("sqrt", "The square root.")
square = _fixed("square", "x * x.")
tanh = _fixed("tanh", "The hyperbolic tangent.")

add = _paired("add", "The sum of the two, element by element.")
subtract = _paired("subtract", "The first minus the second.")
multiply = _paired("multiply", "The product of the two, element by element.")
divide = _paired("divide", "The first over the second.")
maximum = _paired("maximum", "The larger, or NaN if either is NaN.")
minimum = _paired("minimum", "The smaller, or NaN if either is NaN.")
power = _paired("power", "The first to the power of the second; 0 ** 0 is 1.")
greater = _paired("greater", "Whether the first is above the second.")
greater_equal = _paired("greater_equal", "Whether the first is at least the second.")
less = _paired("less", "Whether the first is below the second.")
less_equal = _paired("less_equal", "Whether the first is at most the second.")
equal = _paired("equal", "Whether the two are equal.")
not_equal = _paired("not_equal", "Whether the two differ.")
