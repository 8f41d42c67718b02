"""Settings, such as a slope, that change from call to call."""

from typing import Any

from .._core.dtypes import F32
from .._plan.cache import memoized
from .._plan.machine import OWN_SETTINGS
from .dispatch import Deferred


@memoized
def _seen(function: str) -> set[float]:
    return set()


def keeps_changing(function: str, value: float, x: Any, *others: Any) -> bool:
    """Whether to pass this setting as an operand, because the function has seen many others.

    oneDNN compiles a setting into its kernel, so each new value would cost a new plan. If only the
    `others` among the operands are recorded, a step on x alone would not be, so there must be none.
    """
    seen = _seen(function)
    if len(seen) < OWN_SETTINGS:
        seen.add(value)
    if value in seen or not 1e-30 < abs(value) < 1e30 or getattr(x, "dtype", None) is not F32:
        return False
    return isinstance(x, Deferred) or not any(isinstance(other, Deferred) for other in others)
