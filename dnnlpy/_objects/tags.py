"""Format tags, and descriptors as ONEDNN_VERBOSE prints them."""

import difflib
import itertools
import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .._core.arrays import Shape
from .._core.dtypes import DType
from .._core.errors import InvalidArgumentsError
from .._ffi.descs import Desc, format_tags, with_tag

_TAG = re.compile(r"([a-lA-L]+)((?:[1-9]\d*[a-l])*)")
# 3.2 prints src_f32:p:blocked:aBcd8b::f0, and later versions src:f32:p:blocked:aBcd8b::f0.
_VERBOSE = re.compile(
    r"(?:\w+?[_:])??(?P<dtype>undef|f8_\w+|b?f\d+|[su]\d+):(?P<properties>[apo0]*):(?P<kind>\w+)"
    r":(?P<tag>[\w*]*)(?::(?P<strides>\d+(?:x\d+)*)?)?(?::(?P<flags>f\d+)?(?::.*)?)?"
)


def _pattern(tag: str) -> tuple[str, Shape] | None:
    """The tag with its axes renamed in memory order, and the axes in that order."""
    match = _TAG.fullmatch(tag)
    outer = match[1].lower() if match else ""
    letters = "abcdefghijkl"[: len(outer)]
    if (
        not outer
        or sorted(outer) != list(letters)
        or not set(tag.lower()) <= {*outer, *"0123456789"}
    ):
        return None
    renamed = tag.translate(str.maketrans(outer + outer.upper(), letters + letters.upper()))
    return renamed, tuple(map(letters.index, outer))


def _rank(tag: str) -> int:
    return len((_pattern(tag) or ("", ()))[1])


@cache
def _by_pattern() -> dict[str, tuple[str, Shape]]:
    patterns = ((tag, _pattern(tag)) for tag, spelling in format_tags().items() if tag == spelling)
    return {found[0]: (tag, found[1]) for tag, found in patterns if found}


def _known_spelling(tag: str, shape: Shape) -> str:
    """An axis of one block has no place in the order, so oneDNN may print a tag that it lacks."""
    pattern, order = _pattern(tag) or ("", ())
    if tag in format_tags() or pattern in _by_pattern() or not len(order) == len(shape) <= 6:
        return tag
    outer, inner = tag[: len(shape)], tag[len(shape) :]
    long = [
        letter
        for letter, axis in zip(outer, order)
        if shape[axis] > math.prod(map(int, re.findall(rf"(\d+){letter.lower()}", inner)))
    ]
    for letters in itertools.permutations(outer):
        other = "".join(letters) + inner
        if other in format_tags() and [letter for letter in letters if letter in long] == long:
            return other
    return tag


def maker(shape: Shape, dtype: DType, tag: str) -> Callable[[], Desc]:
    """Check a tag: one of the header's tags and aliases, or any renaming of their axes."""
    if tag == "any":
        return partial(with_tag, shape, dtype, tag)
    tag = _known_spelling(tag, shape)
    pattern, order = _pattern(format_tags().get(tag, tag)) or ("", ())
    if tag not in format_tags() and pattern not in _by_pattern():
        fitting = [name for name, own in format_tags().items() if _rank(own) == len(shape)]
        close = ", ".join(difflib.get_close_matches(tag, fitting))
        raise InvalidArgumentsError(
            f"unknown format tag {tag!r}" + f"; near it: {close}" * bool(close)
        )
    if order and len(order) != len(shape):
        raise InvalidArgumentsError(f"tag {tag!r} has {len(order)} axes, and shape {shape} has not")
    if tag in format_tags():
        return partial(with_tag, shape, dtype, tag)
    known, known_order = _by_pattern()[pattern]
    permutation = tuple(axis for _, axis in sorted(zip(known_order, order)))
    renamed = tuple(shape[axis] for axis in permutation)
    return lambda: with_tag(renamed, dtype, known).permute_axes(permutation)


def parse_verbose(text: str) -> dict[str, Any] | None:
    """MemoryDesc's keyword arguments, or None for the empty descriptor."""
    match = _VERBOSE.fullmatch(text.strip()) if isinstance(text, str) else None
    if not match:
        raise InvalidArgumentsError(f'{text!r} is not of the form "f32::blocked:aBcd8b::f0"')
    if match["kind"] == "undef":
        return None
    if match["kind"] == "any":
        return {"dtype": match["dtype"], "tag": "any"}
    lost = {
        f"a layout of kind {match['kind']}": match["kind"] != "blocked",
        "runtime strides": match["tag"] == "*",
        "a submemory offset": bool({"o", "0"} & set(match["properties"])),
        "int8 compensation": match["flags"] not in (None, "f0"),
        "strides between blocks": bool(match["strides"]) and not match["tag"].isalpha(),
    }
    if reason := next((reason for reason, applies in lost.items() if applies), None):
        raise InvalidArgumentsError(f"{text!r} has {reason}, which cannot be rebuilt from the text")
    if match["strides"]:
        return {"dtype": match["dtype"], "strides": tuple(map(int, match["strides"].split("x")))}
    return {"dtype": match["dtype"], "tag": match["tag"]}
