"""Runs one primitive of a log on seeded data, in a process that may crash."""

import math
import multiprocessing
import os
import resource
import signal
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import reference
from .._core.arrays import Array, Shape
from .._core.attributes import values_shape
from .._core.dtypes import BF16, F32, FLOATS, FP8, NIBBLES, DType
from .._core.errors import Error
from .._ffi.descs import RUNTIME_DIM
from .._ffi.kernels import stop_logging
from .._objects.desc import MemoryDesc
from .._objects.logs import Line
from .._objects.memory import Memory, is_plain
from .._objects.raw import sized
from .._objects.verbose import Problem, problem_of
from ..testing import tolerance

_TIMED_SECONDS, _TIMED_CALLS = 0.05, 50
_BYTES_FOR_AN_ELEMENT = 48  # our copies, and the reference's in float64
_NEED_POSITIVE = {"log", "sqrt", "pow", "div"}


class Outcome(NamedTuple):
    """What became of a line. Without a time, `trouble` says why it did not run."""

    impl: str = ""
    ms: float | None = None
    agrees: bool | None = None  # with the reference
    repaired_ms: float | None = None
    repaired_agrees: bool | None = None
    trouble: str = ""


def memory_limit() -> int:
    """Half of the machine's memory, or of the container's."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total // 2


def run(line: Line, memory: float, seconds: float) -> Outcome:
    """Try the line in a child, so that a crash, a hang or a lack of memory costs only this line."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(line, memory, sender.send))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # our threads rest during a fork
        child.start()
    sender.close()
    outcome, deadline = Outcome(), time.monotonic() + seconds
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            outcome = receiver.recv()
        return outcome._replace(trouble=f"it took over {seconds:g} s (see --timeout)")
    except EOFError:
        child.join()
        return outcome._replace(trouble=_ending(child.exitcode or 0) or outcome.trouble)
    finally:
        child.kill()
        child.join()
        receiver.close()


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "it was killed, probably for lack of memory"
    if status < 0:
        return f"it crashed with {signal.Signals(-status).name}"
    return f"it failed with status {status}" if status else ""


