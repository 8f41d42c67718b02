"""Tells the arrays that a frozen body has made from those that it has captured."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from .._core.arrays import Array


def held_only_by(arrays: list[Array]) -> dict[int, Array]:
    """By index, the owner of an array's memory, where nothing but this list keeps that alive."""
    unshared = _unshared(dict(zip(map(id, arrays), arrays)), Counter(map(id, arrays)))
    indices = [index for index, key in enumerate(map(id, arrays)) if key in unshared]
    objects, references, chains = _chains([arrays[index] for index in indices])
    unshared = _unshared(objects, references)
    shared = {chain[-1] for chain in chains if not unshared.issuperset(chain)}
    return {i: objects[chain[-1]] for i, chain in zip(indices, chains) if chain[-1] not in shared}


def _unshared(objects: dict[int, Any], references: Counter[int]) -> set[int]:
    """The keys of the objects that have no references but these, and this table's."""
    objects[0] = object()
    counts = {key: sys.getrefcount(objects[key]) - references[key] for key in objects}
    return {key for key, count in counts.items() if count <= counts[0]}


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
