"""The Convolution and Deconvolution primitives."""

from operator import methodcaller

from .._core.arrays import Shape
from .._core.attributes import Attr, PerGroup
from .._core.convolving import described_form
from .._core.dtypes import BYTES, FLOATS, INTEGERS, S8, label
from .._core.errors import InvalidArgumentsError, UnimplementedError
from .._core.geometry import Padding, Sizes, channels_last
from .._ffi.descs import with_tag
from .._ffi.features import has_vnni
from .._ffi.kernels import Spec, fast_kernel
from .._ffi.threads import get_num_threads
from .._lowering.convolution.kernel import image_desc, is_fast, kind_of, settings_of
from .._lowering.convolution.problem import convolution_cost
from .._ops.convolution import Convolve
from .._plan.builder import Builder
from .._plan.views import View
from .desc import MemoryDesc
from .operands import require_desc
from .weighted import ARGUMENTS, Weighted


class _Sliding(Weighted):
    _transposed = False

    def __init__(
        self,
        src: MemoryDesc,
        weights: MemoryDesc,
        dst: MemoryDesc | None = None,
        bias: MemoryDesc | None = None,
        strides: Sizes = 1,
        padding: Padding = 0,
        dilations: Sizes = 1,
        attr: Attr | None = None,
        *,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        name = type(self).__name__
        require_desc(src, f"{name}: src")
        require_desc(weights, f"{name}: weights")
        bias = None if isinstance(bias, MemoryDesc) and not bias.ndim else bias
        super().__init__(
            (), {"src": src, "weights": weights, "dst": dst, "bias": bias}, attr, raw, impl
        )
        self._check_support()
        settings = strides, padding, dilations, self._transposed
        self._form = described_form(
            name, src.shape, weights.shape, dst.shape if dst else None, *settings
        )
        geometry, extra = self._form.geometry, self._form.extra or (0,) * (src.ndim - 2)
        pads = padding if isinstance(padding, str) else geometry.padding
        self._arguments = src, weights, dst, bias, geometry.strides, pads, geometry.dilations, attr
        after = tuple(pad - more for pad, more in zip(geometry.after, extra))
        self._settings = settings_of(geometry._replace(after=after))
        if dst is None:
            dtype = self._default_dtype(weights.dtype in BYTES)
            self._descs["dst"] = MemoryDesc(self._default_shape(), dtype, "any")
        op = Convolve(form=self._form, biased=bias is not None, as_onednn=True, **self._fields())
        self._finish(op, ARGUMENTS, ARGUMENTS)

    def _check_support(self) -> None:
        for name, desc in self._descs.items():
            if desc.has_runtime_dims:
                raise UnimplementedError(
                    f"{self._name}: {name} has a runtime dim, as oneDNN's convolutions cannot. "
                    "dn.conv takes any shape"
                )
            if desc.dtype not in FLOATS + (BYTES if name in ("src", "weights") else INTEGERS):
                raise UnimplementedError(
                    f"{self._name}: oneDNN has no kernel for {name} in {label(desc.dtype)}"
                )
        if any(isinstance(granularity, PerGroup) for granularity in self._parameters.values()):
            raise UnimplementedError(f"{self._name}: oneDNN has no kernel for PerGroup")

    def _dst_shape(self, shapes: dict[str, Shape]) -> Shape:
        channels = self._form.groups * shapes["weights"][-len(shapes["src"])]
        if shapes.get("bias", (channels,)) != (channels,):
            raise InvalidArgumentsError(
                f"{self._name}: bias has shape {shapes['bias']}, and must have ({channels},)"
            )
        return self._form.output(shapes["src"], channels, self._name)

    def _choose_layout(self, name: str) -> MemoryDesc:
        desc = self._descs[name]
        if name == "weights":
            return self._weights_layout() or super()._choose_layout(name)
        if desc.ndim != self.src_desc.ndim:
            return super()._choose_layout(name)
        return MemoryDesc(desc.shape, desc.dtype, f"a{'cde'[: desc.ndim - 2]}b")

    def _weights_layout(self) -> MemoryDesc | None:
        """The layout that the kernel of a call wants, with today's number of threads."""
        weights = self._descs["weights"]
        src, dst = (
            View.dense(0, desc.shape, desc.dtype, order=channels_last(desc.ndim))
            for desc in (self.src_desc, self.dst_desc)
        )
        if not src.size or not dst.size:
            return None
        descs = {
            "src": image_desc(src.shape, src.dtype),
            "weights": with_tag(weights.shape, weights.dtype, "any"),
        }
        descs["dst"] = image_desc(dst.shape, dst.dtype)
        if all(desc.blocks for desc in (self.src_desc, self.dst_desc)):
            descs |= {name: self._descs[name]._desc for name in ("src", "dst")}
        shape = (self._form.groups, *weights.shape[-src.ndim :])
        cost = convolution_cost(dst, src, shape, self._transposed)
        team = Builder(get_num_threads(), careful=False).team_for(cost)
        kernel = fast_kernel(Spec(self._kind, (*descs.items(),), self._settings, threads=team))
        if not kernel or not is_fast(kernel, src.dtype):
            return None
        chosen = kernel.desc("weights")
        # Without VNNI, a layout for signed images holds halved weights, and so loses a bit.
        if src.dtype == S8 and not has_vnni():
            return None
        return MemoryDesc._chosen(chosen, (methodcaller("arg_desc", "weights"), (self,)))


class Convolution(_Sliding):
    """dst = post_ops(src convolved with weights + bias), with scales and zero points from `attr`.

    `src` is (N, C, ...) with 1 to 3 spatial axes. `weights` is (O, C, *window), or with groups
    (G, O / G, C / G, *window). `strides` and `dilations` count from 1. `padding` is a number, or a
    number or a (before, after) pair for each axis. `dst` defaults to channels-last, as does "any":
    int32 for 8-bit operands with no scales or post-ops, else the dtype of a float `src`, else
    float32.
    """

    _kind = kind_of(transposed=False)


class Deconvolution(_Sliding):
    """The transposed convolution, with the arguments of `Convolution`.

    `weights` is (O, C, *window) here too. `padding` is cut from the result, and `dst` may be
    longer than the default by less than a stride.
    """

    _kind = kind_of(transposed=True)
    _transposed = True
