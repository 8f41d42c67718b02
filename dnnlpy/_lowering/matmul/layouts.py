"""The layout in which a kernel reads weights fastest. Packs and the Matmul object both ask here."""

from typing import Any

from ..._core.arrays import Shape
from ..._core.dtypes import BYTES, F32, FLOATS, S8, U8, DType
from ..._ffi.descs import Desc, with_tag
from ..._ffi.kernels import Spec, fast_kernel
from ..._plan.machine import NOMINAL_ROWS, narrow_panels_pay
from ..._plan.views import View
from .kernel import LONGEST_AXIS, is_fast
from .lowering import LONGEST_INT32_SUM
from .panels import panel_width, pointwise_layout
from .splitting import LONGEST_FLOAT_SUM


def weights_layout(src: View, shape: Shape, dtype: DType, dst: View, **options: Any) -> Desc | None:
    """The blocked layout that oneDNN chooses for these operands, or None if a plain one is best."""
    sizes = (*src.shape, *dst.shape)
    if min(sizes) == 0 or max(sizes) > LONGEST_AXIS or (dtype in BYTES and not is_fast(dtype)):
        return None
    if shape[-2] > longest_sum(dtype):
        return None  # such a sum is taken in parts, and a blocked matrix has none
    descs = (("src", src.desc), ("weights", with_tag(shape, dtype, "any")), ("dst", dst.desc))
    kernel = fast_kernel(Spec("matmul", descs, **options))
    return kernel.desc("weights") if kernel and kernel.desc("weights").blocks else None


def pack_layout(k: int, n: int, dtype: DType) -> Desc | None:
    """The layout for a matrix that meets any number of rows: the matmul's, or a convolution's."""
    src = View.dense(0, (NOMINAL_ROWS, k), U8 if dtype == S8 else dtype)
    blocked = weights_layout(src, (k, n), dtype, View.dense(0, (NOMINAL_ROWS, n), F32))
    if blocked and panel_width(blocked) == 64 and narrow_panels_pay(n):
        return with_tag((k, n), dtype, f"BA{blocked.tag[2:].replace('64b', '48b')}")
    if blocked or dtype not in (F32, S8) or k > longest_sum(dtype):
        return blocked
    return pointwise_layout(k, n, dtype)


def longest_sum(dtype: DType) -> int:
    """The longest K that one kernel adds up accurately."""
    return LONGEST_FLOAT_SUM if dtype in FLOATS else LONGEST_INT32_SUM
