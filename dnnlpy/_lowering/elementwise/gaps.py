"""Elementwise chains on slices of wider matrices, as in a stencil."""

from ..._core.dtypes import F32
from ..._plan.builder import Builder
from ..._plan.machine import optional
from ..._plan.views import View
from ..chains import Chain, Lower, has_kernel, operands_of, rebind, watch_for
from ..copy.copying import copy

_PAGE = 4096  # a shorter gap between two rows lies on their pages, so it can be read


@optional
def across_gaps(b: Builder, dst: View, src: View, chain: Chain, lower: Lower) -> bool:
    """Compute the short gaps between the rows too, and copy the result in place of each operand."""
    if dst.ndim != 2 or watch_for(chain) or not all(has_kernel(link) for link, _ in chain):
        return False  # what the gaps hold must neither stop the plan nor reach NumPy
    rows, length = dst.shape
    matrices = [view for view in (src, *operands_of(chain)) if any(view.strides)]
    if not all(
        v.dtype == F32 and v.aligned and v.strides[0] and v.strides[1] == 4 for v in matrices
    ):
        return False
    pitch = max((view.strides[0] for view in matrices), default=0)
    gapped = sum(view.strides[0] == pitch for view in matrices)
    saves_copies = gapped > dst.is_dense + len(matrices) - gapped
    if not saves_copies or not 0 < pitch - 4 * length < min(length, _PAGE):
        return False
    span = (rows - 1) * pitch // 4 + length

    def spread(line: View) -> View:
        return line.laid_out(dst.shape, (pitch, 4))

    def as_line(view: View) -> View:
        if view.strides[0] not in (0, pitch):
            view, given = spread(b.temp((span,))), view
            copy(b, view, given)
        return view.laid_out((span,), view.strides[1:])

    result = b.temp((span,))
    lower(b, result, as_line(src), rebind(chain, map(as_line, operands_of(chain))))
    copy(b, dst, spread(result))
    return True
