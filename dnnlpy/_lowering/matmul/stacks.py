"""Stacks of small products, as the groups of a convolution.

Where matmul has no brgemm kernel, each matrix is one call of a general gemm, which takes longer
to start than to multiply. The convolution has a kernel for the very size.
"""

from ..._core.arrays import ceil_div, round_up
from ..._core.dtypes import F32
from ..._ffi.descs import with_tag
from ..._ffi.kernels import Kernel, Spec, fast_kernel
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import STACK_TILE, optional
from ..._plan.sharing import chunk_for
from ..._plan.views import View
from ..copy.copying import clear, copy
from ..elementwise.lowering import elementwise
from .kernel import has_brgemm
from .panels import POINTWISE, as_image
from .product import Lower, Product

_SHORTEST_SUM = 9  # oneDNN has no such kernel for groups of fewer inputs
_BY_ROW = (1, 0, 2)  # a row of each matrix after another, as a pixel's channels lie


@optional
def as_groups(b: Builder, p: Product, lower: Lower) -> bool:
    """Multiply a tile of the stack in one kernel call."""
    m, n, k = p.sizes
    is_stack = len(p.batch) == 1 and p.batch[0] > STACK_TILE
    if not (is_stack and machine.groups_pay(m, n, k) and p.has_plain_floats):
        return False
    (count,) = chunk_for(p.batch, STACK_TILE, lanes := b.lanes_for(p.cost))
    length, width = max(k, _SHORTEST_SUM), round_up(n, 8)
    if has_brgemm(F32) or not _kernel(count, m, n, length):
        return False

    def tile(b: Builder, p: Product, left: View, right: View) -> None:
        (groups,) = p.batch
        if (kernel := _kernel(groups, m, n, length)) is None:
            lower(b, p)
            return
        left = View.dense(left.slot, (groups, m, length), F32, left.offset, _BY_ROW)
        right = right.narrow(0, 0, groups)
        copy(b, left.narrow(2, 0, k), p.left.view)
        if p.right.view.is_laid_out_as(right):
            right = p.right.view
        else:
            copy(b, right.narrow(1, 0, k).narrow(2, 0, n), p.right.view)
        sums = b.temp(p.dst.shape, F32, _BY_ROW)
        b.kernel(kernel, [left, right, sums])
        elementwise(b, p.dst, sums, p.after)

    def share(b: Builder, p: Product) -> None:
        """A lane's tiles all use the same two copies, whose padding stays 0."""
        copies = b.temp((count * m * length,)), b.temp((count, length, width))
        for view in copies:
            clear(b, view)
        p.tiled(b, (count, m, n, k), tile, whole=copies)

    p.tiled(b, (ceil_div(p.batch[0], count * lanes) * count, m, n, k), share, shared=True)
    return True


def _kernel(groups: int, m: int, n: int, k: int) -> Kernel | None:
    """The convolution, which reads each group's weights as K rows of one padded width."""
    src, dst = (as_image(View.dense(0, (m, groups * size), F32)) for size in (k, n))
    weights = with_tag((groups, n, k, 1, 1), F32, f"aBdec{round_up(n, 8)}b")
    descs = ("src", src), ("weights", weights), ("dst", dst)
    return fast_kernel(Spec("convolution_forward", descs, POINTWISE))
