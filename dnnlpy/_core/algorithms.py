"""The table of eltwise and binary algorithms, and chains of them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from .errors import InvalidArgumentsError

T = TypeVar("T")


class Algorithm(NamedTuple):
    """One row of the table. Names are oneDNN's."""

    name: str
    operands: int = 0  # besides the running value
    alpha: float = 0.0
    beta: float = 0.0
    ieee: bool = False  # whether its kernel, as lowered, is right for NaN and infinity
    denormals: bool = True  # whether it is right for denormal input
    precise: bool = True  # whether its small results have a small relative error
    tolerable: bool = False  # if not precise, whether its absolute error is within the tolerance
    mirror: str | None = None  # the algorithm that gives the same with its operands swapped
    compares: bool = False
    in_onednn: bool = True
    aliases: tuple[str, ...] = ()


_ROWS = (
    Algorithm("abs", ieee=True),
    Algorithm("clip", beta=1.0),
    Algorithm("clip_v2", beta=1.0, aliases=("clip_v2_use_dst_for_bwd",)),
    Algorithm("elu", alpha=1.0, aliases=("elu_use_dst_for_bwd",)),
    Algorithm("exp", precise=False, tolerable=True, aliases=("exp_use_dst_for_bwd",)),
    Algorithm("gelu_erf", aliases=("gelu",)),
    Algorithm("gelu_tanh"),
    Algorithm("hardsigmoid", alpha=1 / 6, beta=0.5),
    Algorithm("hardswish", alpha=1 / 6, beta=0.5),
    Algorithm("linear", alpha=1.0, ieee=True),
    Algorithm("log", denormals=False, precise=False, tolerable=True),
    Algorithm("logistic", aliases=("sigmoid", "logistic_use_dst_for_bwd")),
    Algorithm("mish"),
    Algorithm("pow", alpha=1.0, beta=1.0, ieee=True),
    Algorithm("relu", aliases=("relu_use_dst_for_bwd",)),
    Algorithm("round", ieee=True),
    Algorithm("soft_relu", alpha=1.0, precise=False, aliases=("softplus",)),
    Algorithm("sqrt", ieee=True, aliases=("sqrt_use_dst_for_bwd",)),
    Algorithm("square", ieee=True),
    Algorithm("swish", alpha=1.0, aliases=("silu",)),
    Algorithm("tanh", aliases=("tanh_use_dst_for_bwd",)),
    Algorithm("add", 1, ieee=True, mirror="add"),
    Algorithm("sub", 1, ieee=True, aliases=("subtract",)),
    Algorithm("mul", 1, ieee=True, mirror="mul", aliases=("multiply",)),
    Algorithm("div", 1, ieee=True, aliases=("divide",)),
    Algorithm("max", 1, mirror="max", aliases=("maximum",)),
    Algorithm("min", 1, mirror="min", aliases=("minimum",)),
    Algorithm("ge", 1, ieee=True, mirror="le", compares=True, aliases=("greater_equal",)),
    Algorithm("gt", 1, ieee=True, mirror="lt", compares=True, aliases=("greater",)),
    Algorithm("le", 1, ieee=True, mirror="ge", compares=True, aliases=("less_equal",)),
    Algorithm("lt", 1, ieee=True, mirror="gt", compares=True, aliases=("less",)),
    Algorithm("eq", 1, ieee=True, mirror="eq", compares=True, aliases=("equal",)),
    Algorithm("ne", 1, ieee=True, mirror="ne", compares=True, aliases=("not_equal",)),
    Algorithm("power", 1, ieee=True, in_onednn=False),
)
ELTWISE = {row.name: row for row in _ROWS if not row.operands}
BINARY = {row.name: row for row in _ROWS if row.operands}
# The accumulate post-op. Its operand is what the destination held before the call.
SUM = Algorithm("sum", 1, alpha=1.0, ieee=True)
ALGORITHMS = {**ELTWISE, **BINARY, SUM.name: SUM}

