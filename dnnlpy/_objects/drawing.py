"""A picture of a layout: the buffer in address order, and which element lies in each place."""

import html
import math

from .._core.arrays import ceil_div
from .._core.dtypes import NIBBLES
from .._ffi.descs import Desc
from .._plan.blocked import index_at, span

_MOST_CELLS = 256
_HEIGHT, _CHARACTER, _MARGIN, _TOP = 22, 6.7, 44, 46
_COLOURS = ("#cfe3f7", "#fde3c0", "#d3edd0", "#ecd9f2")


def svg(desc: Desc, title: str) -> str:
    places = span(desc) * 2 if desc.dtype in NIBBLES else span(desc) // desc.dtype.itemsize
    first = desc.offset0
    shown = range(first, min(places, first + _MOST_CELLS))
    # A colour lasts for a block, or without blocks for one run of the innermost axis.
    moving = sorted((s, n) for s, n in zip(desc.strides, desc.shape) if n > 1 and s)
    run = moving[1][0] if len(moving) > 1 else len(shown)
    run = math.prod(size for _, size in desc.blocks) if desc.blocks else run
    line = desc.blocks[-1][1] if desc.blocks else run
    columns = line * (16 // line) if line <= 16 else 16
    labels = [_label(desc, place) for place in shown]
    width = max(map(len, labels)) * _CHARACTER + 8
    parts = []
    for cell, label in enumerate(labels):
        x, y = _MARGIN + cell % columns * width, _TOP + cell // columns * _HEIGHT
        if cell % columns == 0:
            parts.append(_text(_MARGIN - 6, y + 15, str(first + cell), "end", "#777"))
        fill = {"pad": "#ddd", "": "#fff"}.get(label, _COLOURS[cell // run % len(_COLOURS)])
        box = f'x="{x:.0f}" y="{y}" width="{width:.0f}" height="{_HEIGHT}"'
        parts.append(f'<rect {box} fill="{fill}" stroke="#aaa"/>')
        parts.append(
            _text(x + width / 2, y + 15, label, "middle", "#888" if label == "pad" else "#111")
        )
    unit = "block" if desc.blocks else "inner run"
    legend = f"Buffer order; the index of the element in each place; one colour for each {unit}."
    bottom = _TOP + ceil_div(len(shown), columns) * _HEIGHT + 20
    parts += [_text(4, 16, title), _text(4, 34, legend, colour="#777")]
    if rest := places - shown.stop:
        parts.append(_text(_MARGIN, bottom - 5, f"and {rest:,} more places", colour="#777"))
    right = max(_MARGIN + columns * width, _CHARACTER * max(len(title), len(legend))) + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right:.0f}" height="{bottom}" '
        'font-family="monospace" font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
        f"{''.join(parts)}</svg>"
    )


def _label(desc: Desc, place: int) -> str:
    index = index_at(desc, place)
    if index is None:
        return ""
    return "pad" if any(i >= n for i, n in zip(index, desc.shape)) else ",".join(map(str, index))


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#111") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{html.escape(text)}</text>'
