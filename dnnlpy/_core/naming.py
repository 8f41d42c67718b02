"""Public names: for functions that are made from a table, and for what a pickle calls."""

import pkgutil
from collections.abc import Callable
from typing import Any


def named(function: Any, name: str, doc: str | None) -> Any:
    """Give a function that was made in another the name and docstring of a definition."""
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


class _Public:
    def __init__(self, path: str) -> None:
        self._path = path

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return pkgutil.resolve_name(self._path)(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._path,)


def public(what: Callable[..., Any] | str) -> Callable[..., Any]:
    """A class or function of dnnlpy, which pickles as its public name and not its module's.

    Private modules move, and a pickle must load in any later release.
    """
    if isinstance(what, str):
        return _Public(f"dnnlpy:{what}")
    return public(what.__qualname__) if what.__module__.startswith("dnnlpy.") else what
