"""The CPU's floating-point mode and sticky flags, which the MXCSR register holds."""

from .library import lib

# The flags that a step can watch.
INVALID, DENORMAL, OVERFLOW, UNDERFLOW, INEXACT = 1, 2, 8, 16, 32
_DEFAULT_MODE = 0x1F80  # round to nearest, keep denormals, trap nothing
_ALL = 0xFFFF


class CallersFlagsKept:
    """Gives the register back as it was. NumPy clears and sets its flags, which a caller may read.

    Work whose results are cached asks for the `default_mode`: with denormals flushed, say, it would
    leave a zero in the cache for callers who keep them.
    """

    def __init__(self, default_mode: bool = False) -> None:
        self._change = (0, _DEFAULT_MODE) if default_mode else (_ALL, 0)

    def __enter__(self) -> None:
        self._before = lib.shim_change_mxcsr(*self._change)

    def __exit__(self, *error: object) -> None:
        lib.shim_change_mxcsr(0, self._before)
