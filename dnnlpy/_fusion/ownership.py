"""Tells the arrays that a frozen body has made from those that it has captured."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from .._core.arrays import Array


def held_only_by(arrays: list[Array]) -> list[Array | None]:
    """For each array, the one that owns its memory, if nothing but this list keeps that alive."""
    objects, references, chains = _chains(arrays)
    objects[0] = object()  # to which only that table refers
    counts = {key: sys.getrefcount(objects[key]) - references[key] for key in objects}
    shared = {chain[-1] for chain in chains if any(counts[key] > counts[0] for key in chain)}
    return [None if chain[-1] in shared else objects[chain[-1]] for chain in chains]


def _chains(arrays: list[Array]) -> tuple[dict[int, Any], Counter[int], list[list[int]]]:
    """By id: the arrays and their bases, the references among them, and each array's bases."""
    objects: dict[int, Any] = {}
    references, chains = Counter(map(id, arrays)), []
    for link in arrays:
        chains.append(chain := [id(link)])
        while (base := _base(link)) is not None:
            references[id(base)] += id(link) not in objects
            objects[id(link)], link = link, base
            chain.append(id(link))
        objects[id(link)] = link
    return objects, references, chains


def _base(link: Any) -> Any:
    base = link.base
    return base if isinstance(base, np.ndarray) or hasattr(base, "base") else None