# For type checkers: each name and alias, and each name as oneDNN prints it.
# fmt: off
EltwiseName = Literal[
    "abs", "clip", "clip_v2", "elu", "exp", "gelu_erf", "gelu_tanh", "hardsigmoid", "hardswish",
    "linear", "log", "logistic", "mish", "pow", "relu", "round", "soft_relu", "sqrt", "square",
    "swish", "tanh", "gelu", "sigmoid", "softplus", "silu", "eltwise_abs", "eltwise_clip",
    "eltwise_clip_v2", "eltwise_elu", "eltwise_exp", "eltwise_gelu_erf", "eltwise_gelu_tanh",
    "eltwise_hardsigmoid", "eltwise_hardswish", "eltwise_linear", "eltwise_log", "eltwise_logistic",
    "eltwise_mish", "eltwise_pow", "eltwise_relu", "eltwise_round", "eltwise_soft_relu",
    "eltwise_sqrt", "eltwise_square", "eltwise_swish", "eltwise_tanh",
]
BinaryName = Literal[
    "add", "sub", "mul", "div", "max", "min", "ge", "gt", "le", "lt", "eq", "ne",
    "subtract", "multiply", "divide", "maximum", "minimum", "greater_equal", "greater",
    "less_equal", "less", "equal", "not_equal", "binary_add", "binary_sub", "binary_mul",
    "binary_div", "binary_max", "binary_min", "binary_ge", "binary_gt", "binary_le", "binary_lt",
    "binary_eq", "binary_ne",
]
SelectName = Literal["select", "binary_select"]
ReductionName = Literal[
    "max", "min", "sum", "mul", "mean", "norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max",
    "norm_lp_power_p_sum", "reduction_max", "reduction_min", "reduction_sum", "reduction_mul",
    "reduction_mean", "reduction_norm_lp_max", "reduction_norm_lp_sum",
    "reduction_norm_lp_power_p_max", "reduction_norm_lp_power_p_sum",
]
# fmt: on
PrintedPooling = Literal[
    "pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding"
]
PrintedResampling = Literal["resampling_nearest", "resampling_linear"]
REDUCTIONS = tuple(name for name in get_args(ReductionName) if not name.startswith("reduction_"))


def choose(name: str, family: str, names: Collection[str]) -> Any:
    """The one of `names` that is meant. oneDNN prints them after their family: "pooling_max"."""
    if isinstance(name, str) and (short := name.removeprefix(f"{family}_")) in names:
        return short
    raise InvalidArgumentsError(
        f"unknown {family} algorithm {name!r}: choose from {', '.join(names)}"
    )


def find(name: str, table: dict[str, Algorithm], offered: Collection[str] = ()) -> Algorithm:
    """The row with this name or alias, which may be as oneDNN prints it: "eltwise_gelu_erf".

    An error lists the `offered` names, or by default the table's.
    """
    for row in table.values():
        prefix = "binary_" if row.operands else "eltwise_"
        if isinstance(name, str) and name.removeprefix(prefix) in (row.name, *row.aliases):
            return row
    choices = ", ".join(offered or table)
    raise InvalidArgumentsError(f"unknown algorithm {name!r}: choose from {choices}")


class Link(NamedTuple):
    """One step in a chain: value = algorithm(value, operand), or the reverse if swapped."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    swapped: bool = False
    raw: bool = False  # asks for oneDNN's own kernel, even if that is not precise
    rescales: bool = False  # it applies a scale late, so an overflow here may be a false one

    @property
    def row(self) -> Algorithm:
        return ALGORITHMS[self.name]

    def swap(self) -> "Link":
        """The link that gives the same result once the value and the operand trade places."""
        mirror = self.row.mirror
        return Link(mirror) if mirror else self._replace(swapped=not self.swapped)

    def __str__(self) -> str:
        if self == FINITE_OR_NAN:
            return "infinity to NaN"
        default = (self.alpha, self.beta) == (self.row.alpha, self.row.beta)
        settings = "" if default else f"({self.alpha:g}, {self.beta:g})"
        return f"{'reverse ' * self.swapped}{self.name}{settings}"


# x * clip(0 * x + 1, 0, 1) is x if x is finite, else NaN: an infinity must not saturate.
FINITE_OR_NAN = Link("hardswish", 0, 1)
# Takes a scale and a zero point. The store to an 8-bit type then saturates.
QUANTIZE = (FINITE_OR_NAN, Link("div"), Link("round"), Link("add"))
DEQUANTIZE = (Link("sub"), Link("mul"))


def with_operands(links: Sequence[Link], operands: Sequence[T]) -> Iterator[tuple[Link, T | None]]:
    """Pair each link with its operand. Only the links that take one use one up."""
    remaining = iter(operands)
    return ((link, next(remaining) if link.row.operands else None) for link in links)
