"""What a call does, and what this machine offers."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.dtypes import BF16, F16, F32, S8
from .._ffi import features
from .._ffi.threads import get_num_threads
from .._lowering.matmul.kernel import is_fast
from .._plan.plans import Plan
from .._plan.reports import LISTENERS


class Explanation(str):
    """The text of a plan. `kernels` lists the names of the oneDNN implementations in it."""

    kernels: list[str]

    def __repr__(self) -> str:
        return str(self)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Make the call, and say what it ran: kernels, copies, threads and NumPy steps, with reasons.

    `function` is a dnnlpy function, a primitive, a fused function or any code that calls them. An
    `out=` array gets its contents back.
    """
    out = kwargs.get("out")
    saved = out.copy() if isinstance(out, np.ndarray) and out.flags.writeable else None
    thread = threading.get_ident()
    outer = LISTENERS.get(thread)
    events = LISTENERS[thread] = []
    try:
        function(*args, **kwargs)
    finally:
        del LISTENERS[thread]
        if outer is not None:
            outer += events
            LISTENERS[thread] = outer
        if saved is not None:
            np.copyto(kwargs["out"], saved)
    return _explanation(events)


def _explanation(events: Sequence[Plan | str]) -> Explanation:
    lines, kernels = [], []
    for event, repeats in itertools.groupby(events):
        count = len(list(repeats))
        times = f", {count} times" if count > 1 else ""
        if isinstance(event, str):
            lines.append(event + times)
            continue
        how = "one crossing into C" if event.is_native else "partly in Python"
        lines.append(f"plan: {how}, {event.arena_bytes:,} bytes of working memory{times}")
        lines += [f"  {line}" for line in event.describe()] or ["  nothing to compute"]
        kernels += [kernel.impl for kernel in event.kernels]
    text = Explanation("\n".join(lines) or "no dnnlpy operation ran")
    text.kernels = kernels
    return text


class Info(NamedTuple):
    """This process's oneDNN: its version, instruction set, thread count and abilities."""

    version: str
    isa: str
    threads: int
    fast_dtypes: tuple[str, ...]  # multiplied natively; the others are widened to float32
    features: tuple[str, ...]  # what this library adds to oneDNN 3.2

    def __str__(self) -> str:
        return (
            f"oneDNN       {self.version}\nISA          {self.isa}\nthreads      {self.threads}\n"
            f"fast matmul  {', '.join(self.fast_dtypes)}\n"
            f"extras       {', '.join(self.features) or 'none'}"
        )


def info() -> Info:
    """The oneDNN version, the instruction set in use, the thread count and the fast dtypes."""
    return Info(
        ".".join(map(str, features.VERSION)),
        features.isa(),
        get_num_threads(),
        tuple(dtype.name for dtype in (F32, BF16, F16, S8) if is_fast(dtype)),
        features.optional_features(),
    )
