"""What this machine offers."""

from typing import NamedTuple

from .._core.dtypes import BF16, F16, F32, S8
from .._ffi import features
from .._ffi.threads import get_num_threads
from .._lowering.matmul.kernel import is_fast


class Info(NamedTuple):
    """This process's oneDNN: its version, instruction set, thread count and abilities."""

    version: str
    isa: str
    threads: int
    fast_dtypes: tuple[str, ...]  # multiplied natively; the others are widened to float32
    features: tuple[str, ...]  # what this library adds to oneDNN 3.2

    def __str__(self) -> str:
        return (
            f"oneDNN       {self.version}\nISA          {self.isa}\nthreads      {self.threads}\n"
            f"fast matmul  {', '.join(self.fast_dtypes)}\n"
            f"extras       {', '.join(self.features) or 'none'}"
        )


def info() -> Info:
    """The oneDNN version, the instruction set in use, the thread count and the fast dtypes."""
    return Info(
        ".".join(map(str, features.VERSION)),
        features.isa(),
        get_num_threads(),
        tuple(dtype.name for dtype in (F32, BF16, F16, S8) if is_fast(dtype)),
        features.optional_features(),
    )
