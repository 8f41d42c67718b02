"""Says in words what a primitive is, and how its plan differs from oneDNN's one primitive."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._core.algorithms import Link
from .._ffi.descs import RUNTIME_DIM
from .._ffi.kernels import Kernel, Spec
from .._plan.plans import Plan
from .._plan.steps import KernelStep, LoopStep, Note, NumpyStep, Step
from .._plan.views import View
from .hazards import hazard

_WINDOW = ("dilations_from_0", "padding_before", "padding_after")
# The names of each kind's settings. An algorithm needs none.
_SETTINGS = {
    "batch_normalization_forward": ("eps",),
    "concat": ("axis",),
    "convolution_forward": ("strides", *_WINDOW),
    "deconvolution_forward": ("strides", *_WINDOW),
    "layer_normalization_forward": ("eps",),
    "pooling_forward": ("", "strides", "kernel", *_WINDOW),
    "reduction": ("", "p", "eps"),
    "softmax_forward": ("", "axis"),
}


class Route(NamedTuple):
    impl: str  # the kernel that does the main work
    text: str  # continues "Matmul runs"


def settings_text(kind: str, settings: tuple[Any, ...]) -> list[str]:
    """The algorithm and its numbers, less dilations and padding that are all 0."""
    if kind == "eltwise_forward":
        return [str(Link(*settings))]
    if kind == "reduction" and not settings[0].startswith("norm"):
        return [settings[0]]
    named = zip((*_SETTINGS.get(kind, ()), *[""] * len(settings)), settings)
    return [f"{n}={v}" if n else str(v) for n, v in named if n not in _WINDOW or any(v)]


def route_of(plan: Plan, spec: Spec, views: Mapping[str, View]) -> Route:
    """How the plan for these operands stands to `spec`, which is what was asked for."""
    kernels = sorted(plan.kernels, key=lambda k: (_rank(k, spec), k.impl))
    if not kernels and not plan.steps:
        return Route("none", "as given, with nothing to compute")
    impl = kernels[0].impl if kernels else "none"
    steps = list(_flattened(plan))
    reasons = list(dict.fromkeys(_reasons(steps, spec, views)))
    if not reasons:
        return Route(impl, f"as given, on {impl}")
    names = [_name(step) for step in steps if isinstance(step, KernelStep | NumpyStep)]
    parts = [name + f" ({count} times)" * (count > 1) for name, count in Counter(names).items()]
    return Route(impl, f"rewritten as {' + '.join(parts)}. Why: {'; '.join(reasons)}")


def _rank(kernel: Kernel, spec: Spec) -> int:
    """The primitive's own kind comes first, then a product that stands in for it, copies last."""
    kind = kernel.spec.kind
    is_product = kind == "matmul" or "convolution" in kind
    return 0 if kind == spec.kind else 1 if is_product else 3 if kind == "reorder" else 2


def _flattened(plan: Plan) -> Iterator[Step]:
    """All steps, with those of a loop's first tile."""
    for step in plan.steps:
        yield step
        for body in step.bodies[:1]:
            yield from _flattened(body)


def _name(step: KernelStep | NumpyStep) -> str:
    if isinstance(step, NumpyStep):
        return f"NumPy {step.what}"
    return f"{step.kernel.spec.kind.removesuffix('_forward')} on {step.kernel.impl}"


def _reasons(steps: list[Step], spec: Spec, views: Mapping[str, View]) -> Iterator[str]:
    if cause := hazard(spec):
        yield cause
    if any(RUNTIME_DIM in desc.shape + desc.strides for _, desc in spec.descs):
        yield "a static kernel for each shape is faster than one for runtime dims"
    told = [step.text for step in steps if isinstance(step, Note)]
    told += [step.why for step in steps if isinstance(step, NumpyStep)]
    yield from told
    if any(isinstance(step, LoopStep) for step in steps):
        yield "tiles stay in cache, and threads share them"
    if told:
        return
    specs = [step.kernel.spec for step in steps if isinstance(step, KernelStep)]
    own = [other for other in specs if other.kind == spec.kind]
    extra = {other.kind for other in specs} - {spec.kind}
    if not own:
        yield "other kinds of kernel do this faster or more exactly here"
    elif len(own) > 1 or extra - {"reorder"}:
        yield "no single kernel is both fast and right for all of it"
    elif extra:
        yield "the fast kernel needs its operands in another layout or dtype"
    elif [link[:3] for link in own[0].post_ops] != [link[:3] for link in spec.post_ops]:
        yield "other post-ops keep the kernel fast, or right for special values"
    elif spec.kind in ("eltwise_forward", "binary") and own[0].settings[0] != spec.settings[0]:
        yield "another algorithm gives the same values, and is right for NaN too"
    used = dict(own[0].descs) if len(specs) == len(own) == 1 else {}
    is_tiled = any(isinstance(step, LoopStep) for step in steps)
    if not is_tiled and any(used[name] != views[name].desc for name in used.keys() & views):
        yield "its axes are merged or permuted, into the form that the fast kernel takes"
