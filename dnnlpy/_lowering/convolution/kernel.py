"""The convolution primitives themselves, in the forms that they get right and run fast."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..._core.arrays import Shape
from ..._core.dtypes import BF16, BYTES, F32, S8, S32, DType
from ..._core.geometry import Geometry, channels_last
from ..._ffi.descs import Desc, with_tag
from ..._ffi.features import has_vnni, reads_past_rows
from ..._ffi.floats import INEXACT
from ..._ffi.kernels import Kernel, Spec, fast_kernel
from ..._plan.builder import Builder
from ..._plan.machine import Cost
from ..._plan.views import View
from ..chains import (
    ADD,
    RESCALE,
    Chain,
    as_post_ops,
    can_be_post_op,
    raises_false_alarms,
    watch_for,
)
from ..epilogue import Found, with_epilogue
from ..matmul.product import Factor
from .filters import Filters
from .problem import (
    Conv,
    as_image,
    is_channels_last,
    padded,
    padded_shape,
    stop_unless_finite,
    unpadded,
)

_EXACT_TERMS = 2**24 // (256 * 256)  # float32 holds any sum of this many 8-bit products


def kind_of(transposed: bool) -> str:
    return "deconvolution_forward" if transposed else "convolution_forward"


def settings_of(geometry: Geometry) -> tuple[Shape, ...]:
    return geometry.strides, geometry.gaps, geometry.before, geometry.after


def image_desc(shape: Shape, dtype: DType) -> Desc:
    """Channels-last by its tag. Other strides on size-1 axes make kernels refuse the layout."""
    return with_tag(shape, dtype, "".join("abcde"[axis] for axis in channels_last(len(shape))))


def is_fast(kernel: Kernel | None, src: DType) -> bool:
    """Whether to use the kernel. gemm rounds or saturates 8-bit sums, and errs in bfloat16."""
    if kernel is None or "ref" in kernel.impl:  # which may be nested in a deconvolution
        return False
    return src == F32 or not _is_gemm(kernel)


def _is_gemm(kernel: Kernel) -> bool:
    return "gemm" in kernel.impl.replace("brgemm", "")


def _fuses(kernel: Kernel) -> bool:
    """The others run post-ops as a second pass, one element at a time."""
    return not _is_gemm(kernel) and not kernel.impl.startswith("conv:any")


def _misreads_operands(kernel: Kernel, c: Conv) -> bool:
    """Whether it applies a binary post-op wrongly to the channels of a last, partial vector."""
    return (
        kernel.impl.startswith("jit_uni_int8") and c.filters.shape[0] > 1 and c.dst.shape[1] % 8 > 0
    )


def _wrong_in_bytes(c: Conv) -> str | None:
    """How the names of the kernels start that may get this 8-bit convolution wrong."""
    inputs = c.filters.shape[2]
    # Without VNNI, a pack is exact only if kernels pair its neighbouring channels. brgconv may lay
    # a window's positions end to end, and then pairs an odd channel with the next position's first.
    if inputs % 2 and not has_vnni():
        return "brg"
    # With VNNI, 3.13's is wrong on one input channel for some numbers of outputs, such as 70.
    return "brg_conv" if inputs == 1 else None


def slide(b: Builder, c: Conv, dtype: DType, pads: bool = False) -> bool:
    """Add the kernel that reads images of this dtype, and the epilogue. False if there is none.

    With `pads`, the padding is written out. A blocked src or dst is taken as it is.
    """
    in_bytes, source = dtype in BYTES, c.src.view
    zero_point = c.src.views()[1].laid_out((1,), (4,)) if in_bytes and c.src.before else None
    values = Factor(source) if in_bytes else c.src
    geometry = unpadded(c.geometry) if pads else c.geometry
    shape = padded_shape(source.shape, c.geometry) if pads else source.shape
    src = source.blocked or image_desc(shape, dtype)
    filters = c.filters.shape[c.filters.shape[0] == 1 :]
    unknown = with_tag(filters, S8 if in_bytes else dtype, "any")
    skip = _wrong_in_bytes(c) if in_bytes else None

    # The operands are prepared only once a kernel is found, and then once.
    @cache
    def prepared_src() -> View:
        if source.blocked:
            return source
        if pads:
            return padded(b, values, c.geometry, dtype, zero_point or b.constant(0))
        return as_image(b, values, dtype)

    @cache
    def prepared(layout: Desc) -> tuple[View, View]:
        weights = _laid_out(b, c.filters, layout)
        skips_zeros = c.transposed or (c.is_padded and not pads)
        if skips_zeros and not in_bytes and not c.filters.store:
            stop_unless_finite(b, weights)
        # To fill a pair or a tile, a kernel reads on into the next channels and multiplies by 0.
        if dtype == BF16 and (c.filters.shape[2] % 2 or reads_past_rows()):
            stop_unless_finite(b, prepared_src())
        return prepared_src(), weights

    def find(dst: View, after: Chain) -> Found | None:
        stored = (F32, dtype, *BYTES * in_bytes, *[S32] * (in_bytes and c.is_exact))
        if dst.dtype not in stored or not (dst.blocked or is_channels_last(dst)):
            return None
        extras, options = _attributes(c, after, in_bytes, zero_point)
        descs = {
            "src": src,
            "weights": unknown,
            "dst": dst.blocked or image_desc(dst.shape, dst.dtype),
        }
        descs |= {
            name: image_desc(v.shape, v.dtype) if v.ndim > 1 else v.desc
            for name, v in extras.items()
        }
        spec = Spec(
            kind_of(c.transposed),
            tuple(descs.items()),
            settings_of(geometry),
            fpmath=c.fpmath,
            threads=b.team_for(c.cost),
            skip=skip,
            **options,
        )
        chooser = fast_kernel(spec)
        if not chooser or not is_fast(chooser, dtype) or (spec.post_ops and not _fuses(chooser)):
            return None
        if any(name.startswith("post") for name in extras) and _misreads_operands(chooser, c):
            return None
        descs["weights"] = chooser.desc("weights")
        kernel = fast_kernel(spec._replace(descs=tuple(descs.items())))
        if not kernel or kernel.impl != chooser.impl:
            return None
        may_round = c.is_exact and c.terms > _EXACT_TERMS
        views = [*prepared(descs["weights"]), dst, *extras.values()]
        return Found(kernel, views, INEXACT * may_round)

    if c.dst.blocked:
        return _into_blocks(b, c, find)
    sums = S32 if in_bytes and c.is_exact else F32
    can_read = partial(_is_post_operand, dst=c.dst)
    return with_epilogue(b, c.dst, c.after, find, can_read, sums, channels_last(c.dst.ndim))


def _into_blocks(b: Builder, c: Conv, find: Callable[[View, Chain], Found | None]) -> bool:
    """A blocked dst has no second pass, so the kernel must take the whole epilogue."""
    if not all(view is None or _is_vector(view) or _is_scalar(view) for _, view in c.after):
        return False
    if not all(can_be_post_op(link) and link.name != "sum" for link, _ in c.after):
        return False
    found = None if raises_false_alarms(c.after) else find(c.dst, c.after)
    if found:
        b.kernel(found.kernel, found.views, found.watch | watch_for(c.after))
    return found is not None


def _attributes(
    c: Conv, after: Chain, in_bytes: bool, zero_point: View | None
) -> tuple[dict[str, View], dict[str, Any]]:
    """The further operands of a kernel, and its attributes. Scales and a bias beat post-ops."""
    views: dict[str, View] = {}
    masks: list[tuple[str, int, Shape]] = []
    for name, wanted in [("weights_scale", RESCALE)] * in_bytes + [("bias", ADD)]:
        link, view = after[0] if after else (None, None)
        if link == wanted and view and view.dtype == F32 and _is_vector(view):
            views[name], after = view.laid_out((view.shape[1],), (4,)), after[1:]
    if "weights_scale" in views:
        masks.append(("weights_scale", 1 if c.filters.shape[0] == 1 else 3, ()))
    if zero_point:
        views["src_zero_point"] = zero_point
        masks.append(("src_zero_point", 0, ()))
    links, operands = as_post_ops(after)
    views |= {name: view.unbroadcast() for name, view in operands.items()}
    return views, {"post_ops": tuple(links), "masks": tuple(masks)}


def _is_vector(view: View) -> bool:
    """Whether it is one dense value for each channel."""
    own = view.unbroadcast()
    return own.size == own.shape[1] == view.shape[1] and own.is_dense and own.dtype in (F32, BF16)


def _is_scalar(view: View) -> bool:
    return view.unbroadcast().size == 1 and view.aligned and view.dtype in (F32, BF16)


def _is_post_operand(view: View, dst: View) -> bool:
    """Any other form falls to a reference kernel."""
    is_whole = view.unbroadcast().shape == dst.shape and is_channels_last(view)
    return _is_scalar(view) or _is_vector(view) or (is_whole and view.dtype in (F32, BF16))


def _laid_out(b: Builder, filters: Filters, layout: Desc) -> View:
    if filters.view.blocked == layout and not filters.before:
        return filters.view
    plain = filters.real(b, layout.dtype)
    plain = plain._replace(view=plain.view.regroup(layout.shape))
    if plain.view.desc == layout:
        return plain.view

    def reorder(b: Builder, dst: View, src: View) -> None:
        """Only a reorder writes the sums that some 8-bit layouts keep after the values."""
        team = b.team_for(Cost(nbytes=10 * src.size))
        spec = Spec("reorder", (("src", src.desc), ("dst", layout)), threads=team)
        b.kernel(fast_kernel(spec) or Kernel(spec), [src, dst])

    like = View.dense(0, layout.shape, layout.dtype)._replace(blocked=layout)
    return plain.derived(b, like, reorder)
