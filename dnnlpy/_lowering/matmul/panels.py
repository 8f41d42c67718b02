"""Blocked (K, N) matrices that are stored a panel of columns after another.

Without AVX-512, oneDNN's matmul neither takes such weights nor fuses post-ops. Its convolution with
a 1 by 1 window is the same product, and does both.
"""

from functools import cache, lru_cache

from ..._core.dtypes import F32, S8, U8, DType
from ..._ffi.descs import Desc, with_tag
from ..._ffi.kernels import Kernel, Spec, fast_kernel
from ..._plan.views import View

POINTWISE = ((1, 1), (0, 0), (0, 0), (0, 0))  # strides, dilations and padding
LARGEST_OPERAND = 1 << 28  # elements; the kernels keep byte offsets in 32 bits


def pointwise_kernel(descs: dict[str, Desc], spec: Spec) -> Kernel | None:
    """The convolution for a matmul's spec. brgconv is passed over, as its layout changes with M."""
    changes = {"kind": "convolution_forward", "settings": POINTWISE, "skip": "brg"}
    kernel = fast_kernel(spec._replace(descs=tuple(descs.items()), **changes))  # type: ignore[arg-type]
    return kernel if kernel and kernel.impl.startswith("jit") else None


def as_image(matrix: View) -> Desc:
    """A dense matrix as one line of pixels, which have the columns for channels."""
    rows, columns = matrix.shape
    return with_tag((1, columns, 1, rows), matrix.dtype, "acdb")


@cache
def _filter_blocks(dtype: DType) -> str | None:
    """The blocks of the layout in which this CPU's convolution reads weights, as in "8b8a"."""
    src, dst = (as_image(View.dense(0, (64, 64), t)) for t in (U8 if dtype == S8 else dtype, F32))
    descs = {"src": src, "weights": with_tag((64, 64, 1, 1), dtype, "any"), "dst": dst}
    kernel = pointwise_kernel(descs, Spec("", ()))
    tag = kernel.desc("weights").tag if kernel else ""
    return tag.removeprefix("ABcd") if tag.startswith("ABcd") else None


def pointwise_layout(k: int, n: int, dtype: DType) -> Desc | None:
    """The convolution's layout for a (K, N) matrix, if it has one."""
    blocks = _filter_blocks(dtype)
    if not blocks or not 0 < k * n <= LARGEST_OPERAND:
        return None
    return with_tag((n, k, 1, 1), dtype, f"ABcd{blocks}").reshape((n, k)).permute_axes((1, 0))


@lru_cache(256)
def as_filters(matrix: Desc) -> Desc | None:
    """The same memory as a convolution's weights, if it has their layout."""
    if matrix.ndim != 2 or matrix.dtype not in (F32, S8):
        return None
    k, n = matrix.shape
    if matrix != pointwise_layout(k, n, matrix.dtype):
        return None
    return with_tag((n, k, 1, 1), matrix.dtype, f"ABcd{_filter_blocks(matrix.dtype)}")


def panel_width(matrix: Desc) -> int:
    return matrix.padded_shape[1] // matrix.outer_shape[1]


@lru_cache(256)
def with_columns(matrix: Desc, n: int) -> Desc | None:
    """The layout of n columns that start at a panel."""
    k, dtype = matrix.shape[0], matrix.dtype
    if as_filters(matrix):
        return pointwise_layout(k, n, dtype)
    return with_tag((k, n), dtype, f"BA{matrix.tag[2:]}")
