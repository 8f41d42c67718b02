"""The description of a convolution, and the forms of its images."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._core.algorithms import FINITE_OR_NAN
from ..._core.arrays import Shape
from ..._core.dtypes import F32, DType
from ..._core.geometry import Geometry, channels_last
from ..._ffi.floats import INVALID
from ..._plan import machine
from ..._plan.builder import Builder
from ..._plan.machine import Cost
from ..._plan.routines import make_plan
from ..._plan.views import View
from ..bands import in_bands
from ..chains import Chain, operands_of, rebind
from ..copy.copying import copy
from ..elementwise.lowering import elementwise
from ..matmul.product import Factor
from .filters import Filters


class Conv(NamedTuple):
    """dst = after(src convolved with filters). The operands of `after` have the shape of dst."""

    dst: View
    src: Factor
    filters: Filters
    geometry: Geometry  # if transposed, the output padding is taken off the padding after
    transposed: bool = False
    after: Chain = ()
    fpmath: str = "strict"
    is_exact: bool = False  # whether it is a plain int32 sum of 8-bit values

    @property
    def terms(self) -> int:
        """How many products each sum has."""
        return math.prod(self.filters.shape[2:])

    @property
    def is_padded(self) -> bool:
        return any(self.geometry.before + self.geometry.after)

    @property
    def cost(self) -> Cost:
        return convolution_cost(self.dst, self.src.view, self.filters.shape, self.transposed)

    @property
    def can_go_in_bands(self) -> bool:
        """Whether its images are plain, and any zero points and scales the same at each place."""
        vary = any(any(view.strides[:1] + view.strides[2:]) for view in self.src.views()[1:])
        return not (vary or self.dst.blocked or self.src.view.blocked)

    def in_bands(
        self, b: Builder, lower: Callable[..., None], elements: int, lanes: int = 1, *whole: View
    ) -> None:
        """Run `lower` on a Builder, each band of this convolution, and the `whole` views."""
        filters, shifts = self.filters, [view.unbroadcast() for view in self.src.views()[1:]]
        outputs = [self.dst, *operands_of(self.after)]

        def band(b: Builder, g: Geometry, src: View, dst: View, *views: View) -> None:
            rest = iter(views)
            after = rebind(self.after, rest)
            x = Factor(src, rebind(self.src.before, (v.broadcast_to(src.shape) for v in rest)))
            view = filters.view if filters.store else next(rest)
            own = filters._replace(view=view, before=rebind(filters.before, rest))
            lower(b, self._replace(dst=dst, src=x, filters=own, geometry=g, after=after), *rest)

        # A pack's filters stay at their own address, by which it finds their other forms.
        shared = [
            *shifts,
            *[filters.view] * (not filters.store),
            *operands_of(filters.before),
            *whole,
        ]
        in_bands(
            b, self.geometry, self.src.view, outputs, band, elements, lanes, shared, self.transposed
        )


Lower = Callable[[Builder, Conv], None]


def convolution_cost(dst: View, src: View, filters: Shape, transposed: bool) -> Cost:
    """Under 16 output channels leave vector lanes idle."""
    places = (src if transposed else dst).size // max((src if transposed else dst).shape[1], 1)
    flops = 2 * places * max(dst.shape[1], 16) * math.prod(filters[2:])
    return Cost(flops, 4 * (dst.size + src.size + math.prod(filters)), 1)


def within_memory(b: Builder, c: Conv, lower: Callable[..., None], *whole: View) -> None:
    """Run `lower`, in bands if it would otherwise stage more than one channels-last copy of src."""
    src, filter_size = c.src.view, math.prod(c.filters.shape)
    band = machine.STAGED_BAND // (8 if b.careful else 1)  # NumPy makes several float64 copies
    elements = max(band, machine.BAND_OVER_FILTERS * filter_size)
    padded_size = src.size if c.transposed else math.prod(padded_shape(src.shape, c.geometry))
    is_small = max(c.dst.size, padded_size) <= 2 * elements or not (c.dst.size and src.size)

    def stages_too_much() -> bool:
        trial = make_plan(lambda b: lower(b, c, *whole), b.threads, b.careful, recovers=False)
        one_copy = src.size * src.dtype.itemsize * (not is_channels_last(src))
        return trial.arena_bytes > one_copy + 8 * elements

    if c.can_go_in_bands and not is_small and (b.careful or stages_too_much()):
        c.in_bands(b, lower, elements * src.size // padded_size, 1, *whole)
    else:
        lower(b, c, *whole)


def image(b: Builder, shape: Shape, dtype: DType = F32) -> View:
    """A channels-last temporary."""
    return b.temp(shape, dtype, channels_last(len(shape)))


def is_channels_last(view: View) -> bool:
    return not view.blocked and view.transpose(channels_last(view.ndim)).is_dense


def as_image(b: Builder, src: Factor, dtype: DType) -> View:
    """The real values, channels-last and in this dtype. They are copied only if they must be."""
    if is_channels_last(src.view) and src.view.dtype == dtype and not src.before:
        return src.view
    elementwise(b, staged := image(b, src.view.shape, dtype), src.view, src.before)
    return staged


def padded_shape(shape: Shape, geometry: Geometry) -> Shape:
    return (*shape[:2], *map(sum, zip(shape[2:], geometry.before, geometry.after)))


def padded(b: Builder, src: Factor, geometry: Geometry, dtype: DType, filler: View) -> View:
    """As `as_image`, with the padding written out as the scalar `filler`."""
    inner = whole = image(b, padded_shape(src.view.shape, geometry), dtype)
    copy(b, whole, filler)
    for axis, start in enumerate(geometry.before, 2):
        inner = inner.narrow(axis, start, src.view.shape[axis])
    elementwise(b, inner, src.view, src.before)
    return whole


def unpadded(geometry: Geometry) -> Geometry:
    none = (0,) * len(geometry.window)
    return geometry._replace(before=none, after=none)


def as_line(view: View) -> View:
    """All that a gapless view holds, with the padding of its blocks, in memory order."""
    size = math.prod(view.blocked.padded_shape) if view.blocked else view.size
    return view.laid_out((size,), (view.dtype.itemsize,))


def in_rows(b: Builder, line: View) -> tuple[View, int]:
    """A line as equal rows for a reduction, which shares out only whole rows, and its team."""
    team = b.team_for(Cost(line.size * machine.REDUCE))
    counts = range(1, min(8 * team, line.size // 64) + 1) if team > 1 else ()
    rows = max((count for count in counts if line.size % count == 0), default=1)
    return line.regroup((1, rows, -1)), team if rows > 1 else 1


def stop_unless_finite(b: Builder, view: View) -> None:
    """Turn to the careful plan if a gapless view holds NaN or infinity.

    A quiet NaN raises no flag as it is multiplied by a zero that should not be there.
    """
    rows, team = in_rows(b, as_line(view))
    views = {"src": rows, "dst": b.temp((1, rows.shape[1], 1))}
    options = {"post_ops": [FINITE_OR_NAN], "watch": INVALID, "threads": team}
    if not b.try_kernel("reduction", views, "sum", 0, 0, **options):  # type: ignore[arg-type]
        elementwise(b, b.temp(rows.shape), rows, [(FINITE_OR_NAN, None)])
