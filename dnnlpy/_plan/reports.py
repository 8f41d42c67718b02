"""Tells `explain` what runs."""

import threading
from typing import Any, NamedTuple


class Break(NamedTuple):
    """A place in the user's code at which fusion stops."""

    place: str
    cause: str
    advice: str


class Timed(NamedTuple):
    """A plan that has run, and the time of each of its steps if that was measured."""

    plan: Any
    seconds: list[float] | None


class Listener(NamedTuple):
    events: list[Any]  # plans, breaks and notes
    wants_times: bool


LISTENERS: dict[int, Listener] = {}  # for each thread inside `explain`


def listener() -> Listener:
    return LISTENERS.get(threading.get_ident()) or Listener([], False)


def report(event: Any) -> None:
    if LISTENERS:
        listener().events.append(event)
