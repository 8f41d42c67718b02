"""Tells `explain` what runs."""

import threading
from typing import Any

# For each thread inside `explain`, the plans that it has run and notes on other work.
LISTENERS: dict[int, list[Any]] = {}


def report(event: Any) -> None:
    if LISTENERS:
        LISTENERS.get(threading.get_ident(), []).append(event)
