"""np.einsum, where it is a transposition, a sum or a product."""

import math
import string
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .._core.arrays import Shape
from .._ops import reduction
from .._ops.elementwise import multiply


class _Factor(NamedTuple):
    """How to bring an array's axes into a wanted order, and sum over those that are not wanted."""

    summed: Shape
    axes: Shape  # or none, if they are in order

    @classmethod
    def between(cls, term: Sequence[str], wanted: Sequence[str]) -> "_Factor":
        kept = [label for label in term if label in wanted]
        summed = tuple(axis for axis, label in enumerate(term) if label not in wanted)
        return cls(summed, () if kept == [*wanted] else tuple(map(kept.index, wanted)))

    def __call__(self, x: Any, *shape: int) -> Any:
        x = reduction.sum(x, self.summed) if self.summed else x
        x = x.transpose(self.axes) if self.axes else x
        return x.reshape(shape) if shape and shape != x.shape else x


@lru_cache(256)
def contraction(subscripts: str, *shapes: Shape) -> Callable[..., Any] | None:
    """The function of one or two such operands. None for a diagonal, or for broadcasting."""
    if not set(subscripts.replace("...", "").replace("->", "")) <= {*string.ascii_letters, *", "}:
        return None
    terms, result = _labels(subscripts, [*map(len, shapes)])
    sizes = {label: n for term, shape in zip(terms, shapes) for label, n in zip(term, shape)}
    fits = len(terms) == len(shapes) and all(
        len(set(term)) == len(term) and tuple(map(sizes.get, term)) == shape
        for term, shape in zip(terms, shapes)
    )
    if not fits or len(set(result)) != len(result) or not set(result) <= sizes.keys():
        return None
    if len(terms) == 1:
        return _Factor.between(terms[0], result).__call__
    first, second = terms
    if set(first) == set(second):  # each "matrix" would be a single row or column
        right, last = _Factor.between(second, first), _Factor.between(first, result)
        return lambda a, b: last(multiply(a, right(b)))
    batch = [label for label in result if label in first and label in second]
    rows, columns = ([c for c in result if c in term and c not in batch] for term in terms)
    inner = [label for label in first if label in second and label not in result]
    outer, labels = [sizes[label] for label in batch], [*batch, *rows, *columns]
    m, k, n = (math.prod(map(sizes.__getitem__, group)) for group in (rows, inner, columns))
    left = _Factor.between(first, [*batch, *rows, *inner])
    right = _Factor.between(second, [*batch, *inner, *columns])
    last, shape = _Factor.between(labels, result), tuple(sizes[label] for label in labels)

    def product(a: Any, b: Any) -> Any:
        result = left(a, *outer, m, k) @ right(b, *outer, k, n)
        return last(result if result.shape == shape else result.reshape(shape))

    return product


def _labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with digits for the axes under an ellipsis."""
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    digits = string.digits[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    elif digits and "..." not in result:
        result += "?"  # NumPy refuses this
    spelled = [t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, hidden)]
    return spelled + terms[len(spelled) :], result.replace("...", digits)
