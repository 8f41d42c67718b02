"""Creates oneDNN primitives exactly as asked, with no repair."""

import weakref
from collections import deque
from functools import cache, lru_cache
from typing import Any, NamedTuple

from .._core.algorithms import Link
from .._core.arrays import Shape
from .._core.dtypes import F32, S32, DType
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .descs import Desc, clone, data_type, dims, with_tag
from .features import kernel_bytes, require, stamps_each_call
from .kinds import KINDS
from .library import ENGINE, LOCK, check, constant, create, ffi, lib, setting_by_default, text
from .threads import planning_for

# Plans share kernels through `fast_kernel`. A second cache would hold what ours has let go of.
lib.dnnl_set_primitive_cache_capacity(0)

MAX_POST_OPS = 32
_ALIASES = {"src0": "src_0", "src1": "src_1", "condition": "src_2"}
_SUFFIXES = {"_scale": "ATTR_SCALES", "_zero_point": "ATTR_ZERO_POINTS"}


@cache
def argument(name: str) -> int:
    """The DNNL_ARG_ number of "src", "weights_scale", "post0" and the like."""
    for suffix, flag in _SUFFIXES.items():
        if name.endswith(suffix):
            return argument(flag) | argument(name.removesuffix(suffix))
    if name.startswith("part"):  # of a concat
        return argument("MULTIPLE_SRC") + int(name[4:])
    if name.startswith("post"):
        return argument("ATTR_MULTIPLE_POST_OP_BASE") * (int(name[4:]) + 1) | argument("src1")
    return getattr(lib, f"DNNL_ARG_{_ALIASES.get(name, name).upper()}")


class Spec(NamedTuple):
    """Everything that decides which primitive oneDNN creates."""

    kind: str
    descs: tuple[tuple[str, Desc], ...]  # by argument name; one for each operand of a call
    settings: tuple[Any, ...] = ()  # the algorithm and its numbers, by kind
    post_ops: tuple[Link, ...] = ()
    masks: tuple[tuple[str, int, Shape], ...] = ()  # of scales and zero points, with their groups
    fpmath: str = "strict"
    decompress: bool = False
    skip: str | None = None  # pass over the implementations whose names start so
    threads: int = 1
    choice: str | int | None = None  # an implementation, by its name or its place in oneDNN's list


class Kernel:
    """A primitive descriptor, and its primitive once that is needed."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.actual: dict[str, Desc] = {}  # for operands whose layout or sizes the spec leaves open
        with LOCK, planning_for(spec.threads):
            self._descriptor = _describe(spec)
            while spec.skip and self.impl.startswith(spec.skip):
                if lib.dnnl_primitive_desc_next_impl(self._descriptor):
                    raise UnimplementedError(f"{spec.kind}: oneDNN has only {spec.skip} kernels")
            place = 0
            while spec.choice not in (None, place, self.impl):
                if lib.dnnl_primitive_desc_next_impl(self._descriptor):
                    raise UnimplementedError(f"{spec.kind}: oneDNN does not offer {spec.choice}")
                place += 1
        self.scratchpad = self.desc("scratchpad")
        self.nbytes = kernel_bytes(self.impl)
        self._struct: Any = None

    @property
    def impl(self) -> str:
        return _impl(self._descriptor)

    def desc(self, name: str) -> Desc:
        query, index = lib.dnnl_query_exec_arg_md, argument(name)
        return clone(lib.dnnl_primitive_desc_query_md(self._descriptor, query, index))

    def compile(self) -> Any:
        """The shim_kernel. It takes the spec's operands in order, then any scratchpad."""
        if self._struct is not None:
            return self._struct
        with LOCK, planning_for(self.spec.threads):
            primitive = create(
                "primitive", lib.dnnl_primitive_create, self._descriptor, doing=self.spec.kind
            )
        descs = dict(self.spec.descs) | self.actual
        if self.scratchpad.size:
            descs["scratchpad"] = self.scratchpad
        args = ffi.new("int[]", [argument(name) for name in descs])
        handles = ffi.new("const_dnnl_memory_desc_t[]", [desc.handle for desc in descs.values()])
        fields = [primitive, ENGINE, self.spec.threads, len(descs), args, handles]
        self._pointed_to = fields, descs
        # The finalizer is C. One in Python would swallow a Ctrl-C that came while it ran.
        self._struct = ffi.gc(ffi.new("shim_kernel *", fields), lib.shim_release)
        return self._struct


_recent: deque[Kernel] = deque(maxlen=8)  # alive until a plan takes them up


@lru_cache(2048)
def _outcome(spec: Spec) -> list[weakref.ref[Kernel] | None]:
    """What the last attempt at this spec gave, if there was one. Only plans keep kernels alive."""
    return []


