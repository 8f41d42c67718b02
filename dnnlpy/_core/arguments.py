"""Checks of arguments that are not arrays."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from .arrays import Shape
from .errors import InvalidArgumentsError, InvalidTypeError


def as_ints(values: Iterable[int] | int, name: str) -> Shape:
    """A tuple of Python ints from an integer or a sequence of them."""
    try:
        return tuple(map(operator.index, values if isinstance(values, Iterable) else (values,)))
    except TypeError:
        raise InvalidTypeError(f"{name} must be integers, not {values!r}") from None


def as_int(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{name} must be an integer, not {value!r}") from None


def as_float(value: Any, name: str) -> float:
    """A Python float that is not NaN."""
    try:
        number = float(value + 0)
    except (TypeError, ValueError, OverflowError):
        raise InvalidTypeError(f"{name} must be a real number, not {value!r}") from None
    if math.isnan(number):
        raise InvalidArgumentsError(f"{name} is NaN")
    return number


def as_tolerance(value: Any, name: str) -> float:
    number = as_float(value, name)
    if not 0 <= number < math.inf:
        raise InvalidArgumentsError(f"{name} must be finite and not negative, not {number}")
    return number


def as_axis(axis: int, ndim: int, name: str = "axis") -> int:
    """The axis counted from the front."""
    index = as_int(axis, name)
    if not -ndim <= index < ndim:
        raise InvalidArgumentsError(f"{name} {index} is out of range for {ndim} dimensions")
    return index % ndim


def layout_axes(source: str, target: str, ndim: int) -> Shape:
    """The transposition from one spelling of the axes, such as "nhwc", to another."""
    names = [name.lower() if isinstance(name, str) else "" for name in (source, target)]
    for given, name in zip((source, target), names):
        if len(set(name)) != len(name) or len(name) != ndim or not all(map(str.isalpha, name)):
            raise InvalidArgumentsError(
                f"convert_layout: {given!r} must name each of the {ndim} axes of x with its own "
                "letter. For a blocked layout, use Memory.reorder"
            )
    if set(names[0]) != set(names[1]):
        raise InvalidArgumentsError(
            f"convert_layout: {source!r} and {target!r} name different axes"
        )
    return tuple(map(names[0].index, names[1]))