def _serve(line: Line, memory: float, send: Callable[[Outcome], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # if memory runs out, this process is the one to go
        Path("/proc/self/oom_score_adj").write_text("1000")
    stop_logging()
    outcome = Outcome()
    try:
        with np.errstate(all="ignore"):
            for outcome in _stages(problem_of(line), memory):
                send(outcome)
    except MemoryError:
        send(outcome._replace(trouble="it needs more memory than there is"))
    except Error as error:
        send(outcome._replace(trouble=str(error)))


def _stages(problem: Problem, memory: float) -> Iterator[Outcome]:
    """The outcome so far, after each step that might be the last."""
    raw = problem.primitive
    shapes = {name: _shape(problem, name) for name in raw._descs}
    descs = [sized(raw._descs[name], shape) for name, shape in shapes.items()]
    if sum(d.nbytes + _BYTES_FOR_AN_ELEMENT * math.prod(d.shape) for d in descs) > memory:
        yield Outcome(trouble=f"it needs over {memory / 1e9:.3g} GB (see --memory)")
        return
    values = _values(problem, shapes)
    result, ms = _measured(raw, values)
    yield (outcome := Outcome(raw.impl, ms))
    twin = getattr(reference, type(raw).__name__)(*raw._arguments)
    expected = _bound(twin, values)()
    yield (outcome := outcome._replace(agrees=_agrees(raw, result, expected)))
    result, ms = _measured(type(raw)(*raw._arguments), values)
    yield outcome._replace(repaired_ms=ms, repaired_agrees=_agrees(raw, result, expected))


def _shape(problem: Problem, name: str) -> Shape:
    """The logged call's shape. oneDNN 3.2 does not print runtime sizes, so those are typical."""
    shape = problem.shapes.get(name, (RUNTIME_DIM,))
    return problem.primitive._static(name).shape if RUNTIME_DIM in shape else shape


def _values(problem: Problem, shapes: dict[str, Shape]) -> dict[str, Array]:
    """Seeded operands by name, of a size at which oneDNN promises the right answer."""
    raw, rng = problem.primitive, np.random.default_rng(0)
    names = {*(link.name for link, _ in raw.attr.post_ops), *raw._settings[:1]}
    values = {}
    for name, shape in shapes.items():
        desc = raw._descs[name]
        own = [1 if step == 0 else n for n, step in zip(shape, desc.strides or shape)]
        positive = bool(names & _NEED_POSITIVE) or name == "variance"
        values[name] = np.broadcast_to(_random(rng, own, desc.dtype, positive), shape)
    for name in problem.optional:
        length = shapes["src"][-1 if raw._kind.startswith("layer") else 1]
        values[name] = _random(rng, [length], F32, name == "variance")
    for name, granularity in raw._parameters.items():
        shape = values_shape(granularity, shapes[name.split("_")[0]])
        steps = rng.integers(0, 3, shape, np.int32)
        smallest = -12 if name == "weights_scale" else -2
        values[name] = steps if name.endswith("point") else np.exp2(steps + smallest, dtype=F32)
    return values


def _random(rng: np.random.Generator, shape: list[int], dtype: DType, positive: bool) -> Array:
    """Floats are sixteenths, exact in bfloat16. Integers are even and have 7 bits, because a CPU
    without VNNI saturates larger ones, and halves signed weights."""
    limit = 8 if dtype in NIBBLES else 32
    steps = rng.integers(1 if positive or "uint" in dtype.name else -limit, limit, shape, np.int8)
    if "int" in dtype.name:
        return (steps if dtype in NIBBLES else steps * 2).astype(dtype)
    return (steps / np.float32(16)).astype(dtype)


def _stored(values: Array, desc: MemoryDesc) -> Memory:
    if not is_plain(desc):
        return Memory.from_numpy(values).reorder(desc)
    memory = Memory(desc)
    memory.numpy()[...] = values
    return memory


def _bound(primitive: Any, operands: dict[str, Any]) -> Callable[[], Any]:
    """The call of a primitive, or of its reference, on operands that have the arguments' names."""
    named = {("out" if name == "dst" else name): x for name, x in operands.items()}
    parts, post_args = (
        [named.pop(name) for name in operands if name.startswith(prefix)]
        for prefix in ("part", "post")
    )
    named |= {"post_args": post_args} if post_args else {}
    return partial(primitive, *[parts] * bool(parts), **named)


def _measured(primitive: Any, values: dict[str, Array]) -> tuple[Array, float]:
    """The result of a first call, and the median milliseconds of later ones."""
    descs = {name: sized(desc, values[name].shape) for name, desc in primitive._descs.items()}
    call = _bound(primitive, values | {n: _stored(values[n], desc) for n, desc in descs.items()})
    result = np.array(call())
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS and len(times) < _TIMED_CALLS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return result, statistics.median(times) * 1e3


def _agrees(raw: Any, result: Array, expected: Array) -> bool:
    """Whether the two are as close as rounding allows, wherever the reference is a number."""
    dtypes = [desc.dtype for desc in raw._descs.values()] + [BF16] * (raw.attr.fpmath != "strict")
    relative = max([1e-4, *(tolerance(dtype) for dtype in dtypes if dtype in FLOATS + FP8)])
    known = np.isfinite(expected) & np.isfinite(expected.astype(result.dtype).astype(float))
    got, want = result[known].astype(float), expected[known].astype(float)
    slack = (
        1
        if "int" in result.dtype.name
        else relative * max(np.abs(want).sum(), 1) / max(want.size, 1)
    )
    wrong = np.count_nonzero(~(np.abs(got - want) <= slack + relative * np.abs(want)))
    # Rounding turns a last bit into a whole step, now and then.
    rounds = any(link.name == "round" for link, _ in raw.attr.post_ops)
    return bool(wrong <= rounds * want.size // 100)
