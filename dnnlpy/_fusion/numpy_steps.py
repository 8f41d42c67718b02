"""NumPy's functions as steps of a frozen graph."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.errors import InvalidArgumentsError
from .._ops.operation import Operation
from .._plan.builder import Builder
from .._plan.views import View
from .containers import mapped

# The functions and methods, apart from ufuncs, which change nothing, and whose results' shapes
# follow from their operands' shapes.
FIXED_SHAPE = frozenset(
    """
    all amax amin angle any append argmax argmin argpartition argsort around astype average block
    broadcast_arrays cholesky choose clip column_stack concat concatenate conj conjugate convolve
    copy corrcoef correlate count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum
    delete det diag diagflat diagonal diff digitize dot dsplit dstack eigh eigvalsh einsum
    empty_like fft fft2 fftn fftshift flatten full_like gradient hstack ifft ifft2 ifftn ifftshift
    imag inner insert interp inv irfft irfft2 irfftn isclose isin kron lexsort linspace matrix_power
    max mean median meshgrid min multi_dot nan_to_num nanargmax nanargmin nancumprod nancumsum
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar norm
    ones_like outer pad partition percentile pinv polyval prod ptp qr quantile ravel real repeat
    reshape rfft rfft2 rfftn roll rollaxis rot90 round searchsorted select sinc sliding_window_view
    slogdet solve sort stack std sum svd take take_along_axis tensordot tile trace transpose
    trapezoid tril triu unravel_index var vdot vecdot vector_norm view vstack where zeros_like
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
        repeats = args[1] if len(args) > 1 else options.get("repeats")
        return isinstance(repeats, int | np.integer | list | tuple | np.ndarray)
    return name in FIXED_SHAPE


@dataclass
class Hole:
    """The place of an array among a function's arguments."""

    index: int
    is_scalar: bool


def filled_in(function: Callable[..., Any], template: Any, *arrays: Array, **more: Any) -> Any:
    """Call the function on the template's arguments and options, with the arrays in its holes."""
    args, options = mapped(
        template,
        Hole,
        lambda hole: arrays[hole.index][()] if hole.is_scalar else arrays[hole.index],
    )
    return function(*args, **options, **more)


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


def try_out(
    call: Callable[..., Any], operands: Sequence[View | Array]
) -> tuple[Any, list[Array]] | None:
    """The call's result, and the data that stood in for each view. None if it writes to one."""

    def attempt(fill: int, writeable: bool) -> tuple[Any, list[Array]]:
        samples = [_sample(x, fill) for x in operands]
        for sample in samples:
            sample.flags.writeable = writeable
        return call(*samples), samples

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for fill in (0, 1):  # zeros are valid indices, and ones are valid weights
            with suppress(Exception):
                return attempt(fill, False)
        attempt(1, True)  # NumPy's own error, unless that was about a write
    return None


def _sample(x: View | Array, fill: int) -> Array:
    if not isinstance(x, View):
        return View.of(x, 0).in_new_memory(x)
    sample = x.in_new_memory(np.ones((), x.dtype) if fill else None)
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    if is_square and x.dtype.kind in ("iufc" if fill else "fc"):
        np.einsum("...ii->...i", sample)[...] = fill + 1  # so that it has an inverse
    return sample
