"""Windows that move by one place, whose neighbours share nearly all their work.

oneDNN's kernel reads each window anew. Here windows of 8 places make those of 64, and so on, so
the work grows only with the logarithm of the window. Each pass runs along whole vectors.
"""

from ..._core.algorithms import Link
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import Chain
from ..elementwise.lowering import elementwise

_BASE = 8  # the shorter windows that make one longer


def slide_window(b: Builder, dst: View, src: View, window: int, link: Link, after: Chain) -> None:
    """dst = after(each window of src, combined by `link`). Both are dense (places, channels)."""
    level, places = src, dst.shape[0]
    parts: list[View] = []
    width, covered = 1, 0
    while True:
        is_last = window <= width * _BASE
        for _ in range(window // width if is_last else window // width % _BASE):
            parts.append(level.narrow(0, covered, places))
            covered += width
        if is_last:
            break
        count = level.shape[0] - (_BASE - 1) * width
        first, *others = (level.narrow(0, index * width, count) for index in range(_BASE))
        elementwise(b, level := b.temp(first.shape), first, [(link, view) for view in others])
        width *= _BASE
    elementwise(b, dst, parts[0], [*((link, view) for view in parts[1:]), *after])
