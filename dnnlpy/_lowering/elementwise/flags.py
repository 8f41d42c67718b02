"""A check of values that needs no Python."""

from ..._plan.builder import Builder
from ..._plan.views import View


def stop_on(b: Builder, flag: int, view: View, factor: float) -> None:
    """Stop a fast plan if multiplying the view, which has no gaps, raises this flag."""
    line = view.laid_out((view.size,), (view.dtype.itemsize,))
    views = {"src": line, "dst": b.temp(line.shape)}
    b.sure_kernel("eltwise_forward", views, "linear", factor, 0, watch=flag)
