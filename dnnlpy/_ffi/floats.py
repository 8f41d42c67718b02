"""The CPU's floating-point mode and sticky flags, which the MXCSR register holds."""

from collections.abc import Iterator
from contextlib import contextmanager

from .library import lib

# The flags that a step can watch.
INVALID, DENORMAL, OVERFLOW, UNDERFLOW, INEXACT = 1, 2, 8, 16, 32
_DEFAULT_MODE = 0x1F80  # round to nearest, keep denormals, trap nothing
_ALL = 0xFFFF


@contextmanager
def callers_flags_kept(default_mode: bool = False) -> Iterator[None]:
    """Give the register back as it was. NumPy clears and sets its flags, which a caller may read.

    Work whose results are cached asks for the `default_mode`: with denormals flushed, say, it would
    leave a zero in the cache for callers who keep them.
    """
    before = lib.shim_change_mxcsr(*((0, _DEFAULT_MODE) if default_mode else (_ALL, 0)))
    try:
        yield
    finally:
        lib.shim_change_mxcsr(0, before)
