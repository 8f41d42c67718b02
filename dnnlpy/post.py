"""Post-ops: steps that a matmul or binary applies to its result before storing it.

A binary post-op's operand is an array or a scalar in a function call, and a MemoryDesc in an Attr.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

from ._core.algorithms import BINARY, ELTWISE, BinaryName, EltwiseName, Link, find
from ._core.arguments import as_float
from ._core.errors import InvalidArgumentsError
from ._core.naming import named
from ._core.post_ops import PostOp, PostOperand


def eltwise(
    algorithm: EltwiseName, alpha: float | None = None, beta: float | None = None
) -> PostOp:
    """Any eltwise algorithm, by oneDNN's name and with oneDNN's alpha and beta."""
    row = find(algorithm, ELTWISE)
    alpha = row.alpha if alpha is None else as_float(alpha, f"{algorithm}: alpha")
    beta = row.beta if beta is None else as_float(beta, f"{algorithm}: beta")
    if row.name == "soft_relu" and alpha == 0:
        raise InvalidArgumentsError(f"{algorithm}: the sharpness must not be 0")
    if row.name.startswith("clip") and alpha > beta:
        raise InvalidArgumentsError(f"{algorithm}: alpha {alpha} is above beta {beta}")
    return PostOp(Link(row.name, alpha, beta))


def binary(algorithm: BinaryName | Literal["power"], operand: PostOperand) -> PostOp:
    """Any binary algorithm by name: result = algorithm(result, operand)."""
    return PostOp(Link(find(algorithm, BINARY).name), operand)


def accumulate(scale: float = 1.0) -> PostOp:
    """Add `scale` times what the output held before the call."""
    return PostOp(Link("sum", as_float(scale, "accumulate: scale")))


_GELU = {"none": eltwise("gelu_erf"), "tanh": eltwise("gelu_tanh")}


def gelu(approximate: Literal["none", "tanh"] = "none") -> PostOp:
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


def _fixed(name: Any, doc: str, post_op: PostOp | None = None) -> Callable[[], PostOp]:
    made = post_op or eltwise(name)
    return named(lambda: made, name, doc)


def _paired(name: str, doc: str) -> Callable[[PostOperand], PostOp]:
    link = Link(find(name, BINARY).name)
    return named(lambda operand: PostOp(link, operand), name, doc)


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
