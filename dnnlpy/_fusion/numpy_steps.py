"""NumPy's functions as steps of a frozen graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ops.operation import Operation
from .._plan.builder import Builder
from .._plan.views import View

# The functions and methods, apart from ufuncs, which change nothing, and whose results' shapes
# follow from their operands' shapes.
FIXED_SHAPE = frozenset(
    """
    all amax amin angle any append argmax argmin argpartition argsort around astype average block
    cholesky choose clip column_stack concat concatenate conj convolve copy corrcoef correlate cov
    cross cumprod cumsum cumulative_prod cumulative_sum det diff digitize dot dstack eigh eigvalsh
    einsum empty_like fft fft2 fftn fftshift flatten full_like gradient hstack ifft ifft2 ifftn
    ifftshift inner interp inv irfft irfft2 irfftn isclose isin kron matrix_power max mean median
    min nan_to_num nanargmax nanargmin nanmax nanmean nanmedian nanmin nanstd nansum nanvar norm
    ones_like outer pad partition percentile pinv polyval prod ptp qr quantile repeat rfft rfft2
    rfftn roll round searchsorted select sinc slogdet solve sort stack std sum svd take
    take_along_axis tensordot tile trace tril triu var vdot vecdot vector_norm vstack where
    zeros_like
    """.split()  # noqa: SIM905
)
# Those that write to their first operand, and give nothing back.
WRITERS = (
    *(np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal),
    *(np.ndarray.fill, np.ndarray.sort, np.ndarray.partition, np.ndarray.put),
)


def has_fixed_shape(name: str, args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether this call of a NumPy function is one that `freeze` can replay."""
    if name == "where":
        return len(args) == 3
    if name == "repeat":
        return type([*args, options.get("repeats")][1]) is int
    changes = options.get("overwrite_input") or options.get("copy") is False
    return name in FIXED_SHAPE and options.get("out") is None and not changes


@dataclass(frozen=True, eq=False)
class NumpyCall(Operation):
    """Calls a function on its operands. One that `writes` changes them, and has no result."""

    function: Callable[..., Any]
    place: str  # the user's line
    takes_out: bool = False

    runs_in_numpy = True
    takes_numbers = False

    def lower(self, b: Builder, dst: View, views: Sequence[View]) -> None:
        b.numpy(self._run, [dst, *views], self.name, f"at {self.place}")

    def _run(self, dst: Array, *operands: Array) -> None:
        if self.takes_out:
            self.function(*operands, out=dst)
            return
        result = self.function(*operands)
        if self.writes:
            return
        if (result.shape, result.dtype) != (dst.shape, dst.dtype):
            raise InvalidArgumentsError(
                f"freeze: {self.place}: the shape or dtype of {self.name}'s result depends on the "
                "data. Use dn.fuse for this function"
            )
        dst[...] = result

    def reference(self, *arrays: Array) -> Array:
        return np.asarray(self.function(*arrays))


def sample_for(view: View) -> Array:
    """Stand-in data in this layout: zeros, which are valid indices, or an invertible matrix."""
    sample = view.in_new_memory()
    if view.dtype.kind in "fc" and view.ndim > 1 and view.shape[-1] == view.shape[-2]:
        np.einsum("...ii->...i", sample)[...] = 1
    return sample
