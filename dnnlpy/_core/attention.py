"""The shapes of attention, and its NumPy formula."""

import math
from collections.abc import Sequence

import numpy as np

from .arrays import Array, Shape
from .errors import InvalidArgumentsError

_BLOCK = 1 << 22  # the scores that NumPy holds at a time


def attention_shape(q: Shape, k: Shape, v: Shape) -> tuple[Shape, int]:
    """The shape of the result, and how many heads of q share each head of k and v."""

    def refusal(why: str) -> InvalidArgumentsError:
        return InvalidArgumentsError(f"attention: q, k and v have shapes {q}, {k} and {v}: {why}")

    if min(len(q), len(k), len(v)) < 2:
        raise refusal("each must be (..., heads, length, width)")
    if q[-1] != k[-1]:
        raise refusal("the widths of q and k differ")
    if k[-2] != v[-2]:
        raise refusal("the lengths of k and v differ")
    try:
        shared = np.broadcast_shapes(k[:-2], v[:-2])
        is_grouped = len(q) > 2 and shared and 0 < shared[-1] < q[-3] and q[-3] % shared[-1] == 0
        batch = np.broadcast_shapes(q[:-2], (*shared[:-1], 1) if is_grouped else shared)
    except ValueError:
        raise refusal(
            "the batch axes must broadcast, and the heads of k and v must divide those of q"
        ) from None
    return (*batch, q[-2], v[-1]), q[-3] // shared[-1] if is_grouped else 1


def default_scale(width: int) -> float:
    return 1 / math.sqrt(max(width, 1))


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float | None
) -> Array:
    """Attention in the precision of q, k and v, for a block of queries at a time."""
    shape, group = attention_shape(q.shape, k.shape, v.shape)
    k, v = (
        x.repeat(group, -3) if x.ndim > 2 and x.shape[-3] > 1 and group > 1 else x for x in (k, v)
    )
    scale = default_scale(q.shape[-1]) if scale is None else scale
    result = np.empty(shape, np.result_type(q, k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    step = max(_BLOCK // max(math.prod(shape[:-2]) * keys, 1), 1)
    for start in range(0, queries, step):
        rows = np.s_[..., start : start + step, :]
        masks = [] if mask is None else [np.broadcast_to(mask, (*shape[:-1], keys))[rows]]
        if causal:
            masks.append(np.tri(q[rows].shape[-2], keys, start + keys - queries, bool))
        result[rows] = attend(q[rows], k, v, masks, scale)
    return result


def attend(q: Array, k: Array, v: Array, masks: Sequence[Array], scale: float) -> Array:
    """softmax(scale * q @ k.T) @ v. A key that a mask hides has no effect, whatever it holds."""
    with np.errstate(all="ignore"):
        scores = q @ k.mT * scale
        for mask in masks:
            scores = scores if mask.dtype == bool else scores + mask.astype(scores.dtype)
        for mask in masks:
            scores = np.where(mask if mask.dtype == bool else mask != -np.inf, scores, -np.inf)
        top = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(top == -np.inf, 0, top))
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1)  # less only if all are hidden
        if np.isfinite(v).all():
            return np.asarray(weights @ v)
        result = weights @ np.where(np.isfinite(v), v, 0)
        seen = (scores != -np.inf).astype(v.dtype)
        for value, places in (
            (np.nan, np.isnan(v)),
            (np.inf, v == np.inf),
            (-np.inf, v == -np.inf),
        ):
            result += np.where(seen @ places > 0, value, 0)
        return np.asarray(result)
