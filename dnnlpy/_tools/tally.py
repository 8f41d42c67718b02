"""Groups the lines of a log by primitive, as they stream past."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TextIO

from .._objects.logs import MARKER, events

LONGEST_LINE = 1 << 16
MOST_GROUPS = 50_000
CUT_OFF = "the line is cut off"
OVERSIZED = f"the line has over {LONGEST_LINE:,} characters"


@dataclass(slots=True)
class Group:
    count: int = 0
    ms: float = 0.0


@dataclass
class Tally:
    """A log's executions. Its size depends on how many primitives differ, and has a limit."""

    groups: dict[str, Group] = field(default_factory=dict)  # by the fields of a Line
    skipped: Counter[str] = field(default_factory=Counter)  # lines, by reason
    skipped_ms: dict[str, float] = field(default_factory=dict)

    def skip(self, reason: str, count: int = 1, ms: float = 0.0) -> None:
        self.skipped[reason] += count
        self.skipped_ms[reason] = self.skipped_ms.get(reason, 0.0) + ms

    def read(self, log: TextIO) -> Iterator[int]:
        """Add a log's executions. It yields the count of lines now and then, for progress."""
        for number, text in enumerate(self._lines(log), 1):
            for api, executes, fields, ms in events(text):
                if not executes:
                    continue
                if api != "primitive":
                    self.skip(f"dnnlpy does not bind oneDNN's {api} API")
                elif fields is None or ms is None:
                    self.skip(CUT_OFF)
                else:
                    self._add(fields, ms)
            if number % 50_000 == 0:
                yield number

    def _add(self, fields: str, ms: float) -> None:
        group = self.groups.get(fields)
        if group is None and len(self.groups) == MOST_GROUPS:
            self.skip(f"the log has over {MOST_GROUPS:,} different primitives", 1, ms)
            return
        if group is None:
            group = self.groups[fields] = Group()
        group.count += 1
        group.ms += ms

    def _lines(self, log: TextIO) -> Iterator[str]:
        """The lines, and a long one in pieces that each end before an event."""
        held = ""
        while text := log.readline(LONGEST_LINE):
            is_whole = text.endswith("\n")
            text, held = held + text, ""
            if not is_whole:
                start = max((match.start() for match in MARKER.finditer(text)), default=None)
                if start is None or len(text) - start >= LONGEST_LINE:
                    # The event counts if it has ended, and only other output runs on.
                    if start is not None and any(e.ms is None for e in events(text[start:])):
                        self.skip(OVERSIZED)
                        text = text[:start] + text[start + 1 :]
                    start = -len("nednn_verbose,")  # a marker may have begun
                text, held = text[:start], text[start:]
            yield text
        yield held
