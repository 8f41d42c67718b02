"""Settings, such as a slope, that change from call to call."""

from typing import Any

from .._core.dtypes import F32
from .._plan.cache import memoized
from .._plan.machine import OWN_SETTINGS


@memoized
def _seen(function: str) -> set[float]:
    return set()


def keeps_changing(function: str, value: float, x: Any) -> bool:
    """Whether to pass this setting as an operand, because the function has seen many others.

    oneDNN compiles a setting into its kernel, so each new value would cost a new plan.
    """
    seen = _seen(function)
    if len(seen) < OWN_SETTINGS:
        seen.add(value)
    return value not in seen and 1e-30 < abs(value) < 1e30 and getattr(x, "dtype", None) is F32
