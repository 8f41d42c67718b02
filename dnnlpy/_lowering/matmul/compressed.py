"""Products with fp8 or int4 operands, decompressed weights or grouped scales."""

from typing import NamedTuple

from ..._core.arrays import Shape
from ..._core.dtypes import F32, NIBBLES, native
from ..._ffi.kernels import Spec, fast_kernel
from ..._plan.builder import Builder
from ..._plan.views import View
from ..chains import MUL
from ..copy.copying import copy, dense_copy
from ..elementwise.lowering import elementwise
from .kernel import LONGEST_AXIS
from .lowering import matmul
from .product import Factor, Product


class Compression(NamedTuple):
    """How oneDNN's own kernel would be asked for the product."""

    masks: tuple[tuple[str, int, Shape], ...]  # of the weights' scales and zero points
    decompress: bool
    is_narrow: bool  # whether the weights are, so that such a kernel is worth asking for


def compressed_matmul(b: Builder, p: Product, compression: Compression) -> None:
    """A factor's scales and zero points may have one value for each group of its elements."""
    sizes = (*p.batch, *p.sizes)
    ordinary = min(sizes) > 0 and max(sizes) <= LONGEST_AXIS and not p.left.before
    if compression.is_narrow and ordinary and (product := _as_given(b, p, compression)):
        elementwise(b, p.dst, product, p.after)
    else:
        matmul(b, p._replace(left=_ungrouped(b, p.left), right=_ungrouped(b, p.right)))


def _as_given(b: Builder, p: Product, compression: Compression) -> View | None:
    """The product by oneDNN's own kernel for compressed weights, if it has a fast one."""
    masks = compression.masks
    if any(mask not in (0, 1 << p.dst.ndim - 1) and not groups for _, mask, groups in masks):
        return None  # oneDNN accepts these, and misreads them
    views = {"src": p.left.view, "weights": p.right.view}
    for link, view in p.right.before:
        views |= {f"weights_{'scale' if link == MUL else 'zero_point'}": view} if view else {}
    if any(view.dtype in NIBBLES and view.shape[-1] % 2 for view in views.values()):
        return None  # rows that end in half a byte have no dense layout
    dense = {name: view if view.blocked else _stored_densely(view) for name, view in views.items()}
    descs = {name: view.desc for name, view in dense.items()}
    descs["dst"] = View.dense(0, p.dst.shape, F32).desc
    options = {"masks": masks, "fpmath": p.fpmath, "decompress": compression.decompress}
    kernel = fast_kernel(Spec("matmul", (*descs.items(),), threads=b.team_for(p.cost), **options))  # type: ignore[arg-type]
    if kernel is None:
        return None
    for name, view in dense.items():
        if not view.is_laid_out_as(views[name]):
            temporary = b.temp(view.shape, view.dtype)._replace(blocked=view.blocked)
            copy(b, temporary, views[name])
            views[name] = temporary
    product = b.temp(p.dst.shape)
    b.kernel(kernel, [*views.values(), product])
    return product


def _stored_densely(view: View) -> View:
    dense = View.dense(0, view.shape, native(view.dtype))
    return dense._replace(blocked=dense.desc) if view.dtype in NIBBLES else dense


def _ungrouped(b: Builder, factor: Factor) -> Factor:
    view = factor.view
    if view.blocked and view.dtype in NIBBLES:
        view = dense_copy(b, view, view.dtype)
    return Factor(view, [(link, _per_element(b, v, view.shape)) for link, v in factor.before if v])


def _per_element(b: Builder, values: View, shape: Shape) -> View:
    """Values that broadcast to `shape`: those of groups are repeated over their group."""
    target = tuple(1 if n == 1 else size for n, size in zip(values.shape, shape))
    if target == values.shape:
        return values
    repeated = b.temp(target, values.dtype)
    groups = tuple(size for n, full in zip(values.shape, target) for size in (n, full // n))
    copy(
        b, repeated.regroup(groups), values.regroup(tuple(m for n in values.shape for m in (n, 1)))
    )
    return repeated
