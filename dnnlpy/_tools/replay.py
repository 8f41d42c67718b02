"""python -m dnnlpy replay: runs the primitives of a ONEDNN_VERBOSE log, and prints a table."""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from .._core.errors import Error
from .._ffi.kernels import is_reference
from .._objects.logs import Line
from .._objects.verbose import check_bound
from . import trial
from .tally import Group, Tally

_HEADINGS = (
    *("total ms", "count", "logged kernel", "logged ms", "kernel here", "ms here"),
    *("repaired ms", "answer", "primitive"),
)
_NUMBERS = (0, 1, 3, 5, 6)  # the columns that align right
_ANSWERS = {True: "ok", False: "WRONG", None: "unchecked"}


class Row(NamedTuple):
    line: Line
    group: Group
    outcome: trial.Outcome


class _Progress:
    """On standard error: one line that changes on a terminal, and else a line now and then."""

    def __init__(self) -> None:
        self._is_live, self._last = sys.stderr.isatty(), time.monotonic()

    def show(self, text: str) -> None:
        if self._is_live:
            print(f"\r\x1b[K{text[:79]}", end="", file=sys.stderr, flush=True)
        elif text and time.monotonic() - self._last > 5:
            self._last = time.monotonic()
            print(text, file=sys.stderr, flush=True)


def run(log: TextIO, top: int | None, memory: float, seconds: float) -> int:
    """Replay a log. The exit status is 1 after a wrong answer, and 2 if the log has no lines."""
    tally, progress = Tally(), _Progress()
    try:
        for count in tally.read(log):
            progress.show(f"read {count:,} lines")
        rows = list(_replayed(tally, progress, top, memory, seconds))
    finally:
        progress.show("")
    if not tally.groups and not tally.skipped:
        print(
            'The log has no "onednn_verbose,...exec" line. Run the program with ONEDNN_VERBOSE=1, '
            "and keep its standard output. For a file from PowerShell, pass --encoding utf-16.",
            file=sys.stderr,
        )
        return 2
    wrong = sum(False in (row.outcome.agrees, row.outcome.repaired_agrees) for row in rows)
    print(*_table(rows), *_summary(rows, tally, wrong), sep="\n")
    return 1 if wrong else 0


def _replayed(
    tally: Tally, progress: _Progress, top: int | None, memory: float, seconds: float
) -> Iterator[Row]:
    """Try the groups, longest total time first. Those that do not run go to the tally's skipped."""
    chosen: list[tuple[Line, Group]] = []
    for fields, group in sorted(tally.groups.items(), key=lambda g: (-round(g[1].ms, 6), g[0])):
        line = Line(*fields.split(","))
        try:
            check_bound(line)
        except Error as error:
            tally.skip(str(error), group.count, group.ms)
            continue
        if len(chosen) == top:
            tally.skip(f"it is not among the top {top}", group.count, group.ms)
        else:
            chosen.append((line, group))
    for number, (line, group) in enumerate(chosen, 1):
        progress.show(f"{number} of {len(chosen)}: {line.kind} {line.problem}")
        outcome = trial.run(line, memory, seconds)
        if outcome.ms is None:
            tally.skip(f"{line.kind}: {outcome.trouble}", group.count, group.ms)
        else:
            yield Row(line, group, outcome)


def _cells(row: Row) -> Sequence[str]:
    line, group, outcome = row
    answer = _ANSWERS[outcome.agrees] + ", repaired WRONG" * (outcome.repaired_agrees is False)
    return (
        *(_ms(group.ms), str(group.count), _kernel(line.impl), _ms(group.ms / group.count)),
        *(_kernel(outcome.impl), _ms(outcome.ms), _ms(outcome.repaired_ms), answer),
        _summarized(line) + f" ({outcome.trouble})" * bool(outcome.trouble),
    )


def _ms(ms: float | None) -> str:
    return "-" if ms is None else f"{ms:.3f}"


def _kernel(impl: str) -> str:
    return impl + "*" * is_reference(impl)


def _summarized(line: Line) -> str:
    """The line without what a reader can spare, such as "matmul 2x3:3x4 f32:ab f32:ba f32:ab"."""
    layouts = re.findall(r"[_:](\w+?):[apo0]*:blocked:([\w*]+(?::\d[\dx]*)?)", line.descs)
    words = [line.kind, line.problem, *map(":".join, layouts)]
    words += [*line.auxiliary.split(), *line.attributes.split()]
    spare = r"attr-scratchpad:.*|alg:\w*convolution_direct|(alpha|beta|p|eps):0|^alg:|^attr-"
    return " ".join(filter(None, (re.sub(spare, "", word) for word in words)))


def _table(rows: Sequence[Row]) -> Iterator[str]:
    lines = [_HEADINGS, *map(_cells, rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines)]
    for cells in lines:
        padded = [
            cell.rjust(width) if column in _NUMBERS else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(cells, widths))
        ]
        yield "  ".join(padded).rstrip()
    if any(is_reference(row.line.impl) or is_reference(row.outcome.impl) for row in rows):
        yield "* a reference kernel: plain C++, and often hundreds of times slower"
    yield from [""] * bool(rows)


def _summary(rows: Sequence[Row], tally: Tally, wrong: int) -> Iterator[str]:
    logged = sum(row.group.ms for row in rows)
    here = sum(row.group.count * (row.outcome.ms or 0) for row in rows)
    lines, kinds = (
        _counted(sum(r.group.count for r in rows), "line"),
        _counted(len(rows), "primitive"),
    )
    yield f"Replayed {lines}, of {kinds}: {_counted(wrong, 'wrong answer')}."
    yield f"They took {_ms(logged)} ms in the log, and would take {_ms(here)} ms here."
    if tally.skipped:
        yield "Not replayed:"
    for reason, count in sorted(tally.skipped.items(), key=lambda item: (-item[1], item[0])):
        yield f"  {_counted(count, 'line')}, {_ms(tally.skipped_ms[reason])} ms: {reason}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
