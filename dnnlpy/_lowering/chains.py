"""Chains: links with the views that they read."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from .._core.algorithms import Link
from .._ffi.floats import DENORMAL, INVALID, OVERFLOW
from .._plan.builder import Builder
from .._plan.machine import SIMPLE, SLOW_TANH, SMOOTH
from .._plan.views import View

Chain = Sequence[tuple[Link, View | None]]
Lower = Callable[[Builder, View, View, Chain], None]  # takes dst, src and the chain

ADD, SUB, MUL, DIV = Link("add"), Link("sub"), Link("mul"), Link("div")
RAW_EXP = Link("exp", raw=True)
RESCALE = Link("mul", rescales=True)


def operands_of(chain: Chain) -> list[View]:
    return [view for _, view in chain if view is not None]


def rebind(chain: Chain, views: Iterator[View] | Sequence[View]) -> Chain:
    """The chain with the next of `views` in place of each operand."""
    remaining = iter(views)
    return [(link, None if view is None else next(remaining)) for link, view in chain]


def map_operands(chain: Chain, change: Callable[[View], View]) -> Chain:
    return rebind(chain, map(change, operands_of(chain)))


def watch_for(chain: Chain) -> int:
    """The flags that the CPU raises whenever oneDNN's kernels for this chain may be wrong.

    They lose a NaN in a max, min or ordered comparison, make one from an infinity, or overflow on
    the way. Each of those instructions raises a flag, so checking costs no pass over the data.
    """
    rows = [link.row for link, _ in chain]
    invalid = (INVALID | OVERFLOW) * any(not row.ieee for row in rows)
    denormal = DENORMAL * any(not row.denormals for row in rows)
    return invalid | denormal | OVERFLOW * any(link.rescales for link, _ in chain)


def flops_of(links: Iterable[Link]) -> float:
    """What the links cost for one element."""
    return sum(SIMPLE if link.row.ieee or link.name == "relu" else SMOOTH for link in links)


def has_kernel(link: Link) -> bool:
    """Whether oneDNN's own kernel is to do the link."""
    is_slow = link.name == "tanh" and SLOW_TANH
    return link.row.in_onednn and ((link.row.precise and not is_slow) or link.raw)


def can_be_post_op(link: Link) -> bool:
    """oneDNN fails to compile some comparisons as post-ops, and after that every other kernel."""
    return has_kernel(link) and not link.swapped and not link.row.compares


def divides_by_idle_lanes(chain: Chain) -> bool:
    """The unused lanes of a row's last vector hold zeros, and dividing by them raises flags."""
    return any(
        (link.name == "pow" and link.beta < 0)
        or (link.name == "div" and (link.swapped or (view is not None and any(view.strides))))
        for link, view in chain
    )


def raises_false_alarms(chain: Chain) -> bool:
    return bool(watch_for(chain)) and divides_by_idle_lanes(chain)


def as_post_ops(chain: Chain) -> tuple[list[Link], dict[str, View]]:
    """The links, and their operands by argument name. A sum reads the destination."""
    operands = {
        f"post{index}": view
        for index, (link, view) in enumerate(chain)
        if view is not None and link.name != "sum"
    }
    return [link for link, _ in chain], operands
