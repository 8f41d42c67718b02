"""np.einsum, where it is a transposition, a sum or a product."""

import math
import string
from collections.abc import Sequence
from typing import Any

from .._ops import reduction
from .._ops.elementwise import multiply
from .._ops.matmul import matmul


def einsum(subscripts: str, *operands: Any) -> Any:
    """The result for one or two operands. NotImplemented for a diagonal, or for broadcasting."""
    terms, result = _labels(subscripts, [x.ndim for x in operands])
    sizes = {label: n for term, x in zip(terms, operands) for label, n in zip(term, x.shape)}
    fits = len(terms) == len(operands) and all(
        len(set(term)) == len(term) and tuple(map(sizes.get, term)) == x.shape
        for term, x in zip(terms, operands)
    )
    if not fits or len(set(result)) != len(result) or not set(result) <= sizes.keys():
        return NotImplemented

    def arranged(x: Any, term: Sequence[str], *groups: Sequence[str]) -> Any:
        """With the labels in the order of the groups, and any other label summed over."""
        kept = [label for group in groups for label in group]
        if summed := tuple(axis for axis, label in enumerate(term) if label not in kept):
            x, term = reduction.sum(x, summed), [label for label in term if label in kept]
        return x.transpose([term.index(label) for label in kept]) if kept else x

    if len(operands) == 1:
        return arranged(operands[0], terms[0], result)
    (a, b), (first, second) = operands, terms
    if set(first) == set(second):  # each "matrix" would be a single row or column
        return arranged(multiply(a, arranged(b, second, first)), first, result)
    batch = [label for label in result if label in first and label in second]
    rows, columns = ([c for c in result if c in term and c not in batch] for term in terms)
    inner = [label for label in first if label in second and label not in result]
    outer = [sizes[label] for label in batch]
    m, k, n = (math.prod(map(sizes.__getitem__, group)) for group in (rows, inner, columns))
    left = arranged(a, first, batch, rows, inner).reshape(*outer, m, k)
    right = arranged(b, second, batch, inner, columns).reshape(*outer, k, n)
    labels = [*batch, *rows, *columns]
    return arranged(matmul(left, right).reshape([sizes[c] for c in labels]), labels, result)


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
