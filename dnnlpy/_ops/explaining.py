"""`explain`, which says what a call ran."""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._core.errors import InvalidTypeError
from .._plan.plans import Plan
from .._plan.reports import LISTENERS, Break, Listener, Timed
from .._plan.steps import KernelStep, NumpyStep, Step

Block = tuple[str, ...]  # the lines of one step
_LONGEST_LAYER = 64  # steps


class Explanation(str):
    """The text of a plan. `kernels` lists the names of the oneDNN implementations in it."""

    kernels: list[str]

    def __repr__(self) -> str:
        return str(self)


def explain(
    function: Callable[..., Any], /, *args: Any, time: bool = False, **kwargs: Any
) -> Explanation:
    """Call `function` with these arguments, and say what it ran.

    `function` is a dnnlpy function, a primitive, a fused function or any code that calls them. The
    text starts with a summary, which has the cause of each break in fusion. The kernels, copies,
    threads and NumPy steps follow, with repeated layers shown once. With `time`, each step has the
    microseconds that it took. An `out=` array gets its contents back.
    """
    if not callable(function):
        raise InvalidTypeError(f"explain takes a function and its arguments, not {type(function)}")
    out = kwargs.get("out")
    saved = out.copy() if isinstance(out, np.ndarray) and out.flags.writeable else None
    thread = threading.get_ident()
    outer = LISTENERS.get(thread)
    LISTENERS[thread] = listener = Listener([], time)
    try:
        function(*args, **kwargs)
    finally:
        del LISTENERS[thread]
        if outer is not None:
            outer.events.extend(listener.events)
            LISTENERS[thread] = outer
        if saved is not None:
            np.copyto(kwargs["out"], saved)
    events = [Timed(event, None) if isinstance(event, Plan) else event for event in listener.events]
    plans = [event for event in events if isinstance(event, Timed)]
    lines = [*_summary(plans, [event for event in events if isinstance(event, Break)]), ""]
    lines += _folded([(_block(event), 0) for event in events])
    text = Explanation("\n".join(lines) if events else "no dnnlpy operation ran")
    text.kernels = [kernel.impl for run in plans for kernel in run.plan.kernels]
    return text


def _summary(runs: Sequence[Timed], breaks: Sequence[Break]) -> Iterator[str]:
    steps = [step for run in runs for step in _leaves(run.plan)]
    by_numpy = Counter(f"{s.what}, {s.why}" for s in steps if isinstance(s, NumpyStep))
    kernels = sum(isinstance(step, KernelStep) for step in steps)
    counts = {"kernel": kernels, "NumPy step": by_numpy.total(), "break": len(breaks)}
    parts = [f"{n} {what}{'s' * (n != 1)}" for what, n in counts.items() if n or what == "kernel"]
    yield ", ".join(parts) + " in fusion" * bool(breaks)
    for (place, cause, advice), count in Counter(breaks).items():
        yield f"- {place}{_times(count)}: {cause}. To avoid it, {advice}."
    yield from (f"- by NumPy{_times(count)}: {what}" for what, count in by_numpy.items())
    seconds: dict[str, float] = defaultdict(float)
    for run in runs:
        for step, taken in zip(run.plan.steps, run.seconds or ()):
            seconds[step.title] += taken
    if total := sum(seconds.values()):
        yield f"the steps took {total * 1e6:,.0f} µs:"
        for title in sorted(seconds, key=seconds.__getitem__, reverse=True)[:8]:
            yield f"- {seconds[title] / total:4.0%} {title}"


def _times(count: int) -> str:
    return f", {count} times" * (count > 1)


def _leaves(plan: Plan) -> Iterator[Step]:
    for step in plan.steps:
        yield from _leaves(step.bodies[0]) if step.bodies else [step]


def _block(event: Timed | Break | str) -> Block:
    if not isinstance(event, Timed):
        return (event if isinstance(event, str) else f"({event.cause})",)
    plan, seconds = event
    how = "one crossing into C" if plan.is_native else "partly in Python"
    steps = [(tuple(s.describe()), t) for s, t in zip(plan.steps, seconds or itertools.repeat(0))]
    lines = [f"  {line}" for line in _folded(steps)] or ["  nothing to compute"]
    return f"plan: {how}, {plan.arena_bytes:,} bytes of working memory", *lines


def _folded(blocks: Sequence[tuple[Block, float]]) -> Iterator[str]:
    """The lines of the blocks, with a sequence that repeats shown once, and its times added up."""
    texts, start = [text for text, _ in blocks], 0
    while start < len(texts):
        periods = range(1, min(_LONGEST_LAYER, len(texts) - start) + 1)
        period = max(periods, key=lambda n: n * (_repeats(texts, start, n) - 1))
        count = _repeats(texts, start, period)
        if period * (count - 1) < 2:  # too little to fold
            period = count = 1
        yield from [f"{count} times:"] * (count > 1)
        for index in range(start, start + period):
            seconds = sum(taken for _, taken in blocks[index : start + period * count : period])
            first, *rest = texts[index]
            lines = [f"[{seconds * 1e6:,.1f} µs] " * bool(seconds) + first, *rest]
            yield from ("  " * (count > 1) + line for line in lines)
        start += period * count


def _repeats(texts: Sequence[Block], start: int, period: int) -> int:
    end = start + period
    while end < len(texts) and texts[end] == texts[end - period]:
        end += 1
    return (end - start) // period
