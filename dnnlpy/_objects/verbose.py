"""From a line of ONEDNN_VERBOSE to the raw primitive that it describes."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.arrays import Shape
from .._core.errors import Error, InvalidArgumentsError, InvalidTypeError, UnimplementedError
from .._ffi.kernels import is_reference
from .logs import Line, events, unbound
from .readers import READERS, Reader


class Problem(NamedTuple):
    """A primitive, and what else a line says about its calls."""

    primitive: Any
    optional: tuple[str, ...]  # the operands that a call brings, and that have no descriptor
    shapes: dict[str, Shape]  # of the logged call, for descriptors with runtime dims


def from_verbose(line: str) -> Any:
    """The raw primitive that a line of ONEDNN_VERBOSE describes, with its attributes.

    `line` is an "exec" or "create" line of oneDNN 3.2 or later, with or without other text around
    it. An inner product gives a Matmul. The layouts are the logged ones, unless the program left
    them to oneDNN and oneDNN chooses better here. A line that is no forward primitive on the CPU,
    or that dnnlpy does not bind, raises UnimplementedError.
    """
    if not isinstance(line, str):
        raise InvalidTypeError(f"from_verbose takes a line of text, not {type(line).__name__}")
    found = [event for event in events(line) if event.api == "primitive"]
    if len(found) != 1:
        raise InvalidArgumentsError(
            'from_verbose takes one "exec" or "create" line of a primitive, with its '
            f"onednn_verbose prefix, and {line[:80]!r} has {len(found)}"
        )
    if not found[0].fields:
        raise InvalidArgumentsError(f"the line is cut off: {line[-80:]!r}")
    return problem_of(Line(*found[0].fields.split(","))).primitive


def check_bound(line: Line) -> None:
    """Raise unless the line is of a forward primitive on the CPU, of a kind that has a class."""
    if not re.fullmatch(r"cpu(:\d+)?", line.engine):
        raise UnimplementedError("dnnlpy runs no GPU primitives")
    if line.propagation.startswith("backward"):
        raise UnimplementedError("dnnlpy runs no backward primitives")
    if line.kind not in READERS:
        raise unbound(line.kind)


def problem_of(line: Line) -> Problem:
    """The line's problem, on its logged layouts or else on those that oneDNN chooses here."""
    check_bound(line)
    logged = None
    try:
        logged = _read(line, loose=False)
    except Error:
        if ":a" not in line.descs:
            raise
    if logged is None:
        return _read(line, loose=True)
    if ":a" in line.descs and logged.primitive.impl != line.impl:
        with suppress(Error):
            chosen = _read(line, loose=True)
            if chosen.primitive.impl == line.impl or is_reference(logged.primitive.impl):
                return chosen
    return logged


def _read(line: Line, loose: bool) -> Problem:
    reader = Reader(line, loose)
    try:
        primitive = READERS[line.kind](reader)
    except Error:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InvalidArgumentsError(
            f"the line does not describe a {line.kind} as oneDNN does ({error!r})"
        ) from None
    return Problem(primitive, reader.optional, reader.shapes)