def fast_kernel(spec: Spec) -> Kernel | None:
    """The kernel, unless oneDNN has none or only a reference one, hundreds of times slower."""
    outcome = _outcome(spec)
    for known in outcome:
        kernel = known() if known else None
        if kernel or not known:
            return kernel
    try:
        kernel = Kernel(spec)
    except (UnimplementedError, InvalidArgumentsError):
        kernel = None
    if kernel is None or is_reference(kernel.impl):
        outcome[:] = [None]
        return None
    _recent.append(kernel)
    outcome[:] = [weakref.ref(kernel)]
    return kernel


def is_reference(impl: str) -> bool:
    return impl.startswith(("ref", "simple"))


def implementations(spec: Spec) -> tuple[str, ...]:
    """The names of all that oneDNN offers for the spec, in the order in which it prefers them."""
    with LOCK, planning_for(spec.threads):
        descriptor = _describe(spec)
        names = [_impl(descriptor)]
        while not lib.dnnl_primitive_desc_next_impl(descriptor):
            names.append(_impl(descriptor))
    return tuple(names)


def stop_logging() -> None:
    """Turn ONEDNN_VERBOSE off for this process."""
    lib.dnnl_set_verbose(0)


def clear_kernels() -> None:
    _outcome.cache_clear()
    _recent.clear()


def _impl(descriptor: Any) -> str:
    name = ffi.new("char **")
    check(lib.dnnl_primitive_desc_query(descriptor, lib.dnnl_query_impl_info_str, 0, name), "impl")
    return text(name[0])


def _describe(spec: Spec) -> Any:
    handles = {name: desc.handle for name, desc in spec.descs}
    arguments = KINDS[spec.kind](handles, *spec.settings)
    function = f"dnnl_{spec.kind}_primitive_desc_create" + "_v2" * ("condition" in handles)
    attributes = _attributes(spec)
    return create("primitive_desc", getattr(lib, function), *arguments, attributes, doing=spec.kind)


def _attributes(spec: Spec) -> Any:
    attr = create("primitive_attr", lib.dnnl_primitive_attr_create, doing="attributes")

    def configure(what: str, *arguments: Any) -> None:
        check(getattr(lib, f"dnnl_primitive_attr_set_{what}")(attr, *arguments), what)

    # With the library's own scratchpad, two threads in one primitive corrupt each other.
    configure("scratchpad_mode", lib.dnnl_scratchpad_mode_user)
    mode = constant(f"fpmath_mode_{spec.fpmath}")
    if spec.decompress:
        require("weight decompression")
        configure("fpmath_mode_v2", mode, 1)
    else:
        configure("fpmath_mode", mode)
    for name, mask, groups in spec.masks:
        target, what, dtype = _quantization(name)
        if groups:
            require("grouped scales")
            configure(what, target, mask, len(groups), dims(groups), data_type(dtype))
        else:
            configure(f"{what}_mask", target, mask)
    if spec.post_ops:
        configure("post_ops", _post_ops(spec))
    return attr


def _quantization(name: str) -> tuple[int, str, DType]:
    target, what = name.split("_", 1)
    return argument(target), f"{what}s", F32 if what == "scale" else S32


def _post_ops(spec: Spec) -> Any:
    chain = create("post_ops", lib.dnnl_post_ops_create, doing="post-ops")
    descs = dict(spec.descs)
    for index, link in enumerate(spec.post_ops):
        if link.name == "sum":
            status = lib.dnnl_post_ops_append_sum(chain, link.alpha, 0, lib.dnnl_data_type_undef)
        elif not link.row.in_onednn:
            status = lib.dnnl_unimplemented
        elif link.row.operands:
            algorithm, operand = constant(f"binary_{link.name}"), descs[f"post{index}"]
            status = lib.dnnl_post_ops_append_binary(chain, algorithm, operand.handle)
        else:
            algorithm = constant(f"eltwise_{link.name}")
            status = lib.dnnl_post_ops_append_eltwise(chain, algorithm, link.alpha, link.beta)
        check(status, f"post-op {index} ({link})")
    return chain


def _stop_stamping() -> None:
    """Keep oneDNN from marking each call for VTune. It reads this setting for its first primitive.

    Computing the time stamp raises the inexact flag, which would pass for a rounded integer sum.
    """
    nothing = with_tag((0,), F32, "a")
    with setting_by_default("ONEDNN_ITT_TASK_LEVEL", "0", "DNNL_ITT_TASK_LEVEL"):
        Kernel(Spec("reorder", (("src", nothing), ("dst", nothing)))).compile()


if stamps_each_call():
    _stop_stamping()
