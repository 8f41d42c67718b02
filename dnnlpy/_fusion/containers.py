"""Finds values in nests of containers."""

import dataclasses
import operator
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_PLAIN = frozenset([int, float, str, type(None)])  # which are never of the kind, and hold nothing


def replaced(
    value: Any, kind: type, change: Callable[[Any], Any], inside: tuple[int, ...] = ()
) -> Any:
    """The value with change(x) for each x of this kind. Mutable containers change in place."""
    if isinstance(value, kind):
        return change(value)
    if id(value) in inside:
        return value
    inside = (*inside, id(value))
    if isinstance(value, tuple):
        items = [replaced(item, kind, change, inside) for item in value]
        if not all(map(operator.is_, items, value)):
            return getattr(value, "_make", type(value))(items)
        return value
    store: Callable[[Any, Any, Any], None] = operator.setitem
    if isinstance(value, list | deque | dict):
        members = list(value.items() if isinstance(value, dict) else enumerate(value))
    elif isinstance(value, SimpleNamespace):
        members, store = list(vars(value).items()), setattr
    elif dataclasses.is_dataclass(type(value)):
        members = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        store = object.__setattr__
    else:
        return value
    for key, item in members:
        if (new := replaced(item, kind, change, inside)) is not item:
            store(value, key, new)
    return value


def mapped(value: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a nest of tuples, lists, dicts and slices, with change(x) for each x of a kind."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is tuple:
        return tuple([x if type(x) in _PLAIN else mapped(x, kind, change) for x in value])
    if isinstance(value, tuple) or type(value) is list:
        return getattr(value, "_make", type(value))([mapped(x, kind, change) for x in value])
    if type(value) is dict:
        return {key: mapped(item, kind, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*mapped((value.start, value.stop, value.step), kind, change))
    return value
